//! Secrets and tokens, laid out for people.

use orch_api::{SecretSummary, TokenSummary, Tokens};
use orch_core::Timestamp;

use super::{
    BAD, Stream, age,
    table::{Cell, table},
};

pub(crate) fn secrets(listed: &[SecretSummary], now: Timestamp) -> String {
    if listed.is_empty() {
        return "No secrets.\n".into();
    }
    let rows = listed.iter().map(|it| {
        [Cell::plain(&it.name), Cell::plain(it.version), Cell::plain(age(it.updated, now))]
    });
    table(["SECRET", "VERSION", "AGE"], rows, Stream::Stdout.has_colour())
}

pub(crate) fn tokens(listed: &Tokens, now: Timestamp) -> String {
    if listed.tokens.is_empty() && listed.hosts.is_empty() {
        return "No tokens.\n".into();
    }
    let tokens = listed.tokens.iter().map(|token| {
        [
            Cell::plain(&token.name),
            Cell::plain(rights(token)),
            Cell::optional(token.namespace.as_ref()),
            Cell::plain(age(token.created, now)),
            match token.expires {
                Some(end) if end <= now => Cell::new("expired", BAD),
                Some(end) => Cell::plain(format!("in {}", age(now, end))),
                None => Cell::plain("never"),
            },
        ]
    });
    let hosts = listed.hosts.iter().map(|host| {
        [host.name.as_str(), "host", "", &age(host.created, now).to_string(), "never"]
            .map(Cell::plain)
    });
    let titles = ["NAME", "ROLE", "NAMESPACE", "AGE", "EXPIRES"];
    table(titles, tokens.chain(hosts), Stream::Stdout.has_colour())
}

/// Each context's name, and its servers unless it is this machine's.
pub(crate) fn contexts(listed: &[(&str, Option<&str>)], current: &str) -> String {
    let rows = listed.iter().map(|(name, server)| {
        let mark = if *name == current { "*" } else { "" };
        [mark, name, server.unwrap_or("this machine")].map(Cell::plain)
    });
    table(["CURRENT", "CONTEXT", "SERVER"], rows, Stream::Stdout.has_colour())
}

fn rights(token: &TokenSummary) -> String {
    let mut parts = vec![token.role.to_string()];
    parts.extend(token.privileged.then(|| "privileged".into()));
    parts.extend(token.show_env.then(|| "shows env".into()));
    parts.extend(token.show_secrets.then(|| "shows secrets".into()));
    parts.extend(token.nats.then(|| "in NATS".into()));
    let actions = token.actions.iter().map(|it| it.as_str()).collect::<Vec<_>>();
    parts.extend((!actions.is_empty()).then(|| format!("only {}", actions.join(" "))));
    let jobs = token.jobs.iter().map(String::as_str).collect::<Vec<_>>();
    parts.extend((!jobs.is_empty()).then(|| format!("for {}", jobs.join(" "))));
    parts.join(", ")
}
