//! The cluster's servers.

use axum::{
    Extension, Json,
    extract::Request,
    http::{HeaderMap, HeaderValue, header::AUTHORIZATION},
    middleware::Next,
    response::{IntoResponse, Response},
};
use orch_api::{
    Accepted, ClusterStatus, JoinCluster, JoinedCluster, Recovered, SERVERS_HEADER, STANDING_PATH,
};
use orch_client::Token;

use crate::{
    http::{
        Origin, Shared,
        extract::{Answer, Body, Caller, Named, invalid},
    },
    membership::{admission, gossip, recovery, status},
};

pub(crate) async fn status(node: Shared) -> Json<ClusterStatus> {
    Json(status::of(&node).await)
}

pub(crate) async fn join(
    node: Shared,
    caller: Caller,
    Body(join): Body<JoinCluster>,
) -> Answer<Json<JoinedCluster>> {
    Ok(Json(admission::admit(&node, join, |command| caller.request(command)).await?))
}

pub(crate) async fn remove(
    node: Shared,
    caller: Caller,
    Named(server): Named,
) -> Answer<Json<Accepted>> {
    let seq = admission::remove(&node, server, |command| caller.request(command)).await?;
    Ok(Json(Accepted { seq, job: None }))
}

/// Over the network, a client may turn to another server than the one that was meant.
pub(crate) async fn recover(
    node: Shared,
    Extension(origin): Extension<Origin>,
) -> Answer<Json<Recovered>> {
    match origin {
        Origin::Socket(_) => Ok(Json(recovery::begin(&node).await?)),
        _ => Err(invalid("run this on the server that is to go on, without --server")),
    }
}

/// Stands before authentication, which needs the log that the asking server may be looking for.
pub(crate) async fn tell_standing(node: Shared, request: Request, next: Next) -> Response {
    let is_a_server = |headers: &HeaderMap| {
        let shown = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
        shown.parse::<Token>().ok().filter(|token| gossip::is_a_servers(token, &node.key()))
    };
    let is_asked =
        request.uri().path() == STANDING_PATH && is_a_server(request.headers()).is_some();
    match is_asked.then(|| gossip::standing(&node)).flatten() {
        Some(standing) => Json(standing).into_response(),
        None => next.run(request).await,
    }
}

/// Stands after authentication.
pub(crate) async fn name_servers(node: Shared, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let addresses = node.membership.addresses_at(&node.committed().state);
    let list = HeaderValue::try_from(addresses.join(",")).ok();
    if let Some(list) = list.filter(|list| !list.is_empty()) {
        response.headers_mut().insert(SERVERS_HEADER, list);
    }
    response
}
