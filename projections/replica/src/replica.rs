//! One server's way from following to leading and back.
//!
//! The lease decides who tries, and the log fences: a server catches up, takes the lease, catches
//! up again, and only then appends its election, which fails if anyone has written since. A server
//! without rivals needs no lease, and follows a term that fails with another.

use std::{collections::VecDeque, time::Duration};

use orch_core::{ClockSetBack, Generation, Millis, Name, Refusal, RefusalKind, Timestamp};
use orch_projections::{Settings, clock::Reading};
use orch_record::{Fold, LogError};

use crate::{
    Effect, Fitness, Input, Message, Tenure, Term, Ticket,
    election::{Election, Lease, Role},
    leadership::{Beginning, Now},
    unavailable,
};

/// A server whose clock is outvoted leaves a vacant lease to the others for this long.
const OUTVOTED_WAITS: Duration = Duration::from_secs(8);
/// After a failed append, a server without rivals refuses commands for this long.
const PAUSE_ALONE: Duration = Duration::from_millis(500);

/// What a replica asks of its server.
pub trait LocalCopy {
    fn committed(&self) -> Fold;

    /// Whether the log's time `from` is to go back to the `wall`'s, when a term has `lasted` so long.
    fn set_back(&self, from: Timestamp, wall: Timestamp, lasted: Duration) -> Option<ClockSetBack>;

    /// Neither a leader nor a host has been heard, so the log may have gone back unnoticed.
    fn is_cold(&self) -> bool;

    /// A random one, which is used if the log is new.
    fn new_generation(&self) -> Generation;
}

pub struct Replica<R, L> {
    name: Name,
    settings: Settings,
    /// None without rivals.
    election: Option<Election>,
    term: Option<Term<R, L>>,
    last_ticket: Ticket,
    /// With the time at which it was sent.
    lease_call: Option<(Ticket, Duration)>,
    catching_up: Option<Ticket>,
    /// It does not try to lead before this.
    not_before: Duration,
    /// Since when it has found this lease free.
    vacant: Option<(Lease, Duration)>,
    /// Why a server without rivals has paused.
    failure: Option<LogError>,
    is_stopping: bool,
    effects: VecDeque<Effect<R, L>>,
}

impl<R, L> Replica<R, L> {
    pub fn alone(name: Name, settings: Settings) -> Self {
        Replica {
            name,
            settings,
            election: None,
            term: None,
            last_ticket: 0,
            lease_call: None,
            catching_up: None,
            not_before: Duration::ZERO,
            vacant: None,
            failure: None,
            is_stopping: false,
            effects: VecDeque::new(),
        }
    }

    /// `id` is new at each start of a server.
    pub fn among_rivals(id: u64, name: Name, settings: Settings, not_before: Duration) -> Self {
        let election = Some(Election::new(id, name.clone(), settings.host_timeout));
        Replica { election, not_before, ..Replica::alone(name, settings) }
    }

    pub fn tenure(&self) -> Tenure {
        self.election.as_ref().map_or(Tenure::WITHOUT_RIVALS, Election::tenure)
    }

    /// While this is false, messages are to be passed on to the leader.
    pub fn holds_the_lease(&self) -> bool {
        self.election.as_ref().is_none_or(|it| it.role() == Role::Holding)
    }

    pub fn term(&self) -> Option<&Term<R, L>> {
        self.term.as_ref()
    }

    pub fn has_room(&self) -> bool {
        self.term.as_ref().map_or(self.failure.is_some(), Term::has_room)
    }

    /// After [`Input::Stop`], once nothing is left to do.
    pub fn has_stopped(&self) -> bool {
        self.is_stopping && self.term.is_none() && !self.is_releasing()
    }

    pub fn is_releasing(&self) -> bool {
        self.election.as_ref().is_some_and(|it| it.role() == Role::Releasing)
    }

    pub fn next_effect(&mut self) -> Option<Effect<R, L>> {
        self.effects.pop_front().or_else(|| self.term.as_mut()?.next_effect())
    }

    fn now(&self, clocks: Reading) -> Now {
        Now { clocks, tenure: self.tenure() }
    }

    fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn handle(&mut self, input: Input<R, L>, clocks: Reading, copy: &impl LocalCopy) {
        let (now, uptime) = (self.now(clocks), clocks.uptime);
        match (input, &mut self.term) {
            (Input::Message(message), Some(term)) => term.take(message, now),
            (Input::Message(message), None) => self.refuse(message),
            (Input::LeaseAnswered(ticket, answer), _) => {
                let call = self.lease_call.take_if(|(own, _)| *own == ticket);
                let held = self.holds_the_lease();
                if let Some(((_, sent), election)) = call.zip(self.election.as_mut()) {
                    election.answered(sent, answer, uptime);
                }
                if held && !self.holds_the_lease() {
                    self.step_down("the lease is lost".into());
                }
            }
            (Input::CaughtUp(ticket, fitness), _) => {
                if self.catching_up.take_if(|own| *own == ticket).is_some() {
                    self.caught_up(fitness, clocks, copy);
                }
            }
            (Input::Appended(ticket, result), Some(term)) if ticket == term.ticket() => {
                match result {
                    Ok(()) => term.committed(now),
                    Err(error) => self.fail(error, uptime),
                }
            }
            (Input::Appended(..), _) => {}
            (Input::Resign(reason), _) => self.resign(reason.into(), uptime),
            (Input::Stop, term) => {
                self.is_stopping = true;
                match term {
                    Some(term) => term.end(),
                    None => self.resign("the server is stopping".into(), uptime),
                }
            }
        }
    }

    fn refuse(&mut self, message: Message<R, L>) {
        let refusal = match &self.failure {
            Some(error) => Refusal::new(RefusalKind::Storage, error.to_string()),
            None => leader_changed(),
        };
        self.effects.extend(match message {
            Message::Command(_, to) | Message::Hello(_, _, to) => {
                Some(Effect::Reply(to, Err(refusal)))
            }
            // Without rivals, no host can be declared lost while nothing can be written.
            Message::Heartbeat(_, to) if self.election.is_none() => {
                Some(Effect::Lease(to, Ok(Some(self.settings.host_lease()))))
            }
            Message::Heartbeat(_, to) => Some(Effect::Lease(to, Err(refusal))),
            Message::Reports(..) => None,
        });
    }

    fn caught_up(&mut self, fitness: Fitness, clocks: Reading, copy: &impl LocalCopy) {
        let uptime = clocks.uptime;
        if let Some(election) = self.election.as_mut().filter(|it| it.role() == Role::Candidate) {
            self.vacant.take_if(|(lease, _)| lease != election.lease());
            let (_, since) = self.vacant.get_or_insert((election.lease().clone(), uptime));
            match fitness {
                Fitness::Fit => election.take(uptime),
                Fitness::Outvoted if uptime - *since >= OUTVOTED_WAITS => election.take(uptime),
                _ => election.resign(uptime),
            }
        } else if fitness != Fitness::Unfit && self.tenure().holds_at(uptime).is_some() {
            self.begin(Default::default(), clocks, copy);
        } else {
            self.resign("it could not catch up in time".into(), uptime);
        }
    }

    /// `reached` is the last term's time, and `lasted` how long its clock was in doubt.
    fn begin(
        &mut self,
        (reached, lasted): (Timestamp, Duration),
        clocks: Reading,
        copy: &impl LocalCopy,
    ) {
        let (committed, election) = (copy.committed(), self.election.as_ref());
        let beginning = Beginning {
            set_back: copy.set_back(reached.max(committed.state.time()), clocks.wall, lasted),
            committed,
            server: self.name.clone(),
            generation: copy.new_generation(),
            host_grace: election.map_or(Millis(0), |it| it.inherited_grace(clocks.uptime)),
            has_rivals: election.is_some(),
            is_cold: copy.is_cold(),
            ticket: self.ticket(),
            settings: &self.settings,
        };
        (self.term, self.failure) = (Some(Term::begin(beginning, self.now(clocks))), None);
    }

    /// Discards all that is pending.
    fn abandon(&mut self, refusal: &Refusal) {
        self.effects.extend(self.term.take().into_iter().flat_map(|term| term.abandon(refusal)));
    }

    fn fail(&mut self, error: LogError, uptime: Duration) {
        self.abandon(&match self.election {
            Some(_) => unavailable(format!("the leader stepped down: {error}")),
            None => Refusal::new(RefusalKind::Storage, error.to_string()),
        });
        self.resign(error.to_string(), uptime);
        self.failure = self.election.is_none().then_some(error);
    }

    fn step_down(&mut self, reason: String) {
        self.abandon(&leader_changed());
        self.effects.push_back(Effect::SteppedDown(reason));
        self.catching_up = None;
    }

    fn resign(&mut self, reason: String, uptime: Duration) {
        if self.holds_the_lease() {
            self.step_down(reason);
        }
        (self.lease_call, self.catching_up) = (None, None);
        match &mut self.election {
            Some(election) => election.resign(uptime),
            None => self.not_before = uptime + PAUSE_ALONE,
        }
    }

    /// True if they may have more to do.
    pub fn run_controllers(&mut self, max_steps: usize, clocks: Reading) -> bool {
        let now = self.now(clocks);
        self.term.as_mut().is_some_and(|term| term.run_controllers(max_steps, now))
    }

    /// Does what is due, and says when to be called again if no input comes. The effects so far
    /// must have been carried out.
    pub fn advance(&mut self, clocks: Reading, copy: &impl LocalCopy) -> Option<Duration> {
        let (term, uptime) = (self.advance_term(clocks, copy), clocks.uptime);
        let role = self.election.as_ref().map_or(Role::Holding, Election::role);
        let wants_the_log = matches!(role, Role::Candidate | Role::Holding)
            && self.term.is_none()
            && self.catching_up.is_none()
            && !self.is_stopping;
        if wants_the_log && self.not_before <= uptime {
            let ticket = self.ticket();
            self.catching_up = Some(ticket);
            self.effects.push_back(Effect::CatchUp(ticket));
        }
        let pause = Some(self.not_before).filter(|at| wants_the_log && *at > uptime);
        let due = [pause, self.call_the_lease(uptime)].into_iter().flatten();
        due.map(|at| at - uptime).chain(term).min()
    }

    fn advance_term(&mut self, clocks: Reading, copy: &impl LocalCopy) -> Option<Duration> {
        let now = self.now(clocks);
        let term = self.term.as_mut()?;
        term.check_clock(now, |time, lasted| copy.set_back(time, clocks.wall, lasted).is_some());
        if let Err(error) = term.flush(now) {
            self.fail(error, clocks.uptime);
        } else if !term.is_over() {
            return term.has_room().then(|| term.wake_in(now));
        } else if self.is_stopping {
            self.resign("the server is stopping".into(), clocks.uptime);
        } else if term.is_clock_stepped() && self.election.is_some() {
            // Another server may have a better one.
            self.resign("its clock was set, or is far from the others'".into(), clocks.uptime);
        } else if now.tenure.holds_at(clocks.uptime).is_none() {
            // Its copy may have followed a rival meanwhile, whom a new term would depose.
            self.resign("its lease has lapsed".into(), clocks.uptime);
        } else {
            let former = (term.time(now), term.lasted(now));
            self.abandon(&leader_changed());
            self.begin(former, clocks, copy);
            return Some(Duration::ZERO);
        }
        None
    }

    /// Gives the time of the next call, if that is still to come.
    fn call_the_lease(&mut self, uptime: Duration) -> Option<Duration> {
        let election = self.election.as_ref().filter(|_| self.lease_call.is_none())?;
        let due = election.due()?;
        if due > uptime {
            return Some(due);
        }
        let (request, ticket) = (election.request(uptime), self.ticket());
        self.lease_call = Some((ticket, uptime));
        self.effects.push_back(Effect::CallLease(ticket, request));
        None
    }
}

fn leader_changed() -> Refusal {
    unavailable("the leader changed before it answered")
}
