//! Policies, restarts, rescheduling, rollouts and dependencies.

use orch_core::{
    Millis, Name,
    spec::{
        Action, GroupDependency, GroupSpec, Growth, JobCondition, JobKind, JobLife, JobSpec,
        Policy, Reschedule, RestartMode, RestartOn, RestartPolicy, Signal, Trigger, Until,
        UpdateOrder, UpdateStrategy, Warning,
    },
};
use serde_json::json;

use crate::{
    native::{form::Form, kinds::*, record::record},
    read::scalars::{self, is_word, whole_or},
};

pub(super) fn of_job(form: &mut Form, it: &mut JobLife) {
    policies(form, &mut it.policies);
    form.field(
        "max_retry",
        whole(),
        &mut it.max_retry,
        JobLife::default().max_retry,
        "The job fails instead of making this restart by policy",
    );
    form.optional(
        "min_success",
        whole(),
        &mut it.min_success,
        "The job completes once this many instances have succeeded",
    );
    form.optional(
        "ttl",
        duration(),
        &mut it.ttl_ms,
        "How long it stays listed once it has finished",
    );
    let named = record((Name::DEFAULT, JobCondition::Ready), |form, (job, until)| {
        form.always("job", name(), job, "Its name");
        form.plain("until", word("condition", JobCondition::WORDS), until, "What is waited for");
        if !form.has("job") {
            form.fail("a dependency needs a `job`", Some("as in `{job: load, until: ended}`"));
        }
    });
    let with_condition = |job: &Name| (job.clone(), it.condition_on(job));
    let mut all: Vec<_> = it.depends_on.iter().map(with_condition).collect();
    let about = "Jobs that must first complete or be healthy";
    form.plain("depends_on", list(named.or_only("job")), &mut all, about);
    it.depend_on(all);
}

/// Their defaults depend on the groups.
pub(super) fn of_gang(form: &mut Form, job: &mut JobSpec) {
    let (together, ranks) = (job.needs_every_rank(), job.can_have_ranks());
    let about = "A gang fails once one of its instances has";
    form.field("fail_together", flag(), &mut job.life.fails_together, together, about);
    let about = "A gang's tasks are told where the others are";
    form.field("ranks", flag(), &mut job.life.ranks, ranks, about);
}

pub(super) fn warning() -> impl Kind<Warning> {
    let fields = record(Warning { signal: Signal::Usr1, before_ms: Millis(0) }, |form, it| {
        form.field("signal", signal(), &mut it.signal, Signal::Usr1, "SIGUSR1 by default");
        form.always("before", duration(), &mut it.before_ms, "How long before the stop");
    });
    fields.or_only("before")
}

pub(super) fn policies(form: &mut Form, policies: &mut Vec<Policy>) {
    let blank =
        Policy { on: Vec::new(), exit_codes: Vec::new(), action: Action::Stop, timeout_ms: None };
    let policy = record(blank, |form, it| {
        let trigger = scalar(
            |node| match is_word(node, "*") {
                true => Ok(Trigger::Any),
                false => scalars::word(node, "event", Trigger::WORDS),
            },
            || json!({"enum": ([Trigger::WORDS, &["*"]].concat())}),
        );
        let code = scalar(
            |node| whole_or::<u8>(node, "an exit code from 1 to 255").map(i32::from),
            || whole().schema(),
        );
        form.plain("on", list(trigger), &mut it.on, "The events that it answers");
        form.plain("exit_code", list(code), &mut it.exit_codes, "The exit codes that it answers");
        form.always("action", word("action", Action::WORDS), &mut it.action, "What is done");
        form.optional("timeout", duration(), &mut it.timeout_ms, "A wait before the action");
        if !form.has("action") {
            form.fail(
                "a policy needs an `action`",
                Some("as in `{on: task_failed, action: restart_job}`"),
            );
        }
    });
    form.plain("policies", list(policy), policies, "What is done when instances fail or end");
}

fn attempts(form: &mut Form, place: &mut Option<u32>, usual: Option<u32>) {
    let kind = or_none("unlimited", number("a whole number, or `unlimited`"));
    form.field("attempts", kind, place, usual, "How many there may be");
}

pub(super) fn restart(usual: RestartPolicy) -> impl Kind<RestartPolicy> {
    record(usual, move |form, it| {
        form.field(
            "on",
            or_none("auto", word("choice", RestartOn::WORDS)),
            &mut it.on,
            usual.on,
            "Which exits it follows",
        );
        let [mut limit, usual_limit] =
            [*it, usual].map(|it| (!it.unlimited).then_some(it.attempts));
        attempts(form, &mut limit, usual_limit);
        if form.has("attempts") {
            (it.attempts, it.unlimited) = (limit.unwrap_or(0), limit.is_none());
        }
        form.field(
            "interval",
            duration(),
            &mut it.interval_ms,
            usual.interval_ms,
            "Attempts are counted anew after this long",
        );
        form.field(
            "mode",
            word("mode", RestartMode::WORDS),
            &mut it.mode,
            usual.mode,
            "What happens when they are used up",
        );
        form.field("delay", duration(), &mut it.delay_ms, usual.delay_ms, "The first wait");
        let backoff = word::<String>("backoff", &["exponential", "constant"]);
        if form.alias("backoff", backoff, "How the wait grows").is_some_and(|it| it == "constant") {
            it.max_delay_ms = it.delay_ms;
            return form.refuse(["max_delay"], "has no use with a constant delay", "leave it out");
        }
        // Whoever sets one of the two should not trip over the other's default.
        form.field(
            "max_delay",
            duration(),
            &mut it.max_delay_ms,
            usual.max_delay_ms.max(it.delay_ms),
            "The longest wait",
        );
        if !form.has("delay") {
            it.delay_ms = it.delay_ms.min(it.max_delay_ms);
        }
    })
}

pub(super) fn reschedule(kind: JobKind) -> impl Kind<Reschedule> {
    let usual = Reschedule::native(kind);
    record(usual, move |form, it| {
        attempts(form, &mut it.attempts, usual.attempts);
        form.field(
            "interval",
            duration(),
            &mut it.interval_ms,
            usual.interval_ms,
            "An attempt that lasts this long starts the count afresh",
        );
        form.field("delay", duration(), &mut it.delay_ms, usual.delay_ms, "The first wait");
        form.field(
            "max_delay",
            duration(),
            &mut it.max_delay_ms,
            usual.max_delay_ms.max(it.delay_ms),
            "The longest wait",
        );
        form.field(
            "growth",
            word("growth", Growth::WORDS),
            &mut it.growth,
            usual.growth,
            "How the wait grows",
        );
        form.plain("renews", flag(), &mut it.renews, "`interval` holds for batch work too");
    })
}

/// A replacement starts first where something tells when it is ready, and two copies can run.
pub(super) fn usual_order(group: &GroupSpec, kind: JobKind) -> UpdateOrder {
    let is_watched = !(group.checks.is_empty() && group.services.is_empty());
    match kind == JobKind::Service && is_watched && !group.is_exclusive() {
        true => UpdateOrder::StartFirst,
        false => UpdateOrder::StopFirst,
    }
}

pub(super) fn update(form: &mut Form, it: &mut UpdateStrategy, order: &mut Option<UpdateOrder>) {
    let usual = UpdateStrategy::default();
    form.field(
        "max_parallel",
        whole(),
        &mut it.max_parallel,
        usual.max_parallel,
        "Instances replaced at a time; 0 for all",
    );
    form.field(
        "min_healthy_time",
        duration(),
        &mut it.min_healthy_ms,
        usual.min_healthy_ms,
        "A new instance counts once healthy for this long",
    );
    form.field(
        "healthy_deadline",
        duration(),
        &mut it.healthy_deadline_ms,
        usual.healthy_deadline_ms,
        "For one instance to become healthy",
    );
    form.field(
        "progress_deadline",
        duration(),
        &mut it.progress_deadline_ms,
        usual.progress_deadline_ms,
        "For the next instance to count",
    );
    form.plain(
        "canary",
        whole(),
        &mut it.canary,
        "Extra instances of the new version, until it is promoted",
    );
    form.plain(
        "canary_percent",
        number("a percentage"),
        &mut it.canary_percent,
        "The share of a system job that is replaced first",
    );
    form.plain("hide_canaries", flag(), &mut it.hides_canaries, "List canaries under no service");
    form.optional(
        "order",
        word("order", UpdateOrder::WORDS),
        order,
        "Whether a replacement starts first",
    );
    form.plain("auto_promote", flag(), &mut it.auto_promote, "Go on once the canaries are healthy");
    form.field(
        "auto_revert",
        flag(),
        &mut it.auto_revert,
        usual.auto_revert,
        "Go back if the rollout fails",
    );
}

pub(super) fn dependency(kind: JobKind) -> impl Kind<GroupDependency> {
    let until = if kind == JobKind::Batch { Until::Succeeded } else { Until::Healthy };
    let fields =
        record(GroupDependency { groups: Vec::new(), any: false, until }, move |form, it| {
            form.always("groups", list(name()), &mut it.groups, "The groups to wait for");
            form.plain("any", flag(), &mut it.any, "One of them will do");
            form.field(
                "until",
                word("condition", Until::WORDS),
                &mut it.until,
                until,
                "What they must be",
            );
        });
    fields.or_only("groups")
}
