use orch_api::{ClusterStatus, LogHolding, Role};

use super::{
    Stream, counted, escape,
    table::{Cell, table},
};

pub(crate) fn status(status: &ClusterStatus) -> String {
    let rows = status.servers.iter().map(|server| {
        let role = match server.summary.role {
            Some(Role::Leader) => "leader",
            Some(Role::Follower) => "follower",
            None => "unreachable",
        };
        let log = match server.log {
            LogHolding::Sole => "keeps it alone",
            LogHolding::Replica => "replica",
            LogHolding::Copy => "copy",
            LogHolding::CatchingUp => "catching up",
            LogHolding::Unknown => "",
        };
        [
            Cell::plain(&server.summary.name),
            Cell::optional(server.address.as_ref()),
            Cell::state(role),
            Cell::plain(log),
            Cell::optional(server.summary.version.as_ref()),
        ]
    });
    let titles = ["SERVER", "ADDRESS", "ROLE", "LOG", "VERSION"];
    let verdict = match status.tolerates {
        _ if !status.available => String::new(),
        0 => "No machine can be lost now.\n".into(),
        count => format!("{} can be lost now.\n", counted(count as u64, "machine")),
    };
    let advice = status.advice.as_ref().map(|it| format!("{}\n", escape(it))).unwrap_or_default();
    format!("{}\n{verdict}{advice}", table(titles, rows, Stream::Stdout.has_colour()))
}
