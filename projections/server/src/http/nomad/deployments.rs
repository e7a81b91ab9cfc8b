//! Reading evaluations and deployments.

use axum::response::Response;
use orch_core::{State, state::Job};
use serde_json::Value;

use super::{
    allocations::stubs,
    call::{Call, Seen, by_age},
    view::{Viewer, deployment::Deployment, evaluation::Evaluation},
};
use crate::http::extract::Answer;

fn with_own_index(state: &State, seen: Seen) -> (u64, Seen) {
    let own = seen.as_ref().ok().and_then(|found| found.body["ModifyIndex"].as_u64());
    (own.unwrap_or(state.next_seq()), seen)
}

/// Nomad has no parts for a job that is not there, and no error.
pub(super) async fn parts_of_job(
    call: Call,
    parts: impl Fn(&Viewer, &State, &Job) -> Value + Send + Sync + 'static,
) -> Answer<Response> {
    let key = call.job()?;
    call.read(move |viewer, state| {
        let found = state.job(&key).map(|job| parts(viewer, state, job));
        Ok(found.unwrap_or(Value::Array(Vec::new())).into())
    })
    .await
}

pub(super) async fn list(call: Call) -> Answer<Response> {
    let listing = call.listing()?;
    call.read(move |viewer, state| {
        let all = viewer.jobs(state).flat_map(Deployment::all_of);
        let all = all.filter(|it| it.id().starts_with(&listing.prefix));
        let shown = |it: &Deployment| it.shown(viewer, state);
        listing.page_of(all.map(|it| (format!("{:020}", it.version.seq), it)), shown, shown)
    })
    .await
}

pub(super) async fn of_job(call: Call) -> Answer<Response> {
    parts_of_job(call, |viewer, state, job| {
        Deployment::all_of(job).map(|it| it.shown(viewer, state)).collect()
    })
    .await
}

pub(super) async fn latest(call: Call) -> Answer<Response> {
    let key = call.job()?;
    call.read_timed(move |viewer, state| {
        let latest = state.job(&key).and_then(|job| Deployment::all_of(job).next());
        with_own_index(
            state,
            Ok(latest.map(|it| it.shown(viewer, state)).unwrap_or_default().into()),
        )
    })
    .await
}

pub(super) async fn read(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read_timed(move |viewer, state| {
        let found = Deployment::find(viewer, state, &id);
        with_own_index(state, found.map(|it| it.shown(viewer, state).into()))
    })
    .await
}

pub(super) async fn allocations(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |viewer, state| {
        let all = Deployment::find(viewer, state, &id)?.allocations(viewer, state);
        Ok(stubs(viewer, state, &all).into())
    })
    .await
}

pub(super) async fn evaluations(call: Call) -> Answer<Response> {
    let [job, status] = ["job", "status"].map(|it| call.param(it).map(String::from));
    let listing = call.listing()?;
    call.read(move |viewer, state| {
        // One that no job lists, such as that of a purge, is still found by its whole ID.
        let named = Evaluation::find(viewer, state, &listing.prefix).ok();
        let jobs = viewer.jobs(state).filter(|it| job.iter().all(|job| **job == *it.key.name));
        let all = named.map_or_else(|| jobs.flat_map(Evaluation::all_of).collect(), |it| vec![it]);
        let all = all.into_iter().filter(|it| it.id().starts_with(&listing.prefix));
        let all = all.map(|it| it.shown(viewer, state));
        listing.page(all.filter(|it| status.iter().all(|own| it["Status"] == *own)), "ID", by_age)
    })
    .await
}

pub(super) async fn evaluations_of_job(call: Call) -> Answer<Response> {
    parts_of_job(call, |viewer, state, job| {
        Evaluation::all_of(job).iter().map(|it| it.shown(viewer, state)).collect()
    })
    .await
}

pub(super) async fn evaluation(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |viewer, state| {
        Ok(Evaluation::find(viewer, state, &id)?.shown(viewer, state).into())
    })
    .await
}

pub(super) async fn allocations_of_evaluation(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |viewer, state| {
        let all = Evaluation::find(viewer, state, &id)?.allocations(viewer, state);
        Ok(stubs(viewer, state, &all).into())
    })
    .await
}
