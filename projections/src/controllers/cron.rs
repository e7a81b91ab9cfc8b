//! Turns a template's ticks and dispatches into child jobs.
//!
//! Each tick is logged once, as requested or as skipped, and the state remembers the last. So a new
//! leader neither repeats a tick nor loses one.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    Actor, Fact, JobKey, JobPhase, JobRunDropped, JobRunRequested, JobStopRequested, JobSubmitted,
    JobTicksSkipped, Millis, Refusal, RefusalKind, Seq, State, Timestamp,
    model::limits::{MAX_LIVE_RUNS, MAX_WAITING_RUNS},
    spec::{CatchUp, JobSpec, Origin, Overlap, RunInput, Schedule, run_name},
    state::{Job, Template},
};

use crate::{
    Controller, Demand, Observed, Projection, Start, bounded,
    commands::admission_limits::Growth,
    engine::{context::Context, timers::Timers},
};

/// The most missed ticks that `catch_up: all` runs, and the most ticks that wait in line.
const MAX_CATCH_UP: usize = 100;
/// A tick this late is not yet a missed one. It spans a failover.
const ON_TIME: Millis = Millis::seconds(30);

pub(crate) struct Cron {
    /// Templates that may have a run to start or to give up.
    dirty: BTreeSet<JobKey>,
    ticks: Timers<JobKey>,
}

impl Projection for Cron {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        let dirty: BTreeSet<_> = state.runs().templates().map(|(key, _)| key.clone()).collect();
        let mut ticks = Timers::default();
        dirty.iter().for_each(|key| ticks.set(key.clone(), state.time()));
        Cron { dirty, ticks }
    }

    fn observe(&mut self, &Observed { state, fact, .. }: &Observed) {
        use Fact::*;
        match fact {
            JobRunRequested(run) => drop(self.dirty.insert(run.job.clone())),
            QueueSet(_) => {
                let held = state.runs().templates().filter(|(_, runs)| !runs.waiting.is_empty());
                self.dirty.extend(held.map(|(key, _)| key.clone()));
            }
            JobSubmitted(_) | JobPhaseChanged(_) | JobStopRequested(_) | JobStopped(_)
            | JobPurged(_) => {
                let Some(key) = fact.job() else { return };
                if state.runs().of(key).is_some() {
                    self.dirty.insert(key.clone());
                    self.ticks.set(key.clone(), state.time());
                } else if state.job(key).is_none() {
                    self.ticks.cancel(key);
                    // A purged child no longer tells whose place it has freed.
                    let held = state.runs().templates().filter(|(_, it)| !it.waiting.is_empty());
                    self.dirty.extend(held.map(|(key, _)| key.clone()));
                }
                self.dirty.extend(state.runs().template_of(key));
            }
            _ => {}
        }
    }
}

impl Controller for Cron {
    fn name() -> &'static str {
        "cron"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        if let Some(key) = self.dirty.pop_first() {
            if advance_line(context, &key).is_some() {
                self.dirty.insert(key);
            }
        } else if let Some(key) = self.ticks.pop_due(context.now()) {
            if let Some(again) = tick(context, &key) {
                self.ticks.set(key, again);
            }
        } else {
            return false;
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.ticks.next()
    }
}

fn find(state: &State, key: &JobKey) -> Option<(Arc<Job>, Arc<Template>)> {
    Some((state.job(key)?.clone(), state.runs().of(key)?.clone()))
}

/// Deals with the oldest tick that is due, or with those that were missed. Gives the time to be
/// called again.
fn tick(context: &mut Context, key: &JobKey) -> Option<Timestamp> {
    let ((job, template), now) = (find(context.state(), key)?, context.now());
    let schedule = template.schedule.as_deref()?;
    let calendar = schedule.calendar().ok()?;
    let first = calendar.next(template.ticked_until)?;
    if first > now {
        return Some(first);
    }
    let kept = if schedule.catch_up == CatchUp::All { MAX_CATCH_UP } else { 1 };
    let due = calendar.latest(kept + 1, template.ticked_until, now);
    let skipped = match due.iter().rfind(|tick| is_too_late(schedule, **tick, now)) {
        Some(last) => Some((*last, "it is past start_deadline".into())),
        None => missed(schedule, &due, now),
    };
    let run =
        JobKey { namespace: key.namespace.clone(), name: run_name(&key.name, Some(first), 0) };
    let has_run = context.state().runs().template_of(&run).is_some()
        || template.waiting.values().any(|waiting| waiting.tick == Some(first));
    let again = || (first, "it ran before the clock was set back".into());
    let skipped = skipped.or_else(|| has_run.then(again));
    let skipped = skipped.or_else(|| Some((first, hindrance(context, &job, &template)?)));
    if let Some((last, message)) = skipped {
        let skipped = JobTicksSkipped { job: key.clone(), first, last, message };
        context.emit(&Actor::SCHEDULES, Some(job.current().seq), skipped);
    } else {
        let run = JobRunRequested {
            job: key.clone(),
            run: run.name,
            tick: Some(first),
            input: Default::default(),
            watches: Vec::new(),
        };
        context.emit(&Actor::SCHEDULES, Some(job.current().seq), run);
    }
    Some(now)
}

fn is_too_late(schedule: &Schedule, tick: Timestamp, now: Timestamp) -> bool {
    schedule.start_deadline_ms.is_some_and(|deadline| now.since(tick) > deadline)
}

/// The last of the due ticks that the catch-up policy passes over, and why.
fn missed(schedule: &Schedule, due: &[Timestamp], now: Timestamp) -> Option<(Timestamp, String)> {
    let kept = match schedule.catch_up {
        CatchUp::None => usize::from(now.since(*due.last()?) <= ON_TIME),
        CatchUp::Last => 1,
        CatchUp::All => MAX_CATCH_UP,
    };
    let message = match schedule.catch_up {
        CatchUp::All => format!("missed, and only the last {MAX_CATCH_UP} are caught up"),
        policy => format!("missed, and catch_up is {policy}"),
    };
    Some((*due.iter().rev().nth(kept)?, message))
}

/// Why a tick that is on time gets no run.
fn hindrance(context: &Context, job: &Job, template: &Template) -> Option<String> {
    let earlier = template.live.get_min().map(|(_, name)| name);
    let earlier = earlier.or_else(|| template.waiting.values().next().map(|run| &run.run));
    match (overlap(job.spec()), earlier) {
        (Overlap::Skip, Some(earlier)) => Some(format!("{earlier} has not finished")),
        _ if template.waiting.len() >= MAX_CATCH_UP => {
            Some(format!("{} runs wait already", template.waiting.len()))
        }
        _ => queue_trouble(context.state(), job.spec())
            .or_else(|| context.shortage(&job.key.namespace, Growth::New)),
    }
}

fn queue_trouble(state: &State, spec: &JobSpec) -> Option<String> {
    let name = &spec.scheduling.queue;
    match state.queue(name) {
        None => Some(format!("there is no queue named {name}")),
        Some(queue) => queue.closed.then(|| format!("queue {name} is closed to new jobs")),
    }
}

fn overlap(spec: &JobSpec) -> Overlap {
    spec.own_schedule().map_or(Overlap::Allow, |schedule| schedule.overlap)
}

fn max_live(spec: &JobSpec) -> usize {
    let asked = spec.parameters.as_ref().and_then(|parameters| parameters.max_concurrent);
    if overlap(spec) == Overlap::Allow { asked.unwrap_or(MAX_LIVE_RUNS) as usize } else { 1 }
}

/// Starts or gives up the first run in line, or makes room for it. Gives the event, if there is one.
fn advance_line(context: &mut Context, key: &JobKey) -> Option<Seq> {
    let (job, template) = find(context.state(), key)?;
    let (request, run) = template.waiting.get_min()?;
    let (spec, cause) = (job.spec(), Some(*request));
    let fate = match reason_to_drop(&job, &template, run, context.now()) {
        Some(reason) => Err(reason),
        None if !job.phase.is_active() || queue_trouble(context.state(), spec).is_some() => {
            return None;
        }
        None if template.live.len() < max_live(spec) => {
            match context.shortage(&job.key.namespace, Growth::InPlace) {
                Some(shortage) => Err(shortage),
                None => child(context.state(), spec, *request, run),
            }
        }
        None if overlap(spec) == Overlap::Replace => {
            let live = template.live.iter().filter_map(|(_, name)| {
                context
                    .state()
                    .job(&JobKey { namespace: key.namespace.clone(), name: name.clone() })
            });
            let job = live.into_iter().find(|child| child.phase != JobPhase::Stopping)?.key.clone();
            return Some(context.emit(
                &Actor::SCHEDULES,
                cause,
                JobStopRequested { job, purge: false, message: None },
            ));
        }
        None => return None,
    };
    let fact: Fact = match fate {
        Ok(child) => {
            let spec_hash = child.hash();
            JobSubmitted::of(Arc::new(child), spec_hash, 1).into()
        }
        Err(why) => {
            let (job, run) = (key.clone(), run.run.clone());
            JobRunDropped { job, run, request: *request, message: bounded(why) }.into()
        }
    };
    Some(context.emit(&Actor::SCHEDULES, cause, fact))
}

fn reason_to_drop(
    job: &Job,
    template: &Template,
    run: &JobRunRequested,
    now: Timestamp,
) -> Option<String> {
    let (spec, name) = (job.spec(), &job.key.name);
    let timing = spec.schedule.as_deref().zip(run.tick);
    if job.phase.is_finished() || matches!(job.phase, JobPhase::Stopping | JobPhase::Completing) {
        Some(format!("{name} is {}", job.phase))
    } else if !spec.is_template() {
        Some(format!("{name} no longer has a schedule or parameters"))
    } else if timing.is_some_and(|(schedule, tick)| is_too_late(schedule, tick, now)) {
        Some("it waited past start_deadline".into())
    } else if overlap(spec) == Overlap::Replace && template.waiting.len() > 1 {
        Some("a later run replaces it".into())
    } else {
        None
    }
}

/// The fact of a dispatch, which must be the next event.
pub(crate) fn request_run(
    context: &Context,
    key: &JobKey,
    input: RunInput,
    watches: Vec<Seq>,
) -> Result<JobRunRequested, Refusal> {
    let state = context.state();
    let job = state.job(key).ok_or_else(|| Refusal::no_such_job(key))?;
    let cannot = |kind, why: &str| Refusal::new(kind, format!("{key} cannot be dispatched: {why}"));
    if !job.spec().is_template() {
        return Err(cannot(RefusalKind::Invalid, "it has no `parameters` and no `schedule`"));
    }
    if !job.phase.is_active() {
        return Err(cannot(RefusalKind::Conflict, &format!("it is {}", job.phase)));
    }
    if let Some(why) = queue_trouble(state, job.spec())
        .or_else(|| context.shortage(&job.key.namespace, Growth::New))
    {
        return Err(cannot(RefusalKind::Conflict, &why));
    }
    if state.runs().of(key).is_some_and(|runs| runs.waiting.len() >= MAX_WAITING_RUNS) {
        return Err(cannot(
            RefusalKind::Conflict,
            &format!("{MAX_WAITING_RUNS} runs wait already"),
        ));
    }
    let run = run_name(&key.name, None, state.next_seq());
    let run = JobRunRequested { job: key.clone(), run, tick: None, input, watches };
    let child = child(state, job.spec(), state.next_seq(), &run);
    child.map(|_| run).map_err(|why| cannot(RefusalKind::Invalid, &why))
}

/// The job for a run, from the template as it is now.
fn child(
    state: &State,
    template: &JobSpec,
    request: Seq,
    run: &JobRunRequested,
) -> Result<JobSpec, String> {
    let (input, watches) = (run.input.clone(), run.watches.clone());
    let origin = Origin { template: template.name.clone(), request, input, watches };
    let child = template.child(run.run.clone(), origin)?;
    if child.unprivileged && !template.unprivileged {
        state.check_users(&child).map_err(|refusal| refusal.message)?;
    }
    match state.job(&child.key()) {
        Some(_) => Err(format!("another job is named {}", run.run)),
        None => Ok(child),
    }
}
