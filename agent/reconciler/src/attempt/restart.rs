//! What follows the exit of a task that was not told to stop for good.

use orch_core::{
    AttemptStatus, EndReason, InstanceState, Millis, Timestamp, format_bytes,
    spec::{RestartMode, RestartOn, RestartPolicy},
};

use super::{Attempt, ended};
use crate::claim::{MemoryKill, Phase, TaskProgress};

/// A run at least this long resets its task's back-off.
const HEALTHY_RUN: Millis = Millis::seconds(60);
/// Whatever its policy says, a task that keeps exiting comes to wait this long.
const MAX_FLOOR: Millis = Millis::seconds(1);

impl Attempt {
    pub(super) fn restart_or_end(&mut self, position: usize, code: i32, now: Timestamp) {
        let (group, spec) = (self.claim.group(), self.claim.task(position));
        let (policy, on) = (group.restart_of(spec), group.restart_on(spec, self.claim.spec.kind));
        let own_exit = self.claim.progress.tasks[position].failed_check.is_none();
        let is_for_the_job = own_exit && self.claim.has_policy_for_exit(code);
        let next = if own_exit && code == 0 && on != RestartOn::Always {
            Phase::Ended(InstanceState::Succeeded)
        } else if on == RestartOn::Never || is_for_the_job {
            self.fail(position, code, "")
        } else if let Some(delay) = spend_restart(&mut self.change().tasks[position], policy, now) {
            Phase::BackingOff { until: now + delay, delay }
        } else {
            let spent = match (policy.attempts, policy.interval_ms) {
                (0, _) => String::new(),
                (attempts, Millis(0)) => format!(" and has no restarts left of {attempts}"),
                (attempts, span) => format!(" and has no restarts left of {attempts} in {span}"),
            };
            self.fail(position, code, &spent)
        };
        self.change().tasks[position].phase = next;
    }

    pub(super) fn fail(&mut self, position: usize, code: i32, more: &str) -> Phase {
        let kill = self.claim.progress.tasks[position].out_of_memory;
        let reason = kill.map(|_| EndReason::OutOfMemory);
        let verdict =
            ended(InstanceState::Failed, reason, self.how_it_ended(position, code) + more);
        // The code after a failed check comes of orch's own signal.
        let own_exit = self.claim.progress.tasks[position].failed_check.is_none();
        let exit_code = own_exit.then_some(code);
        Phase::Ended(self.end_as(position, AttemptStatus { exit_code, ..verdict }))
    }

    pub(super) fn how_it_ended(&self, position: usize, code: i32) -> String {
        let name = self.task_name(position);
        let task = &self.claim.progress.tasks[position];
        if let Some(MemoryKill { limit, peak }) = task.out_of_memory {
            let limit = match limit {
                0 => "it has no limit, and its host ran short".into(),
                limit => format!("limit {}", format_bytes(limit)),
            };
            let peak =
                if peak == 0 { String::new() } else { format!(", peak {}", format_bytes(peak)) };
            return format!("task {name} ran out of memory (OOM: {limit}{peak})");
        }
        match task.failed_check {
            Some(check) => {
                format!("task {name} failed {}", self.claim.group().checks[check as usize])
            }
            None => format!("task {name} exited with code {code}"),
        }
    }
}

/// The wait before the next run; none if there is to be none.
fn spend_restart(task: &mut TaskProgress, policy: RestartPolicy, now: Timestamp) -> Option<Millis> {
    let interval_end = task.interval_start + policy.interval_ms;
    if policy.interval_ms > Millis(0) && interval_end <= now {
        (task.interval_start, task.interval_first_run) = (now, task.run);
    }
    if matches!(task.phase, Phase::Claimed { at } if now.since(at) >= HEALTHY_RUN) {
        task.streak = 0;
    }
    let delay = policy.delay_ms.doubled(task.streak, policy.max_delay_ms.max(policy.delay_ms));
    let delay = delay.max(Millis(1).doubled(task.streak, MAX_FLOOR));
    task.streak = task.streak.saturating_add(1);
    if policy.unlimited || task.run - task.interval_first_run < policy.attempts {
        return Some(delay);
    }
    let rest = (task.interval_start + policy.interval_ms).since(now);
    (policy.mode == RestartMode::Delay).then_some(rest.max(delay))
}
