//! The native file's fields about when tasks start, restart and stop.

use orch_core::spec::{GroupSpec, Hook, JobKind, RestartMode, RestartOn, RestartPolicy, TaskRole};

use crate::read::{
    fields::Fields,
    scalars::{duration, flag, is_word, whole, whole_or, word},
    yaml::Node,
};

/// Call it once the group has its checks and services.
pub(super) fn timing(fields: &mut Fields, group: &mut GroupSpec, kind: JobKind) {
    if kind != JobKind::Batch && !(group.checks.is_empty() && group.services.is_empty()) {
        group.shutdown_delay_ms = GroupSpec::SHUTDOWN_DELAY_WITH_CHECKS;
    }
    fields.set("shutdown_delay", &mut group.shutdown_delay_ms, duration);
    group.time_limit_ms = fields.walk("time_limit", |_, node| duration(node));
    group.poststop_timeout_ms = fields.walk("poststop_timeout", |_, node| duration(node));
    fields.set("hold", &mut group.hold, flag);
}

pub(super) fn role(fields: &mut Fields) -> TaskRole {
    let mut role = TaskRole::default();
    fields.set("sidecar", &mut role.sidecar, flag);
    let hook = fields.walk("hook", |_, node| word(node, "hook", Hook::WORDS));
    role.hook = hook.or(role.sidecar.then_some(Hook::Prestart));
    fields.set("order", &mut role.order, whole);
    fields.set("leader", &mut role.leader, flag);
    role
}

/// Reads `restart`, if it is there, over `policy`.
pub(super) fn restart(fields: &mut Fields, mut policy: RestartPolicy) -> Option<RestartPolicy> {
    fields.section("restart", |fields| {
        let limit = |node: &Node| match is_word(node, "unlimited") {
            true => Ok(None),
            false => whole_or(node, "a whole number, or `unlimited`").map(Some),
        };
        if let Some(limit) = fields.walk("attempts", |_, node| limit(node)) {
            (policy.attempts, policy.unlimited) = (limit.unwrap_or(0), limit.is_none());
        }
        fields.set("interval", &mut policy.interval_ms, duration);
        fields.set("mode", &mut policy.mode, |node| word(node, "mode", RestartMode::WORDS));
        fields.set("on", &mut policy.on, |node| match is_word(node, "auto") {
            true => Ok(None),
            false => word(node, "choice", RestartOn::WORDS).map(Some),
        });
        delays(fields, &mut policy);
    });
    fields.has("restart").then_some(policy)
}

fn delays(fields: &mut Fields, policy: &mut RestartPolicy) {
    fields.set("delay", &mut policy.delay_ms, duration);
    let backoff: Option<String> =
        fields.walk("backoff", |_, node| word(node, "backoff", &["exponential", "constant"]));
    if backoff.as_deref() == Some("constant") {
        policy.max_delay_ms = policy.delay_ms;
        return fields.refuse("max_delay", "has no use with a constant delay", "leave it out");
    }
    // Whoever sets one of the two should not trip over the other's default.
    policy.max_delay_ms = policy.max_delay_ms.max(policy.delay_ms);
    fields.set("max_delay", &mut policy.max_delay_ms, duration);
    if !fields.has("delay") {
        policy.delay_ms = policy.delay_ms.min(policy.max_delay_ms);
    }
}
