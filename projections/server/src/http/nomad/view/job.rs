//! A job, whole and in short.

use std::collections::BTreeMap;

use orch_core::{
    JobPhase, Name, State,
    spec::JobSpec,
    state::{Job, JobVersion},
};
use serde_json::{Value, json};

use super::{Viewer, allocation::Allocation, index, nanos};
use crate::http::nomad::{
    form::{from_spec, items_mut},
    source::Source,
};

pub(crate) fn is_stopped(job: &Job) -> bool {
    use JobPhase::*;
    matches!(job.phase, Stopping | Stopped | Suspending | Suspended) && !job.life.failing
}

pub(crate) fn status(job: &Job) -> &'static str {
    match job.phase {
        phase if !phase.is_active() && phase != JobPhase::Restarting => "dead",
        _ if job.spec().is_template() || job.tally.live() > 0 => "running",
        _ if job.spec().instances() == 0 && !job.spec().is_per_host() => "dead",
        _ => "pending",
    }
}

fn modified(job: &Job) -> u64 {
    index(job.current().seq.max(job.phase_seq))
}

/// What was asked for, without what a server notes.
pub(crate) fn definition(viewer: &Viewer, state: &State, spec: &JobSpec) -> Value {
    let mut shown = as_sent(viewer, state, spec).unwrap_or_else(|| {
        let mut spec = spec.clone().into();
        viewer.identity.conceal(&mut spec);
        from_spec::job(&spec)
    });
    set_counts(&mut shown, spec);
    if let Some(origin) = &spec.origin {
        (shown["ID"], shown["Name"]) = (json!(spec.name), json!(spec.name));
        if spec.schedule.is_none() {
            shown["Periodic"] = Value::Null;
        }
        for (key, value) in origin.input.meta.iter().filter(|(_, value)| !value.is_empty()) {
            shown["Meta"][key] = value.as_str().into();
        }
    }
    shown
}

pub(crate) fn set_counts(job: &mut Value, spec: &JobSpec) {
    for group in items_mut(job, "TaskGroups") {
        if let Some(own) = group["Name"].as_str().and_then(|name| spec.groups.get(name)) {
            group["Count"] = own.count.into();
        }
    }
}

/// A run has the source of the version of its template that it was made from.
fn as_sent(viewer: &Viewer, state: &State, spec: &JobSpec) -> Option<Value> {
    let spec = match spec.origin.as_ref().filter(|_| spec.source.is_none()) {
        Some(origin) => {
            let begun = state.job(&spec.key())?.id;
            let versions = &state.job(&spec.key().sibling(&origin.template))?.versions;
            let at = versions.iter().rposition(|it| it.seq < begun)?;
            let has_gap =
                versions.get(at + 1).is_some_and(|it| it.number > versions[at].number + 1);
            Some(&*versions[at].spec).filter(|_| !has_gap)?
        }
        None => spec,
    };
    viewer.sees_sources().then(|| Source::of(&viewer.node.key(), spec))?.map(|source| source.job)
}

/// Whether it is `Stable` takes work to find, and is for the caller to add.
pub(crate) fn whole(viewer: &Viewer, state: &State, job: &Job, version: &JobVersion) -> Value {
    let (origin, is_current) = (&version.spec.origin, version.number == job.current().number);
    let mut shown = definition(viewer, state, &version.spec);
    let notes = json!({
        "Stop": is_current && is_stopped(job),
        "ParentID": origin.as_ref().map_or("", |it| it.template.as_str()),
        "Dispatched": origin.is_some() && shown["ParameterizedJob"].is_object(),
        "DispatchIdempotencyToken": "",
        "Payload": origin.as_ref().and_then(|it| it.input.payload.as_ref()),
        "NomadTokenID": "",
        "Status": status(job),
        "StatusDescription": job.message.as_deref().filter(|_| is_current).unwrap_or_default(),
        "Stable": false,
        "Version": version.number - 1,
        "VersionTag": null,
        "SubmitTime": nanos(version.time),
        "CreateIndex": index(job.id),
        "ModifyIndex": if is_current { modified(job) } else { index(version.seq) },
        "JobModifyIndex": index(version.seq),
    });
    extend(&mut shown, notes);
    shown
}

pub(crate) fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

/// These fields of an object, which are parted by spaces.
pub(crate) fn only(whole: &Value, fields: &str) -> Value {
    fields.split_whitespace().map(|name| (name, whole[name].clone())).collect()
}

pub(crate) fn stub(viewer: &Viewer, state: &State, job: &Job, has_meta: bool) -> Value {
    const FIELDS: &str = "ID ParentID Name Namespace Datacenters NodePool Multiregion Type Priority \
        Stop Status StatusDescription CreateIndex ModifyIndex JobModifyIndex SubmitTime";
    let whole = whole(viewer, state, job, job.current());
    let mut stub = only(&whole, FIELDS);
    stub["Periodic"] = job.spec().schedule.is_some().into();
    stub["ParameterizedJob"] = job.spec().parameters.is_some().into();
    stub["JobSummary"] = summary(viewer, state, job);
    if has_meta {
        stub["Meta"] = whole["Meta"].clone();
    }
    stub
}

pub(crate) fn summary(viewer: &Viewer, state: &State, job: &Job) -> Value {
    let mut counts = BTreeMap::<(Name, &str), u64>::new();
    for allocation in Allocation::all_of(viewer, state, job) {
        *counts.entry((allocation.own.group.clone(), allocation.status())).or_default() += 1;
    }
    let groups = job.spec().groups.iter().map(|(name, group)| {
        let count = |status| counts.get(&(name.clone(), status)).copied().unwrap_or(0);
        let is_wanted = job.phase.is_active() && !job.spec().is_template();
        let mut placed =
            Vec::from_iter(state.attempts_of_group_from(job, name, 0).map(|it| it.index));
        placed.dedup();
        let lacking = (group.count as usize).saturating_sub(placed.len());
        let is_blocked = job.blocked.contains_key(name);
        let queued = if job.spec().is_per_host() { 0 } else { lacking }.max(is_blocked.into());
        let summary = json!({
            "Queued": if is_wanted { queued } else { 0 },
            "Starting": count("pending"),
            "Running": count("running"),
            "Complete": count("complete"),
            "Failed": count("failed"),
            "Lost": count("lost"),
            "Unknown": 0,
        });
        (name.as_str(), summary)
    });
    let runs = state.runs().of(&job.key);
    let live =
        runs.iter().flat_map(|it| &it.live).filter_map(|it| state.job(&job.key.sibling(&it.1)));
    let live = Vec::from_iter(live.map(|it| status(it)));
    let count = |status: &str| live.iter().filter(|it| **it == status).count();
    json!({
        "JobID": job.key.name,
        "Namespace": job.key.namespace,
        "Summary": Value::from_iter(groups),
        "Children": {
            "Pending": count("pending") + runs.map_or(0, |it| it.waiting.len()),
            "Running": count("running"),
            "Dead": count("dead") + runs.map_or(0, |it| it.finished.len()),
        },
        "CreateIndex": index(job.id),
        "ModifyIndex": modified(job).max(index(job.changed_seq)),
    })
}
