//! Schedules, dispatches and watches, and the server's part in calling webhooks.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    Blob, Command, EventFilter, JobKey, Millis, Name, Seq, State, WatchAction, WatchKey, WatchSpec,
    spec::{CatchUp, JobKind, JobSpec, Overlap, Parameters, RunInput, Schedule},
};

use super::BATCH_PROGRAM;
use crate::{
    names::{JOBS, name},
    timeline::Timeline,
};

pub(crate) const TICK: Millis = Millis::seconds(10);
const SCHEDULED: &str = "cron";
const PARAMETERIZED: &str = "form";

fn key(job: &str) -> JobKey {
    JobKey { namespace: Name::DEFAULT, name: name(job) }
}

pub(crate) fn command(state: &State, time: &mut Timeline) -> Command {
    let job = key(time.pick(&[SCHEDULED, PARAMETERIZED]));
    let watch = WatchKey { namespace: Name::DEFAULT, name: name(time.pick(&["v", "w"])) };
    match time.rng.u32(..10) {
        _ if state.job(&job).is_none() => submit(template(job.name, time)),
        0 => submit(template(job.name, time)),
        1..=4 => Command::DispatchJob { job, input: RunInput::default() },
        5 => Command::RemoveWatch { watch, even_a_webhook: true },
        6 if time.rng.bool() => Command::StopJob { job, purge: time.rng.bool() },
        _ => Command::AddWatch { watch, spec: Arc::new(watch_spec(time)) },
    }
}

fn submit(spec: JobSpec) -> Command {
    Command::submit(Arc::new(spec), false)
}

fn template(job: Name, time: &mut Timeline) -> JobSpec {
    let mut spec = JobSpec::of_one_task(name("main"), JobKind::Batch, vec![BATCH_PROGRAM.into()]);
    if &*job == SCHEDULED {
        spec.schedule = Some(Box::new(Schedule {
            cron: vec![format!("*/{} * * * * *", TICK.0 / 1000)],
            overlap: time.pick(&[Overlap::Allow, Overlap::Skip, Overlap::Replace, Overlap::Queue]),
            catch_up: time.pick(&[CatchUp::None, CatchUp::Last, CatchUp::All]),
            start_deadline_ms: time.pick(&[None, Some(Millis::seconds(4))]),
            ..Schedule::default()
        }));
    } else {
        let max_concurrent = Some(time.pick(&[1, 2]));
        spec.parameters = Some(Box::new(Parameters { max_concurrent, ..Parameters::default() }));
    }
    JobSpec { name: job, ..spec }
}

fn watch_spec(time: &mut Timeline) -> WatchSpec {
    let kind = time.pick(&["job_stopped", "job_phase_changed", "job_evicted", "host_lost"]);
    let job = (kind == "job_phase_changed").then(|| name(time.pick(&JOBS)));
    let namespace = job.is_some().then_some(Name::DEFAULT);
    let actions = [
        WatchAction::Webhook { shown: "nowhere".into(), sealed: Blob(Vec::new().into()) },
        WatchAction::Dispatch { job: name(PARAMETERIZED), input: RunInput::default() },
    ];
    let within_ms = time.pick(&[None, Some(Millis(500)), Some(Millis::seconds(8))]);
    WatchSpec {
        filter: EventFilter { kinds: [name(kind)].into(), namespace, job, ..Default::default() },
        every: time.rng.u32(..3) == 0,
        on_match: Some(time.pick(&actions)),
        within_ms,
        on_expiry: within_ms.map(|_| time.pick(&actions)),
    }
}

/// A schedule never falls silent by itself.
pub(crate) fn disable_schedule(state: &State) -> Option<Command> {
    state.runs().of(&key(SCHEDULED))?.schedule.as_ref()?;
    let mut spec = JobSpec::clone(state.job(&key(SCHEDULED))?.spec());
    spec.schedule.as_mut()?.disabled = true;
    Some(submit(spec))
}

/// Reports an outcome for each committed entry of an outbox. Reports can be late and repeated.
#[derive(Default)]
pub(crate) struct Courier {
    delivered: BTreeSet<(Seq, Seq)>,
}

impl Courier {
    pub(crate) fn deliver(&mut self, state: &State, time: &mut Timeline) -> Vec<Command> {
        let due = state.watches().for_delivery();
        let due = due.filter_map(|watch| Some((watch.id, watch.next_action()?.0.seq)));
        let report = |(watch, event)| {
            let failure = time.mishap("failed webhook", 200).then(|| "it answered 404".into());
            Command::ReportDelivery { watch, event, failure }
        };
        due.filter(|entry| self.delivered.insert(*entry)).map(report).collect()
    }
}
