//! Takes a workload from the log: what came from outside, and not what the controllers made of it.

use orch_core::{
    Actor, ApplyError, Command, Event, Fact, JobKey, JobOrder, JobPhase, JobSubmitted,
    RolloutState, Seq, State, Timestamp,
    spec::{Action, JobKind, JobSpec},
    state::{Job, SetBacks},
};

use super::{
    ledger::{Ledger, finishes},
    noted,
    workload::{Input, Submission, Workload},
};

pub struct Past {
    state: State,
    set_backs: SetBacks,
    time: Timestamp,
    ledger: Ledger,
    workload: Workload,
    last_submission: Option<Seq>,
    elections: usize,
    unanswered: usize,
}

impl Past {
    /// `state` is that before the period's first event, whose time is `from`. `set_backs` are
    /// those of the whole log.
    pub fn begin(state: State, from: Timestamp, set_backs: SetBacks) -> Self {
        let ledger = Ledger::starting(&state, from, false);
        let (start, runs) = (state.clone(), ledger.runs.len());
        let workload = Workload { start, from, runs, ..Workload::default() };
        Past {
            state,
            set_backs,
            time: from,
            ledger,
            workload,
            last_submission: None,
            elections: 0,
            unanswered: 0,
        }
    }

    /// After the period's end, an event only tells how its work went on.
    pub fn observe(&mut self, time: Timestamp, event: &Event) -> Result<(), ApplyError> {
        let (seq, is_within) = (self.state.next_seq(), self.workload.actual.is_none());
        let job_before = |job| self.state.job(job).map(|it| (it.phase, it.current().spec_hash));
        let before = event.fact.job().and_then(job_before);
        self.state.apply(time, event)?;
        self.time = self.time.max(self.set_backs.date(seq, time));
        self.ledger.observe(&self.state, seq, self.time, &event.fact);
        let input = match &event.fact {
            Fact::JobSubmitted(submitted) => {
                self.last_submission = Some(seq);
                let is_new = before.is_none_or(|it| it.0.is_finished() && !submitted.keeps_results);
                let is_same = before.is_some_and(|it| it.1 == submitted.spec_hash);
                if is_new && !is_within {
                    self.ledger.current.remove(&submitted.job);
                }
                is_within.then(|| self.submission(submitted, is_new, is_same)).flatten()
            }
            Fact::LeaderElected(_) => {
                self.elections += usize::from(is_within && seq > 0);
                None
            }
            Fact::JobOfferClosed(closed) => {
                self.unanswered += usize::from(is_within && !closed.silent.is_empty());
                None
            }
            Fact::HostJoined(it) => Some(Input::Join(it.host.clone(), it.info.clone())),
            Fact::QueueSet(it) => Some(Input::SetQueue(it.queue.clone(), it.spec.clone())),
            Fact::HostLost(_)
            | Fact::HostCordoned(_)
            | Fact::HostMarked(_)
            | Fact::HostDrainStarted(_)
            | Fact::VolumeSet(_)
            | Fact::VolumeStatusChanged(_)
            | Fact::VolumeRemoved(_) => Some(Input::Fact(event.fact.clone().into())),
            fact => {
                let known = fact.job().filter(|job| self.ledger.current.contains_key(job));
                let job = known.and_then(|job| self.state.job(job));
                job.and_then(|job| {
                    let command = self.order(job, before?.0, event)?;
                    Some(Input::Order(job.key.clone(), command.into()))
                })
            }
        };
        self.workload.inputs.extend(input.filter(|_| is_within).map(|it| (self.time, it)));
        Ok(())
    }

    /// The period ends with the last event so far.
    pub fn end(&mut self) {
        if self.workload.actual.is_none() {
            let mut actual = self.ledger.clone();
            actual.close(self.time);
            (self.workload.actual, self.workload.to) = (Some(actual), self.time);
            self.workload.end = self.state.clone();
        }
    }

    /// Whether later events could tell more of the period's batch work. It looks at every job.
    pub fn has_work_under_way(&self) -> bool {
        self.state.jobs().any(|job| {
            job.spec().kind == JobKind::Batch
                && !job.phase.is_finished()
                && self.ledger.current.contains_key(&job.key)
        })
    }

    pub fn into_workload(mut self) -> Workload {
        self.end();
        self.ledger.close(self.time);
        let Past { ledger, mut workload, elections, unanswered, .. } = self;
        let [bids, starts, stops] = [ledger.bidding, ledger.launching, ledger.stopping]
            .map(|it| it.get().unwrap_or_default());
        workload.assumptions.push(format!(
            "Hosts are as quick as the log shows: on average {bids} to bid, {starts} to start a \
             task and {stops} to stop one. They decline nothing."
        ));
        let tasks = workload.actual.iter().flat_map(|it| it.tasks.values());
        let waiting = tasks.filter(|it| !it.has_started && it.waiting_since.is_some()).count();
        let services = ledger.runs.values().filter(|it| !it.is_batch).count();
        workload.assumptions.extend(noted([
            (services, "Services are healthy until they are stopped, and scale as they did".into()),
            (waiting, "Tasks that still waited at the end are in neither side's waits".into()),
            (unanswered, "Offers that timed out back no host off, so waits are too short".into()),
            (elections, "No time is lost to a restart of the server or an election".into()),
        ]));
        Workload { logged: ledger, ..workload }
    }

    /// A template's runs come as jobs of their own, since the template is not played.
    fn submission(&mut self, fact: &JobSubmitted, is_new: bool, is_same: bool) -> Option<Input> {
        let job = self.state.job(&fact.job).filter(|it| !it.spec().is_template())?;
        let run = (is_new || !self.ledger.current.contains_key(&job.key)).then(|| {
            self.workload.runs += 1;
            self.workload.runs - 1
        });
        self.ledger.submit(run, job, self.time);
        let mut submission =
            Submission::of(&JobSpec { origin: None, ..JobSpec::clone(job.spec()) }, run);
        submission.again = (is_new || is_same) && !fact.keeps_results;
        submission.after.clone_from(&fact.after);
        Some(Input::Submit(submission))
    }

    /// The command behind an event, unless the simulated controllers will do the same by themselves.
    fn order(&self, job: &Job, was: JobPhase, event: &Event) -> Option<Command> {
        let key = || -> JobKey { job.key.clone() };
        let is_asked = event.actor.is_client()
            && (event.cause.is_none() || event.cause != self.last_submission);
        let act = |action| JobOrder::Act { action, group: None, index: None };
        let order = match &event.fact {
            Fact::JobStopRequested(_) if event.actor != Actor::LIFECYCLE => {
                return Some(Command::StopJob { job: key(), purge: false });
            }
            // A simulated service never fails.
            fact if finishes(fact) && job.spec().kind != JobKind::Batch => {
                return Some(Command::StopJob { job: key(), purge: false });
            }
            _ if !is_asked => return None,
            Fact::JobPhaseChanged(changed) => match changed.phase {
                JobPhase::Restarting => act(Action::RestartJob),
                JobPhase::Suspending => act(Action::Suspend),
                JobPhase::Pending if !was.is_finished() => act(Action::Resume),
                JobPhase::Completing => act(Action::Complete),
                JobPhase::Stopping => act(Action::Fail),
                _ => return None,
            },
            Fact::JobPartRestarted(it) => {
                JobOrder::Restart { group: Some(it.group.clone()), index: it.index }
            }
            Fact::JobRolloutChanged(it) if it.rollout.state == RolloutState::Rolling => {
                JobOrder::Promote
            }
            _ => return None,
        };
        Some(Command::OrderJob { job: key(), order, unprivileged: false })
    }
}
