//! Which of a group's moves go on now, and the next step of each.

use orch_core::{FormatVersion, JobMoveChanged, MoveStage, PreflightResult};

use super::plan::{Move, Plan};
use crate::{controllers::rollouts::free_turns, scheduler::demand::Swap};

impl Move<'_> {
    /// Nothing but an order asks for it, so it is given up if it comes no further.
    fn is_optional(&self) -> bool {
        matches!(self.stage, MoveStage::Restarting | MoveStage::Rebalancing)
    }

    fn has_begun(&self) -> bool {
        self.attempt.moving == Some(self.stage) || self.stage == MoveStage::Updating
    }
}

impl Plan<'_> {
    /// A move that stops its instance first also waits for the group's others to be up.
    pub(super) fn give_turns(&mut self, mut moves: Vec<Move>) {
        let (strategy, now) = (self.strategy, self.now);
        let deadlines = self.down.iter().map(|since| *since + strategy.healthy_deadline_ms);
        let (overdue, to_come): (Vec<_>, Vec<_>) = deadlines.partition(|at| *at <= now);
        let is_hopeless = free_turns(strategy, overdue.len() as u32) == 0;
        let next_deadline = to_come.into_iter().min();
        // A relocation may wait for ever, so it holds up no other kind of move.
        moves.sort_by_key(|it| {
            (it.stage == MoveStage::Relocating, !it.has_begun(), it.attempt.is_healthy())
        });
        for it in moves {
            let stops_first = !self.starts_first(&it);
            // Stopping one that serves nobody takes nothing more out of service.
            let minds_others = stops_first && it.attempt.is_healthy();
            let taken = self.in_flight + if minds_others { self.down.len() as u32 } else { 0 };
            let keeps_its_turn =
                it.has_begun() && (it.stage == MoveStage::Updating || !stops_first);
            let has_turn = keeps_its_turn || free_turns(strategy, taken) > 0;
            let is_halted = it.stage == MoveStage::Restarting && self.halts_restarts.is_some();
            if is_halted || (it.is_optional() && !has_turn && stops_first && is_hopeless) {
                self.facts
                    .push((self.halts_restarts.unwrap_or(it.cause), it.attempt.moved(None).into()));
            } else if has_turn {
                self.in_flight += 1;
                self.take_turn(&it);
            } else if it.is_optional() && stops_first {
                self.wake_at(next_deadline);
            } else if it
                .attempt
                .moving
                .is_some_and(|stage| self.job.starts_first(it.attempt, stage))
            {
                // It was marked for something that no longer holds.
                self.facts.push((it.cause, it.attempt.moved(None).into()));
            }
        }
    }

    fn starts_first(&self, it: &Move) -> bool {
        it.stage.since() <= self.state.format() && self.job.starts_first(it.attempt, it.stage)
    }

    fn take_turn(&mut self, it @ &Move { attempt, stage, cause, .. }: &Move) {
        let (is_upgraded, starts_first) =
            (self.state.format() >= FormatVersion::SECOND, self.starts_first(it));
        // A drain and a rollout show why an instance goes. The others need the mark for that.
        let needs_mark = stage.since() <= self.state.format()
            && !matches!(stage, MoveStage::Draining | MoveStage::Updating);
        let mark = if starts_first || needs_mark { Some(stage) } else { attempt.moving };
        let lacks_room = attempt.moving == mark
            && self.job.blocked.contains_key(&attempt.group)
            && !self.is_being_left;
        let may_stop_first = match stage {
            MoveStage::Draining | MoveStage::Rebalancing => false,
            MoveStage::Updating => it.is_due_an_update,
            _ => !attempt.is_healthy() || free_turns(self.strategy, self.down.len() as u32) > 0,
        };
        let swaps = !starts_first || (lacks_room && may_stop_first);
        let next = self.job.successor_of(attempt);
        let needs_preflight =
            next.spec.groups.get(&attempt.group).is_some_and(|it| it.needs_preflight());
        let preflight = (is_upgraded && needs_preflight && (swaps || attempt.preflight.is_some()))
            .then_some(next.number);
        let result = attempt.preflight_result();
        if it.is_optional() && attempt.moving == Some(stage) {
            let deadline = attempt.updated_time + self.strategy.healthy_deadline_ms;
            if deadline <= self.now || matches!(result, Some(PreflightResult::Failed(_))) {
                self.halts_restarts =
                    self.halts_restarts.or((stage == MoveStage::Restarting).then_some(cause));
                return self.facts.push((cause, attempt.moved(None).into()));
            }
            self.wake_at(Some(deadline));
        }
        if (attempt.moving, attempt.preflight) != (mark, preflight) {
            self.facts.push((cause, JobMoveChanged { preflight, ..attempt.moved(mark) }.into()));
        } else if swaps && (preflight.is_none() || result == Some(&PreflightResult::Passed)) {
            let eviction = self.eviction(attempt, stage.reason());
            self.swaps.push(Swap { eviction, cause, is_last_resort: starts_first });
        }
    }
}
