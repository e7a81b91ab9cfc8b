//! Ends watches, and takes the actions that need no I/O.
//!
//! The fold does the matching, and closes a watch on its match. A timer here is only a hint: when it
//! is due, the state says whether that very watch is still open and overdue. So a watch is done or
//! expires, never both. The launch deadline is the watch that each `job_scheduled` implies.

use orch_core::{
    Actor, EvictionReason, Fact, JobEvicted, JobKey, Match, Millis, Seq, State, Timestamp,
    WatchAction, WatchDone, WatchExpired, WatchHandled, WatchKey,
    spec::{JobSpec, RunInput},
    state::{Attempt, Watch, WatchStage},
};

use crate::{
    Controller, Demand, Observed, Projection, Start, bounded,
    clock::Leap,
    controllers::cron::request_run,
    engine::{context::Context, timers::Timers},
};

const DEFAULT_LAUNCH_DEADLINE: Millis = Millis::seconds(300);
/// What misses its deadline is placed again at once, so this is the floor of that loop.
const MIN_LAUNCH_DEADLINE: Millis = Millis::seconds(1);
/// How many watches in a row may dispatch on the events of each other's runs.
const MAX_CHAIN: usize = 4;

/// By the `seq` that began it, which no later watch or attempt shares.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Watched {
    Event(Seq),
    Launch(Seq),
}

pub(crate) struct Watcher {
    expiries: Timers<Watched>,
    /// The first `seq` of this term.
    term_start: Seq,
    /// Hosts get until then to tell a new leader which earlier attempts have started.
    launches_spared_until: Timestamp,
    leap: Leap,
}

impl Projection for Watcher {
    fn rebuild(&Start { state, settings, now, leap }: &Start) -> Self {
        let launches_spared_until = now + settings.host_timeout;
        let (expiries, term_start) = (Timers::default(), state.next_seq());
        let mut watcher = Watcher { expiries, term_start, launches_spared_until, leap };
        let events = state.watches().all().map(|watch| Watched::Event(watch.id));
        for watched in events.chain(state.watches().launches().map(Watched::Launch)) {
            watcher.set_timer(state, watched);
        }
        watcher
    }

    fn observe(&mut self, &Observed { state, seq, fact, .. }: &Observed) {
        let watched = match fact {
            Fact::WatchAdded(_) => Watched::Event(seq),
            Fact::WatchDone(done) => Watched::Event(done.id),
            Fact::WatchRemoved(removed) => Watched::Event(removed.id),
            Fact::JobScheduled(_) => Watched::Launch(seq),
            Fact::JobStateUpdated(updated) => Watched::Launch(state.placed_at(updated.attempt)),
            Fact::JobEvicted(evicted) => Watched::Launch(state.placed_at(evicted.attempt)),
            _ => return,
        };
        self.set_timer(state, watched);
    }
}

impl Controller for Watcher {
    fn name() -> &'static str {
        "watches"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        if let Some(watch) = context.state().watches().next_for_leader().cloned() {
            act(context, &watch);
        } else if let Some(watched) = self.expiries.pop_due(context.now()) {
            match self.deadline(context.state(), watched) {
                Some(deadline) if deadline <= context.now() => drop(expire(context, watched)),
                _ => self.set_timer(context.state(), watched),
            }
        } else {
            return false;
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.expiries.next()
    }
}

impl Watcher {
    fn set_timer(&mut self, state: &State, watched: Watched) {
        match self.deadline(state, watched) {
            Some(deadline) => self.expiries.set(watched, deadline),
            None => drop(self.expiries.cancel(&watched)),
        }
    }

    fn deadline(&self, state: &State, watched: Watched) -> Option<Timestamp> {
        match watched {
            Watched::Event(id) => state.watches().get(id)?.deadline.map(|at| self.leap.defer(at)),
            Watched::Launch(seq) => {
                let (attempt, since) = state.awaited_launch(seq)?;
                let deadline = self.leap.defer(since + launch_deadline(state, attempt)?);
                let is_inherited = seq < self.term_start;
                Some(if is_inherited { deadline.max(self.launches_spared_until) } else { deadline })
            }
        }
    }
}

fn launch_deadline(state: &State, attempt: &Attempt) -> Option<Millis> {
    let spec = &state.job(&attempt.job)?.version(attempt.version)?.spec;
    let asked = spec.groups.get(&attempt.group)?.launch_deadline_ms;
    let deadline = asked.unwrap_or(DEFAULT_LAUNCH_DEADLINE);
    (deadline.0 > 0).then(|| deadline.max(MIN_LAUNCH_DEADLINE))
}

fn expire(context: &mut Context, watched: Watched) -> Option<Seq> {
    let state = context.state();
    let (cause, fact): (Seq, Fact) = match watched {
        Watched::Event(id) => {
            (id, WatchExpired { watch: state.watches().get(id)?.key.clone(), id }.into())
        }
        Watched::Launch(seq) => {
            let (attempt, _) = state.awaited_launch(seq)?;
            let mut message = format!("it did not run within {}", launch_deadline(state, attempt)?);
            message.extend(attempt.status.message.iter().map(|why| format!(": {why}")));
            let evicted = attempt.evicted(EvictionReason::LaunchDeadline);
            (seq, JobEvicted { message: Some(message), ..evicted }.into())
        }
    };
    Some(context.emit(&Actor::WATCHES, Some(cause), fact))
}

fn act(context: &mut Context, watch: &Watch) {
    if let WatchStage::Matched(cause) = watch.stage {
        context.emit(
            &Actor::WATCHES,
            Some(cause),
            WatchDone { watch: watch.key.clone(), id: watch.id },
        );
    } else if let Some((matched, WatchAction::Dispatch { job, input })) = watch.next_action() {
        let target = JobKey { namespace: watch.key.namespace.clone(), name: job.clone() };
        let failure = dispatch(context, watch, matched, &target, input).err();
        handled(context, watch.id, matched.seq, failure);
    }
}

fn dispatch(
    context: &mut Context,
    watch: &Watch,
    matched: &Match,
    target: &JobKey,
    given: &RunInput,
) -> Result<Seq, String> {
    if matched.watches.len() >= MAX_CHAIN {
        return Err(format!("{MAX_CHAIN} watches in a row have led to this event already"));
    }
    let template = context.state().job(target).map(|job| job.spec());
    let input =
        template.map(|spec| input_for(spec, given, &watch.key, matched)).unwrap_or_default();
    let chain = [&matched.watches[..], &[watch.id]].concat();
    let run = request_run(context, target, input, chain).map_err(|refusal| refusal.message)?;
    Ok(context.emit(&Actor::WATCHES, Some(matched.seq), run))
}

/// Adds what the template's parameters ask to know of the event.
pub(crate) fn input_for(
    template: &JobSpec,
    given: &RunInput,
    watch: &WatchKey,
    matched: &Match,
) -> RunInput {
    let mut input = given.clone();
    for key in template.parameters.iter().flat_map(|parameters| parameters.keys()) {
        let value = match key.as_str() {
            "watch" => watch.name.to_string(),
            "event_seq" => matched.seq.to_string(),
            "event_job" => matched.job.as_deref().unwrap_or_default().into(),
            "event_host" => matched.host.as_deref().unwrap_or_default().into(),
            _ => continue,
        };
        input.meta.entry(key.clone()).or_insert(value);
    }
    input
}

/// Logs the outcome for the oldest entry of a watch's outbox.
pub(crate) fn handled(context: &mut Context, id: Seq, event: Seq, failure: Option<String>) {
    let Some(watch) = context.state().watches().get(id) else { return };
    let (watch, missed, failure) = (watch.key.clone(), watch.missed, failure.map(bounded));
    context.emit(&Actor::WATCHES, Some(event), WatchHandled { watch, id, event, failure, missed });
}
