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

use crate::{Settings, bounded, clock::Leap, draft::Draft, schedules::request_run, timers::Timers};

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

impl Watcher {
    pub(crate) fn new(draft: &Draft, settings: &Settings) -> Self {
        let (state, leap) = (draft.state(), draft.leap());
        let launches_spared_until = draft.now() + settings.host_timeout;
        let (expiries, term_start) = (Timers::default(), state.next_seq());
        let mut watcher = Watcher { expiries, term_start, launches_spared_until, leap };
        let events = state.watches().all().map(|watch| Watched::Event(watch.id));
        for watched in events.chain(state.watches().launches().map(Watched::Launch)) {
            watcher.set_timer(state, watched);
        }
        watcher
    }

    pub(crate) fn notice(&mut self, state: &State, seq: Seq, fact: &Fact) {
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

    pub(crate) fn next_wake(&self) -> Option<Timestamp> {
        self.expiries.next()
    }

    pub(crate) fn step(&mut self, draft: &mut Draft) -> bool {
        if let Some(watch) = draft.state().watches().next_for_leader().cloned() {
            act(draft, &watch);
        } else if let Some(watched) = self.expiries.pop_due(draft.now()) {
            match self.deadline(draft.state(), watched) {
                Some(deadline) if deadline <= draft.now() => drop(expire(draft, watched)),
                _ => self.set_timer(draft.state(), watched),
            }
        } else {
            return false;
        }
        true
    }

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

fn expire(draft: &mut Draft, watched: Watched) -> Option<Seq> {
    let state = draft.state();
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
    Some(draft.emit(&Actor::WATCHES, Some(cause), fact))
}

fn act(draft: &mut Draft, watch: &Watch) {
    if let WatchStage::Matched(cause) = watch.stage {
        draft.emit(
            &Actor::WATCHES,
            Some(cause),
            WatchDone { watch: watch.key.clone(), id: watch.id },
        );
    } else if let Some((matched, WatchAction::Dispatch { job, input })) = watch.next_action() {
        let target = JobKey { namespace: watch.key.namespace.clone(), name: job.clone() };
        let failure = dispatch(draft, watch, matched, &target, input).err();
        handled(draft, watch.id, matched.seq, failure);
    }
}

fn dispatch(
    draft: &mut Draft,
    watch: &Watch,
    matched: &Match,
    target: &JobKey,
    given: &RunInput,
) -> Result<Seq, String> {
    if matched.watches.len() >= MAX_CHAIN {
        return Err(format!("{MAX_CHAIN} watches in a row have led to this event already"));
    }
    let template = draft.state().job(target).map(|job| job.spec());
    let input =
        template.map(|spec| input_for(spec, given, &watch.key, matched)).unwrap_or_default();
    let chain = [&matched.watches[..], &[watch.id]].concat();
    let run = request_run(draft, target, input, chain).map_err(|refusal| refusal.message)?;
    Ok(draft.emit(&Actor::WATCHES, Some(matched.seq), run))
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
pub(crate) fn handled(draft: &mut Draft, id: Seq, event: Seq, failure: Option<String>) {
    let Some(watch) = draft.state().watches().get(id) else { return };
    let (watch, missed, failure) = (watch.key.clone(), watch.missed, failure.map(bounded));
    draft.emit(&Actor::WATCHES, Some(event), WatchHandled { watch, id, event, failure, missed });
}
