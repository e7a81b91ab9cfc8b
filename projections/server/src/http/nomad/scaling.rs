//! Groups' counts, and their scaling policies.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_core::{InstanceState, JobOrder, Name, State, model::uuid, state::Job};
use serde_json::{Value, json};

use super::{
    call::{Call, by, name, not_found, unsupported},
    form::items,
    orders::order,
    registration::{evaluated, version_at},
    view::{Derived, Viewer, index, job, nanos},
};
use crate::http::extract::{Answer, invalid};

pub(super) async fn status(call: Call) -> Answer<Response> {
    let key = call.job()?;
    call.read(move |viewer, state| {
        let job = viewer.job(state, &key)?;
        let groups = job.spec().groups.iter().map(|(name, group)| {
            let live = || state.attempts_of_group_from(job, name, 0).filter(|it| it.is_staying());
            let running = || live().filter(|it| it.status.state == InstanceState::Running);
            let shown = json!({
                "Desired": group.count,
                "Placed": live().count(),
                "Running": running().count(),
                "Healthy": live().filter(|it| it.is_healthy()).count(),
                "Unhealthy": running().filter(|it| !it.is_healthy()).count(),
                "Events": events(job, name),
            });
            (name.as_str(), shown)
        });
        let shown = json!({
            "JobID": key.name,
            "Namespace": key.namespace,
            "JobCreateIndex": index(job.id),
            "JobModifyIndex": index(job.current().seq),
            "JobStopped": job::is_stopped(job),
            "TaskGroups": Value::from_iter(groups),
        });
        Ok(shown.into())
    })
    .await
}

/// Each change of the count among the versions that are kept, the latest first.
fn events(job: &Job, group: &Name) -> Vec<Value> {
    let step = job.life.scaling.get(group).and_then(|it| it.last.as_ref());
    let changes = job.versions.windows(2).rev().filter_map(|pair| {
        let [before, after] = [0, 1].map(|at| pair[at].spec.groups.get(group).map(|it| it.count));
        let (before, after) = before.zip(after).filter(|(before, after)| before != after)?;
        let step = step.filter(|it| it.time == pair[1].time && it.step.to == after);
        Some(json!({
            "Count": after,
            "PreviousCount": before,
            "Error": false,
            "Message": step.map_or("", |it| it.step.message.as_str()),
            "EvalID": Derived::Evaluation.id(pair[1].seq),
            "Time": nanos(pair[1].time),
            "CreateIndex": index(pair[1].seq),
        }))
    });
    changes.collect()
}

pub(super) async fn scale(mut call: Call) -> Answer<Response> {
    let (key, target) = (call.job()?, call.given::<BTreeMap<String, String>>("Target")?);
    let group = name(target.get("Group").ok_or_else(|| invalid("missing task group name"))?)?;
    let Some(count) = call.given::<Option<u32>>("Count")? else {
        return Err(unsupported("a scaling event without a Count", "give one"));
    };
    let expected = Some(call.given::<u64>("JobModifyIndex")?).filter(|it| *it > 0);
    let fold = call.node.committed();
    call.viewer().job(&fold.state, &key)?;
    let seq = match version_at(&fold.state, &key, expected)? {
        None => order(&mut call, &key, JobOrder::Scale { group: Some(group), count }).await?,
        // Only a submission can be held to a version.
        Some(version) => {
            let mut spec = call.viewer().job(&fold.state, &key)?.spec().clone();
            if !spec.unprivileged && !call.identity.may_run_privileged() {
                return Err(call.identity.may_not("scale a job that has privileges").into());
            } else if !fold.state.job(&key).is_some_and(|job| job.phase.is_active()) {
                return Err(invalid(format!("cannot scale {key}, which does not run")));
            }
            let own = std::sync::Arc::make_mut(&mut spec).groups.get_mut(&group);
            own.ok_or_else(|| invalid(format!("{key} has no group {group}")))?.count = count;
            super::registration::submit(&mut call, spec, Some(version)).await?
        }
    };
    call.done(evaluated(&call, &key, seq)?)
}

fn all_policies(viewer: &Viewer, state: &State) -> Vec<Value> {
    let mut policies = Vec::new();
    let has_any = |job: &&Job| job.spec().groups.values().any(|it| it.life.scaling.is_some());
    for job in viewer.jobs(state).filter(|job| !job.purge).filter(has_any) {
        let whole = job::definition(viewer, state, job.spec());
        for group in items(&whole["TaskGroups"]).iter().filter(|it| it["Scaling"].is_object()) {
            let (key, mut policy) = (&job.key, group["Scaling"].clone());
            let target =
                json!({"Namespace": key.namespace, "Job": key.name, "Group": group["Name"]});
            let notes = json!({
                "ID": uuid::of_name(&target.to_string()),
                "Namespace": key.namespace,
                "Target": target,
                "CreateIndex": index(job.id),
                "ModifyIndex": index(job.current().seq),
            });
            job::extend(&mut policy, notes);
            policies.push(policy);
        }
    }
    policies
}

pub(super) async fn policies(call: Call) -> Answer<Response> {
    let [job, kind] = ["job", "type"].map(|it| call.param(it).map(String::from));
    let listing = call.listing()?;
    call.read(move |viewer, state| {
        let is_wanted = |it: &Value| {
            job.iter().all(|job| it["Target"]["Job"] == *job)
                && kind.iter().all(|kind| "horizontal".starts_with(kind))
        };
        let all = all_policies(viewer, state).into_iter().filter(is_wanted);
        let stub = |it| job::only(&it, "ID Enabled Type Target CreateIndex ModifyIndex");
        listing.page(all.map(stub), "ID", by("ID"))
    })
    .await
}

pub(super) async fn policy(mut call: Call) -> Answer<Response> {
    call.namespace = None;
    let id = call.id.clone();
    call.read(move |viewer, state| {
        let found = all_policies(viewer, state).into_iter().find(|it| it["ID"] == id);
        Ok(found.ok_or_else(|| not_found("policy"))?.into())
    })
    .await
}
