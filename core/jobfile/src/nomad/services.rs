//! `service` blocks and their checks. Both of Nomad's providers become orch's own discovery.

use orch_core::{
    Millis, Name,
    spec::{Check, CheckRestart, HttpProbe, Probe, ProbeTls, Service, variables},
};

use super::{
    hcl::value::{text, texts},
    owners::Group,
    runtime::{self, Scope},
    section::{Section, duration, name, whole},
};

const DEFAULT_RESTART: CheckRestart = CheckRestart { after: 0, grace_ms: Millis::seconds(1) };

/// What a check takes from its service.
struct Offer<'a> {
    /// The task in which the service stands.
    owner: Option<&'a Name>,
    task: Option<Name>,
    port: Option<Name>,
    restart: CheckRestart,
    scope: &'a Scope,
}

pub(super) fn add(owner: &mut Section, task: Option<&Name>, scope: &Scope, group: &mut Group) {
    for mut section in owner.sections("service") {
        section.becomes(&group.path, &["services", &group.spec.services.len().to_string()]);
        let port =
            section.text("port").and_then(|it| group.network.find(&section, "port", &it, task));
        let service = Service {
            name: service_name(&mut section, task, scope, group),
            port: port.clone(),
            tags: scope.texts(&mut section, "tags"),
            canary_tags: scope.texts(&mut section, "canary_tags"),
            meta: scope.map(&mut section, "meta"),
            ..Service::default()
        };
        let offer = Offer {
            owner: task,
            task: section.get("task", name).or(task.cloned()),
            port,
            restart: restart(&mut section, DEFAULT_RESTART),
            scope,
        };
        for mut check in section.sections("check") {
            check.becomes(&group.path, &["checks", &group.spec.checks.len().to_string()]);
            let check = read_check(check, &offer, group);
            group.spec.checks.extend(check);
        }
        section.choice("provider", &["consul", "nomad"]);
        section.text("cluster");
        common_fields(&mut section);
        section.unsupported(
            &["connect"],
            "orch has no service mesh; find the service with a template or DNS",
        );
        section.unsupported(&["address"], "a service is listed at its host's address");
        section.unsupported(&["canary_meta"], "a canary has the service's `meta`");
        let for_consul = ["enable_tag_override", "tagged_addresses", "weights", "identity", "kind"];
        section.without_effect(&for_consul, "it is for Consul");
        group.spec.services.push(service);
    }
}

fn service_name(
    section: &mut Section,
    task: Option<&Name>,
    scope: &Scope,
    group: &Group,
) -> String {
    let base = [Some(&group.job.name), Some(&group.name), task].into_iter().flatten();
    let base = base.map(Name::as_str).collect::<Vec<_>>().join("-");
    let Some(written) = section.text("name") else { return base };
    runtime::replace(&written, |name| match name {
        "JOB" => Some(group.job.name.to_string()),
        "TASKGROUP" => Some(group.name.to_string()),
        "TASK" => task.map(Name::to_string),
        "BASE" => Some(base.clone()),
        _ => scope.value_of(section, name),
    })
}

/// Those that a service and a check both have.
fn common_fields(section: &mut Section) {
    if !["auto", "host"].contains(
        &section.choice("address_mode", &["auto", "host", "driver", "alloc", "alloc_ipv6"]),
    ) {
        section.warn(
            "address_mode",
            "`address_mode` has no effect: the host's address and port are used",
        );
    }
    if section.choice("on_update", &["require_healthy", "ignore_warnings", "ignore"]) == "ignore" {
        section.refuse("on_update", "`on_update = \"ignore\"`", "a rollout waits for every check");
    }
}

fn restart(owner: &mut Section, mut restart: CheckRestart) -> CheckRestart {
    if let Some(mut section) = owner.section("check_restart") {
        section.set("limit", &mut restart.after, whole);
        section.set("grace", &mut restart.grace_ms, duration);
        section.without_effect(&["ignore_warnings"], "a check only passes or fails");
    }
    restart
}

fn read_check(mut section: Section, offer: &Offer, group: &Group) -> Option<Check> {
    let kind = section.require("type", text).unwrap_or_default().to_lowercase();
    if kind == "grpc" {
        section.refuse(
            "type",
            "a gRPC check",
            "use a tcp check, or a script with grpc_health_probe",
        );
        section.abandon();
        return None;
    }
    let probe = probe(&mut section, &kind, offer, group);
    let restart = Some(restart(&mut section, offer.restart)).filter(|it| it.after > 0);
    let stays = |task: &Name| {
        group.spec.tasks.get(task).is_none_or(|it| it.role.is_main() || it.role.sidecar)
    };
    let task = section.get("task", name).or(offer.task.clone()).filter(stays);
    let name = section.text("name").and_then(|name| Name::new(name.trim()).ok());
    let [interval, timeout] = ["interval", "timeout"].map(|field| section.require(field, duration));
    let counts = ["success_before_passing", "failures_before_critical"];
    let [successes, failures] = counts.map(|field| section.positive(field).unwrap_or(1));
    common_fields(&mut section);
    section.unsupported(&["expose"], "it is for Consul Connect; give the check a port of its own");
    let for_consul =
        ["initial_status", "failures_before_warning", "notes", "grpc_service", "grpc_use_tls"];
    section.without_effect(&for_consul, "it is for Consul");
    Some(Check {
        name,
        probe: probe?,
        address: None,
        task,
        interval_ms: interval?,
        timeout_ms: timeout?,
        successes,
        failures,
        restart,
        role: Default::default(),
        delay_ms: Millis(0),
    })
}

fn probe(section: &mut Section, kind: &str, offer: &Offer, group: &Group) -> Option<Probe> {
    let port = match section.text("port") {
        Some(written) => group.network.find(section, "port", &written, offer.owner),
        None if offer.port.is_none() && kind != "script" && !section.had("port") => {
            section.refuse(
                "",
                "a check without a labelled port",
                "give it or its service a `port`",
            );
            None
        }
        None => offer.port.clone(),
    };
    let program = offer.scope.text(section, "command");
    let command = program.into_iter().chain(offer.scope.texts(section, "args")).collect();
    let path = offer.scope.text(section, "path").unwrap_or_default();
    let method = section.text("method").map_or("GET".into(), |it| it.to_ascii_uppercase());
    let headers = section.map("header", |value| texts(value).map(|all| all.join(", ")));
    let headers =
        headers.into_iter().map(|(name, value)| (name, offer.scope.translate(section, &value)));
    let headers: std::collections::BTreeMap<_, _> =
        runtime::bounded(headers, |it| it.1.len()).collect();
    let body = section.text("body").unwrap_or_default();
    let tls = ProbeTls {
        skip_verify: section.flag("tls_skip_verify"),
        server_name: section.text("tls_server_name"),
    };
    let tls = (section.choice("protocol", &["http", "https"]) == "https").then_some(tls);
    if headers.values().chain([&path]).any(|text| !variables::used_in(text).is_empty()) {
        section.refuse("", "a run-time variable in a check's path or header", "use a script check");
        return None;
    }
    match kind {
        "script" => Some(Probe::Command(command)),
        "tcp" => Some(Probe::Tcp { port: port? }),
        "http" => {
            let path = if path.starts_with('/') { path } else { format!("/{path}") };
            Some(Probe::Http(HttpProbe { port: port?, path, method, headers, body, tls }))
        }
        "" => None,
        _ => {
            section.fault("type", "a check's type is http, tcp, script or grpc");
            None
        }
    }
}
