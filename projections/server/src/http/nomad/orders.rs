//! What is asked of a job that is there already.

use std::time::Duration;

use axum::response::Response;
use orch_api::{Dispatch, Dispatched, JobQuery, StopQuery};
use orch_core::{Blob, JobKey, JobOrder, Name, Seq};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    call::{Call, conflict, not_found, unsupported},
    form::{field, is_zero},
    registration::{evaluated, submit},
    view::{Derived, deployment::Deployment, index},
};
use crate::http::{
    extract::{Answer, Body, Named, Params, invalid},
    native,
};

/// A run is submitted at once, unless it has to wait for others to end.
const RUN_PATIENCE: Duration = Duration::from_secs(2);

/// Gives its first event.
pub(super) async fn order(call: &mut Call, job: &JobKey, order: JobOrder) -> Answer<Option<Seq>> {
    let (name, query) = (Named(job.name.clone()), JobQuery { namespace: job.namespace.clone() });
    let (node, caller) = (call.shared(), call.extract().await?);
    Ok(native::lifecycle::order(node, caller, name, Params(query), Body(order)).await?.seq)
}

pub(super) fn refuse_haste(call: &Call) -> Answer<()> {
    match call.flag("no_shutdown_delay")? {
        true => Err(unsupported("no_shutdown_delay", "leave it out")),
        false => Ok(()),
    }
}

pub(super) async fn stop(mut call: Call) -> Answer<Response> {
    refuse_haste(&call)?;
    let (key, purge) = (call.job()?, call.flag("purge")?);
    let (fold, mut seq) = (call.node.committed(), None);
    // As in Nomad, a job that is not there is as good as stopped.
    if fold.state.knows(&key) {
        let (name, namespace) = (Named(key.name.clone()), key.namespace.clone());
        let (node, caller) = (call.shared(), call.extract().await?);
        seq = native::jobs::stop(node, caller, name, Params(StopQuery { namespace, purge }))
            .await?
            .seq;
    }
    match fold.state.job(&key).filter(|job| !job.spec().is_template()) {
        Some(job) if seq.is_some() || call.node.committed().state.job(&job.key).is_some() => {
            call.done(evaluated(&call, &key, seq)?)
        }
        _ => call.done(json!({"EvalID": "", "EvalCreateIndex": 0, "JobModifyIndex": 0})),
    }
}

/// Unlike `orch job revert`, it brings the version's counts back too.
pub(super) async fn revert(mut call: Call) -> Answer<Response> {
    let (key, number) = (call.job()?, call.given::<u32>("JobVersion")?);
    let (prior, fold) = (call.given::<Option<u32>>("EnforcePriorVersion")?, call.node.committed());
    let job = call.viewer().job(&fold.state, &key)?;
    let current = job.current().number - 1;
    if let Some(prior) = prior.filter(|prior| *prior != current) {
        let why = format!("Current job has version {current}; enforcing version {prior}");
        return Err(conflict(why).into());
    } else if number == current {
        return Err(invalid("can't revert to current version"));
    }
    let version = job.version(number.saturating_add(1));
    let spec = &version.ok_or_else(|| not_found(&format!("{key} at version {number}")))?.spec;
    if !spec.unprivileged && !call.identity.may_run_privileged() {
        return Err(call.identity.may_not("go back to a version that has privileges").into());
    }
    let seq = submit(&mut call, spec.clone(), Some(current + 1)).await?;
    call.done(evaluated(&call, &key, seq)?)
}

/// orch needs no prompting to place a job, so this only tells how it stands.
pub(super) async fn evaluate(call: Call) -> Answer<Response> {
    if !is_zero(field(field(&call.body, "EvalOptions"), "ForceReschedule")) {
        return Err(unsupported("ForceReschedule", "stop the allocation, which replaces it"));
    }
    let (key, fold) = (call.job()?, call.node.committed());
    if call.viewer().job(&fold.state, &key)?.spec().is_template() {
        return Err(invalid("can't evaluate a periodic or parameterized job"));
    }
    call.done(evaluated(&call, &key, None)?)
}

pub(super) async fn dispatch(mut call: Call) -> Answer<Response> {
    for option in ["IdPrefixTemplate", "Priority"] {
        if !is_zero(field(&call.body, option)) {
            return Err(unsupported(&format!("a dispatch's {option}"), "leave it out"));
        }
    }
    let (key, fold) = (call.job()?, call.node.committed());
    if call.viewer().job(&fold.state, &key)?.spec().parameters.is_none() {
        return Err(invalid(format!("Specified job {:?} is not a parameterized job", call.id)));
    }
    let asked = Dispatch {
        meta: call.given("Meta")?,
        payload: Some(call.given::<Blob>("Payload")?).filter(|it| !it.0.is_empty()),
        idempotency_key: call.param("idempotency_token").map(String::from),
    };
    let (_, answer) = run(&mut call, &key, asked).await?;
    call.done(answer)
}

pub(super) async fn force(mut call: Call) -> Answer<Response> {
    let (key, fold) = (call.job()?, call.node.committed());
    let spec = call.viewer().job(&fold.state, &key)?.spec();
    if spec.schedule.is_none() || spec.parameters.is_some() {
        return Err(invalid("can't force launch non-periodic job"));
    }
    let asked = Dispatch { meta: Default::default(), payload: None, idempotency_key: None };
    let (run, mut answer) = run(&mut call, &key, asked).await?;
    // `nomad` follows an evaluation in any case, so a run that waits has its request for one.
    if answer["EvalID"] == "" {
        let state = &call.node.committed().state;
        let waits = state.runs().of(&key).is_some_and(|it| it.waiting.contains_key(&run.seq));
        if !waits && !state.knows(&key.sibling(&run.name)) {
            let why =
                format!("{} was dropped before it began; see `orch why {}`", run.name, key.name);
            return Err(conflict(why).into());
        }
        answer["EvalID"] = Derived::Evaluation.id(run.seq).into();
        answer["EvalCreateIndex"] = index(run.seq).into();
    }
    call.done(answer)
}

async fn run(call: &mut Call, template: &JobKey, asked: Dispatch) -> Answer<(Dispatched, Value)> {
    let (name, query) = (template.name.clone(), JobQuery { namespace: call.own_namespace() });
    let (node, caller) = (call.shared(), call.extract().await?);
    let run = native::watches::dispatch(node, caller, Named(name), Params(query), Body(asked));
    let (run, mut commits) = (run.await?.0, call.node.commits());
    let key = template.sibling(&run.name);
    drop(timeout(RUN_PATIENCE, commits.wait_for(|fold| fold.state.knows(&key))).await);
    let child = call.node.committed().state.job(&key).cloned();
    let seq = child.filter(|it| !it.spec().is_template()).map(|it| it.id);
    let answer = json!({
        "DispatchedJobID": run.name,
        "EvalID": seq.map(|seq| Derived::Evaluation.id(seq)).unwrap_or_default(),
        "EvalCreateIndex": seq.map_or(0, index),
        "JobCreateIndex": index(seq.unwrap_or(run.seq)),
    });
    Ok((run, answer))
}

pub(super) async fn promote(mut call: Call) -> Answer<Response> {
    let (id, groups) = (call.id.clone(), call.given::<Vec<Name>>("Groups")?);
    let is_for_all: bool = call.given("All")?;
    let found = call.look(move |viewer, state| {
        let Deployment { job, version } = Deployment::find(viewer, state, &id)?;
        let rollout = job.rollout().filter(|it| it.version == version.number);
        let rollout =
            rollout.ok_or_else(|| conflict("the deployment has no canaries to promote"))?;
        Ok((job.key.clone(), rollout.canaries.keys().all(|it| groups.contains(it))))
    });
    let (key, names_all) = found.await?;
    if !is_for_all && !names_all {
        return Err(unsupported("promoting some groups alone", "promote them all"));
    }
    let seq = order(&mut call, &key, JobOrder::Promote).await?;
    let mut answer = evaluated(&call, &key, seq)?;
    answer["DeploymentModifyIndex"] = answer["Index"].clone();
    call.done(answer)
}
