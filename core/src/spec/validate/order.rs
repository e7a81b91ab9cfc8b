//! Roles, restarts and time limits that could never work.

use super::Findings;
use crate::{
    Millis,
    spec::{GroupSpec, Hook, JobKind, RestartMode, RestartOn, RestartPolicy, TaskRole},
};

pub(super) fn check_order(found: &mut Findings, kind: JobKind, group: &GroupSpec) {
    let roles = || group.tasks.iter().map(|(name, task)| (name, task.role));
    if !group.tasks.is_empty() && !roles().any(|(_, role)| role.is_main()) {
        found.add(&["tasks"], "a group needs a main task, which is one without a `hook`");
    }
    for (name, _) in roles().filter(|(_, role)| role.leader).skip(1) {
        found.add(&["tasks", name, "leader"], "a group can have only one leader");
    }
    check_restart(found, kind, group.restart);
    for (name, task) in &group.tasks {
        found.inside(&["tasks", name], |found| {
            check_role(found, task.role);
            task.restart.into_iter().for_each(|policy| check_restart(found, kind, policy));
        });
    }
    found.duration(&["shutdown_delay"], group.shutdown_delay_ms);
    let limits =
        [("time_limit", group.time_limit_ms), ("poststop_timeout", group.poststop_timeout_ms)];
    for (field, limit) in limits {
        found.duration(&[field], limit.unwrap_or_default());
        if limit == Some(Millis(0)) {
            found.add(&[field], format!("{field} must be longer than 0s"));
        }
    }
    if group.time_limit_ms.is_some() && kind != JobKind::Batch {
        found.add(&["time_limit"], format!("time_limit is for batch jobs, not {kind} jobs"));
    }
}

fn check_role(found: &mut Findings, role: TaskRole) {
    if role.sidecar && !matches!(role.hook, Some(Hook::Prestart | Hook::Poststart)) {
        found.add(&["sidecar"], "a sidecar's hook is prestart or poststart");
    }
    if role.order != 0 && role.hook != Some(Hook::Prestart) {
        found.add(&["order"], "only prestart tasks take an order");
    }
    if role.leader && !role.is_main() {
        found.add(&["leader"], "only a main task can be the leader");
    }
}

fn check_restart(found: &mut Findings, kind: JobKind, policy: RestartPolicy) {
    found.duration(&["restart", "delay"], policy.delay_ms);
    found.duration(&["restart", "max_delay"], policy.max_delay_ms);
    found.duration(&["restart", "interval"], policy.interval_ms);
    if policy.max_delay_ms < policy.delay_ms {
        found.add(&["restart", "max_delay"], "max_delay cannot be shorter than delay");
    }
    if policy.mode == RestartMode::Delay && policy.interval_ms == Millis(0) {
        found.add(&["restart", "mode"], "mode delay waits for the next `interval`, so give one");
    }
    if policy.on == Some(RestartOn::Always) && kind == JobKind::Batch {
        found.add(&["restart", "on"], "a batch task that is always restarted would never end");
    }
}
