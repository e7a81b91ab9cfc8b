//! An instance whose replacement has been placed while it still runs.

use std::sync::Arc;

use orch_core::{JobEvicted, MoveStage, state::Attempt};

use super::plan::Plan;
use crate::controllers::{lifecycle::describe_failure, rollouts::CRASHES};

impl Plan<'_> {
    pub(super) fn review_pair(
        &mut self,
        instance: &[&Arc<Attempt>],
        old: &Attempt,
        latest: &Attempt,
    ) {
        self.in_flight += 1;
        let stage = old.moving.unwrap_or(MoveStage::Rebalancing);
        let is_obsolete = stage == MoveStage::Updating
            && (!self.awaits_update(old) || self.awaits_update(latest));
        if self.is_proven(latest) && !(is_obsolete && old.is_healthy()) {
            self.evict(latest.updated_seq, old, stage.reason());
        } else if is_obsolete {
            self.call_off(instance, old, "the rollout does not go on with it".into());
        } else if !self.job.starts_first(old, stage) && !latest.is_live() {
            // The job has asked for at most one copy since the move began, so no other may follow.
            self.call_off(instance, old, String::new());
        } else if stage != MoveStage::Updating
            && !latest.is_healthy()
            && self.must_leave(old).is_none()
        {
            self.give_up(instance, old, latest, stage);
        } else if self.must_leave(old).is_some() && !old.is_healthy() {
            // It has to leave and serves nobody, so it does not wait for ever for a healthy successor.
            let deadline =
                old.health_time.max(latest.placed_time) + self.strategy.healthy_deadline_ms;
            match deadline <= self.now {
                true => self.evict(latest.updated_seq, old, stage.reason()),
                false => self.wake_at(Some(deadline)),
            }
        }
    }

    /// Ends a move that need not happen, if its replacement is not healthy in time.
    fn give_up(
        &mut self,
        instance: &[&Arc<Attempt>],
        old: &Attempt,
        latest: &Attempt,
        stage: MoveStage,
    ) {
        // A replacement that fails is followed by others, and those get no deadline of their own.
        let began = if latest.failures == 0 { latest.placed_time } else { old.updated_time };
        let (within, is_restart) =
            (self.strategy.healthy_deadline_ms, stage == MoveStage::Restarting);
        let why = if is_restart && (latest.has_failed() || latest.restarts() >= CRASHES) {
            format!("it failed ({})", describe_failure(latest))
        } else if began + within <= self.now || latest.eviction == Some(stage.reason()) {
            format!("it was not healthy within {within}")
        } else {
            return self.wake_at(Some(began + within));
        };
        self.halts_restarts = self.halts_restarts.or(is_restart.then_some(latest.updated_seq));
        self.call_off(instance, old, why);
    }

    /// Stops the replacement. Once that has ended, `old` is the instance's attempt again.
    fn call_off(&mut self, instance: &[&Arc<Attempt>], old: &Attempt, why: String) {
        let mut later = instance.iter().filter(|it| it.seq > old.seq);
        let cause = later.clone().next_back().map_or(old.updated_seq, |it| it.updated_seq);
        if let Some(latest) = later.clone().find(|it| it.is_staying()) {
            let message = Some(crate::bounded(format!("{why}, so the copy on {} stays", old.host)));
            let reason = old.moving.unwrap_or(MoveStage::Rebalancing).reason();
            self.facts.push((cause, JobEvicted { message, ..latest.evicted(reason) }.into()));
        } else if later.all(|it| !it.is_live()) {
            self.facts.push((cause, old.moved(None).into()));
        }
    }
}
