//! Health checks.

use orch_core::{
    Millis, Name,
    spec::{Check, CheckRestart, CheckRole, GrpcProbe, HttpProbe, Probe, ProbeTls},
};

use crate::{
    native::{form::Form, kinds::*, record::record},
    read::scalars,
};

pub(super) fn check(only_port: Option<Name>) -> impl Kind<Check> {
    let usual = Check::native(Probe::Command(Vec::new()));
    record(usual.clone(), move |form, it| {
        form.optional("name", name(), &mut it.name, "For messages");
        probe(form, &mut it.probe, only_port.clone());
        form.optional(
            "address",
            text(),
            &mut it.address,
            "Where the probe goes, if not to the host",
        );
        form.optional("task", name(), &mut it.task, "Where a command runs, and what is restarted");
        form.field(
            "interval",
            duration(),
            &mut it.interval_ms,
            usual.interval_ms,
            "Between probes",
        );
        form.field("timeout", duration(), &mut it.timeout_ms, usual.timeout_ms, "For one probe");
        form.field("successes", whole(), &mut it.successes, usual.successes, "In a row, to pass");
        form.field("failures", whole(), &mut it.failures, usual.failures, "In a row, to fail");
        form.plain("delay", duration(), &mut it.delay_ms, "Before the first probe");
        form.plain("role", word("role", CheckRole::WORDS), &mut it.role, "What its result is for");
        form.optional("restart", restart(), &mut it.restart, "Restart a task that keeps failing");
    })
}

fn restart() -> impl Kind<CheckRestart> {
    let usual = CheckRestart { after: 3, grace_ms: Millis::seconds(10) };
    record(usual, move |form, it| {
        form.field("after", whole(), &mut it.after, usual.after, "Failures in a row");
        form.field(
            "grace",
            duration(),
            &mut it.grace_ms,
            usual.grace_ms,
            "Failures this soon after the start do not count",
        );
    })
}

fn probe(form: &mut Form, probe: &mut Probe, only_port: Option<Name>) {
    let (mut http, mut https, mut tcp, mut words) = (None, None, None, None);
    let (mut request, mut port) = (HttpProbe::get(Name::DEFAULT, "/".into()), None);
    let (mut grpc, mut service, mut is_secure) = (None, String::new(), false);
    match probe.clone() {
        Probe::Grpc(own) => {
            (grpc, service, is_secure) = (Some(own.port), own.service, own.tls.is_some());
            request.tls = own.tls;
        }
        Probe::Tcp { port } => tcp = Some(port),
        Probe::Command(command) => words = Some(command),
        Probe::Http(own) => {
            *(if own.tls.is_some() { &mut https } else { &mut http }) = Some(own.path.clone());
            (port, request) = (Some(own.port.clone()), own);
        }
    }
    form.optional("http", text(), &mut http, "A path to request");
    form.optional("https", text(), &mut https, "A path to request over TLS");
    form.optional("tcp", name(), &mut tcp, "The label of a port to connect to");
    form.optional("grpc", name(), &mut grpc, "The label of a port with gRPC's health service");
    form.optional("command", command(), &mut words, "A command that must exit with 0");
    let kinds = Vec::from_iter(
        ["http", "https", "tcp", "grpc", "command"].into_iter().filter(|it| form.has(it)),
    );
    let is_request = !matches!(kinds[..], ["tcp" | "grpc" | "command"]);
    form.plain("service", text(), &mut service, "The gRPC service to ask about");
    form.plain("tls", flag(), &mut is_secure, "Whether gRPC goes over TLS");
    if !form.has("grpc") && (form.has("service") || form.has("tls")) {
        form.fail(
            "`service` and `tls` are for gRPC checks",
            Some("for HTTP over TLS, write `https`"),
        );
    }
    form.only_if(is_request, "is for http checks", |form| {
        let method = scalar(|node| Ok(scalars::text(node)?.to_ascii_uppercase()), any_text);
        form.field("port", some(name()), &mut port, only_port, "The label of the port to request");
        form.field("method", method, &mut request.method, "GET".into(), "GET by default");
        form.plain(
            "headers",
            map("a map of headers, such as `{Host: example.com}`", text()),
            &mut request.headers,
            "Of the request",
        );
        form.plain("body", text(), &mut request.body, "Of the request");
    });
    let (is_secure, mut tls) =
        (is_secure || form.has("https"), request.tls.take().unwrap_or_default());
    form.only_if(is_secure, "is for https checks", |form| over_tls(form, &mut tls));
    if kinds.len() != 1 {
        form.fail(
            "a check takes one of `http: PATH`, `https: PATH`, `tcp: PORT`, `grpc: PORT` and `command`",
            None,
        );
    }
    if let Some(port) = grpc {
        return *probe = Probe::Grpc(GrpcProbe { port, service, tls: is_secure.then_some(tls) });
    }
    *probe = match (tcp, port) {
        (Some(port), _) => Probe::Tcp { port },
        _ if !is_request => Probe::Command(words.unwrap_or_default()),
        (None, Some(port)) => {
            let (path, tls) = (https.or(http).unwrap_or(request.path), is_secure.then_some(tls));
            Probe::Http(HttpProbe { port, path, tls, ..request })
        }
        _ => return form.fail("name the `port` to check: a label from the group's `ports`", None),
    };
}

fn over_tls(form: &mut Form, it: &mut ProbeTls) {
    form.plain("skip_verify", flag(), &mut it.skip_verify, "Take any certificate");
    form.optional(
        "server_name",
        text(),
        &mut it.server_name,
        "The name that the certificate must have",
    );
}
