//! What a job does when something happens to its pods.

use orch_core::spec::{Action, GroupSpec, JobSpec, Policy, RestartOn, Trigger};

use super::{
    catalog::integer,
    object::{Notes, Object, word},
    scope::Places,
};
use crate::read::{scalars, yaml::Node};

const EVENTS: [&str; 8] = [
    "*",
    "PodFailed",
    "PodEvicted",
    "PodPending",
    "TaskCompleted",
    "TaskFailed",
    "Unknown",
    "JobUpdated",
];
const ACTIONS: [&str; 8] = [
    "RestartJob",
    "RestartTask",
    "RestartPod",
    "RestartPartition",
    "AbortJob",
    "TerminateJob",
    "CompleteJob",
    "ResumeJob",
];

pub(super) fn read(owner: &Object) -> Vec<Policy> {
    owner.objects("policies").filter_map(|policy| read_one(&policy)).collect()
}

/// Volcano sees an exit code only once a pod has failed, which one that restarts never does.
pub(super) fn limit_exit_codes(job: &mut JobSpec, notes: &Notes, places: &Places) {
    let has_code = |policy: &Policy| !policy.exit_codes.is_empty();
    let restarts = |group: &GroupSpec| group.restart.on != Some(RestartOn::Never);
    let shared = &mut job.life.policies;
    let hands_down = shared.iter().any(has_code) && job.groups.values().any(restarts);
    for (name, group) in &mut job.groups {
        let is_own = group.life.policies.iter().any(has_code);
        if !is_own && !shared.iter().any(has_code) {
            continue;
        }
        let path = ["groups", name.as_str(), "policies"].map(String::from);
        let at = places.nearest(if is_own { &path } else { &path[2..] });
        let warn = |message: String| at.into_iter().for_each(|at| notes.warn(at, &message));
        // Those of the job are tried after a task's own, so their order stays.
        group.life.policies.extend(shared.iter().filter(|_| hands_down).cloned());
        if restarts(group) {
            group.life.policies.retain(|policy| !has_code(policy));
            warn(format!(
                "`exitCode` has no effect on task {name}: its pods restart, and never fail"
            ));
        } else if group.tasks.len() > 1 {
            warn(format!(
                "`exitCode` looks at every container of task {name}, and not only the first"
            ));
        }
    }
    if hands_down {
        shared.clear();
    }
}

fn read_one(policy: &Object) -> Option<Policy> {
    let timeout_ms = policy.read("timeout", scalars::duration);
    let exit_codes: Vec<i32> = policy.read("exitCode", integer).into_iter().collect();
    let events: Vec<&Node> =
        policy.get("event").into_iter().chain(policy.items("events")).collect();
    if events.is_empty() == policy.get("exitCode").is_none() {
        policy.fault("event", "a policy has either `event` or `events`, or an `exitCode`");
    }
    let mut on: Vec<Trigger> = events.iter().filter_map(|event| trigger(policy, event)).collect();
    on.sort_by_key(|trigger| trigger.as_str());
    on.dedup();
    if timeout_ms.is_none() && on.contains(&Trigger::Pending) {
        policy.notes.warn(policy.at, "`PodPending` has no effect without a `timeout`");
        on.retain(|trigger| *trigger != Trigger::Pending);
    }
    let at = policy.place("action");
    let action = match policy.required("action", |node| word(node, "action", &ACTIONS))? {
        "RestartJob" => Action::RestartJob,
        "RestartTask" => Action::RestartGroup,
        "RestartPod" => Action::RestartInstance,
        "AbortJob" => Action::Suspend,
        "TerminateJob" => Action::Stop,
        "CompleteJob" => Action::Complete,
        "ResumeJob" => {
            policy.notes.warn(at, "`ResumeJob` has no effect: use `orch job resume`");
            return None;
        }
        other => {
            policy.notes.unsupported(at, &format!("`{other}`"), "use `RestartTask`");
            return None;
        }
    };
    (!on.is_empty() || !exit_codes.is_empty()).then_some(Policy {
        on,
        exit_codes,
        action,
        timeout_ms,
    })
}

fn trigger(policy: &Object, event: &Node) -> Option<Trigger> {
    Some(match policy.notes.ok(word(event, "event", &EVENTS))? {
        "*" => Trigger::Any,
        "PodFailed" => Trigger::TaskFailed,
        "PodEvicted" => Trigger::Evicted,
        "PodPending" => Trigger::Pending,
        "TaskCompleted" => Trigger::GroupCompleted,
        "TaskFailed" => Trigger::GroupFailed,
        "Unknown" => {
            let message = "`Unknown` has no effect: a gang that breaks raises `PodEvicted`";
            policy.notes.warn(event.at, message);
            return None;
        }
        other => {
            let instead = "a new version of a job replaces its instances by itself";
            policy.notes.unsupported(event.at, &format!("the event `{other}`"), instead);
            return None;
        }
    })
}
