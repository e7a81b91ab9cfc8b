//! Hosts that bid for all that they are offered, start what they are given and stop what is
//! evicted. Dry runs, scenarios and benchmarks all use these.

use std::{iter::Cycle, ops::RangeInclusive};

use orch_core::{
    AttemptStatus, Fact, InstanceState, Name, Preflight, PreflightResult, Report, Seq, State,
    TaskStatus,
    state::{Attempt, Offer},
};

/// Any will do, since nothing binds them.
const PORTS: RangeInclusive<u16> = 20_000..=32_000;

pub struct HostModel {
    /// Goes round, so that open bids share no port.
    ports: Cycle<RangeInclusive<u16>>,
}

impl Default for HostModel {
    fn default() -> Self {
        HostModel { ports: PORTS.cycle() }
    }
}

impl HostModel {
    /// What hosts say to the event `seq`, which `state` includes.
    pub fn answers(&mut self, state: &State, seq: Seq, fact: &Fact) -> Vec<(Name, Report)> {
        let id = match fact {
            Fact::JobOffered(_) => {
                return state.offer(seq).map_or(Vec::new(), |it| self.bids(state, it, |_| true));
            }
            Fact::JobScheduled(it) => it.attempt,
            Fact::JobEvicted(it) => it.attempt,
            Fact::JobMoveChanged(it) => it.attempt,
            _ => return Vec::new(),
        };
        Vec::from_iter(state.attempt(id).and_then(|it| HostModel::report_on(state, it)))
    }

    /// Of the hosts that have yet to answer.
    pub fn bids(
        &mut self,
        state: &State,
        offer: &Offer,
        takes_part: impl Fn(&Name) -> bool,
    ) -> Vec<(Name, Report)> {
        let asked = offer.entries().filter(|(to, answer)| answer.is_none() && takes_part(&to.host));
        let bids = asked.filter_map(|(to, _)| {
            let (host, job) = (state.host(&to.host)?, state.job(&offer.job)?);
            let group = job.version(offer.version)?.spec.groups.get(&to.group)?;
            let free = self.ports.by_ref().take(PORTS.len()).filter(|port| {
                !host.has_assigned(*port) && !group.static_ports().any(|own| own == *port)
            });
            let ports = free.take(group.dynamic_ports() * to.count as usize).collect();
            let (offer, group, count) = (offer.id, to.group.clone(), to.count);
            Some((to.host.clone(), Report::Bid { offer, group, count, ports, penalty: 0 }))
        });
        bids.collect()
    }

    /// None if its host has nothing to do for it.
    pub fn next_state(attempt: &Attempt) -> Option<InstanceState> {
        let wanted = if attempt.eviction.is_some() {
            InstanceState::Stopped
        } else {
            InstanceState::Running
        };
        (attempt.is_live() && attempt.status.state != wanted).then_some(wanted)
    }

    pub fn report_on(state: &State, attempt: &Attempt) -> Option<(Name, Report)> {
        let status =
            HostModel::next_state(attempt).map(|next| HostModel::status(state, attempt, next));
        Some(HostModel::report(attempt, status.or_else(|| HostModel::after_preflight(attempt))?))
    }

    /// None unless its host has a preflight to pass.
    pub fn after_preflight(attempt: &Attempt) -> Option<AttemptStatus> {
        let version = attempt
            .preflight
            .filter(|_| attempt.is_staying() && attempt.preflight_result().is_none())?;
        let preflight = Some(Box::new(Preflight { version, result: PreflightResult::Passed }));
        Some(AttemptStatus { preflight, ..attempt.status.clone() })
    }

    /// With all of its tasks in that state.
    pub fn status(state: &State, attempt: &Attempt, reached: InstanceState) -> AttemptStatus {
        let version = state.job(&attempt.job).and_then(|job| job.version(attempt.version));
        let tasks =
            version.and_then(|it| it.spec.groups.get(&attempt.group)).map(|it| it.tasks.len());
        let exit_code = (reached == InstanceState::Succeeded).then_some(0);
        let task = TaskStatus { state: reached, exit_code, ..TaskStatus::default() };
        let tasks = vec![task; tasks.unwrap_or(0)];
        AttemptStatus { state: reached, exit_code, tasks, ..AttemptStatus::default() }
    }

    pub fn report(attempt: &Attempt, status: AttemptStatus) -> (Name, Report) {
        let revision = attempt.revision + 1;
        (attempt.host.clone(), Report::Status { attempt: attempt.id, revision, status })
    }
}
