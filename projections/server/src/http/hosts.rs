use axum::{
    Json,
    response::{IntoResponse, Response},
};
use orch_client::api::{Accepted, HostSummary};
use orch_core::Command;

use super::{
    Shared,
    extract::{Answer, Caller, Named},
    off_thread,
};

pub(super) async fn list(node: Shared) -> Answer<Response> {
    off_thread(move || {
        let hosts: Vec<_> =
            node.committed().state.hosts().map(|host| HostSummary::of(host)).collect();
        Ok(Json(hosts).into_response())
    })
    .await
}

pub(super) async fn revoke(
    node: Shared,
    caller: Caller,
    Named(host): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::RevokeHost { host }).await
}

pub(super) async fn cordon(
    node: Shared,
    caller: Caller,
    Named(host): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::CordonHost { host, cordoned: true }).await
}

pub(super) async fn uncordon(
    node: Shared,
    caller: Caller,
    Named(host): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::CordonHost { host, cordoned: false }).await
}
