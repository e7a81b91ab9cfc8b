//! What the scheduler can say of a state without deciding anything.

use orch_core::{Load, Name, State, state::Job};

use super::{
    Scheduler,
    explain::why_not,
    trial::Trial,
    versions::{Part, parts},
    wants::{Want, Wants},
    wave::Wave,
};
use crate::scheduler::demand::{Demand, Wanted};

/// Instances of one group that are neither placed nor on offer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub group: Name,
    pub instances: u32,
    /// What one of them needs.
    pub each: Load,
    /// None if the state has a place for one. It is then about to be offered, or is held back by
    /// what only the leader knows: a reservation, or a host that does not answer.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueShare {
    pub used: Load,
    pub waiting: Load,
    pub deserved: Load,
}

impl Scheduler {
    /// Takes in every job, without evaluating any, for the questions below.
    pub(crate) fn survey(&mut self, state: &State, demand: &Demand) {
        for job in state.jobs() {
            self.note_repelling(state, &job.key);
            self.book(state, demand, &job.key);
        }
        self.refresh(state);
    }

    pub(crate) fn waits(&mut self, state: &State, job: &Job, wanted: &Wanted) -> Vec<Wait> {
        let parts = parts(state, job, wanted);
        parts.iter().flat_map(|part| self.waits_of_part(state, part)).collect()
    }

    fn waits_of_part(&mut self, state: &State, part: &Part) -> Vec<Wait> {
        let job = &*part.job;
        self.hosts.prepare(job);
        let wants = Wants::of(state, job, &part.wanted, &part.lack);
        let allowance = self.shares.allowance(state, &job.spec().scheduling.queue);
        let empty = Trial::new(state, &self.barriers, job).placing(wants.indexes());
        let wave = Wave::plan(&empty, &self.hosts, &wants, &allowance, 1);
        let trial = if wave.is_usable { empty } else { wave.trial };
        let alone = if wave.is_usable { wants.without_gang() } else { wants.clone() };
        let wait = |want: &Want| {
            let reason = trial
                .need(want.group)
                .and_then(|need| why_not(&trial, &need, &self.hosts, &alone, want, &allowance));
            Wait {
                group: want.group.clone(),
                instances: want.count,
                each: want.each.clone(),
                reason,
            }
        };
        wants.groups.iter().map(wait).collect()
    }

    pub(crate) fn queue_share(&self, queue: &Name) -> QueueShare {
        self.shares.queue(queue).map_or_else(QueueShare::default, |account| QueueShare {
            used: account.used.clone(),
            waiting: account.waiting.clone(),
            deserved: account.deserved.clone(),
        })
    }
}
