//! Health checks that could never pass.

use super::{Findings, check_text, own_secrets};
use crate::{
    Millis, Name,
    model::limits::MAX_CHECKS_PER_GROUP,
    spec::{Check, CheckRole, GroupSpec, Hook, HttpProbe, Probe, ProbeTls},
};

const SHORTEST_INTERVAL: Millis = Millis(10);
const MAX_GRPC_SERVICE_BYTES: usize = 1024;

pub(super) fn check_checks(found: &mut Findings, group: &GroupSpec) {
    found.at_most(&["checks"], "checks in a group", group.checks.len(), MAX_CHECKS_PER_GROUP);
    for (position, check) in group.checks.iter().enumerate() {
        found.inside(&["checks", &position.to_string()], |found| {
            check_timing(found, check);
            check_task(found, group, check);
            check_probe(found, group, &check.probe);
        });
    }
}

fn check_timing(found: &mut Findings, check: &Check) {
    for (field, duration) in [("interval", check.interval_ms), ("timeout", check.timeout_ms)] {
        found.duration(&[field], duration);
        if duration < SHORTEST_INTERVAL {
            found.add(&[field], format!("a check's {field} is at least {SHORTEST_INTERVAL}"));
        }
    }
    for (field, count) in [("successes", check.successes), ("failures", check.failures)] {
        if count == 0 {
            found.add(&[field], format!("{field} is at least 1"));
        }
    }
    found.duration(&["delay"], check.delay_ms);
    if check.role == CheckRole::Liveness && check.restart.is_none() {
        found.add(&["role"], "a liveness check only restarts its task, so it needs `restart`");
    }
    if let Some(restart) = check.restart {
        found.duration(&["restart", "grace"], restart.grace_ms);
        if restart.after == 0 {
            found.add(&["restart", "after"], "a restart comes after at least 1 failure");
        }
    }
}

fn check_task(found: &mut Findings, group: &GroupSpec, check: &Check) {
    let Some(name) = &check.task else {
        let mains = group.tasks.values().filter(|task| task.role.is_main()).count();
        if mains > 1 && matches!(check.probe, Probe::Command(_)) {
            found.add(&[], "the group has several main tasks, so name the `task` to run this in");
        }
        return;
    };
    match group.tasks.get(name).map(|task| task.role) {
        None => found.add(&["task"], format!("the group has no task {name}")),
        Some(role) if role.hook == Some(Hook::Poststop) || !(role.is_main() || role.sidecar) => {
            found.add(&["task"], format!("task {name} runs once, so it cannot be checked"));
        }
        Some(_) => {}
    }
}

fn check_probe(found: &mut Findings, group: &GroupSpec, probe: &Probe) {
    let mut check_port = |field, label: &Name| {
        if !group.ports.contains_key(label) && group.literal_port(label).is_none() {
            let fix = format!("add `ports: {{{label}: dynamic}}`");
            found.add(&[field], format!("the group has no port {label}; {fix}"));
        }
    };
    match probe {
        Probe::Tcp { port } => check_port("tcp", port),
        Probe::Grpc(grpc) => {
            check_port("grpc", &grpc.port);
            found.at_most(&["service"], "bytes", grpc.service.len(), MAX_GRPC_SERVICE_BYTES);
            check_tls(found, grpc.tls.as_ref());
        }
        Probe::Http(http) => {
            check_port("port", &http.port);
            check_request(found, http);
        }
        Probe::Command(command) => {
            if command.first().is_none_or(String::is_empty) {
                found.add(&["command"], "a check's command starts with the program to run");
            }
            for argument in command {
                check_text(found, &["command"], group, argument, 0);
                if own_secrets(argument).next().is_some() {
                    found.add(&["command"], "a check gets secrets through its task's `env` alone");
                }
            }
        }
    }
}

fn check_request(found: &mut Findings, http: &HttpProbe) {
    let is_token = |text: &str| {
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        !text.is_empty() && text.bytes().all(fits)
    };
    let fits_path = |byte: u8| byte.is_ascii_graphic() && !b"<>`#\"".contains(&byte);
    if !(http.path.starts_with('/') && http.path.bytes().all(fits_path)) {
        let field = if http.tls.is_some() { "https" } else { "http" };
        found.add(&[field], "a check takes a path that starts with /, with %20 for a space");
    }
    if !is_token(&http.method) || http.method == "CONNECT" {
        found.add(&["method"], format!("{:?} is not a method such as GET", http.method));
    }
    for (name, value) in &http.headers {
        if !is_token(name) {
            found.add(&["headers", name], format!("{name:?} cannot be the name of a header"));
        }
        if value.chars().any(|c| c.is_ascii_control() && c != '\t') {
            found.add(&["headers", name], "a header cannot hold a line break or control character");
        }
    }
    check_tls(found, http.tls.as_ref());
}

fn check_tls(found: &mut Findings, tls: Option<&ProbeTls>) {
    let fits_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte);
    let server_name = tls.and_then(|tls| tls.server_name.as_ref());
    if server_name.is_some_and(|name| name.is_empty() || !name.bytes().all(fits_name)) {
        found.add(&["server_name"], "server_name is a host name such as web.example.com");
    }
}
