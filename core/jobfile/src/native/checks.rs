//! The native file's health checks.

use std::collections::BTreeMap;

use orch_core::{
    Millis, Name,
    spec::{Check, CheckRestart, HttpProbe, Port, Probe, ProbeTls},
};

use super::command;
use crate::{
    problem::Fault,
    read::{
        fields::{Fields, entries},
        scalars::{self, duration, flag, owned, text, whole},
    },
};

const KINDS: [&str; 4] = ["http", "https", "tcp", "command"];
pub(crate) const DEFAULT_RESTART: CheckRestart =
    CheckRestart { after: 3, grace_ms: Millis::seconds(10) };

type Ports = BTreeMap<Name, Port>;

pub(super) fn checks(fields: &mut Fields, ports: &Ports) -> Vec<Check> {
    fields.list("checks", |reading, node| {
        reading.fields(node, |fields| check(fields, ports))?.map_err(|why| Fault::new(node.at, why))
    })
}

fn check(fields: &mut Fields, ports: &Ports) -> Result<Check, &'static str> {
    let probe = probe(fields, ports);
    let mut check = Check::native(Probe::Command(Vec::new()));
    check.name = fields.walk("name", |_, node| scalars::name(node));
    check.task = fields.walk("task", |_, node| scalars::name(node));
    fields.set("interval", &mut check.interval_ms, duration);
    fields.set("timeout", &mut check.timeout_ms, duration);
    fields.set("successes", &mut check.successes, whole);
    fields.set("failures", &mut check.failures, whole);
    fields.section("restart", |fields| {
        let restart = check.restart.insert(DEFAULT_RESTART);
        fields.set("after", &mut restart.after, whole);
        fields.set("grace", &mut restart.grace_ms, duration);
    });
    Ok(Check { probe: probe?, ..check })
}

fn probe(fields: &mut Fields, ports: &Ports) -> Result<Probe, &'static str> {
    let kinds: Vec<&str> = KINDS.into_iter().filter(|kind| fields.has(kind)).collect();
    let path = fields.walk("http", |_, node| owned(node));
    let path = fields.walk("https", |_, node| owned(node)).or(path);
    let tcp = fields.walk("tcp", |_, node| scalars::name(node));
    let command = fields.walk("command", command);
    let only = |fields: &mut Fields, names: Vec<&'static str>, why| {
        names.into_iter().for_each(|name| fields.refuse(name, why, "leave it out"));
    };
    if !kinds.contains(&"https") {
        only(fields, Fields::names_in(tls), "is for https checks");
    }
    if matches!(kinds[..], ["tcp" | "command"]) {
        only(fields, Fields::names_in(|fields| request(fields, ports)), "is for http checks");
        return Ok(
            tcp.map_or(Probe::Command(command.unwrap_or_default()), |port| Probe::Tcp { port })
        );
    }
    let (request, tls) = (request(fields, ports), fields.has("https").then(|| tls(fields)));
    if kinds.len() != 1 {
        return Err("a check takes one of `http: PATH`, `https: PATH`, `tcp: PORT` and `command`");
    }
    let request = request.ok_or("name the `port` to check: a label from the group's `ports`")?;
    Ok(Probe::Http(HttpProbe { path: path.unwrap_or(request.path), tls, ..request }))
}

/// None if it cannot be told which port is meant.
fn request(fields: &mut Fields, ports: &Ports) -> Option<HttpProbe> {
    let only_port = ports.keys().next().filter(|_| ports.len() == 1).cloned();
    let port = fields.walk("port", |_, node| scalars::name(node)).or(only_port);
    let mut request = HttpProbe::get(Name::DEFAULT, "/".into());
    fields.set("method", &mut request.method, |node| Ok(text(node)?.to_ascii_uppercase()));
    fields.set("body", &mut request.body, owned);
    fields.set("headers", &mut request.headers, |node| {
        let headers = entries(node, "a map of headers, such as `{Host: example.com}`")?;
        headers.iter().map(|entry| Ok((entry.key.to_string(), owned(&entry.value)?))).collect()
    });
    Some(HttpProbe { port: port?, ..request })
}

fn tls(fields: &mut Fields) -> ProbeTls {
    ProbeTls {
        skip_verify: fields.walk("skip_verify", |_, node| flag(node)).unwrap_or(false),
        server_name: fields.walk("server_name", |_, node| owned(node)),
    }
}
