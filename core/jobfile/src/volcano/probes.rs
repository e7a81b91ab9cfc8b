//! A container's probes.

use orch_core::{
    Millis, Name,
    spec::{
        Check, CheckRestart, CheckRole, GroupSpec, GrpcProbe, HttpProbe, Probe, ProbeTls, TaskSpec,
    },
};

use super::{
    env,
    object::Object,
    ports::{self, NamedPorts, number, publish},
};
use crate::{
    problem::{Fault, quoted},
    read::scalars,
};

pub(super) fn read(
    container: &Object,
    name: Option<&Name>,
    task: &TaskSpec,
    group: &mut GroupSpec,
) {
    let named = ports::read(container, group);
    for (field, role) in [
        ("startupProbe", CheckRole::Startup),
        ("livenessProbe", CheckRole::Liveness),
        ("readinessProbe", CheckRole::Readiness),
    ] {
        let Some(spec) = container.present(field) else { continue };
        spec.no_effect(&["terminationGracePeriodSeconds"], "the pod's own is used");
        let setting = |field, default| spec.whole(field).filter(|it| *it > 0).unwrap_or(default);
        let seconds = |field, default| Millis::seconds(setting(field, default).into());
        let (interval_ms, timeout_ms) =
            (seconds("periodSeconds", 10), seconds("timeoutSeconds", 1));
        let (successes, failures) =
            (setting("successThreshold", 1), setting("failureThreshold", 3));
        let delay_ms = seconds("initialDelaySeconds", 0);
        let Some(probe) = probe(&spec, &named, task, group) else { continue };
        group.checks.push(Check {
            // A port that is published would be open to other namespaces.
            address: probe.port().and(group.network.overlay).map(|_| Check::INSIDE.into()),
            name: Name::new(field.trim_end_matches("Probe")).ok(),
            probe,
            task: name.cloned(),
            interval_ms,
            timeout_ms,
            successes,
            failures,
            restart: (role != CheckRole::Readiness)
                .then_some(CheckRestart { after: failures, grace_ms: Millis(0) }),
            role,
            delay_ms,
        });
    }
}

fn probe(
    spec: &Object,
    named: &NamedPorts,
    task: &TaskSpec,
    group: &mut GroupSpec,
) -> Option<Probe> {
    let handlers = ["exec", "httpGet", "tcpSocket", "grpc"];
    if handlers.iter().filter(|handler| spec.get(handler).is_some()).count() != 1 {
        spec.fault("", "a probe has one of `exec`, `httpGet`, `tcpSocket` and `grpc`");
        return None;
    }
    let mut port_of = |handler: &Object| {
        handler.unsupported(&["host"], "a probe goes to its own instance; use `exec` for another");
        let inside = handler.required("port", |node| match scalars::text(node)? {
            text if text.starts_with(|c: char| c.is_ascii_digit()) => number(node),
            text => named.get(text).copied().ok_or_else(|| {
                Fault::new(node.at, format!("the container has no port {}", quoted(text)))
            }),
        });
        match group.network.overlay {
            Some(_) => Name::new(&inside?.to_string()).ok(),
            None => Some(publish(group, inside?, None)),
        }
    };
    if let Some(exec) = spec.present("exec") {
        let expand = |text| env::expand(spec.notes, exec.at, text, &task.env);
        return Some(Probe::Command(exec.texts("command").into_iter().map(expand).collect()));
    }
    if let Some(tcp) = spec.present("tcpSocket") {
        return Some(Probe::Tcp { port: port_of(&tcp)? });
    }
    if let Some(grpc) = spec.present("grpc") {
        let service = grpc.text("service").unwrap_or_default().into();
        return Some(Probe::Grpc(GrpcProbe { port: port_of(&grpc)?, service, tls: None }));
    }
    let http = spec.present("httpGet")?;
    let header = |header: Object| {
        let value = header.text("value").unwrap_or_default();
        Some((header.required("name", scalars::text)?.into(), value.into()))
    };
    let headers = http.objects("httpHeaders").filter_map(header).collect();
    let is_secure = http.word("scheme", &["HTTP", "HTTPS"]) == Some("HTTPS");
    let tls = is_secure.then_some(ProbeTls { skip_verify: true, server_name: None });
    let path = format!("/{}", http.text("path").unwrap_or_default().trim_start_matches('/'));
    Some(Probe::Http(HttpProbe { headers, tls, ..HttpProbe::get(port_of(&http)?, path) }))
}
