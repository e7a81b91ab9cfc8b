use std::{collections::BTreeMap, time::Duration};

use axum::Json;
use orch_api::{Accepted, HostDetail, HostList, HostQuery, HostSearch, HostSummary, HostedAttempt};
use orch_core::{
    Command, Fact, HostState, Refusal,
    protocol::query::{Question, Reply, TaskUsage},
};
use tokio::time::timeout;

use crate::http::{
    Shared,
    access::Identity,
    extract::{Answer, Caller, Named, Params},
    native::why::logged,
    off_thread,
    paging::Paging,
};
use crate::runtime::node::Node;

const USAGE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn list(
    node: Shared,
    paging: Paging,
    Params(query): Params<HostSearch>,
) -> Answer<Json<HostList>> {
    off_thread(move || {
        let (fold, matches) = (node.fold_at(query.at)?, query.matcher());
        let found = fold.state.listed_hosts().filter(|host| matches(host));
        let page = paging.page(found, |host| HostSummary::of(host));
        Ok(Json(HostList { hosts: page.items, total: page.total }))
    })
    .await
}

pub(crate) async fn detail(
    node: Shared,
    identity: Identity,
    Named(name): Named,
    paging: Paging,
    Params(query): Params<HostQuery>,
) -> Answer<Json<HostDetail>> {
    let (asker, wants_usage) = (node.clone(), query.usage && query.at.is_none());
    let mut detail = off_thread(move || {
        let (state, sees) = (&node.fold_at(query.at)?.state, identity.sight(query.namespace));
        let host = state.host(&name).filter(|host| !host.removed);
        let host = host.ok_or_else(|| Refusal::no_such_host(&name))?;
        let seen = state.attempts_on(host).filter(|attempt| sees(&attempt.job));
        let seen = seen.filter_map(|it| Some((it, state.job(&it.job)?.spec().kind)));
        let page = paging.page(seen, |(attempt, kind)| HostedAttempt::of(attempt, kind));
        let loss = (host.state == HostState::Lost).then_some(host.state_seq);
        let last_heard = match logged(&node.store, loss)?.into_values().next().map(|it| it.fact) {
            Some(Fact::HostLost(lost)) => lost.last_heard,
            _ => None,
        };
        let summary = HostSummary::of(host);
        Ok(HostDetail { summary, last_heard, work: page.items, total: page.total })
    })
    .await?;
    if wants_usage && !detail.work.is_empty() {
        add_usage(&asker, &mut detail).await;
    }
    Ok(Json(detail))
}

async fn add_usage(node: &Node, HostDetail { summary, work, .. }: &mut HostDetail) {
    let mut work: BTreeMap<_, _> = work.iter_mut().map(|it| (it.attempt, &mut it.usage)).collect();
    let asked = node.ask_host(&summary.name, Question::Usage(work.keys().copied().collect()));
    let Ok(Ok(Reply::Usage(measured))) = timeout(USAGE_PATIENCE, asked).await else { return };
    for (attempt, _, usage) in measured {
        let Some(sum) = work.get_mut(&attempt) else { continue };
        **sum = Some(sum.map_or(usage, |sum| TaskUsage {
            cpu_millis: sum.cpu_millis.saturating_add(usage.cpu_millis),
            cpu_time_ms: sum.cpu_time_ms.saturating_add(usage.cpu_time_ms),
            memory_bytes: sum.memory_bytes.saturating_add(usage.memory_bytes),
        }));
    }
}

pub(crate) async fn remove(
    node: Shared,
    caller: Caller,
    Named(host): Named,
) -> Answer<Json<Accepted>> {
    let accepted = caller.give(&node, Command::RemoveHost { host }).await?;
    crate::store::identity::note(&node).await;
    Ok(accepted)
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
