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
use crate::scheduler::demand::Demand;

const RESERVED: &str = "; room is being reserved for it";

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
        self.is_survey = true;
        for job in state.jobs() {
            self.note_repelling(state, &job.key);
            self.book(state, demand, &job.key);
        }
        self.refresh(state);
    }

    pub(crate) fn waits(&mut self, state: &State, demand: &Demand, job: &Job) -> Vec<Wait> {
        let parts = demand.of(&job.key).map_or(Vec::new(), |wanted| parts(state, job, wanted));
        let mut waits: Vec<_> =
            parts.iter().flat_map(|part| self.waits_of_part(state, part)).collect();
        for wait in &mut waits {
            let reserved =
                match self.barriers.reservations.of(&job.key).filter(|it| !it.after_evictions) {
                    Some(it) => Some(
                        it.starts_by.map_or(String::new(), |by| format!(", and it starts by {by}")),
                    ),
                    // Only the leader has the reservations, and it has logged this one.
                    None => job
                        .blocked
                        .get(&wait.group)
                        .filter(|_| self.is_survey)
                        .and_then(|it| Some(it.split_once(RESERVED)?.1.into())),
                };
            wait.reason
                .as_mut()
                .zip(reserved)
                .into_iter()
                .for_each(|(reason, when)| *reason += &format!("{RESERVED}{when}"));
        }
        for (group, (instances, reason)) in self.plan_keeping(state, demand, job).stuck {
            if waits.iter().all(|wait| wait.group != group) {
                let each = job.spec().groups.get(&group).map(|it| it.load()).unwrap_or_default();
                waits.push(Wait { group, instances, each, reason: Some(reason) });
            }
        }
        waits
    }

    fn waits_of_part(&mut self, state: &State, part: &Part) -> Vec<Wait> {
        let job = &*part.job;
        self.hosts.prepare(job);
        let wants = Wants::of(state, job, &part.wanted, &part.lack).with_held(state, job);
        let allowance = self.shares.allowance_if(
            state,
            &job.spec().scheduling.queue,
            &self.promised_before(state, job, &wants),
            &Load::default(),
        );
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
        wants.groups.iter().filter(|want| !want.is_held).map(wait).collect()
    }

    pub(crate) fn queue_share(&self, queue: &Name) -> QueueShare {
        self.shares.queue(queue).map_or_else(QueueShare::default, |account| QueueShare {
            used: account.used.clone(),
            waiting: account.waiting.clone(),
            deserved: account.deserved.clone(),
        })
    }
}
