//! Policies, rollouts and dependencies that could never work.

use std::collections::BTreeSet;

use super::Findings;
use crate::{
    Name,
    model::limits::MAX_RULES,
    spec::{
        Action, GroupSpec, Hook, JobKind, JobSpec, Policy, Trigger, Until, UpdateOrder,
        cycle_through,
    },
};

const MAX_CANARIES: u32 = 1000;

pub(super) fn check(found: &mut Findings, spec: &JobSpec) {
    let life = &spec.life;
    check_policies(found, &life.policies);
    life.ttl_ms.into_iter().for_each(|ttl| found.duration(&["ttl"], ttl));
    if spec.scheduling.every_host && spec.kind != JobKind::Batch {
        found.add(
            &["every_host"],
            "every_host is for a batch job; a service there is `kind: system`",
        );
    }
    match life.min_success.map(u64::from) {
        Some(_) if spec.scheduling.every_host => {
            found.add(&["min_success"], "a job on every host has to succeed on all of them")
        }
        Some(_) if spec.kind != JobKind::Batch => {
            found.add(&["min_success"], "only a batch job's instances succeed")
        }
        Some(least) if !(1..=spec.instances()).contains(&least) => {
            found.add(
                &["min_success"],
                format!("min_success goes from 1 to the job's {} instances", spec.instances()),
            );
        }
        _ => {}
    }
    found.at_most(&["depends_on"], "jobs to depend on", life.depends_on.len(), MAX_RULES);
    if life.depends_on.contains(&spec.name) {
        found.add(&["depends_on"], "a job cannot depend on itself");
    }
    for (name, group) in &spec.groups {
        found.inside(&["groups", name], |found| {
            check_policies(found, &group.life.policies);
            check_replacing(found, spec.kind, group);
            check_dependency(found, spec, name, group);
            check_awaited_sidecars(found, group);
            super::scaling::check(found, spec, group);
        });
    }
}

fn check_policies(found: &mut Findings, policies: &[Policy]) {
    found.at_most(&["policies"], "policies", policies.len(), MAX_RULES);
    let (mut triggers, mut codes) = (BTreeSet::new(), BTreeSet::new());
    for (position, policy) in policies.iter().enumerate().take(MAX_RULES) {
        let at = ["policies", &position.to_string()];
        policy.timeout_ms.into_iter().for_each(|timeout| found.duration(&at, timeout));
        if policy.on.is_empty() && policy.exit_codes.is_empty() {
            found.add(&at, "a policy needs `on` or `exit_code`");
        } else if policy.action == Action::Resume {
            found.add(&at, "nothing happens to a suspended job, so no policy can resume it");
        } else if policy.on.contains(&Trigger::Pending) && policy.timeout_ms.is_none() {
            found.add(&at, "every instance is pending at first, so this needs a `timeout`");
        } else if policy.exit_codes.contains(&0) {
            found.add(&at, "exit code 0 is success; write `on: group_completed`");
        } else if triggers.contains(&Trigger::Any) {
            found.add(&at, "an earlier policy on `any` leaves nothing for this one");
        } else if let Some(trigger) = policy.on.iter().find(|trigger| !triggers.insert(**trigger)) {
            found.add(&at, format!("there is a policy on {trigger} already"));
        } else if let Some(code) = policy.exit_codes.iter().find(|code| !codes.insert(**code)) {
            found.add(&at, format!("there is a policy for exit code {code} already"));
        }
    }
}

fn check_replacing(found: &mut Findings, kind: JobKind, group: &GroupSpec) {
    if let Some(reschedule) = group.life.reschedule {
        found.duration(&["reschedule"], reschedule.interval_ms.max(reschedule.max_delay_ms));
        if reschedule.max_delay_ms < reschedule.delay_ms {
            found.add(&["reschedule", "max_delay"], "max_delay cannot be shorter than delay");
        } else if reschedule.attempts.is_none() && reschedule.delay_ms.0 < 100 {
            found.add(
                &["reschedule", "delay"],
                "with unlimited attempts, the delay must be at least 100ms",
            );
        }
    }
    let update = group.life.update;
    found.duration(&["update"], update.progress_deadline_ms.max(update.healthy_deadline_ms));
    if kind == JobKind::Batch && update != Default::default() {
        found.add(&["update"], "a batch job is replaced at once, so it takes no `update`");
    } else if update.min_healthy_ms >= update.healthy_deadline_ms.min(update.progress_deadline_ms) {
        found.add(
            &["update"],
            "min_healthy_time must be shorter than healthy_deadline and progress_deadline",
        );
    } else if update.canary_percent > 0 && (kind != JobKind::System || update.canary > 0) {
        found.add(
            &["update", "canary_percent"],
            "canary_percent is for a system job, in place of canary",
        );
    } else if update.canary_percent > 100 {
        found.add(&["update", "canary_percent"], "canary_percent is at most 100");
    } else if update.canary > 0
        && kind != JobKind::System
        && !update.hides_canaries
        && group.claims_volumes()
        && !group.services.is_empty()
    {
        found.add(&["update", "canary"], "a canary would serve from an empty volume; leave out `canary`, or add `hide_canaries: true`");
    } else if update.order == UpdateOrder::StartFirst
        && (kind == JobKind::System || group.is_exclusive())
    {
        found.add(&["update", "order"], "two copies cannot run at once of a system job, or with a static port, a volume, a bind, a device, a unit or `when_cut_off: stop`");
    } else if update.canary > MAX_CANARIES {
        found.add(&["update", "canary"], format!("there can be at most {MAX_CANARIES} canaries"));
    }
}

fn check_dependency(found: &mut Findings, spec: &JobSpec, name: &Name, group: &GroupSpec) {
    let Some(dependency) = &group.life.depends_on else { return };
    let at = ["depends_on"];
    if dependency.groups.is_empty() {
        found.add(&at, "depends_on needs a group");
    } else if let Some(missing) =
        dependency.groups.iter().find(|other| !spec.groups.contains_key(*other))
    {
        let groups: Vec<&str> = spec.groups.keys().map(Name::as_str).collect();
        found.add(&at, format!("the job has no group {missing}; it has {}", groups.join(", ")));
    } else if spec.scheduling.every_host {
        found.add(&at, "the groups of a batch job on every host cannot wait for each other");
    } else if dependency.until == Until::Succeeded && spec.kind != JobKind::Batch {
        found.add(&at, "a service never succeeds; write `until: healthy`");
    } else {
        let next = |group: &Name| {
            spec.groups
                .get(group)
                .and_then(|it| it.life.depends_on.as_ref())
                .map_or(&[][..], |it| &it.groups)
        };
        if let Some(cycle) = cycle_through(name, next) {
            found.add(&at, format!("these groups wait for each other: {cycle}"));
        }
    }
}

fn check_awaited_sidecars(found: &mut Findings, group: &GroupSpec) {
    for (name, task) in group.tasks.iter().filter(|(_, task)| task.role.wait_for_checks) {
        let at = ["tasks", name, "wait_for_checks"];
        if !task.role.sidecar || task.role.hook != Some(Hook::Prestart) {
            found.add(&at, "only a sidecar that starts before the main tasks can be waited for");
        } else if !group.checks.iter().any(|check| check.task.as_ref() == Some(name)) {
            found.add(&at, format!("no check is about it; give one `task: {name}`"));
        }
    }
}
