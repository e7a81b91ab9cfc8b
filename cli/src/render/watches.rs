//! Watches, laid out for people.

use orch_api::{Handler, WatchSummary};
use orch_core::{EventFilter, Name, Timestamp};

use super::{
    Stream, age,
    table::{Cell, table},
};

pub(crate) fn watches(watches: &[WatchSummary], now: Timestamp) -> String {
    if watches.is_empty() {
        return "No watches.\n".into();
    }
    let has_namespaces = watches.iter().any(|watch| watch.namespace != Name::DEFAULT);
    let rows = watches.iter().map(|watch| {
        let how_often = if watch.every { "every" } else { "first" };
        [
            Cell::optional(has_namespaces.then_some(&watch.namespace)),
            Cell::plain(&watch.name),
            Cell::plain(&watch.state),
            Cell::plain(format!("{how_often} {}", filter(&watch.filter))),
            Cell::optional(watch.on_match.as_ref().map(handler)),
            Cell::optional(watch.deadline.map(|deadline| format!("in {}", age(now, deadline)))),
            Cell::optional(watch.on_expiry.as_ref().map(handler)),
            Cell::optional((watch.waiting > 0).then_some(watch.waiting)),
            Cell::optional(watch.failure.as_ref()),
        ]
    });
    let titles =
        ["NAMESPACE", "WATCH", "STATE", "ON", "THEN", "EXPIRES", "ELSE", "WAITING", "LAST FAILURE"];
    table(titles, rows, Stream::Stdout.has_colour())
}

fn filter(filter: &EventFilter) -> String {
    let kinds: Vec<&str> = filter.kinds.iter().map(Name::as_str).collect();
    let parts = [
        ("namespace", filter.namespace.as_deref()),
        ("job", filter.job.as_deref()),
        ("host", filter.host.as_deref()),
        ("state", filter.state.map(|state| state.as_str())),
        ("phase", filter.phase.map(|phase| phase.as_str())),
    ];
    let given = parts.into_iter().filter_map(|(part, value)| Some(format!(" {part}={}", value?)));
    let kinds = if kinds.is_empty() { "event".into() } else { kinds.join(",") };
    kinds + &given.collect::<String>()
}

fn handler(handler: &Handler) -> String {
    match handler {
        Handler::Webhook { url } => format!("call {url}"),
        Handler::Dispatch { job, .. } => format!("dispatch {job}"),
    }
}
