//! What a simulation plays: a cluster at one moment, and what came to it from outside after that.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    Actor, Command, Fact, Generation, HostInfo, JobKey, Load, Millis, Name, QueueSpec, Refusal,
    Request, State, Timestamp, spec::JobSpec,
};

use super::ledger::{Hold, Ledger, RunId, Task};
use crate::{Leader, Settings};

pub(super) enum Input {
    Submit(Submission),
    /// A stop, or another order to a job.
    Order(JobKey, Box<Command>),
    Join(Name, Arc<HostInfo>),
    SetQueue(Name, Arc<QueueSpec>),
    /// It happens whatever the controllers have decided.
    Fact(Box<Fact>),
}

pub(super) struct Submission {
    pub job: JobKey,
    /// Encoded, in a fortieth of the memory.
    spec: Box<[u8]>,
    /// The run that it begins. It waits for the job's earlier run to finish.
    pub run: Option<RunId>,
    pub again: bool,
    pub after: Vec<Name>,
}

impl Submission {
    pub(super) fn of(spec: &JobSpec, run: Option<RunId>) -> Self {
        let encoded = rmp_serde::to_vec_named(spec).expect("a spec always encodes");
        Submission { job: spec.key(), spec: encoded.into(), run, again: true, after: Vec::new() }
    }

    pub(super) fn command(&self) -> Command {
        let spec = rmp_serde::from_slice(&self.spec).expect("it was encoded from a spec");
        let mut command = Command::submit(Arc::new(spec), self.again);
        if let Command::SubmitJob { after, .. } = &mut command {
            after.clone_from(&self.after);
        }
        command
    }
}

/// What a trace says of a job that ran.
#[derive(Clone, Copy, Debug)]
pub struct TracedRun {
    pub submitted: Timestamp,
    pub waited: Option<Millis>,
    pub ran: Millis,
}

#[derive(Default)]
pub struct Workload {
    pub(super) start: State,
    /// It has every host and queue of the period.
    pub(super) end: State,
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
    /// In order of time.
    pub(super) inputs: Vec<(Timestamp, Input)>,
    pub(super) runs: usize,
    pub(super) actual: Option<Ledger>,
    /// All that the log shows of the runs, also after the period.
    pub(super) logged: Ledger,
    /// How long each instance of a trace's job runs, by its run.
    pub(super) traced: Vec<Millis>,
    pub assumptions: Vec<String>,
}

impl Workload {
    /// The jobs may come in any order, and need names of their own.
    pub fn of_trace(
        hosts: Vec<(Name, Arc<HostInfo>)>,
        jobs: impl Iterator<Item = (JobSpec, TracedRun)>,
    ) -> Result<Self, Refusal> {
        let mut workload = Workload::default();
        let (mut actual, mut queues) = (Ledger::default(), BTreeMap::new());
        for (run, (spec, traced)) in jobs.enumerate() {
            queues.entry(spec.scheduling.queue.clone()).or_insert_with(Arc::<QueueSpec>::default);
            note_run(&mut actual, run, &spec, traced);
            workload
                .inputs
                .push((traced.submitted, Input::Submit(Submission::of(&spec, Some(run)))));
            workload.traced.push(traced.ran);
        }
        workload.inputs.sort_by_key(|(time, _)| *time);
        let time = |input: Option<&(Timestamp, Input)>| input.map(|it| it.0).unwrap_or_default();
        let (from, to) = (time(workload.inputs.first()), time(workload.inputs.last()));

        let settings = Settings::default();
        let mut leader =
            Leader::new(State::default(), Name::DEFAULT, Generation(0), &settings, from);
        let joins = hosts.into_iter().map(|(host, info)| join(host, &info));
        let queues = queues.into_iter().map(|(queue, spec)| Command::SetQueue { queue, spec });
        for command in joins.chain(queues) {
            leader.decide(Request::new(Actor::LEADER, command), from)?;
        }
        let start = leader.state().clone();
        actual.capacity = Ledger::starting(&start, from, true).capacity;
        let actual = Some(actual).filter(|it| !it.tasks.is_empty());
        let (runs, end) = (workload.traced.len(), start.clone());
        Ok(Workload { start, end, from, to, runs, actual, ..workload })
    }

    /// For finding the hosts and queues that a scenario names.
    pub fn cluster(&self) -> &State {
        &self.end
    }

    pub(super) fn is_trace(&self) -> bool {
        !self.traced.is_empty()
    }
}

/// Simulated hosts understand every format.
pub(super) fn join(host: Name, info: &HostInfo) -> Command {
    let info = HostInfo { understands: orch_core::FormatVersion::NEWEST, ..info.clone() };
    Command::JoinHost { host, info: Arc::new(info), attempts: Vec::new() }
}

fn note_run(actual: &mut Ledger, run: RunId, spec: &JobSpec, traced: TracedRun) {
    let TracedRun { submitted, waited: Some(waited), ran } = traced else { return };
    let (from, to, mut load) = (submitted + waited, submitted + waited + ran, Load::default());
    actual.open(run, spec, submitted);
    for (name, group) in &spec.groups {
        load.add(&group.load(), group.count);
        for index in 0..if spec.gang_size() > 0 { 1 } else { group.count } {
            let ended = Some((to, ran));
            let task =
                Task { is_counted: true, has_started: true, waited, ended, ..Task::default() };
            actual.tasks.insert((run, name.clone(), index), task);
            actual.waits.push((submitted, from));
        }
    }
    actual.holds.push(Hold { run, from, to, load });
}
