//! Restarts of tasks whose secrets or templates have changed.
//!
//! A rotation reaches every instance at once, so a healthy one asks for a turn through its status.
//! It keeps the turn until it is healthy again, however long that takes, so a bad value reaches no more.

use orch_core::{Actor, Millis, Timestamp, model::limits::MAX_MESSAGE_BYTES};

use super::Attempt;
use crate::{
    claim::{Phase, Renewal, RenewalStage as Stage},
    run::RunId,
};

impl Attempt {
    pub(crate) fn run_outdated(&mut self, id: RunId) {
        if self.awaited(id).is_none() || self.claim.progress.tasks[id.task as usize].outdated {
            return;
        }
        let progress = self.change();
        let task = &mut progress.tasks[id.task as usize];
        (task.outdated, task.restart_asked_by) = (true, None);
        // A restart lies between any two, so each has a number of its own.
        let number = progress.tasks.iter().map(|task| task.run).sum();
        progress.renewal.get_or_insert(Renewal { number, stage: Stage::Queued });
    }

    /// A user's restart waits for no turn.
    pub(crate) fn restart_asked(&mut self, id: RunId, by: Actor, now: Timestamp) {
        if self.awaited(id).is_none() {
            return;
        }
        self.run_outdated(id);
        self.change().tasks[id.task as usize].restart_asked_by = Some(by);
        if let Some(renewal) = self.claim.progress.renewal {
            self.turn_granted(renewal.number, now);
        }
    }

    pub(crate) fn run_stale(&mut self, id: RunId, why: Option<String>) {
        if let Some(run) = self.awaited(id) {
            run.stale = why.map(|why| why[..why.floor_char_boundary(MAX_MESSAGE_BYTES)].into());
        }
    }

    pub(crate) fn turn_granted(&mut self, number: u32, now: Timestamp) {
        if self.claim.progress.renewal == Some(Renewal { number, stage: Stage::Queued }) {
            let until = now + self.claim.group().shutdown_delay_ms;
            self.set_stage(Some(Stage::Leaving { until }));
        }
    }

    fn stage(&self) -> Option<Stage> {
        self.claim.progress.renewal.map(|renewal| renewal.stage)
    }

    fn set_stage(&mut self, stage: Option<Stage>) {
        if stage != self.stage() {
            let renewal = &mut self.change().renewal;
            *renewal = renewal.zip(stage).map(|(renewal, stage)| Renewal { stage, ..renewal });
        }
    }

    /// Gives the next time at which it has to be called.
    pub(super) fn renew(&mut self, now: Timestamp) -> Option<Timestamp> {
        let stage = self.stage()?;
        let update = &self.claim.group().life.update;
        let is_due = self.claim.progress.tasks.iter().any(|task| task.outdated);
        let is_up = |at: usize| self.is_running(at) || matches!(self.phase(at), Phase::Ended(_));
        let serves = (0..self.runs.len()).all(is_up) && self.why_unhealthy().is_none();
        let restarting = Stage::Restarting { until: now + update.healthy_deadline_ms };
        let next = match stage {
            // A run that is being adopted is not known to be down.
            _ if self.adopting().next().is_some() => Some(stage),
            Stage::Queued | Stage::Leaving { .. } if !is_due => None,
            // It has nothing to lose, and the change may be what it lacks.
            Stage::Queued if self.why_unhealthy().is_some() => Some(restarting),
            Stage::Leaving { until } if until <= now => Some(restarting),
            Stage::Restarting { until } if !is_due && serves => {
                Some(Stage::Settling { until, healthy_at: now + update.min_healthy_ms })
            }
            Stage::Settling { .. } if is_due => {
                Some(Stage::Leaving { until: now + self.claim.group().shutdown_delay_ms })
            }
            Stage::Settling { until, .. } if !serves => Some(Stage::Restarting { until }),
            Stage::Settling { healthy_at, .. } if healthy_at <= now => None,
            _ => Some(stage),
        };
        self.set_stage(next);
        match next? {
            _ if next != Some(stage) => self.renew(now),
            Stage::Queued | Stage::Restarting { .. } => None,
            Stage::Leaving { until } => Some(until),
            Stage::Settling { healthy_at, .. } => Some(healthy_at),
        }
    }

    pub(super) fn is_being_renewed(&self, position: usize) -> bool {
        self.claim.progress.tasks[position].outdated
            && matches!(self.stage(), Some(Stage::Restarting { .. }))
    }

    /// A run has ended. Says whether that was for a renewal, which spends none of its restarts.
    pub(super) fn restarts_renewed(&mut self, position: usize, now: Timestamp) -> bool {
        let restarts = self.is_being_renewed(position) && !self.is_ending();
        if self.claim.progress.tasks[position].outdated {
            self.change().tasks[position].outdated = false;
        }
        if restarts {
            let task = &mut self.change().tasks[position];
            task.phase = Phase::BackingOff { until: now, delay: Millis(0) };
            task.interval_first_run += 1;
        }
        restarts
    }

    /// Why it should get no traffic, from its turn until its tasks have stopped.
    pub(super) fn why_leaving(&self) -> Option<String> {
        let due = self.claim.progress.tasks.iter().find(|task| task.outdated)?;
        (self.stage() != Some(Stage::Queued)).then(|| match &due.restart_asked_by {
            Some(by) => format!("it restarts at the request of {}", by.as_str()),
            None => "it restarts because its secrets or templates have changed".into(),
        })
    }

    pub(super) fn why_behind(&self) -> Option<String> {
        let stale =
            self.runs.iter().enumerate().find_map(|(at, run)| Some((at, run.stale.as_ref()?)));
        let stale = stale.map(|(position, why)| {
            format!("task {} is stale and keeps its last values: {why}", self.task_name(position))
        });
        let is_queued = self.stage() == Some(Stage::Queued);
        stale
            .or_else(|| is_queued.then(|| "it waits its turn to restart with changed files".into()))
    }
}
