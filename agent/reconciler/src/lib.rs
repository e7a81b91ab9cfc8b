//! Makes a host match its slice of the log. Inputs and the time go in, and effects come out: there
//! is no I/O, clock or randomness here, so the simulator runs the very same code.
//!
//! A run is launched only once its claim is synced to the journal, and a claim that is found there
//! is adopted, never launched blind. That gives each run at most one start. Stops and ends are
//! written before they are acted on or reported, so that a restarted agent cannot undo them.

mod attempt;
mod bidding;
mod claim;
mod converge;
pub mod gpus;
mod launch;
mod lease;
mod preflight;
mod probes;
pub mod run;
#[cfg(test)]
pub(crate) mod tests;
pub mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::PathBuf,
    sync::Arc,
};

use attempt::Attempt;
pub use bidding::room::DYNAMIC_PORTS;
pub use claim::{Batch, Claim, Progress};
pub use launch::recipe::{Recipe, Variables};
use orch_core::{
    AttemptId, AttemptStatus, EndReason, Hash, Millis, Name, Report, Resources, Seq, Timestamp,
    protocol::{
        feed::{Cursor, FeedEvent, FeedUpdate, MissingSpec, Slice},
        restore_sync::Recollection,
    },
};
pub use probes::{ProbeId, ProbeOrder, ProbeTarget};

use crate::{
    bidding::room,
    claim::{saves, unclaimed},
    gpus::Gpus,
    run::{Launch, Measures, News, RunEvent, RunId, Traces},
};

/// A report that the slice has not shown by then is sent again.
const REPEAT_AFTER: Millis = Millis(1500);

/// What only the host itself can tell.
pub trait Host {
    fn port_is_free(&self, port: u16) -> bool;
    fn disk_has_room(&self) -> bool;
    /// What new work could really have, whatever has been promised. None if it cannot be told.
    fn available_memory_bytes(&self) -> Option<u64> {
        None
    }
    fn has_image(&self, _image: &str) -> bool {
        true
    }
    /// All that a task can be pinned to, with those nearest to these GPUs first.
    fn cores_near(&self, _gpus: &[&Name]) -> Vec<u32> {
        Vec::new()
    }
    /// Whether an attempt that has no claim has left traces of having run.
    fn has_traces_of(&self, attempt: AttemptId) -> bool;
    fn task_dir(&self, attempt: AttemptId, task: u32) -> String;
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub host: Name,
    pub capacity: Resources,
    /// What every task's environment starts from.
    pub base_env: BTreeMap<String, String>,
    /// Those in `${...}` that describe the host.
    pub variables: Arc<BTreeMap<String, String>>,
    /// If the host offers any, a task must be kept from those that are not its own.
    pub gpus: Option<Arc<Gpus>>,
    /// What all tasks really share, whatever is offered.
    pub memory_bytes: u64,
    /// What no unprivileged task may see.
    pub private: Arc<[PathBuf]>,
    /// Differs from one boot of the host to the next. The clock must not go back within one.
    pub boot: Hash,
    /// Picks the first dynamic port.
    pub random: u32,
}

#[derive(Default)]
pub struct Effects {
    /// To write to the journal, and to answer with [`Reconciler::batch_finished`].
    pub batch: Option<Batch>,
    pub actions: Vec<Action>,
    /// For the session. Any may be dropped.
    pub reports: Vec<Report>,
    /// Ended attempts whose claims leave the journal.
    pub released: Vec<Recollection>,
}

pub enum Action {
    Launch(Launch),
    Adopt(RunId),
    Stop(RunId),
    /// A stop is near.
    Warn(RunId, orch_core::spec::Signal),
    /// At once, with no stop signal. A `Stop` follows.
    Kill(RunId),
    /// These tasks' runs are stopped at this time, whatever limit they were launched with.
    SetDeadline {
        attempt: AttemptId,
        tasks: Vec<u32>,
        at: Timestamp,
    },
    Probe(ProbeOrder),
    /// Begins to try this version for the attempt's replacement, in place of any other.
    Preflight(AttemptId, Option<u32>),
    /// Nothing of the attempt runs, or ever will.
    Ended(AttemptId),
    /// The log has the attempt's end, so its folder is needed only for its output.
    Released(AttemptId),
    /// Nothing is left of an attempt that had no claim, but its folder.
    Forgotten(AttemptId),
    /// Leased runs may go on until then.
    RenewLease(Timestamp),
    /// Close the session: only a new one can make the slice trustworthy again.
    Reconnect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Down,
    /// The hello is out, and the slice may be stale until the first update.
    Opened,
    Current,
}

pub struct Reconciler {
    settings: Settings,
    slice: Slice,
    link: Link,
    attempts: BTreeMap<AttemptId, Attempt>,
    unclaimed: unclaimed::Unclaimed,
    lease: lease::Lease,
    room: room::Room,
    saves: saves::Saves,
    /// Attempts to look at in the next step, and at later times.
    dirty: BTreeSet<AttemptId>,
    timers: BTreeSet<(Timestamp, AttemptId)>,
    /// Assignments that wait for the room of an attempt that is still stopping.
    crowded_out: BTreeSet<AttemptId>,
    new_invites: BTreeSet<(Seq, Name)>,
    /// With the time to answer again, in that order.
    answered: VecDeque<(Timestamp, (Seq, Name))>,
    next_obstacle_check: Timestamp,
    effects: Effects,
}

impl Reconciler {
    /// Starts from the claims in the journal, and from what the host shows of their runs and of
    /// others. The first step adopts the claimed ones.
    pub fn new(
        settings: Settings,
        claims: impl IntoIterator<Item = Claim>,
        traces: Traces,
    ) -> Self {
        let mut reconciler = Reconciler {
            room: room::Room::new(settings.capacity, settings.random),
            settings,
            slice: Slice::default(),
            link: Link::Down,
            dirty: BTreeSet::new(),
            attempts: BTreeMap::new(),
            unclaimed: unclaimed::Unclaimed::default(),
            lease: lease::Lease::default(),
            saves: saves::Saves::default(),
            timers: BTreeSet::new(),
            crowded_out: BTreeSet::new(),
            new_invites: BTreeSet::new(),
            answered: VecDeque::new(),
            next_obstacle_check: Timestamp::default(),
            effects: Effects::default(),
        };
        reconciler.unclaimed.traces = traces;
        for claim in claims {
            let traces = reconciler.unclaimed.traces.remove(&claim.id()).unwrap_or_default();
            reconciler.take_over(Attempt::caught_up(claim, &traces, reconciler.settings.boot));
        }
        reconciler
    }

    /// Goes on with an attempt of an earlier agent.
    fn take_over(&mut self, mut attempt: Attempt) {
        let id = attempt.claim.id();
        self.effects.actions.extend(attempt.adopting().map(Action::Adopt));
        if !attempt.has_ended() {
            self.room.occupy(&attempt.claim);
            attempt.holds_room = true;
            self.lease.attempts.extend(attempt.claim.is_leased().then_some(id));
        }
        self.attempts.insert(id, attempt);
        self.dirty.insert(id);
    }

    /// A session has opened. Gives its hello's cursor and attempts.
    pub fn session_opened(
        &mut self,
        now: Timestamp,
    ) -> (Option<Cursor>, Vec<(AttemptId, AttemptStatus)>) {
        self.link = Link::Opened;
        self.lease.session_opened(now);
        let wanted = self.attempts.iter().filter(|(_, attempt)| !attempt.is_orphan());
        let wanted = wanted.map(|(id, attempt)| (*id, attempt.greeting(self.slice.format)));
        (self.slice.cursor, wanted.chain(self.unclaimed.for_hello()).collect())
    }

    /// The claimed attempts that the log has not given up.
    pub fn recollections(&self) -> Vec<Recollection> {
        let wanted = self.attempts.values().filter(|it| !it.is_orphan());
        wanted.map(|it| it.recollection(self.slice.format)).collect()
    }

    pub fn session_closed(&mut self) {
        self.link = Link::Down;
    }

    /// After an error the session must be closed; the next one starts the slice afresh.
    pub fn slice_updated(&mut self, update: &FeedUpdate) -> Result<(), MissingSpec> {
        if let Err(error) = self.slice.apply(update) {
            (self.slice, self.link) = (Slice::default(), Link::Down);
            return Err(error);
        }
        if self.link != Link::Current || update.reset {
            self.link = Link::Current;
            self.look_at_everything();
            return Ok(());
        }
        for event in &update.events {
            match event {
                FeedEvent::Offered(invite) => {
                    self.new_invites.insert((invite.offer, invite.group.clone()));
                }
                FeedEvent::Scheduled(placement) => {
                    self.dirty.insert(placement.attempt);
                }
                FeedEvent::StateUpdated { attempt, .. }
                | FeedEvent::TimeLimitChanged { attempt, .. }
                | FeedEvent::PreflightChanged { attempt, .. }
                | FeedEvent::Warned { attempt }
                | FeedEvent::Evicted { attempt } => {
                    self.dirty.insert(*attempt);
                }
                FeedEvent::Answered { .. }
                | FeedEvent::OfferClosed { .. }
                | FeedEvent::ObstacleRaised(_)
                | FeedEvent::ObstacleCleared(_) => {}
            }
        }
        Ok(())
    }

    fn look_at_everything(&mut self) {
        self.answered.clear();
        self.crowded_out.clear();
        self.new_invites = self.slice.invites.keys().cloned().collect();
        self.dirty.extend(self.slice.assignments.keys().chain(self.attempts.keys()));
        for sent in self.attempts.values_mut().filter_map(|attempt| attempt.sent.as_mut()) {
            sent.repeat_at = Timestamp::default();
        }
    }

    /// Just before the news of a run's start, and again before that of its end.
    pub fn run_measured(&mut self, id: RunId, measures: Measures) {
        self.attempts.get_mut(&id.attempt).into_iter().for_each(|it| it.run_measured(id, measures));
    }

    pub fn run_changed(&mut self, event: RunEvent, now: Timestamp) {
        let id = event.id();
        if let RunEvent::Ended { .. } = event {
            self.unclaimed_run_ended(id);
        }
        let Some(attempt) = self.attempts.get_mut(&id.attempt) else { return };
        match event {
            RunEvent::Preparing { message, .. } => attempt.run_preparing(id, message),
            RunEvent::Started { pid, .. } => attempt.run_started(id, pid),
            RunEvent::Unit { state, .. } => attempt.unit_changed(id, state),
            RunEvent::Ended { end, .. } => attempt.run_ended(id, end, now),
        }
        self.dirty.insert(id.attempt);
    }

    pub fn files_changed(&mut self, news: News, now: Timestamp) {
        let (News::Outdated(RunId { attempt: id, .. })
        | News::Stale(RunId { attempt: id, .. }, _)
        | News::Preflight(id, _)
        | News::Turn(id, _)) = news;
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        match news {
            News::Outdated(run) => attempt.run_outdated(run),
            News::Stale(run, why) => attempt.run_stale(run, why),
            News::Preflight(_, news) => self.preflight_changed(id, news),
            News::Turn(_, number) => attempt.turn_granted(number, now),
        }
        self.dirty.insert(id);
    }

    /// In place, and at no cost to its restart policy.
    pub fn restart(&mut self, run: RunId, by: orch_core::Actor, now: Timestamp) {
        let Some(attempt) = self.attempts.get_mut(&run.attempt) else { return };
        attempt.restart_asked(run, by, now);
        self.dirty.insert(run.attempt);
    }

    /// The attempt has taken more of the host than it may, so it fails and gets no time to stop.
    pub fn overran(&mut self, id: AttemptId, reason: Option<EndReason>, message: String) {
        let Some(attempt) = self.attempts.get_mut(&id).filter(|it| !it.has_ended()) else { return };
        self.effects.actions.extend(attempt.overran(reason, message).into_iter().map(Action::Kill));
        self.dirty.insert(id);
    }

    /// The journal has written the last batch, or could not.
    pub fn batch_finished(&mut self, written: bool, now: Timestamp) {
        self.dirty.extend(self.saves.finish(written, &mut self.attempts, now));
    }

    /// Acts on the inputs since the last step, and on what has come due.
    pub fn step(&mut self, now: Timestamp, host: &impl Host) -> Effects {
        while let Some((_, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.dirty.insert(*id);
            self.timers.pop_first();
        }
        if self.link == Link::Current {
            self.settle_unclaimed(now);
        }
        self.keep_lease(now);
        self.converge(now, host);
        if self.link == Link::Current {
            self.answer_invites(now, host);
            self.check_obstacles(now, host);
        }
        self.effects.batch = self.saves.next_batch(&mut self.attempts, now);
        std::mem::take(&mut self.effects)
    }

    /// When to step if no input comes first.
    pub fn next_wake(&self) -> Option<Timestamp> {
        let current = self.link == Link::Current;
        let watches = current && !self.slice.obstacles.is_empty();
        let times = [
            self.timers.first().map(|(at, _)| *at),
            self.saves.next_retry(),
            self.lease.next_wake(),
            self.answered.front().filter(|_| current).map(|(at, _)| *at),
            watches.then_some(self.next_obstacle_check),
        ];
        times.into_iter().flatten().min()
    }

    /// Whether a session keeps the slice up to date.
    pub fn is_current(&self) -> bool {
        self.link == Link::Current
    }

    /// That of the log, once a server has answered.
    pub fn generation(&self) -> Option<orch_core::Generation> {
        self.slice.cursor.map(|cursor| cursor.generation)
    }

    /// What the attempts hold, and how many are in each state.
    pub fn workload(&self) -> (orch_core::Load, orch_core::metrics::Counts) {
        let mut states = orch_core::metrics::Counts::default();
        self.attempts.values().for_each(|attempt| states.add(attempt.status().state.as_str()));
        (self.room.load(), states)
    }

    pub fn claim(&self, id: AttemptId) -> Option<&Claim> {
        self.attempts.get(&id).map(|attempt| &attempt.claim)
    }

    /// The runs of an attempt that have started and not ended.
    pub fn running(&self, id: AttemptId) -> Vec<RunId> {
        self.attempts.get(&id).into_iter().flat_map(Attempt::running).collect()
    }

    /// Every run that has started and not ended, those of the oldest attempts first.
    pub fn all_running(&self) -> impl Iterator<Item = (RunId, &Claim)> {
        self.attempts.values().flat_map(|it| it.running().map(|run| (run, &it.claim)))
    }

    /// Whether the attempt has ended here; none if it is over and forgotten, or never was here.
    /// One that the slice has yet to reach has not ended.
    pub fn has_ended(&self, id: AttemptId) -> Option<bool> {
        let passed =
            |cursor: Cursor| cursor.generation != id.generation || cursor.next_seq > id.seq;
        let to_come =
            self.slice.assignments.contains_key(&id) || !self.slice.cursor.is_some_and(passed);
        self.attempts.get(&id).map(Attempt::has_ended).or(to_come.then_some(false))
    }
}
