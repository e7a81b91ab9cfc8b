//! What monitoring asks of a server.

use axum::{
    Extension,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use orch_api::Role;
use orch_core::{
    Name, Refusal, Seq, State,
    metrics::{self, Exposition},
};
use orch_projections::{write_cluster_metrics, write_job_metrics, write_queue_metrics};

use crate::{
    http::{
        Shared,
        auth::{IsCurrent, out_of_touch},
        extract::{Answer, Params},
        off_thread,
    },
    runtime::{gauges::Measured, node::Node, refusals::unavailable},
};

/// A scraper may add parameters of its own.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Scrape {
    /// Give only the series of this namespace's jobs.
    namespace: Option<Name>,
}

pub(crate) async fn scrape(
    node: Shared,
    Extension(current): Extension<IsCurrent>,
    Params(Scrape { namespace }): Params<Scrape>,
) -> Answer<Response> {
    off_thread(move || {
        let (mut page, fold) = (Exposition::default(), node.committed());
        let state = &fold.state;
        if let Some(only) = &namespace {
            node.views.jobs(state, None, |it| write_job_metrics(&mut page, it, Some(only)));
        } else {
            node.views.jobs(state, None, |it| write_cluster_metrics(&mut page, it, &fold.counters));
            node.views.explainer(state, None, |it| write_queue_metrics(&mut page, state, it));
            write_own(&mut page, &node, state, readiness(&node, current).is_ok());
            crate::runtime::clock_skew::write_metrics(&mut page, &node);
            crate::integrations::inventory::write_metrics(&mut page, &node, state);
        }
        Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page.finish()).into_response())
    })
    .await
}

/// A server whose leader's loop has ended stops answering, so to answer is to be alive.
pub(crate) async fn health() {}

pub(crate) async fn ready(node: Shared, Extension(current): Extension<IsCurrent>) -> Answer<()> {
    Ok(readiness(&node, current)?)
}

fn readiness(node: &Node, IsCurrent(is_current): IsCurrent) -> Result<(), Refusal> {
    match node.problem.borrow().clone() {
        Some(problem) => Err(unavailable(problem)),
        None if is_current => Ok(()),
        None => Err(out_of_touch()),
    }
}

/// It lists the log's folders, so it is for a thread that may block.
fn write_own(page: &mut Exposition, node: &Node, state: &State, is_ready: bool) {
    let Measured { appends, failed_appends, unpublished } = node.gauges.measured();
    page.gauge("server_info", "The server's name and release.")
        .sample(&[("server", &node.name), ("version", env!("CARGO_PKG_VERSION"))], 1);
    page.gauge("server_leader", "1 on the leader.").is(node.role() == Role::Leader);
    page.gauge("server_ready", "1 if it is in touch with a leader and its log can be written.")
        .is(is_ready);
    page.gauge("server_sessions", "Agents that are connected to it.")
        .is(node.sessions.count() as u64);
    page.gauge("server_queued_commands", "Users' commands that wait for the leader.")
        .is(node.queued_commands() as u64);

    let (paused, mut family) = (
        node.paused(),
        page.gauge("controller_paused", "1 while the leader's controller has failed."),
    );
    for name in node.settings.controllers.names() {
        family.sample(&[("controller", name)], u64::from(paused.iter().any(|it| it.name == name)));
    }

    page.histogram("append_latency_seconds", "How long its appends took to commit.", &appends);
    page.counter("append_failures_total", "Its appends that failed.").is(failed_appends);
    page.gauge("log_bytes", "The size of its database of records.").is(node.store.database_bytes());
    page.gauge("archive_bytes", "The size of its archives and their snapshots.")
        .is(node.store.archived_bytes());
    page.gauge("log_damaged", "1 if its last check of the stored log found damage.").is(!node
        .upkeep
        .scrub
        .damage
        .borrow()
        .is_empty());
    page.gauge("log_gaps", "Gaps in the history that it keeps.")
        .is(node.store.gaps().map_or(0, |gaps| gaps.len() as u64));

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
