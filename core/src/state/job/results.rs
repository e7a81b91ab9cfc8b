//! Which of a batch job's attempts still count after the job has changed.

use crate::{
    EndReason, InstanceState, Millis, Seq,
    spec::GroupSpec,
    state::{Attempt, Job, State},
};

/// The exit code after SIGKILL, which is all that some hosts can tell of a kill for memory.
const KILLED: i32 = 137;

impl Job {
    /// The event that began its present run. A version that alters no result begins none, and nor
    /// does a restart by policy.
    pub fn run_seq(&self) -> Seq {
        self.life.run_seq.max(self.id)
    }

    /// Whether the attempt is of one of its present instances, and its result stands.
    pub fn counts(&self, attempt: &Attempt) -> bool {
        !attempt.discarded && !self.is_surplus(attempt) && !self.is_outdated(attempt)
    }

    /// Whether anything has been placed since it was last submitted afresh, restarted or resumed.
    pub fn has_begun(&self) -> bool {
        let was_placed = self.tally.total() > 0 && self.changed_seq > self.life.resumed_seq;
        was_placed || self.tally.live() > 0 || !self.offers.is_empty()
    }

    /// The time limit that holds for an attempt: a batch job's new one reaches those that run.
    pub fn time_limit_of(&self, attempt: &Attempt) -> Option<Millis> {
        let own = || self.version(attempt.version)?.spec.groups.get(&attempt.group);
        let current = self.spec().groups.get(&attempt.group);
        current.filter(|_| !self.is_outdated(attempt)).or_else(own)?.time_limit_ms
    }

    /// `old` is the group as the attempt was placed, and `new` as it is now.
    pub(crate) fn outdates_batch(
        &self,
        attempt: &Attempt,
        old: &GroupSpec,
        new: &GroupSpec,
    ) -> bool {
        if attempt.is_live() {
            !old.goes_on_as(new)
        } else if !old.yields_like(new) {
            true
        } else if attempt.status.state == InstanceState::Succeeded {
            false
        } else if attempt.updated_seq < self.current().seq {
            !old.runs_like(new)
        } else {
            came_too_late(attempt, old, new)
        }
    }
}

/// Whether the attempt failed for want of something that its group was given while it ran.
fn came_too_late(attempt: &Attempt, old: &GroupSpec, new: &GroupSpec) -> bool {
    let tasks = || old.tasks.values().zip(new.tasks.values());
    let is_more = |old: Option<u64>, new: Option<u64>| {
        old.is_some_and(|old| Some(old) < new.or(Some(u64::MAX)))
    };
    let status = &attempt.status;
    if status.reason == Some(EndReason::TimedOut) {
        let lasted = attempt.updated_time.since(attempt.placed_time);
        let is_raised = is_more(old.time_limit_ms.map(|it| it.0), new.time_limit_ms.map(|it| it.0));
        return (is_raised && new.time_limit_ms.is_none_or(|limit| lasted < limit))
            || old.poststop_timeout() < new.poststop_timeout();
    }
    let was_killed =
        status.reason == Some(EndReason::OutOfMemory) || status.exit_code == Some(KILLED);
    tasks().any(|(was, is)| {
        let (tries, more_tries) = (old.restart_of(was), new.restart_of(is));
        let has_more_memory = is_more(was.limits.memory_bytes, is.limits.memory_bytes)
            || was.resources.memory_bytes < is.resources.memory_bytes;
        (was_killed && has_more_memory)
            || (tries.unlimited, tries.attempts) < (more_tries.unlimited, more_tries.attempts)
    })
}

impl State {
    /// The first offer or placement that the job's results go back to.
    pub fn begun_seq(&self, job: &Job) -> Option<Seq> {
        let placed = self.attempts_of_job(job).filter(|it| !it.discarded).map(|it| it.seq);
        let without_instances = job.phase.is_finished().then_some(job.phase_seq);
        let retired = job.life.retired_results.as_ref().map(|results| results.begun_seq);
        placed.chain(job.offers.iter().copied()).chain(retired).min().or(without_instances)
    }
}
