//! What monitoring asks of a server.

use axum::{
    Extension,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use orch_core::{
    Refusal,
    metrics::{self, Exposition},
};

use super::{
    Shared,
    extract::Answer,
    gate::{IsCurrent, out_of_touch},
    off_thread,
};
use crate::{
    gauges,
    node::{Node, unavailable},
};

pub(super) async fn scrape(
    node: Shared,
    Extension(current): Extension<IsCurrent>,
) -> Answer<Response> {
    off_thread(move || {
        let (mut page, state) = (Exposition::default(), &node.committed().state);
        orch_projections::write_metrics(&mut page, state);
        gauges::write(&mut page, &node, state, readiness(&node, current).is_ok());
        crate::inventory::write_metrics(&mut page, &node, state);
        Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page.finish()).into_response())
    })
    .await
}

/// A server whose leader's loop has ended stops answering, so to answer is to be alive.
pub(super) async fn health() {}

pub(super) async fn ready(node: Shared, Extension(current): Extension<IsCurrent>) -> Answer<()> {
    Ok(readiness(&node, current)?)
}

fn readiness(node: &Node, IsCurrent(is_current): IsCurrent) -> Result<(), Refusal> {
    match node.problem.borrow().clone() {
        Some(problem) => Err(unavailable(problem)),
        None if is_current => Ok(()),
        None => Err(out_of_touch()),
    }
}
