//! What is counted for the metrics.

use crate::{
    AttemptStatus, Fact, InstanceState, JobPhase, Timestamp, metrics::Counters, state::Attempt,
};

impl Counters {
    /// All that a fact tells by itself. The fold adds what takes the state to know.
    pub(crate) fn count(&mut self, fact: &Fact) {
        self.events.add(fact.kind());
        match fact {
            Fact::JobOffered(offer) => self.invitations += offer.invitations.len() as u64,
            Fact::JobOfferClosed(closed) => self.silences += closed.silent.len() as u64,
            Fact::JobDeclined(declined) => self.declines.add(declined.obstacle.kind()),
            Fact::JobEvicted(evicted) => self.evictions.add(evicted.reason.as_str()),
            Fact::JobStopped(_) => self.finished_jobs.add(JobPhase::Stopped.as_str()),
            Fact::JobPhaseChanged(changed) if changed.phase.is_finished() => {
                self.finished_jobs.add(changed.phase.as_str());
            }
            _ => {}
        }
    }

    /// Before the attempt is given its new status.
    pub(crate) fn count_update(&mut self, attempt: &Attempt, new: &AttemptStatus, time: Timestamp) {
        let restarts: u64 = new.tasks.iter().map(|task| u64::from(task.restarts)).sum();
        self.task_restarts += restarts.saturating_sub(attempt.restarts());
        let was_starting = attempt.status.state < InstanceState::Running && restarts == 0;
        if was_starting && new.state == InstanceState::Running {
            self.start_latency.observe(time.since(attempt.placed_time));
        }
        if attempt.is_live() && new.state.has_ended() {
            self.ended_attempts.add(new.state.as_str());
        }
    }
}
