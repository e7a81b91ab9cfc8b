//! A group's fields.

use orch_core::{
    Millis, Name,
    spec::{
        Check, GroupLife, GroupSpec, JobKind, Network, Port, Probe, Reschedule, RestartPolicy,
        Service, Until, UpdateStrategy, Volume,
    },
};
use serde_json::{Value, json};

use super::{
    task,
    tree::{Tree, by_name, command, count_or_unlimited, duration, or_only, tree},
};
use crate::native::DEFAULT_RESTART;

/// What the short form would read as the job's.
pub(super) fn when_named(fields: &mut Tree, group: &GroupSpec, kind: JobKind) {
    fields.some("min_available", group.min_available);
    fields.list("policies", &group.life.policies, super::policy);
    fields.unless("max_retry", group.life.max_retry, GroupLife::default().max_retry);
    let Some(dependency) = &group.life.depends_on else { return };
    let whole = tree(|fields| {
        fields.put("groups", &dependency.groups);
        fields.some("any", dependency.any);
        let usual = if kind == JobKind::Batch { Until::Succeeded } else { Until::Healthy };
        fields.unless("until", dependency.until, usual);
    });
    fields.put("depends_on", or_only("groups", whole));
}

pub(super) fn write(fields: &mut Tree, name: &Name, group: &GroupSpec, kind: JobKind) {
    fields.unless("count", group.count, 1);
    fields.some("hold", group.hold);
    super::rules::write(fields, &group.rules);
    fields.some(
        "ports",
        by_name(&group.ports, |label, it| port(*it, group.network.port_maps.get(label))),
    );
    fields.some("network", or_only("mode", network(&group.network)));
    fields.some("volumes", by_name(&group.volumes, volume));
    let only_port = group.ports.keys().next().filter(|_| group.ports.len() == 1);
    fields.list("services", &group.services, |it| service(it, only_port, group.ports.is_empty()));
    fields.list("checks", &group.checks, |it| tree(|fields| check(fields, it, only_port)));
    fields.some("restart", restart(group.restart, RestartPolicy::native(kind)));
    fields.given("reschedule", group.life.reschedule.map(|it| reschedule(it, kind)));
    fields.section("update", |fields| update(fields, group.life.update));
    fields.unless("when_cut_off", group.when_cut_off, Default::default());
    let is_watched =
        kind != JobKind::Batch && !(group.checks.is_empty() && group.services.is_empty());
    let usual_delay = if is_watched { GroupSpec::SHUTDOWN_DELAY_WITH_CHECKS } else { Millis(0) };
    fields.span("shutdown_delay", group.shutdown_delay_ms, usual_delay);
    fields.given("time_limit", group.time_limit_ms.map(duration));
    fields.given("poststop_timeout", group.poststop_timeout_ms.map(duration));
    fields.given("launch_deadline", group.launch_deadline_ms.map(duration));

    match group.tasks.get(name).filter(|only| group.tasks.len() == 1 && only.restart.is_none()) {
        Some(only) => task::write(fields, only),
        None => {
            let tasks = by_name(&group.tasks, |_, task| {
                tree(|fields| {
                    task::write(fields, task);
                    fields.given("restart", task.restart.map(|it| restart(it, group.restart)));
                })
            });
            fields.put("tasks", tasks);
        }
    }
}

fn port(port: Port, to: Option<&u16>) -> Value {
    match (port, to) {
        (Port::Dynamic, None) => json!("dynamic"),
        (Port::Static(number), None) => json!(number),
        (Port::Dynamic, Some(to)) => json!({"to": to}),
        (Port::Static(number), Some(to)) => json!({"host": number, "to": to}),
    }
}

fn network(network: &Network) -> Value {
    tree(|fields| {
        fields.unless("mode", network.mode, Default::default());
        fields.given("hostname", network.hostname.as_ref());
        fields.some("aliases", &network.aliases);
        fields.some("unpublished", &network.unpublished);
        fields.some("peers", network.peers);
        fields.some("dns", &network.dns);
        fields.some("dns_search", &network.dns_search);
        fields.some("dns_options", &network.dns_options);
        fields.some("extra_hosts", &network.extra_hosts);
    })
}

fn volume(own_name: &Name, volume: &Volume) -> Value {
    match volume {
        Volume::Instance => json!("instance"),
        Volume::Job => json!("job"),
        Volume::Path(path) => json!({"path": path}),
        Volume::Host { name, read_only: false } if name == own_name => json!("host"),
        Volume::Host { name, read_only } => tree(|fields| {
            fields.put("host", name);
            fields.some("read_only", read_only);
        }),
    }
}

fn service(service: &Service, only_port: Option<&Name>, has_no_ports: bool) -> Value {
    let whole = tree(|fields| {
        fields.put("name", &service.name);
        if !has_no_ports && (only_port.is_none() || service.port.as_ref() != only_port) {
            fields.put("port", service.port.as_deref().unwrap_or_default());
        }
        fields.some("tags", &service.tags);
        fields.some("meta", &service.meta);
    });
    or_only("name", whole)
}

fn check(fields: &mut Tree, check: &Check, only_port: Option<&Name>) {
    fields.given("name", check.name.as_ref());
    match &check.probe {
        Probe::Tcp { port } => fields.put("tcp", port),
        Probe::Command(words) => fields.put("command", command(words)),
        Probe::Http(http) => {
            fields.put(if http.tls.is_some() { "https" } else { "http" }, &http.path);
            fields.unless("port", Some(&http.port), only_port);
            fields.unless("method", http.method.as_str(), "GET");
            fields.some("headers", &http.headers);
            fields.some("body", &http.body);
            if let Some(tls) = &http.tls {
                fields.some("skip_verify", tls.skip_verify);
                fields.given("server_name", tls.server_name.as_ref());
            }
        }
    }
    let usual = Check::native(check.probe.clone());
    fields.given("task", check.task.as_ref());
    fields.span("interval", check.interval_ms, usual.interval_ms);
    fields.span("timeout", check.timeout_ms, usual.timeout_ms);
    fields.unless("successes", check.successes, usual.successes);
    fields.unless("failures", check.failures, usual.failures);
    let Some(restart) = check.restart else { return };
    let restart = tree(|fields| {
        fields.unless("after", restart.after, DEFAULT_RESTART.after);
        fields.span("grace", restart.grace_ms, DEFAULT_RESTART.grace_ms);
    });
    fields.put("restart", restart);
}

fn restart(policy: RestartPolicy, usual: RestartPolicy) -> Value {
    let attempts = |it: RestartPolicy| count_or_unlimited((!it.unlimited).then_some(it.attempts));
    let on = |it: RestartPolicy| it.on.map_or("auto", |on| on.as_str());
    tree(|fields| {
        fields.unless("on", on(policy), on(usual));
        fields.unless("attempts", attempts(policy), attempts(usual));
        fields.span("interval", policy.interval_ms, usual.interval_ms);
        fields.unless("mode", policy.mode, usual.mode);
        fields.span("delay", policy.delay_ms, usual.delay_ms);
        fields.span("max_delay", policy.max_delay_ms, usual.max_delay_ms.max(policy.delay_ms));
    })
}

fn reschedule(policy: Reschedule, kind: JobKind) -> Value {
    let usual = Reschedule::native(kind);
    tree(|fields| {
        fields.unless(
            "attempts",
            count_or_unlimited(policy.attempts),
            count_or_unlimited(usual.attempts),
        );
        fields.span("interval", policy.interval_ms, usual.interval_ms);
        fields.span("delay", policy.delay_ms, usual.delay_ms);
        fields.span("max_delay", policy.max_delay_ms, usual.max_delay_ms.max(policy.delay_ms));
        fields.unless("growth", policy.growth, usual.growth);
    })
}

fn update(fields: &mut Tree, update: UpdateStrategy) {
    let usual = UpdateStrategy::default();
    fields.unless("max_parallel", update.max_parallel, usual.max_parallel);
    fields.span("min_healthy_time", update.min_healthy_ms, usual.min_healthy_ms);
    fields.span("healthy_deadline", update.healthy_deadline_ms, usual.healthy_deadline_ms);
    fields.span("progress_deadline", update.progress_deadline_ms, usual.progress_deadline_ms);
    fields.unless("canary", update.canary, usual.canary);
    fields.unless("auto_promote", update.auto_promote, usual.auto_promote);
    fields.unless("auto_revert", update.auto_revert, usual.auto_revert);
}
