//! `update`, `migrate`, `reschedule`, `restart` and `disconnect`, with Nomad's defaults.

use orch_core::{
    Millis,
    spec::{Growth, JobKind, Reschedule, RestartPolicy, UpdateOrder, UpdateStrategy, WhenCutOff},
};

use super::{
    hcl::value::flag,
    section::{Section, duration, whole, word},
};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;

/// Those that a group takes from its job, field by field.
#[derive(Clone, Copy)]
pub(super) struct Policies {
    update: UpdateStrategy,
    reschedule: Reschedule,
    unlimited: bool,
    /// It is a system or a sysbatch job.
    is_per_host: bool,
    /// `migrate`'s `max_parallel`.
    drained_at_once: u32,
}

impl Policies {
    pub(super) fn defaults(kind: JobKind, every_host: bool) -> Self {
        let update = UpdateStrategy {
            max_parallel: 1,
            min_healthy_ms: Millis::seconds(10),
            healthy_deadline_ms: Millis::seconds(5 * MINUTE),
            progress_deadline_ms: Millis::seconds(10 * MINUTE),
            canary: 0,
            canary_percent: 0,
            auto_promote: false,
            auto_revert: false,
            order: UpdateOrder::StopFirst,
            hides_canaries: false,
        };
        let (attempts, interval, delay, max_delay, growth) = match kind {
            JobKind::Batch => (1, 24 * HOUR, 5, 0, Growth::Constant),
            _ => (0, 0, 30, HOUR, Growth::Exponential),
        };
        let [interval_ms, delay_ms, max_delay_ms] =
            [interval, delay, max_delay].map(Millis::seconds);
        let attempts = Some(attempts);
        let reschedule = Reschedule {
            attempts,
            interval_ms,
            delay_ms,
            max_delay_ms,
            growth,
            renews: kind == JobKind::Batch,
        };
        let is_per_host = every_host || kind == JobKind::System;
        Policies {
            update,
            reschedule,
            unlimited: kind != JobKind::Batch,
            is_per_host,
            drained_at_once: 1,
        }
    }

    pub(super) fn with_those_of(mut self, owner: &mut Section, kind: JobKind) -> Self {
        for mut section in owner.sections("update") {
            self.read_update(&mut section, kind);
        }
        if let Some(mut section) = owner.section("migrate") {
            let usual = Policies::defaults(kind, false).update;
            let mut asked = usual;
            pace(&mut section, &mut asked);
            self.drained_at_once = asked.max_parallel;
            let pace_of =
                |it: UpdateStrategy| (it.max_parallel, it.min_healthy_ms, it.healthy_deadline_ms);
            if asked != usual && pace_of(asked) != pace_of(self.update) {
                section.warn("", "`migrate` has no effect: a drain goes at the pace of `update`");
            }
        }
        if let Some(mut section) = owner.section("reschedule") {
            let Reschedule { attempts, interval_ms, delay_ms, max_delay_ms, growth, .. } =
                &mut self.reschedule;
            section.set("attempts", attempts, |value| whole(value).map(Some));
            section.set("interval", interval_ms, duration);
            section.set("delay", delay_ms, duration);
            section.set("max_delay", max_delay_ms, duration);
            section.set("delay_function", growth, word);
            section.set("unlimited", &mut self.unlimited, flag);
            if self.is_per_host {
                if *attempts != Some(0) || (section.had("unlimited") && self.unlimited) {
                    section.warn("", "`reschedule` has no effect: the job stays on each host");
                }
            } else if !self.unlimited && section.had("attempts") && *attempts > Some(1) {
                let how = "`attempts` count failures in a row, and start anew after an attempt that lasts `interval`";
                section.warn("attempts", how);
            } else if self.unlimited && *attempts != Some(0) {
                section.fault("attempts", "`attempts` needs `unlimited = false` beside it");
            }
        }
        self
    }

    fn read_update(&mut self, section: &mut Section, kind: JobKind) {
        let update = &mut self.update;
        pace(section, update);
        section.set("progress_deadline", &mut update.progress_deadline_ms, duration);
        section.set("canary", &mut update.canary, whole);
        if kind == JobKind::Service && section.had("canary") && update.canary > 0 {
            let message =
                "a canary has an index after the group's last, and is replaced once it is promoted";
            section.warn("canary", message);
        }
        section.set("auto_promote", &mut update.auto_promote, flag);
        section.set("auto_revert", &mut update.auto_revert, flag);
        let stagger = section.get("stagger", duration).map_or(0, |stagger| stagger.0);
        if kind == JobKind::Batch && update.max_parallel > 0 {
            section.warn("", "`update` has no effect: a batch job is replaced at once");
        } else if ![0, 30_000].contains(&stagger) {
            section.warn("stagger", "`stagger` has no effect: `min_healthy_time` sets the pace");
        }
    }

    pub(super) fn update(&self, kind: JobKind) -> UpdateStrategy {
        let mut update = self.update;
        if kind == JobKind::System {
            // There it is a percentage.
            update.canary_percent =
                std::mem::take(&mut update.canary).try_into().unwrap_or(u8::MAX);
        }
        match (kind, update.progress_deadline_ms) {
            (JobKind::Batch, _) => UpdateStrategy::default(),
            // The first instance that misses its deadline fails the rollout.
            (_, Millis(0)) => {
                UpdateStrategy { progress_deadline_ms: self.update.healthy_deadline_ms, ..update }
            }
            _ => update,
        }
    }

    /// Nomad's drains have a pace of their own, also where no `migrate` block stands.
    pub(super) fn mind_drains(&self, group: &Section, count: u32) {
        let at_once =
            if self.update.max_parallel == 0 { count } else { self.update.max_parallel.min(count) };
        if at_once > self.drained_at_once.max(1) {
            group.warn(
                "count",
                format!("a drain moves {at_once} instances at a time, as an update does"),
            );
        }
    }

    pub(super) fn reschedule(&self) -> Option<Reschedule> {
        let mut policy = self.reschedule;
        policy.max_delay_ms = match (policy.growth, policy.max_delay_ms) {
            (Growth::Constant, _) => policy.delay_ms,
            (_, Millis(0)) => Millis::seconds(HOUR).max(policy.delay_ms),
            (_, longest) => longest,
        };
        if self.unlimited {
            (policy.attempts, policy.interval_ms) = (None, policy.max_delay_ms);
        }
        (!self.is_per_host).then_some(policy)
    }
}

/// The fields that `update` and `migrate` share.
fn pace(section: &mut Section, update: &mut UpdateStrategy) {
    section.set("max_parallel", &mut update.max_parallel, whole);
    section.set("min_healthy_time", &mut update.min_healthy_ms, duration);
    section.set("healthy_deadline", &mut update.healthy_deadline_ms, duration);
    match section.choice("health_check", &["checks", "task_states", "manual"]) {
        "task_states" => {
            section.warn("health_check", "`task_states` has no effect: checks count too")
        }
        "manual" => {
            section.refuse("health_check", "manual health", "use `canary` and `orch job promote`")
        }
        _ => {}
    }
}

pub(super) fn default_restart(kind: JobKind) -> RestartPolicy {
    let (attempts, interval) =
        if kind == JobKind::Batch { (3, 24 * HOUR) } else { (2, 30 * MINUTE) };
    let (delay_ms, interval_ms) = (Millis::seconds(15), Millis::seconds(interval));
    RestartPolicy { attempts, delay_ms, max_delay_ms: delay_ms, interval_ms, ..Default::default() }
}

pub(super) fn restart(owner: &mut Section, mut policy: RestartPolicy) -> RestartPolicy {
    if let Some(mut section) = owner.section("restart") {
        section.set("attempts", &mut policy.attempts, whole);
        section.set("interval", &mut policy.interval_ms, duration);
        section.set("delay", &mut policy.delay_ms, duration);
        section.set("mode", &mut policy.mode, word);
        section.without_effect(&["render_templates"], "templates are always kept current");
    }
    RestartPolicy { max_delay_ms: policy.delay_ms, ..policy }
}

pub(super) fn when_cut_off(group: &mut Section) -> WhenCutOff {
    const TIMEOUT: &str = "the servers' --host-timeout says when a host is lost";
    const REPLACED: &str =
        "orch replaces a lost instance; `stop_on_client_after` keeps to one copy";
    let stops = |section: &mut Section, field| {
        let stops = section.get(field, duration).is_some_and(|after| after.0 > 0);
        if stops {
            section.warn(field, format!("the time in `{field}` has no effect: {TIMEOUT}"));
        }
        stops
    };
    let mut is_stopped = stops(group, "stop_after_client_disconnect");
    group.without_effect(&["max_client_disconnect"], TIMEOUT);
    group.unsupported(&["prevent_reschedule_on_lost"], REPLACED);
    if let Some(mut section) = group.section("disconnect") {
        is_stopped |= stops(&mut section, "stop_on_client_after");
        section.without_effect(&["lost_after"], TIMEOUT);
        section.without_effect(&["reconcile"], "the replacement is the one that is kept");
        if section.get("replace", flag) == Some(false) {
            section.refuse("replace", "`replace = false`", REPLACED);
        }
    }
    if is_stopped { WhenCutOff::Stop } else { WhenCutOff::KeepRunning }
}
