//! Dispatches and watches.

use axum::Json;
use orch_api::{
    Accepted, Dispatch, Dispatched, Handler, JobQuery, NewWatch, WatchList, WatchSummary,
    WatchesQuery,
};
use orch_core::{
    Command, JobKey, WatchAction, WatchKey, WatchSpec,
    spec::{RunInput, run_name},
};

use crate::{
    ClusterKey,
    http::{
        Shared,
        extract::{Answer, Body, Caller, MAX_KEY_BYTES, Named, Params, invalid},
        paging::Paging,
    },
    integrations::webhooks,
};

pub(crate) async fn dispatch(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(Dispatch { meta, payload, idempotency_key }): Body<Dispatch>,
) -> Answer<Json<Dispatched>> {
    let job = JobKey { namespace: namespace.clone(), name: name.clone() };
    let input = RunInput { meta, payload, unprivileged: false };
    let mut request = caller.request(Command::DispatchJob { job, input })?;
    if let Some(key) = idempotency_key {
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Err(invalid(format!("an idempotency key is 1 to {MAX_KEY_BYTES} bytes")));
        }
        // No name and no header holds a line break.
        request.key = Some(format!("{namespace}\n{name}\n{key}"));
    }
    let seq = node.command(request).await?.seq.expect("a dispatch yields an event");
    Ok(Json(Dispatched { seq, namespace, name: run_name(&name, None, seq) }))
}

pub(crate) async fn list(
    node: Shared,
    paging: Paging,
    Params(query): Params<WatchesQuery>,
) -> Json<WatchList> {
    let committed = node.committed();
    let all = committed.state.watches().all();
    let shown = all.filter(|watch| query.namespace.iter().all(|own| *own == watch.key.namespace));
    let page = paging.page(shown, |watch| WatchSummary::of(watch));
    Json(WatchList { watches: page.items, total: page.total })
}

pub(crate) async fn add(
    node: Shared,
    caller: Caller,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(new): Body<NewWatch>,
) -> Answer<Json<Accepted>> {
    let NewWatch { name, filter, every, on_match, within_ms, on_expiry } = new;
    let [on_match, on_expiry] =
        [on_match, on_expiry].map(|handler| handler.map(|it| action(&node.key(), it)).transpose());
    let spec = WatchSpec { filter, every, on_match: on_match?, within_ms, on_expiry: on_expiry? };
    let watch = WatchKey { namespace, name };
    caller.give(&node, Command::AddWatch { watch, spec: spec.into() }).await
}

pub(crate) async fn remove(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
) -> Answer<Json<Accepted>> {
    let watch = WatchKey { namespace, name };
    caller.give(&node, Command::RemoveWatch { watch, even_a_webhook: true }).await
}

fn action(key: &ClusterKey, handler: Handler) -> Answer<WatchAction> {
    match handler {
        Handler::Webhook { url } => webhooks::seal(key, &url).map_err(invalid),
        Handler::Dispatch { job, meta } => {
            Ok(WatchAction::Dispatch { job, input: RunInput { meta, ..RunInput::default() } })
        }
    }
}
