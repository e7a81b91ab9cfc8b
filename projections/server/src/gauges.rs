//! The metrics that belong to one server's process, and not to the log. They start afresh with it.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use orch_client::api::Role;
use orch_core::{
    Seq, State,
    metrics::{Exposition, Histogram},
};

use crate::node::Node;

#[derive(Default)]
pub(crate) struct Gauges(Mutex<Measured>);

#[derive(Clone, Default)]
struct Measured {
    appends: Histogram,
    failed_appends: u64,
    /// The next event to publish, while this server is the one to do it.
    unpublished: Option<Seq>,
}

impl Gauges {
    fn lock(&self) -> MutexGuard<'_, Measured> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn appended(&self, took: Duration) {
        self.lock().appends.observe(took);
    }

    pub(crate) fn append_failed(&self) {
        self.lock().failed_appends += 1;
    }

    pub(crate) fn publishing_from(&self, seq: Option<Seq>) {
        self.lock().unpublished = seq;
    }
}

/// It lists the log's folders, so it is for a thread that may block.
pub(crate) fn write(page: &mut Exposition, node: &Node, state: &State, is_ready: bool) {
    let Measured { appends, failed_appends, unpublished } = node.gauges.lock().clone();
    page.gauge("server_info", "The server's name and release.")
        .sample(&[("server", &node.name), ("version", env!("CARGO_PKG_VERSION"))], 1);
    page.gauge("server_leader", "1 on the leader.").is(node.role() == Role::Leader);
    page.gauge("server_ready", "1 if it is in touch with a leader and its log can be written.")
        .is(is_ready);
    page.gauge("server_sessions", "Agents that are connected to it.")
        .is(node.sessions.count() as u64);
    page.gauge("server_queued_commands", "Users' commands that wait for the leader.")
        .is(node.queued_commands() as u64);

    page.histogram("append_latency_seconds", "How long its appends took to commit.", &appends);
    page.counter("append_failures_total", "Its appends that failed.").is(failed_appends);
    page.gauge("log_bytes", "The size of its database of records.").is(node.store.database_bytes());
    page.gauge("archive_bytes", "The size of its archives and their snapshots.")
        .is(node.store.archived_bytes());

    let furthest = node.cluster.as_ref().map_or(0, |cluster| cluster.furthest_copy());
    page.gauge("copy_lag_records", "Records that another server has, and it has yet to get.")
        .is(furthest.saturating_sub(node.store.last().records));
    let mut lag = page.gauge("projection_lag_events", "Events that a projection has yet to take.");
    for (projection, next, end) in [
        ("state", node.committed().head.next_seq, node.store.last().next_seq),
        ("publisher", unpublished.unwrap_or(Seq::MAX), state.next_seq()),
        ("snapshot", node.upkeep.saved_events(), state.next_seq()),
    ] {
        lag.sample(&[("projection", projection)], end.saturating_sub(next));
    }
}
