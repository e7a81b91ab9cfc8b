use axum::{
    Json,
    response::{IntoResponse, Response},
};
use orch_api::{
    Accepted, Authority, CredentialSummary, JobQuery, NatsAddresses, RotatedKey, TokenSummary,
    Tokens,
};
use orch_core::{Command, NewToken};

use crate::{
    http::{
        Shared,
        extract::{Answer, Body, Caller, Named, Params},
        off_thread,
        paging::Paging,
    },
    nats::subscribers,
};

pub(crate) async fn authority(node: Shared) -> Json<Authority> {
    Json(crate::security::tls::authority(&node.key()))
}

pub(crate) async fn rotate_key(node: Shared, caller: Caller) -> Answer<Json<RotatedKey>> {
    Ok(Json(crate::security::rotation::rotate(&node, |command| caller.request(command)).await?))
}

/// The gate has put the token's own namespace in the query.
pub(crate) async fn namespace(Params(query): Params<JobQuery>) -> Json<JobQuery> {
    Json(query)
}

pub(crate) async fn list(node: Shared, paging: Paging) -> Answer<Response> {
    off_thread(move || {
        let fold = node.committed();
        let tokens = paging.page(fold.state.access().tokens(), |token| TokenSummary::of(token));
        let hosts = paging.page(fold.state.access().credentials(), |(host, credential)| {
            CredentialSummary { name: host.clone(), created: credential.created }
        });
        let (total_tokens, total_hosts) = (tokens.total, hosts.total);
        let listed = Tokens { tokens: tokens.items, hosts: hosts.items, total_tokens, total_hosts };
        Ok(Json(listed).into_response())
    })
    .await
}

pub(crate) async fn create(
    node: Shared,
    caller: Caller,
    Body(token): Body<NewToken>,
) -> Answer<Json<Accepted>> {
    let subscriber = token.grant.nats_password_hash.is_some().then_some(token.secret_hash);
    if subscriber.is_some() {
        drop(nats(node.clone()).await?);
    }
    let accepted = caller.give(&node, Command::CreateToken(Box::new(token))).await?;
    if let Some(secret_hash) = subscriber {
        subscribers::until_ready(&node, secret_hash).await;
    }
    Ok(accepted)
}

pub(crate) async fn nats(node: Shared) -> Answer<Json<NatsAddresses>> {
    off_thread(move || subscribers::addresses(&node).map(Json)).await
}

pub(crate) async fn revoke(
    node: Shared,
    caller: Caller,
    Named(token): Named,
) -> Answer<Json<Accepted>> {
    let accepted = caller.give(&node, Command::RevokeToken { token }).await?;
    crate::store::identity::note(&node).await;
    Ok(accepted)
}
