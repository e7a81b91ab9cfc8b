//! `service` blocks and their checks. Both of Nomad's providers become orch's own discovery.

use orch_core::{
    Millis, Name,
    spec::{Check, CheckRestart, GrpcProbe, HttpProbe, Probe, ProbeTls, Service, variables},
};

use super::{
    hcl::value::{text, texts},
    owners::Group,
    runtime::{self, Scope},
    section::{Section, duration, name},
};

const DEFAULT_RESTART: CheckRestart = CheckRestart { after: 0, grace_ms: Millis::seconds(1) };

/// What a check takes from its service.
struct Offer<'a> {
    /// The task in which the service stands.
    owner: Option<&'a Name>,
    task: Option<Name>,
    /// As it is written.
    port: Option<String>,
    address: Option<String>,
    restart: CheckRestart,
    scope: &'a Scope,
}

pub(super) fn add(owner: &mut Section, task: Option<&Name>, scope: &Scope, group: &mut Group) {
    for mut section in owner.sections("service") {
        section.becomes(&group.path, &["services", &group.spec.services.len().to_string()]);
        let (written, is_inside) = (scope.text(&mut section, "port"), is_inside(&mut section));
        let port = written.as_ref().and_then(|it| match is_inside && !group.network.is_on_host() {
            true => group.network.find(&section, "port", it, task),
            false => group.network.label_or_number(&section, it, task, false),
        });
        if is_inside && !group.network.is_on_host() {
            section.warn(
                "address_mode",
                "the service is listed at its host's address and port, which lead to it",
            );
        }
        let service = Service {
            name: service_name(&mut section, task, scope, group),
            port,
            address: scope.text(&mut section, "address"),
            tags: scope.texts(&mut section, "tags"),
            canary_tags: scope.texts(&mut section, "canary_tags"),
            meta: scope.map(&mut section, "meta"),
            canary_meta: scope.map(&mut section, "canary_meta"),
        };
        let offer = Offer {
            owner: task,
            task: section.get("task", name).or(task.cloned()),
            port: written,
            address: service.address.clone(),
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
        on_update(&mut section);
        section.unsupported(
            &["connect"],
            "orch has no service mesh; find the service with a template or DNS",
        );
        let for_consul = ["enable_tag_override", "tagged_addresses", "weights", "identity", "kind"];
        section.without_effect(&for_consul, "it is for Consul");
        // Two tasks may each declare it.
        if !group.spec.services.contains(&service) {
            group.spec.services.push(service);
        }
    }
}

fn service_name(
    section: &mut Section,
    task: Option<&Name>,
    scope: &Scope,
    group: &Group,
) -> String {
    let job = group.job.title.as_deref().unwrap_or(&group.job.name);
    let base = [Some(job), Some(&group.name), task.map(Name::as_str)].into_iter().flatten();
    let base = base.collect::<Vec<_>>().join("-");
    let Some(written) = section.text("name") else { return base };
    runtime::replace(&written, |name| match name {
        "JOB" => Some(job.into()),
        "TASKGROUP" => Some(group.name.to_string()),
        "TASK" => task.map(Name::to_string),
        "BASE" => Some(base.clone()),
        _ => scope.value_of(section, name),
    })
}

/// Whether a service or a check asks for the address of the instance's own network.
fn is_inside(section: &mut Section) -> bool {
    let mode = section.choice("address_mode", &["auto", "host", "driver", "alloc", "alloc_ipv6"]);
    !["auto", "host"].contains(&mode)
}

fn on_update(section: &mut Section) {
    match section.choice("on_update", &["require_healthy", "ignore_warnings", "ignore"]) {
        "ignore" => section.refuse(
            "on_update",
            "`on_update = \"ignore\"`",
            "a rollout waits for every check",
        ),
        "ignore_warnings" => {
            section.warn("on_update", "a check that Consul would call a warning fails")
        }
        _ => {}
    }
}

fn restart(owner: &mut Section, mut restart: CheckRestart) -> CheckRestart {
    if let Some(mut section) = owner.section("check_restart") {
        restart.after = section.positive("limit").unwrap_or(restart.after);
        section.set("grace", &mut restart.grace_ms, duration);
        section.without_effect(&["ignore_warnings"], "a check only passes or fails");
    }
    restart
}

fn read_check(mut section: Section, offer: &Offer, group: &Group) -> Option<Check> {
    let kind = section.require("type", text).unwrap_or_default().to_lowercase();
    let address = match is_inside(&mut section) {
        true => Some(Check::INSIDE.to_owned()),
        false => offer.address.clone().filter(|_| !section.had("address_mode")),
    };
    let port =
        port_of_check(&mut section, &kind, address.as_deref() == Some(Check::INSIDE), offer, group);
    let task = section.get("task", name).or(offer.task.clone());
    // A script has the variables of its task, also in a group's service.
    let (program, of_task) =
        (section.text("command"), task.as_ref().and_then(|it| group.scopes.get(it)));
    let command = super::beside::command(of_task.unwrap_or(offer.scope), &mut section, program);
    let probe = probe(&mut section, &kind, (port, command), offer);
    let restart = Some(restart(&mut section, offer.restart)).filter(|it| it.after > 0);
    let stays = |task: &Name| {
        group.spec.tasks.get(task).is_none_or(|it| it.role.is_main() || it.role.sidecar)
    };
    let task = task.filter(stays);
    let name = section.text("name").and_then(|name| Name::new(name.trim()).ok());
    let [interval, timeout] = ["interval", "timeout"].map(|field| section.require(field, duration));
    let counts = ["success_before_passing", "failures_before_critical"];
    let [successes, failures] = counts.map(|field| section.positive(field).unwrap_or(1));
    on_update(&mut section);
    section.unsupported(&["expose"], "it is for Consul Connect; give the check a port of its own");
    let for_consul = ["initial_status", "failures_before_warning", "notes"];
    section.without_effect(&for_consul, "it is for Consul");
    Some(Check {
        name,
        probe: probe?,
        address: address.filter(|_| kind != "script"),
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

fn port_of_check(
    section: &mut Section,
    kind: &str,
    is_inside: bool,
    offer: &Offer,
    group: &Group,
) -> Option<Name> {
    match offer.scope.text(section, "port").or(offer.port.clone()) {
        _ if kind == "script" => None,
        Some(written) => group.network.label_or_number(section, &written, offer.owner, is_inside),
        None => {
            section.fault("", "this check needs a `port`, of its own or of its service");
            None
        }
    }
}

fn probe(
    section: &mut Section,
    kind: &str,
    (port, command): (Option<Name>, Vec<String>),
    offer: &Offer,
) -> Option<Probe> {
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
    let is_https = section.choice("protocol", &["http", "https"]) == "https";
    let tls = section
        .flag("grpc_use_tls")
        .then_some(tls.clone())
        .filter(|_| kind == "grpc")
        .or((is_https && kind == "http").then_some(tls));
    let service = offer.scope.text(section, "grpc_service").unwrap_or_default();
    if headers.values().chain([&path]).any(|text| !variables::used_in(text).is_empty()) {
        section.refuse("", "a run-time variable in a check's path or header", "use a script check");
        return None;
    }
    match kind {
        "script" => Some(Probe::Command(command)),
        "tcp" => Some(Probe::Tcp { port: port? }),
        "grpc" => Some(Probe::Grpc(GrpcProbe { port: port?, service, tls })),
        "http" => {
            section.warn("path", "a redirect passes this check, and is not followed");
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
