use axum::{
    Json,
    response::{IntoResponse, Response},
};
use orch_client::api::{Accepted, Authority, Tokens};
use orch_core::{Command, NewToken};

use super::{
    Shared,
    extract::{Answer, Body, Caller, Named},
    off_thread,
};

pub(super) async fn authority(node: Shared) -> Json<Authority> {
    Json(crate::tls::authority(&node.key))
}

pub(super) async fn list(node: Shared) -> Answer<Response> {
    off_thread(move || Ok(Json(Tokens::of(&node.committed().state)).into_response())).await
}

pub(super) async fn create(
    node: Shared,
    caller: Caller,
    Body(token): Body<NewToken>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::CreateToken(token)).await
}

pub(super) async fn revoke(
    node: Shared,
    caller: Caller,
    Named(token): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::RevokeToken { token }).await
}
