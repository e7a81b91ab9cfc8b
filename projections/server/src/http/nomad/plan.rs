//! What registering a job would do. It is `orch plan`, in Nomad's words.

use std::collections::BTreeSet;

use axum::response::Response;
use orch_api::{Plan, PlanQuery, PlannedAction, PlannedChange};
use orch_core::{
    Name, State,
    spec::{JobKind, JobSpec},
};
use serde_json::{Value, json};

use super::{
    call::Call,
    form::{diff, items_mut},
    registration::submission,
    submitted::{Extras, Sent, Submitted},
    view::{allocation::Allocation, date, evaluation, index, job},
};
use crate::{
    http::{
        extract::{Answer, Body, Params},
        native,
    },
    runtime::clock,
};

/// The counts of a group's changes: their fields, and their words in a diff.
const UPDATES: [(&str, &str); 6] = [
    ("Place", "create"),
    ("Stop", "destroy"),
    ("DestructiveUpdate", "create/destroy update"),
    ("Canary", "canary"),
    ("InPlaceUpdate", "in-place update"),
    ("Ignore", "ignore"),
];

pub(super) async fn plan(mut call: Call) -> Answer<Response> {
    let submitted = Sent::of(&call)?.prepared(&call, Extras::default()).await?;
    let query = Params(PlanQuery { namespace: call.identity.namespace().cloned() });
    let asked = Body(submission(&call, submitted.spec.clone()));
    let (node, caller, identity) = (call.shared(), call.extract().await?, call.identity.clone());
    let plan = native::dry_run::plan(node, caller, identity, query, asked).await?.0;
    let has_diff: bool = call.given("Diff")?;
    let answer = call.look(move |viewer, state| {
        let Submitted { spec, job: mut new, warnings } = submitted;
        let running = viewer.job(state, &plan.job).ok();
        let old = running.map(|it| job::whole(viewer, state, it, it.current())).unwrap_or_default();
        new["Stop"] = false.into();
        let mut diff = diff::of_jobs(&old, &new);
        if diff["Type"] == "None" && plan.next_version.is_some() {
            diff["Type"] = "Edited".into();
        }
        let mut updates = json!({});
        for group in items_mut(&mut diff, "TaskGroups") {
            let Ok(name) = Name::new(group["Name"].as_str().unwrap_or_default()) else { continue };
            let counts = counts(state, &spec, &plan, &name);
            updates[name.as_str()] = UPDATES.iter().map(|it| it.0).zip(counts).collect();
            let words = UPDATES.iter().map(|it| it.1).zip(counts);
            group["Updates"] = words.filter(|(_, count)| *count > 0).collect();
            let restarts = running.is_some_and(|it| {
                let both = it.spec().groups.get(&name).zip(spec.groups.get(&name));
                both.is_some_and(|(old, new)| !old.runs_like(new))
            });
            items_mut(group, "Tasks").for_each(|task| annotate(task, restarts));
        }
        let victims = plan.changes.iter().filter(|it| it.action == PlannedAction::Preempt);
        let victims = victims.filter_map(|it| victim(state, it)).map(|it| it.stub(viewer, state));
        let calendar = spec.schedule.as_ref().filter(|it| !it.disabled).map(|it| it.calendar());
        Ok(json!({
            "JobModifyIndex": running.map_or(0, |it| index(it.current().seq)),
            "Diff": has_diff.then_some(diff),
            "Annotations": {
                "DesiredTGUpdates": updates,
                "PreemptedAllocs": Vec::from_iter(victims),
            },
            "FailedTGAllocs": evaluation::failures(state, &spec, &plan.waiting),
            "NextPeriodicLaunch": date(calendar.and_then(|it| it.ok()?.next(clock::now_in(state)))),
            "CreatedEvals": null,
            "Warnings": warnings,
        }))
    });
    call.done(answer.await?)
}

/// In the order of [`UPDATES`].
fn counts(state: &State, spec: &JobSpec, plan: &Plan, group: &Name) -> [usize; 6] {
    let those = |action| -> BTreeSet<u32> {
        let own = plan.changes.iter().filter(|it| {
            (&it.namespace, &it.job, &it.group) == (&spec.namespace, &spec.name, group)
        });
        own.filter(|it| it.action == action).map(|it| it.index).collect()
    };
    let (starts, stops) = (those(PlannedAction::Start), those(PlannedAction::Stop));
    let job = state.job(&plan.job).filter(|job| !job.purge);
    let attempts = job.into_iter().flat_map(|job| state.attempts_of_group_from(job, group, 0));
    let kept = attempts.filter(|it| it.is_staying() && !stops.contains(&it.index)).count();
    let count = spec.groups.get(group).map_or(0, |it| it.count);
    let canaries = if plan.awaits_promotion { starts.range(count..).count() } else { 0 };
    let waiting = plan.waiting.iter().filter(|it| it.group == *group);
    let waiting: usize = waiting.map(|it| it.instances as usize).sum();
    let replaced = starts.intersection(&stops).count();
    let placed = (starts.len() - replaced).saturating_sub(canaries) + waiting;
    let updated = if plan.next_version.is_some() && canaries == 0 { kept } else { 0 };
    // Nomad tells only of a rollout's first turn.
    let paced = spec.groups.get(group).filter(|_| spec.kind != JobKind::Batch);
    let at_once = paced.map(|it| it.life.update.max_parallel as usize).filter(|it| *it > 0);
    let later = at_once.map_or(0, |it| replaced.saturating_sub(it));
    [placed, stops.len() - replaced, replaced - later, canaries, updated, kept - updated + later]
}

fn annotate(task: &mut Value, restarts: bool) {
    let note = match task["Type"].as_str() {
        Some("Added") => "forces create",
        Some("Deleted") => "forces destroy",
        Some("Edited") if restarts => "forces create/destroy update",
        Some("Edited") => "forces in-place update",
        _ => return,
    };
    task["Annotations"] = json!([note]);
}

fn victim<'a>(state: &'a State, change: &PlannedChange) -> Option<Allocation<'a>> {
    let key = orch_core::JobKey { namespace: change.namespace.clone(), name: change.job.clone() };
    let job = state.job(&key)?;
    let attempt = state.attempts_of_instance(job, &change.group, change.index).next_back()?;
    Some(Allocation::of(job, attempt))
}
