//! The native file's fields about policies, rescheduling, rollouts and dependencies.

use orch_core::spec::{
    Action, GroupDependency, GroupLife, Growth, JobKind, JobLife, Policy, Reschedule, Trigger,
    Until, UpdateStrategy,
};

use crate::{
    problem::Fault,
    read::{
        fields::{Fields, Reading},
        scalars::{self, duration, flag, is_word, whole, whole_or, word},
        yaml::{Node, Value},
    },
};

pub(super) fn of_job(fields: &mut Fields) -> JobLife {
    let mut life = JobLife { policies: fields.list("policies", policy), ..JobLife::default() };
    fields.set("max_retry", &mut life.max_retry, whole);
    life.min_success = fields.walk("min_success", |_, node| whole(node));
    life.ttl_ms = fields.walk("ttl", |_, node| duration(node));
    life.depends_on = fields.list("depends_on", |_, node| scalars::name(node));
    life
}

/// What a group has in the short form too.
pub(super) fn of_group(fields: &mut Fields, kind: JobKind) -> GroupLife {
    let reschedule = fields.walk("reschedule", |reading, node| {
        reading.fields(node, |fields| reschedule(fields, kind))
    });
    let mut life = GroupLife { reschedule, ..GroupLife::default() };
    fields.section("update", |fields| update(fields, &mut life.update));
    life
}

/// What the short form reads as the job's.
pub(super) fn of_named_group(fields: &mut Fields, kind: JobKind, life: &mut GroupLife) {
    life.policies = fields.list("policies", policy);
    fields.set("max_retry", &mut life.max_retry, whole);
    life.depends_on = fields.walk("depends_on", |reading, node| dependency(reading, node, kind));
}

fn policy(reading: &mut Reading, node: &Node) -> Result<Policy, Fault> {
    let (on, exit_codes, action, has_action, timeout_ms) = reading.fields(node, |fields| {
        (
            fields.list("on", |_, node| {
                if is_word(node, "*") {
                    Ok(Trigger::Any)
                } else {
                    word(node, "event", Trigger::WORDS)
                }
            }),
            fields.list("exit_code", |_, node| {
                whole_or::<u8>(node, "an exit code from 1 to 255").map(i32::from)
            }),
            fields.walk("action", |_, node| word(node, "action", Action::WORDS)),
            fields.has("action"),
            fields.walk("timeout", |_, node| duration(node)),
        )
    })?;
    if !has_action {
        return Err(Fault::new(node.at, "a policy needs an `action`")
            .suggest("as in `{on: task_failed, action: restart_job}`"));
    }
    Ok(Policy { on, exit_codes, action: action.unwrap_or(Action::Stop), timeout_ms })
}

fn reschedule(fields: &mut Fields, kind: JobKind) -> Reschedule {
    let mut policy = Reschedule::native(kind);
    fields.set("attempts", &mut policy.attempts, |node| match is_word(node, "unlimited") {
        true => Ok(None),
        false => whole_or(node, "a whole number, or `unlimited`").map(Some),
    });
    fields.set("interval", &mut policy.interval_ms, duration);
    fields.set("delay", &mut policy.delay_ms, duration);
    policy.max_delay_ms = policy.max_delay_ms.max(policy.delay_ms);
    fields.set("max_delay", &mut policy.max_delay_ms, duration);
    fields.set("growth", &mut policy.growth, |node| word(node, "growth", Growth::WORDS));
    policy
}

fn update(fields: &mut Fields, update: &mut UpdateStrategy) {
    fields.set("max_parallel", &mut update.max_parallel, whole);
    fields.set("min_healthy_time", &mut update.min_healthy_ms, duration);
    fields.set("healthy_deadline", &mut update.healthy_deadline_ms, duration);
    fields.set("progress_deadline", &mut update.progress_deadline_ms, duration);
    fields.set("canary", &mut update.canary, whole);
    fields.set("auto_promote", &mut update.auto_promote, flag);
    fields.set("auto_revert", &mut update.auto_revert, flag);
}

fn dependency(reading: &mut Reading, node: &Node, kind: JobKind) -> Result<GroupDependency, Fault> {
    let until = if kind == JobKind::Batch { Until::Succeeded } else { Until::Healthy };
    let Value::Map(_) = node.value else {
        return Ok(GroupDependency {
            groups: reading.list(node, |_, node| scalars::name(node)),
            any: false,
            until,
        });
    };
    reading.fields(node, |fields| {
        let mut dependency = GroupDependency {
            groups: fields.list("groups", |_, node| scalars::name(node)),
            any: false,
            until,
        };
        fields.set("any", &mut dependency.any, flag);
        fields.set("until", &mut dependency.until, |node| word(node, "condition", Until::WORDS));
        dependency
    })
}
