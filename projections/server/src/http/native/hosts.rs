use axum::Json;
use orch_api::{Accepted, AtQuery, HostList, HostSummary};
use orch_core::Command;

use crate::http::{
    Shared,
    extract::{Answer, Caller, Named, Params},
    off_thread,
    paging::Paging,
};

pub(crate) async fn list(
    node: Shared,
    paging: Paging,
    Params(AtQuery { at }): Params<AtQuery>,
) -> Answer<Json<HostList>> {
    off_thread(move || {
        let fold = node.fold_at(at)?;
        let page = paging.page(fold.state.hosts(), |host| HostSummary::of(host));
        Ok(Json(HostList { hosts: page.items, total: page.total }))
    })
    .await
}

pub(crate) async fn revoke(
    node: Shared,
    caller: Caller,
    Named(host): Named,
) -> Answer<Json<Accepted>> {
    let accepted = caller.give(&node, Command::RevokeHost { host }).await?;
    crate::store::identity::note(&node).await;
    Ok(accepted)
}

pub(crate) async fn cordon(
    node: Shared,
    caller: Caller,
    Named(host): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::CordonHost { host, cordoned: true }).await
}

pub(crate) async fn uncordon(
    node: Shared,
    caller: Caller,
    Named(host): Named,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::CordonHost { host, cordoned: false }).await
}
