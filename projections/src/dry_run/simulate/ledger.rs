//! What events show of each task: how long it waited, how long it ran, and what it held.

use std::collections::BTreeMap;

use orch_core::{
    AttemptId, AttemptStatus, EndReason, EvictionReason, Fact, HostState, InstanceState, JobKey,
    Load, Millis, Name, Seq, State, Timestamp,
    spec::{JobKind, JobSpec},
    state::{Attempt, Job},
};

/// The end of what has not ended.
pub(super) const OPEN: Timestamp = Timestamp(u64::MAX);

/// A job from its submission until it is submitted anew. Both sides number the runs alike.
pub(super) type RunId = usize;
/// An instance of a run.
pub(super) type TaskKey = (RunId, Name, u32);

#[derive(Clone, Copy, Default)]
pub(super) struct Mean {
    sum: u64,
    count: u64,
}

impl Mean {
    pub(super) fn add(&mut self, sample: Millis) {
        (self.sum, self.count) = (self.sum + sample.0, self.count + 1);
    }

    pub(super) fn get(self) -> Option<Millis> {
        (self.sum + self.count / 2).checked_div(self.count).map(Millis)
    }
}

#[derive(Clone)]
pub(super) struct Run {
    pub queue: Name,
    pub is_batch: bool,
    pub opened: Timestamp,
    pub evictions: u64,
}

/// How an attempt ended by itself.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub ran: Millis,
    pub state: InstanceState,
    pub exit_code: Option<i32>,
    pub reason: Option<EndReason>,
}

#[derive(Clone, Default)]
pub(super) struct Task {
    /// False if it began before the period, or another member stands for its gang.
    pub is_counted: bool,
    pub has_started: bool,
    pub waiting_since: Option<Timestamp>,
    pub waited: Millis,
    /// When its last attempt ended, and after how long.
    pub ended: Option<(Timestamp, Millis)>,
    /// When it was last placed, and how long it then took to run.
    pub launch: Option<(Timestamp, Millis)>,
    pub outcomes: Vec<Outcome>,
    /// The longest that an attempt ran without reaching its end.
    pub longest_cut: Millis,
    pub live_attempts: u32,
}

#[derive(Clone)]
struct Live {
    task: TaskKey,
    load: Load,
    placed: Timestamp,
    started: Option<Timestamp>,
    held_since: Option<Timestamp>,
    evicted: Option<(Timestamp, EvictionReason)>,
    /// Its host may yet come back with it.
    is_lost: bool,
}

#[derive(Clone)]
pub(super) struct Hold {
    pub run: RunId,
    pub from: Timestamp,
    pub to: Timestamp,
    pub load: Load,
}

#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub gangs_count_once: bool,
    pub runs: BTreeMap<RunId, Run>,
    pub tasks: BTreeMap<TaskKey, Task>,
    pub holds: Vec<Hold>,
    pub waits: Vec<(Timestamp, Timestamp)>,
    /// The size of the hosts that are not lost, from each time on.
    pub capacity: Vec<(Timestamp, Load)>,
    /// From an offer to its last bid, from placement to running, and from eviction to the end.
    pub bidding: Mean,
    pub launching: Mean,
    pub stopping: Mean,
    /// The first of those, by the time of the offer.
    pub round_trips: BTreeMap<Timestamp, Mean>,
    /// Each job's latest run.
    pub current: BTreeMap<JobKey, RunId>,
    live: BTreeMap<AttemptId, Live>,
    /// When each open offer was made, and last answered.
    offers: BTreeMap<Seq, (Timestamp, Option<Timestamp>)>,
    hosts: BTreeMap<Name, Load>,
}

impl Ledger {
    /// The jobs under way are the first runs.
    pub(super) fn starting(state: &State, time: Timestamp, gangs_count_once: bool) -> Self {
        let mut ledger = Ledger { gangs_count_once, ..Ledger::default() };
        for host in state.hosts().filter(|it| it.state != HostState::Lost) {
            ledger.resize(&host.name, host.info.size(), time);
        }
        let jobs = state.jobs().filter(|it| !it.phase.is_finished() && !it.spec().is_template());
        for (run, job) in jobs.enumerate() {
            ledger.submit(Some(run), job, time);
            state.attempts_of_job(job).for_each(|attempt| ledger.inherit(run, attempt));
        }
        ledger
    }

    fn inherit(&mut self, run: RunId, attempt: &Attempt) {
        use InstanceState::*;
        if attempt.is_live() {
            self.place(attempt, attempt.placed_time);
        }
        if let Running | Succeeded | Failed = attempt.status.state {
            let task = self.tasks.entry((run, attempt.group.clone(), attempt.index)).or_default();
            (task.is_counted, task.has_started, task.waiting_since) = (false, true, None);
        }
        if let Some(live) = self.live.get_mut(&attempt.id) {
            live.started = (attempt.status.state == Running).then_some(attempt.health_time);
            live.held_since = live.started;
            live.evicted = attempt.eviction.map(|reason| (attempt.updated_time, reason));
        }
    }

    pub(super) fn open(&mut self, run: RunId, spec: &JobSpec, opened: Timestamp) {
        let (queue, is_batch) = (spec.scheduling.queue.clone(), spec.kind == JobKind::Batch);
        self.runs.insert(run, Run { queue, is_batch, opened, evictions: 0 });
    }

    /// `job` is as the submission has left it, and `new` the run that it begins, if any.
    pub(super) fn submit(&mut self, new: Option<RunId>, job: &Job, time: Timestamp) {
        let spec = job.spec();
        if let Some(run) = new {
            self.current.insert(job.key.clone(), run);
            self.open(run, spec, time);
        }
        let Some(&run) = self.current.get(&job.key) else { return };
        let is_released = spec.life.depends_on.is_empty() || job.life.released;
        for (name, group) in spec.groups.iter().filter(|_| !spec.is_per_host()) {
            for index in 0..group.count {
                self.tasks.entry((run, name.clone(), index)).or_insert_with(|| Task {
                    is_counted: index == 0 || !self.gangs_count_once || spec.gang_size() == 0,
                    waiting_since: is_released.then_some(time),
                    ..Task::default()
                });
            }
        }
    }

    /// `state` includes the event, and may include the rest of its record.
    pub(super) fn observe(&mut self, state: &State, seq: Seq, time: Timestamp, fact: &Fact) {
        let run = || self.current.get(fact.job()?).copied();
        match fact {
            Fact::HostJoined(it) => self.resize(&it.host, it.info.size(), time),
            Fact::HostLost(it) => self.resize(&it.host, Load::default(), time),
            Fact::JobReleased(_) => {
                let tasks = run().map(|run| self.tasks.range_mut(tasks_of(run)));
                for (_, task) in tasks.into_iter().flatten().filter(|(_, it)| !it.has_started) {
                    task.waiting_since.get_or_insert(time);
                }
            }
            _ if finishes(fact) => {
                let tasks = run().map(|run| self.tasks.range_mut(tasks_of(run)));
                for (_, task) in tasks.into_iter().flatten() {
                    let since = task.waiting_since.take().filter(|_| task.is_counted);
                    self.waits.extend(since.map(|since| (since, time)));
                }
            }
            Fact::JobOffered(_) => drop(self.offers.insert(seq, (time, None))),
            Fact::JobBid(bid) => {
                self.offers.entry(bid.offer).and_modify(|it| it.1 = Some(time));
            }
            Fact::JobOfferClosed(closed) => {
                let Some((opened, last_bid)) = self.offers.remove(&closed.offer) else { return };
                let answered = if closed.silent.is_empty() { last_bid } else { Some(time) };
                if let Some(answered) = answered {
                    self.round_trips.entry(opened).or_default().add(answered.since(opened));
                    self.bidding.add(answered.since(opened));
                }
            }
            Fact::JobScheduled(it) => state.attempt(it.attempt).iter().for_each(|attempt| {
                self.place(attempt, time);
            }),
            Fact::JobEvicted(it) => {
                let Some(live) = self.live.get_mut(&it.attempt) else { return };
                live.evicted = Some((time, it.reason));
                let run = self.runs.entry(live.task.0);
                run.and_modify(|run| run.evictions += u64::from(is_imposed(it.reason)));
            }
            Fact::JobStateUpdated(it) => self.update(it.attempt, &it.status, time),
            _ => {}
        }
    }

    pub(super) fn task_of(&self, attempt: AttemptId) -> Option<&TaskKey> {
        self.live.get(&attempt).map(|it| &it.task)
    }

    /// What still runs or waits at this time does so for ever.
    pub(super) fn close(&mut self, time: Timestamp) {
        for live in std::mem::take(&mut self.live).into_values() {
            let Some((started, from)) = live.started.zip(live.held_since) else { continue };
            let task = self.tasks.entry(live.task.clone());
            task.and_modify(|it| it.longest_cut = it.longest_cut.max(time.since(started)));
            self.holds.push(Hold { run: live.task.0, from, to: OPEN, load: live.load });
        }
        let waiting = self.tasks.values().filter(|it| it.is_counted);
        self.waits.extend(waiting.filter_map(|it| Some((it.waiting_since?, OPEN))));
    }

    fn resize(&mut self, host: &Name, size: Load, time: Timestamp) {
        let same_time = self.capacity.pop_if(|it| it.0 == time);
        let mut total = same_time.or_else(|| self.capacity.last().cloned()).unwrap_or_default().1;
        total.add(&size, 1);
        total.remove(&self.hosts.insert(host.clone(), size).unwrap_or_default(), 1);
        self.capacity.push((time, total));
    }

    fn place(&mut self, attempt: &Attempt, placed: Timestamp) {
        let Some(&run) = self.current.get(&attempt.job) else { return };
        let key = (run, attempt.group.clone(), attempt.index);
        let unforeseen = || Task { is_counted: true, ..Task::default() };
        let task = self.tasks.entry(key.clone()).or_insert_with(unforeseen);
        if task.live_attempts == 0 {
            task.waiting_since.get_or_insert(placed);
        }
        (task.live_attempts, task.ended) = (task.live_attempts + 1, None);
        let live = Live {
            task: key,
            load: attempt.load(),
            placed,
            started: None,
            held_since: None,
            evicted: None,
            is_lost: false,
        };
        self.live.insert(attempt.id, live);
    }

    fn update(&mut self, id: AttemptId, status: &AttemptStatus, time: Timestamp) {
        use InstanceState::*;
        let Some(live) = self.live.get_mut(&id) else { return };
        let Some(task) = self.tasks.get_mut(&live.task) else { return };
        let run = live.task.0;
        if std::mem::take(&mut live.is_lost) {
            task.live_attempts += 1;
            // It has run all along, but its host's room did not count meanwhile.
            if live.started.is_some() {
                (task.waiting_since, live.held_since) = (None, Some(time));
            }
        }
        if live.started.is_none() && matches!(status.state, Running | Succeeded | Failed) {
            // A short task may have ended before its host could tell of its start.
            let started = Timestamp(time.0.saturating_sub(run_time(status).0)).max(live.placed);
            (live.started, live.held_since) = (Some(started), Some(started));
            (task.has_started, task.launch) =
                (true, Some((live.placed, started.since(live.placed))));
            self.launching.add(started.since(live.placed));
            if let Some(since) = task.waiting_since.take() {
                task.waited.0 += started.since(since).0;
                self.waits.extend((task.is_counted && since < started).then_some((since, started)));
            }
        }
        if !status.state.has_ended() {
            return;
        }
        let ran = time.since(live.started.unwrap_or(time));
        let held = live.held_since.take();
        self.holds.extend(held.map(|from| Hold { run, from, to: time, load: live.load.clone() }));
        task.live_attempts -= 1;
        let is_own_end =
            status.state == Succeeded || (status.state == Failed && live.evicted.is_none());
        if is_own_end {
            let AttemptStatus { state, exit_code, reason, .. } = *status;
            task.outcomes.push(Outcome { ran, state, exit_code, reason });
        } else {
            task.longest_cut = task.longest_cut.max(ran);
        }
        let comes_back = !is_own_end && live.evicted.is_none_or(|(_, reason)| is_imposed(reason));
        if task.live_attempts == 0 && comes_back {
            task.waiting_since.get_or_insert(time);
        } else if task.live_attempts == 0 {
            (task.ended, task.waiting_since) = (Some((time, ran)), None);
        }
        if status.state == Lost {
            live.is_lost = true;
        } else {
            live.evicted.into_iter().for_each(|(since, _)| self.stopping.add(time.since(since)));
            self.live.remove(&id);
        }
    }
}

pub(super) fn tasks_of(run: RunId) -> std::ops::Range<TaskKey> {
    (run, Name::MIN, 0)..(run + 1, Name::MIN, 0)
}

pub(super) fn finishes(fact: &Fact) -> bool {
    match fact {
        Fact::JobPhaseChanged(it) => it.phase.is_finished(),
        Fact::JobStopped(_) => true,
        _ => false,
    }
}

/// The job itself has not asked for it.
fn is_imposed(reason: EvictionReason) -> bool {
    use EvictionReason::*;
    !matches!(reason, JobEnding | Updated | ScaledDown | Restarted)
}

/// By its host's clock. Nothing, unless it has ended.
fn run_time(status: &AttemptStatus) -> Millis {
    let ended = status.tasks.iter().filter(|_| status.state.has_ended());
    ended.filter_map(|it| Some(it.ended_at?.since(it.started_at?))).max().unwrap_or_default()
}
