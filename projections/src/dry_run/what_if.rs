//! What would follow from losing or adding hosts, submitting jobs, or changing queues.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    Actor, Command, HostInfo, JobEvicted, JobKey, JobScheduled, Name, QueueSpec, Refusal,
    RefusalKind, Request, State, Timestamp,
    spec::{JobSpec, submission_order},
    state::Attempt,
};

use super::{
    fork::Fork,
    plan::{Changes, waits_of},
};
use crate::{Explainer, Settings, Wait};

/// Of the jobs that would have more waiting, how many are explained.
const MAX_WAITING_JOBS: usize = 1000;

/// It all happens at one moment.
#[derive(Clone, Debug, Default)]
pub struct Supposition {
    pub lose: Vec<Name>,
    pub add: Vec<(Name, Arc<HostInfo>)>,
    pub queues: Vec<(Name, QueueSpec)>,
    pub submit: Vec<Arc<JobSpec>>,
}

impl Supposition {
    /// Each job after those that it names.
    pub(super) fn submissions(&self) -> Result<Vec<&Arc<JobSpec>>, Refusal> {
        let specs = Vec::from_iter(self.submit.iter().map(AsRef::as_ref));
        let order = submission_order(&specs, |_| None);
        let order = order.map_err(|cycle| Refusal::new(RefusalKind::Invalid, cycle))?;
        Ok(order.into_iter().map(|at| &self.submit[at]).collect())
    }
}

#[derive(Clone, Debug)]
pub struct Consequences {
    pub starts: Vec<JobScheduled>,
    pub stops: Vec<JobEvicted>,
    /// What ran on the hosts that are lost.
    pub lost: Vec<Arc<Attempt>>,
    /// The groups of which more would wait than otherwise.
    pub waits: Vec<(JobKey, Wait)>,
    /// False if a limit cut the play short.
    pub is_complete: bool,
}

impl Consequences {
    /// Refuses what the leader would refuse.
    pub fn of(
        state: &State,
        settings: &Settings,
        now: Timestamp,
        supposition: Supposition,
    ) -> Result<Self, Refusal> {
        let jobs = supposition.submissions()?.into_iter();
        let jobs = Vec::from_iter(jobs.map(|spec| Command::submit(spec.clone(), true)));
        let Supposition { lose, add, queues, submit } = supposition;
        let mut fork = Fork::of(state, settings, now);
        let was_settled = fork.settle(drop);
        let settled = fork.state().clone();
        let hosts = lose.iter().filter_map(|name| settled.host(name));
        let lost = hosts.flat_map(|host| settled.attempts_on(host)).cloned().collect();
        let submitted: Vec<JobKey> = submit.iter().map(|spec| spec.key()).collect();

        lose.into_iter().for_each(|host| fork.lose(host));
        let joins =
            add.into_iter().map(|(host, info)| Command::JoinHost { host, info, attempts: vec![] });
        let weights =
            queues.into_iter().map(|(queue, spec)| Command::SetQueue { queue, spec: spec.into() });
        for command in joins.chain(weights).chain(jobs) {
            fork.decide(Request::new(Actor::LEADER, command))?;
        }
        let (changes, is_settled) = Changes::play(&mut fork, &settled, settings, &submitted);
        let (waits, has_all_waits) = new_waits(&settled, fork.state());
        Ok(Consequences {
            starts: changes.starts.into_values().collect(),
            stops: changes.stops,
            lost,
            waits,
            is_complete: was_settled && is_settled && has_all_waits,
        })
    }
}

/// False if some are left out.
fn new_waits(before: &State, after: &State) -> (Vec<(JobKey, Wait)>, bool) {
    let is_untouched = |job: &&Arc<orch_core::state::Job>| {
        before.job(&job.key).is_some_and(|old| {
            (old.changed_seq, old.current().number) == (job.changed_seq, job.current().number)
        })
    };
    let mut blocked = after.jobs().filter(|job| !job.blocked.is_empty() && !is_untouched(job));
    let (mut then, mut now, mut waits) = (Explainer::of(before), Explainer::of(after), Vec::new());
    for job in blocked.by_ref().take(MAX_WAITING_JOBS) {
        let waited: BTreeMap<_, _> =
            then.waits(&job.key).into_iter().map(|wait| (wait.group, wait.instances)).collect();
        let grown = waits_of(&mut now, after, &job.key).into_iter();
        let grown = grown.filter(|wait| waited.get(&wait.group) < Some(&wait.instances));
        waits.extend(grown.map(|wait| (job.key.clone(), wait)));
    }
    (waits, blocked.next().is_none())
}
