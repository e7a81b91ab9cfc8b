//! A leader on a fork of the state, among hosts that do at once whatever they are asked.
//!
//! Its clock moves only when told to. No host is lost unasked, and batch work never ends.

use std::sync::Arc;

use orch_core::{
    Actor, AttemptId, Command, Fact, JobKey, Millis, Name, Outcome, Refusal, Report, Request,
    State, Timestamp, state::Attempt,
};

use crate::{HostModel, Leader, Settings, controllers::rollouts::proven_at};

/// Steps and reports in a fork's life, beside those that a new leader spends on reading the state.
const MAX_MOVES: usize = 100_000;

pub(crate) struct Fork {
    leader: Leader,
    now: Timestamp,
    moves_left: usize,
    /// Attempts whose host has yet to start or stop them.
    due: Vec<AttemptId>,
    hosts: HostModel,
}

impl Fork {
    pub(crate) fn of(state: &State, settings: &Settings, now: Timestamp) -> Self {
        let server = state.leader().cloned().unwrap_or(Name::DEFAULT);
        let due = state.attempts().filter(|attempt| {
            HostModel::next_state(attempt).is_some() || attempt.preflight.is_some()
        });
        Fork {
            leader: Leader::new(state.clone(), server, state.generation(), settings, now),
            now,
            moves_left: MAX_MOVES + 8 * (state.jobs().len() + state.hosts().len()),
            due: due.map(|attempt| attempt.id).collect(),
            hosts: HostModel::default(),
        }
    }

    pub(crate) fn state(&self) -> &State {
        self.leader.state()
    }

    pub(crate) fn decide(&mut self, request: Request) -> Result<Outcome, Refusal> {
        self.leader.decide(request, self.now)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    pub(crate) fn lose(&mut self, host: Name) {
        self.leader.declare_lost(host);
    }

    pub(crate) fn skip_to(&mut self, time: Timestamp) {
        self.now = self.now.max(time);
        self.leader.spare_hosts(self.now, Millis(0));
    }

    /// When the job's rollout or move next has an instance that has been healthy for long enough.
    pub(crate) fn next_proof(&self, job: &JobKey) -> Option<Timestamp> {
        let job = self.state().job(job)?;
        let is_moving = |attempt: &Arc<Attempt>| attempt.is_live() && attempt.moving.is_some();
        if !job.rollout().is_some_and(|rollout| rollout.state.is_under_way())
            && !self.state().attempts_of_job(job).any(is_moving)
        {
            return None;
        }
        let proofs = self.state().attempts_of_job(job).filter_map(|attempt| {
            proven_at(attempt, &job.spec().groups.get(&attempt.group)?.life.update)
        });
        proofs.filter(|time| *time > self.now).min()
    }

    /// Plays on until nothing more happens, and shows each fact. False if it ran out of moves.
    pub(crate) fn settle(&mut self, mut see: impl FnMut(Fact)) -> bool {
        while self.moves_left > 0 {
            self.moves_left -= 1;
            if self.leader.step(self.now) || self.seal(&mut see) {
                continue;
            }
            // A forecast without one of the controllers would be a wrong one.
            if let Some(paused) = self.leader.paused().next() {
                panic!("the controller {} failed: {}", paused.controller, paused.problem);
            }
            let reports = self.reports();
            if reports.is_empty() {
                return true;
            }
            self.moves_left = self.moves_left.saturating_sub(reports.len());
            for (host, report) in reports {
                if self.leader.is_full() {
                    self.seal(&mut see);
                }
                let (actor, command) = (Actor::host(&host), Command::Report { host, report });
                // Only a lost host is refused, and nothing waits for one.
                let _ = self.decide(Request::new(actor, command));
            }
        }
        self.seal(&mut see);
        false
    }

    fn seal(&mut self, see: &mut impl FnMut(Fact)) -> bool {
        let Some(batch) = self.leader.seal() else { return false };
        for event in batch.events {
            match &event.fact {
                Fact::JobScheduled(scheduled) => self.due.push(scheduled.attempt),
                Fact::JobMoveChanged(moved) => self.due.push(moved.attempt),
                Fact::JobEvicted(evicted) => self.due.push(evicted.attempt),
                _ => {}
            }
            see(event.fact);
        }
        true
    }

    fn reports(&mut self) -> Vec<(Name, Report)> {
        let state = self.leader.state();
        let attempts = self.due.drain(..).filter_map(|id| state.attempt(id));
        let mut reports: Vec<_> =
            attempts.filter_map(|attempt| HostModel::report_on(state, attempt)).collect();
        for offer in state.offers() {
            reports.extend(self.hosts.bids(state, offer, |_| true));
        }
        reports
    }
}
