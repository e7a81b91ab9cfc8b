//! What the scheduler can say of a state without deciding anything.

use orch_core::{JobKey, Load, Name, State, Timestamp, state::Job};

use super::{
    Scheduler,
    explain::why_not,
    hosts::HostIndex,
    preempt::{outranks, protected_until},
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
    /// No host could take one even when empty, or its gang exceeds the cluster or its queue's cap.
    pub fits_nowhere: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueShare {
    pub used: Load,
    pub waiting: Load,
    pub deserved: Load,
}

impl Scheduler {
    /// Takes in a job as it now stands, without evaluating it, for the questions below.
    pub(crate) fn survey_job(&mut self, state: &State, demand: &Demand, job: &JobKey) {
        self.note_repelling(state, job);
        self.book(state, demand, job);
    }

    /// Takes in the rest of a state, of which it last saw `old`.
    pub(crate) fn survey(&mut self, state: &State, old: &State) {
        (self.is_survey, self.barriers.now) = (true, state.time());
        for change in state.hosts_changed_since(old) {
            match change.new {
                Some(host) if change.old.is_none_or(|old| old.ordinal == host.ordinal) => {
                    self.hosts.mark_stale(&host.name);
                }
                _ => self.hosts = HostIndex::new(state),
            }
        }
        self.shares.note_queues(state);
        self.refresh(state);
        self.changes = Default::default();
    }

    /// Only the leader knows which jobs have instances that are to come back, so this looks.
    pub(crate) fn surveyed_waits(
        &mut self,
        state: &State,
        demand: &Demand,
        job: &Job,
    ) -> Vec<Wait> {
        self.shaken = [job.key.clone()].into();
        let mut waits = self.waits(state, demand, job);
        if let Some((queue, until)) = self.spared_until(state, job) {
            let reasons =
                waits.iter_mut().filter(|it| !it.fits_nowhere).filter_map(|it| it.reason.as_mut());
            reasons.for_each(|it| *it += &format!("; the min_runtime of queue {queue} protects work that it may evict, until {until}"));
        }
        waits
    }

    /// When the first attempt that the job has a right to evict has had its least running time.
    fn spared_until<'a>(&'a self, state: &'a State, job: &'a Job) -> Option<(&'a Name, Timestamp)> {
        let own = &job.spec().scheduling;
        let may_reclaim = own.preempt && self.barriers.credits.contains_key(&own.queue);
        let debtors = self.shares.debtors(state, &own.queue).filter(|_| may_reclaim);
        let queues = debtors.chain(self.shares.queue(&own.queue).map(|it| (&own.queue, it)));
        let protecting =
            queues.filter(|(name, _)| state.queue(name).is_some_and(|it| it.min_runtime_ms.0 > 0));
        let users = protecting.flat_map(|(_, it)| it.users.iter().filter_map(|key| state.job(key)));
        let ends = users.filter_map(|other| {
            let theirs = &other.spec().scheduling;
            (theirs.queue != own.queue || outranks(job, theirs.priority)).then_some(())?;
            let alike = if other.spec().gang_size() > 0 { 1 } else { usize::MAX };
            let attempts = state.attempts_of_job(other).filter(|it| it.is_staying()).take(alike);
            let ends = attempts.filter_map(|it| protected_until(state, other, it));
            Some((ends.filter(|it| *it > self.barriers.now).min()?, &theirs.queue))
        });
        ends.min().map(|(until, queue)| (queue, until))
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
                waits.push(Wait {
                    group,
                    instances,
                    each,
                    reason: Some(reason),
                    fits_nowhere: false,
                });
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
        let (least, queue) = (wants.least_load(), state.queue(&job.spec().scheduling.queue));
        let mut caps = queue.into_iter().flat_map(|queue| queue.cap.iter());
        let is_too_wide = !least.fits_in(self.hosts.total())
            || caps.any(|(dimension, cap)| least.of(dimension) > *cap);
        let is_too_large = |want: &Want| {
            job.spec().groups.get(want.group).is_some_and(|group| {
                let gpus = super::gpus::GpuNeed::of(group);
                let mut hosts = self.hosts.pool(&group.rules).members();
                !hosts.any(|it| {
                    self.hosts
                        .get(it)
                        .is_some_and(|it| want.each.fits_in(&it.info.size()) && gpus.suits(it))
                })
            })
        };
        let wait = |want: &Want| {
            let reason = trial
                .need(want.group)
                .and_then(|need| why_not(&trial, &need, &self.hosts, &alone, want, &allowance));
            Wait {
                group: want.group.clone(),
                instances: want.count,
                each: want.each.clone(),
                fits_nowhere: reason.is_some() && (is_too_wide || is_too_large(want)),
                reason,
            }
        };
        wants.groups.iter().filter(|want| !want.is_held).map(wait).collect()
    }

    pub(crate) fn queue_share(&self, queue: &Name) -> QueueShare {
        // A guarantee can be larger than the cluster.
        let within_reach = |deserved: &Load| {
            let mut load = Load::default();
            for (dimension, amount) in deserved.amounts() {
                let most = self.hosts.total().of(&dimension);
                load.set(dimension, amount.min(most));
            }
            load
        };
        self.shares.queue(queue).map_or_else(QueueShare::default, |account| QueueShare {
            used: account.used.clone(),
            waiting: account.waiting.clone(),
            deserved: within_reach(&account.deserved),
        })
    }
}
