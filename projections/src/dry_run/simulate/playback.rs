//! A leader among simulated hosts. Its clock leaps to the next input, report or wake-up.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use orch_core::{
    Actor, AttemptId, AttemptStatus, Command, Fact, FormatRaised, FormatVersion, HostState,
    InstanceState, JobKey, Millis, Name, QueueSpec, Refusal, RefusalKind, Report, Request, Seq,
    Timestamp, spec::JobKind, state::Attempt,
};

use super::{
    Scenario,
    ledger::{Ledger, Outcome, finishes},
    noted,
    timings::Timings,
    workload::{Input, Submission, Workload, join},
};
use crate::{
    HostModel, Leader, Registry, Settings,
    controllers::{
        credentials::Credentials, cron::Cron, membership::Membership,
        restore_barrier::RestoreBarrier, watches::Watcher,
    },
};

/// With nothing more to come from outside, it ends once the controllers are silent for this long.
const PATIENCE: Millis = Millis::seconds(2 * 3600);
/// Hosts are lost only by an input, and what a server has once admitted is not refused.
const UNLIMITED: u64 = 1 << 50;

enum Due {
    Bids(Seq),
    Start(AttemptId),
    Preflight(AttemptId),
    End(AttemptId, Outcome),
    Stop(AttemptId),
    /// The job has finished, so what was deferred may go on.
    NextRun(JobKey),
}

pub(super) struct Playback<'a> {
    workload: &'a Workload,
    scenario: &'a Scenario,
    lost: BTreeSet<&'a Name>,
    leader: Leader,
    offer_timeout: Millis,
    now: Timestamp,
    hosts: HostModel,
    timings: Timings<'a>,
    ledger: Ledger,
    /// By time, then in the order in which they were planned.
    agenda: BTreeMap<(Timestamp, u64), Due>,
    planned: u64,
    /// Each job's inputs from a submission that came before its earlier run had finished.
    deferred: BTreeMap<JobKey, VecDeque<&'a Input>>,
    deferrals: usize,
    /// How many inputs were refused, and why the first was.
    refused: (usize, String),
    finished_jobs: u64,
}

fn settings(scenario: &Scenario) -> Settings {
    // What these did is among the inputs, or concerns nothing that is played.
    let controllers = Registry::default()
        .without::<RestoreBarrier>()
        .without::<Membership>()
        .without::<Cron>()
        .without::<Watcher>()
        .without::<Credentials>();
    Settings {
        host_timeout: Millis(UNLIMITED),
        max_jobs: UNLIMITED as usize,
        max_jobs_bytes: UNLIMITED,
        controllers,
        policy: scenario.policy,
        explains_waits: false,
        ..Settings::default()
    }
}

impl<'a> Playback<'a> {
    pub(super) fn start(workload: &'a Workload, scenario: &'a Scenario) -> Result<Self, Refusal> {
        let (state, now, settings) = (&workload.start, workload.from, settings(scenario));
        let mut playback = Playback {
            workload,
            scenario,
            lost: scenario.supposition.lose.iter().collect(),
            leader: Leader::new(state.clone(), Name::DEFAULT, state.generation(), &settings, now),
            offer_timeout: settings.offer_timeout,
            now,
            hosts: HostModel::default(),
            timings: Timings::of(workload),
            ledger: Ledger::starting(state, now, workload.is_trace()),
            agenda: BTreeMap::new(),
            planned: 0,
            deferred: BTreeMap::new(),
            deferrals: 0,
            refused: (0, String::new()),
            finished_jobs: 0,
        };
        if playback.leader.state().format() < FormatVersion::NEWEST {
            playback.leader.impose(FormatRaised { version: FormatVersion::NEWEST }.into(), now);
        }
        state.offers().for_each(|offer| playback.plan(now, Due::Bids(offer.id)));
        for attempt in state.attempts().filter(|it| it.is_live()) {
            playback.take_over(attempt);
        }
        playback.suppose()?;
        Ok(playback)
    }

    fn take_over(&mut self, attempt: &Attempt) {
        if attempt.eviction.is_some() {
            self.plan(attempt.updated_time + self.timings.stopping(), Due::Stop(attempt.id));
        } else if attempt.status.state == InstanceState::Running {
            self.plan_end(attempt, attempt.health_time);
            self.plan(self.now, Due::Start(attempt.id));
        } else {
            let launch =
                self.timings.launching(self.ledger.task_of(attempt.id), attempt.placed_time);
            self.plan(attempt.placed_time + launch, Due::Start(attempt.id));
        }
    }

    fn suppose(&mut self) -> Result<(), Refusal> {
        let (Scenario { supposition, caps, .. }, workload) = (self.scenario, self.workload);
        for host in &supposition.lose {
            if workload.start.host(host).is_some_and(|it| it.state != HostState::Lost) {
                self.leader.declare_lost(host.clone());
            }
        }
        for (host, info) in &supposition.add {
            self.decide(join(host.clone(), info))?;
        }
        if let Some(queue) = caps.keys().find(|it| workload.end.queue(it).is_none()) {
            let message = format!("there is no queue named {queue}");
            return Err(Refusal::new(RefusalKind::NotFound, message));
        }
        // A job that is supposed may be for a queue that comes later.
        let queues: BTreeMap<_, _> = workload.end.queues().chain(workload.start.queues()).collect();
        for (queue, spec) in queues {
            self.set_queue(&queue, spec)?;
        }
        for (run, spec) in (workload.runs..).zip(supposition.submissions()?) {
            let is_under_way = self.is_under_way(&spec.key());
            self.submit(&Submission::of(spec, (!is_under_way).then_some(run)))?;
        }
        Ok(())
    }

    /// Gives what it measured, and what it had to assume.
    pub(super) fn run(
        mut self,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<(Ledger, Vec<String>), Refusal> {
        let workload = self.workload;
        let mut inputs = workload.inputs.iter().peekable();
        loop {
            let now = self.now;
            while let Some(due) = self.agenda.first_entry().filter(|it| it.key().0 <= now) {
                let due = due.remove();
                self.carry_out(due);
            }
            while let Some((_, input)) = inputs.next_if(|it| it.0 <= now) {
                self.take(input);
            }
            while self.leader.step(now) || self.seal() {}
            // Figures without one of the controllers would be wrong ones.
            if let Some(it) = self.leader.paused().next() {
                let message = format!("the controller {} failed: {}", it.controller, it.problem);
                return Err(Refusal::new(RefusalKind::Invalid, message));
            }
            progress(self.finished_jobs, workload.runs as u64);
            let due = self.agenda.keys().next().map(|it| it.0);
            let next = due.into_iter().chain(inputs.peek().map(|it| it.0)).min();
            let wake = self.leader.next_wake().max(now + Millis(1));
            self.now = match next {
                Some(next) => next.min(wake),
                None if wake <= self.leader.state().time() + PATIENCE => wake,
                None => break,
            };
        }
        self.ledger.close(self.now);
        let (refused, why) = self.refused;
        let deferred = "A job that is submitted anew first waits for its earlier run to finish";
        let cases = noted([
            (self.deferrals, deferred.into()),
            (self.deferred.len(), "Jobs whose earlier run never finishes are left out".into()),
            (refused, format!("Commands that are refused are left out, such as: {why}")),
        ]);
        Ok((self.ledger, self.timings.assumptions().chain(cases).collect()))
    }

    fn plan(&mut self, time: Timestamp, due: Due) {
        self.planned += 1;
        self.agenda.insert((time.max(self.now), self.planned), due);
    }

    fn plan_end(&mut self, attempt: &Attempt, started: Timestamp) {
        let job = self.leader.state().job(&attempt.job);
        let batch = job.filter(|it| it.spec().kind == JobKind::Batch);
        if let Some((job, task)) = batch.zip(self.ledger.task_of(attempt.id)) {
            let outcome = self.timings.outcome(task, job.time_limit_of(attempt));
            self.plan(started + outcome.ran, Due::End(attempt.id, outcome));
        }
    }

    /// Shows the pending events to the ledger and the hosts. False if there are none.
    fn seal(&mut self) -> bool {
        let Some(batch) = self.leader.seal() else { return false };
        let first = batch.state.next_seq() - batch.events.len() as u64;
        for (seq, event) in (first..).zip(&batch.events) {
            self.ledger.observe(&batch.state, seq, self.now, &event.fact);
            let (delay, due) = match &event.fact {
                Fact::JobOffered(_) => {
                    (self.timings.round_trip(self.now).min(self.offer_timeout), Due::Bids(seq))
                }
                Fact::JobScheduled(it) => {
                    let task = self.ledger.task_of(it.attempt);
                    (self.timings.launching(task, self.now), Due::Start(it.attempt))
                }
                Fact::JobMoveChanged(it) => (Millis(0), Due::Preflight(it.attempt)),
                Fact::JobEvicted(it) => (self.timings.stopping(), Due::Stop(it.attempt)),
                fact if finishes(fact) => {
                    self.finished_jobs += 1;
                    let job = fact.job().filter(|job| self.deferred.contains_key(job));
                    let Some(job) = job else { continue };
                    (Millis(0), Due::NextRun(job.clone()))
                }
                _ => continue,
            };
            self.plan(self.now + delay, due);
        }
        true
    }

    fn decide(&mut self, command: Command) -> Result<(), Refusal> {
        if self.leader.is_full() {
            self.seal();
        }
        self.leader.decide(Request::new(Actor::LEADER, command), self.now).map(drop)
    }

    fn report(&mut self, (host, report): (Name, Report)) {
        // Only a lost host is refused, and nothing waits for one.
        let _ = self.decide(Command::Report { host, report });
    }

    fn staying(&self, id: AttemptId) -> Option<Arc<Attempt>> {
        self.leader.state().attempt(id).filter(|it| it.is_staying()).cloned()
    }

    fn status(&self, attempt: &Attempt, reached: InstanceState) -> AttemptStatus {
        HostModel::status(self.leader.state(), attempt, reached)
    }

    fn carry_out(&mut self, due: Due) -> Option<()> {
        let report = match due {
            Due::Bids(offer) => {
                let state = self.leader.state();
                let bids = self.hosts.bids(state, state.offer(offer)?, |_| true);
                bids.into_iter().for_each(|bid| self.report(bid));
                return None;
            }
            Due::NextRun(job) => {
                self.deferred.remove(&job)?.into_iter().for_each(|input| self.take(input));
                return None;
            }
            Due::Start(id) => {
                let attempt = self.staying(id)?;
                if attempt.status.state != InstanceState::Running {
                    self.plan_end(&attempt, self.now);
                }
                if attempt.preflight.is_some() {
                    self.plan(self.now, Due::Preflight(id));
                }
                HostModel::report(&attempt, self.status(&attempt, InstanceState::Running))
            }
            Due::Preflight(id) => {
                let attempt = self.staying(id)?;
                HostModel::report(&attempt, HostModel::after_preflight(&attempt)?)
            }
            Due::End(id, Outcome { state, exit_code, reason, .. }) => {
                // One that has been evicted may still end before its host stops it.
                let attempt = self.leader.state().attempt(id).filter(|it| it.is_live())?.clone();
                self.timings.use_outcome(self.ledger.task_of(id)?);
                let mut status =
                    AttemptStatus { exit_code, reason, ..self.status(&attempt, state) };
                status.tasks.iter_mut().for_each(|task| task.exit_code = exit_code);
                HostModel::report(&attempt, status)
            }
            Due::Stop(id) => {
                let state = self.leader.state();
                HostModel::report_on(state, state.attempt(id)?)?
            }
        };
        self.report(report);
        Some(())
    }

    fn is_under_way(&self, job: &JobKey) -> bool {
        self.leader.state().job(job).is_some_and(|it| !it.phase.is_finished())
    }

    fn take(&mut self, input: &'a Input) {
        let taken = match input {
            Input::Submit(Submission { job, .. }) | Input::Order(job, _)
                if self.deferred.contains_key(job) =>
            {
                return self.deferred.entry(job.clone()).or_default().push_back(input);
            }
            Input::Submit(it) if it.run.is_some() && self.is_under_way(&it.job) => {
                self.deferrals += 1;
                return self.deferred.entry(it.job.clone()).or_default().push_back(input);
            }
            Input::Submit(submission) => self.submit(submission),
            Input::Order(job, _) if !self.is_under_way(job) => Ok(()),
            Input::Order(_, command) => self.decide(Command::clone(command)),
            Input::Join(host, _) if self.lost.contains(host) => Ok(()),
            Input::Join(host, info) => self.decide(join(host.clone(), info)),
            Input::SetQueue(queue, spec) => self.set_queue(queue, spec),
            Input::Fact(fact) => return self.leader.impose(Fact::clone(fact), self.now),
        };
        if let Err(refusal) = taken {
            if self.refused.0 == 0 {
                self.refused.1 = refusal.message;
            }
            self.refused.0 += 1;
        }
    }

    fn submit(&mut self, submission: &Submission) -> Result<(), Refusal> {
        self.decide(submission.command())?;
        if let Some(job) = self.leader.state().job(&submission.job) {
            self.ledger.submit(submission.run, job, self.now);
        }
        Ok(())
    }

    /// It stays open, since a job that it once took may now come later.
    fn set_queue(&mut self, queue: &Name, spec: &QueueSpec) -> Result<(), Refusal> {
        let supposed = self.scenario.supposition.queues.iter().find(|it| it.0 == *queue);
        let spec = QueueSpec {
            weight: supposed.map_or(spec.weight, |it| it.1.weight),
            cap: self.scenario.caps.get(queue).unwrap_or(&spec.cap).clone(),
            closed: false,
            ..spec.clone()
        };
        self.decide(Command::SetQueue { queue: queue.clone(), spec: Arc::new(spec) })
    }
}
