//! Drives the real [`Replica`] with messages that come late or twice, and calls that fail.
//!
//! A term goes on until its server notices that it is over, so frozen and deposed leaders do try
//! to write.

use std::{collections::VecDeque, time::Duration};

use orch_core::{
    Actor, ClockSetBack, Command, Generation, Millis, Name, Outcome, Refusal, RefusalKind, Request,
    Seq, Timestamp,
};
use orch_projections::{Settings, clock::Reading};
use orch_record::Fold;
use orch_replica::{
    Effect, LocalCopy, Message, Replica,
    election::{Answer, CALL_PATIENCE},
};

use crate::{
    Checked,
    messages::{Ask, Happening, Peer, Reply, ServerInput, UPGRADED},
    names::server_name,
    server::{
        lease::LeaseKey,
        store::{Store, check_invariants},
    },
    timeline::{Alarm, Timeline},
};

/// More than this with nothing new coming in is a livelock.
const MAX_STEPS_IN_A_ROW: u32 = 10_000;

/// Who waits for a reply, through which server.
pub(crate) struct Asker(usize, Waiting);

enum Waiting {
    Client(usize),
    Server,
    /// True for the last of its commands.
    Session(Peer, bool),
    Hello(Peer),
}

/// The same for a lease, with the time at which the heartbeat was sent.
pub(crate) struct Tenant(usize, Peer, Timestamp);

pub(crate) type Input = orch_replica::Input<Asker, Tenant>;

/// A server's surroundings at one moment.
pub(crate) struct Surroundings<'a> {
    pub clocks: Reading,
    pub copy: &'a Fold,
    pub store: &'a Store,
    pub is_cold: bool,
    pub is_cut_off: bool,
    pub generation: Generation,
}

impl LocalCopy for Surroundings<'_> {
    fn committed(&self) -> Fold {
        self.copy.clone()
    }

    fn set_back(&self, _: Timestamp, wall: Timestamp, _: Duration) -> Option<ClockSetBack> {
        self.store.set_back(wall)
    }

    fn is_cold(&self) -> bool {
        self.is_cold
    }

    fn new_generation(&self) -> Generation {
        self.generation
    }
}

pub(crate) struct Driver {
    pub replica: Replica<Asker, Tenant>,
    life: u64,
    server: usize,
    inbox: VecDeque<Message<Asker, Tenant>>,
    /// The invariants have been checked up to here.
    checked: Seq,
    rested: Seq,
    alarm: Alarm,
}

impl Driver {
    pub(crate) fn new(server: usize, life: u64, settings: &Settings) -> Self {
        let replica =
            Replica::among_rivals(life, server_name(server), settings.clone(), Duration::ZERO);
        let (inbox, checked, rested, alarm) = Default::default();
        Driver { replica, life, server, inbox, checked, rested, alarm }
    }

    pub(crate) fn enqueue(&mut self, from: usize, ask: Ask) {
        let of_host = |host: &Name, command| Request::new(Actor::host(host), command);
        match ask {
            Ask::Request(id, request) => {
                self.inbox.push_back(Message::Command(request, Asker(from, Waiting::Client(id))))
            }
            Ask::Announce(server) => {
                let command =
                    Command::JoinServer { server, understands: UPGRADED, exchange_key: None };
                let request = Request::new(Actor::LEADER, command);
                self.inbox.push_back(Message::Command(request, Asker(from, Waiting::Server)));
            }
            Ask::Hello(peer, hello) => {
                let (host, info, attempts) = (hello.host, hello.info, hello.attempts);
                let request = of_host(&peer.name, Command::JoinHost { host, info, attempts });
                let opened = Duration::from_millis(peer.opened.0);
                let asker = Asker(from, Waiting::Hello(peer));
                self.inbox.push_back(Message::Hello(request, opened, asker));
            }
            Ask::Greet(peer, requests) => {
                for (left, request) in (0..requests.len()).rev().zip(requests) {
                    let asker = Asker(from, Waiting::Session(peer.clone(), left == 0));
                    self.inbox.push_back(Message::Command(request, asker));
                }
            }
            Ask::Recalled(..) => {}
            Ask::Heartbeat(peer, sent) => self
                .inbox
                .push_back(Message::Heartbeat(peer.name.clone(), Tenant(from, peer, sent))),
            Ask::Reports(peer, reports) => {
                self.inbox.push_back(Message::Reports(peer.name, reports))
            }
        }
    }

    pub(crate) fn drive(
        &mut self,
        input: Option<Input>,
        around: &Surroundings,
        key: &mut LeaseKey,
        time: &mut Timeline,
    ) -> Checked {
        input.into_iter().for_each(|input| self.replica.handle(input, around.clocks, around));
        self.carry_out(around, key, time)?;
        while self.replica.has_room()
            && let Some(message) = self.inbox.pop_front()
        {
            self.replica.handle(Input::Message(message), around.clocks, around);
            self.check()?;
        }
        self.run_controllers(around.clocks, time)?;
        if self.replica.term().is_some_and(|it| it.leader().is_full() && it.in_flight().is_none()) {
            time.count("full record");
        }
        let wait = self.replica.advance(around.clocks, around);
        self.carry_out(around, key, time)?;
        // A record that has just been sealed makes room.
        let has_more = self.replica.has_room() && !self.inbox.is_empty();
        if let Some(wait) = wait.map(|it| if has_more { 0 } else { it.as_millis() as u64 }) {
            let wake = Happening::Server(self.server, ServerInput::Wake);
            self.alarm.set(time.now() + Millis(wait), time, wake);
        }
        Ok(())
    }

    fn check(&mut self) -> Checked {
        let Some(state) = self.replica.term().map(|it| it.leader().state()) else { return Ok(()) };
        match std::mem::replace(&mut self.checked, state.next_seq()) == state.next_seq() {
            true => Ok(()),
            false => check_invariants(state),
        }
    }

    fn run_controllers(&mut self, clocks: Reading, time: &mut Timeline) -> Checked {
        for _ in 0..MAX_STEPS_IN_A_ROW {
            let has_more = self.replica.run_controllers(1, clocks);
            self.check()?;
            let Some(term) = self.replica.term() else { return Ok(()) };
            if let Some(paused) = term.leader().paused().next() {
                return Err(format!("{} failed: {}", paused.controller, paused.problem));
            }
            let has_tenure = self.replica.tenure().holds_at(clocks.uptime).is_some();
            if !self.replica.has_room() || !has_tenure || term.is_ending() {
                return Ok(());
            }
            if !has_more {
                // It reads the whole state, so it is not done after every event.
                if self.checked >= self.rested + 8 && term.head().next_seq == self.checked {
                    self.rested = self.checked;
                    term.leader().check_at_rest()?;
                }
                return Ok(());
            }
            // A busy server takes commands, and seals records, between any two steps.
            if time.mishap("interrupted controllers", 30) {
                time.soon(Happening::Server(self.server, ServerInput::Wake));
                return Ok(());
            }
        }
        Err("the controllers never come to rest".into())
    }

    fn carry_out(
        &mut self,
        around: &Surroundings,
        key: &mut LeaseKey,
        time: &mut Timeline,
    ) -> Checked {
        let (server, life) = (self.server, self.life);
        let send = |to, seq, reply, time: &mut Timeline| {
            time.soon(Happening::Server(to, ServerInput::Reply(seq, reply)))
        };
        let term = self.replica.term();
        let committed = term.map_or(around.store.head(), |it| it.head()).next_seq;
        // A later term can have committed only if this one has no right to speak any more.
        let is_deposed =
            term.is_some_and(|it| around.store.state().epoch() > it.leader().state().epoch());
        while let Some(effect) = self.replica.next_effect() {
            match effect {
                Effect::CallLease(ticket, request) => {
                    let answered = |answer| {
                        let input = Input::LeaseAnswered(ticket, answer);
                        Happening::Server(server, ServerInput::Answer { life, input })
                    };
                    if around.is_cut_off || time.mishap("late call for the lease", 2) {
                        time.within(
                            4000,
                            Happening::Server(server, ServerInput::LateLeaseCall(request)),
                        );
                        time.after(CALL_PATIENCE.as_millis() as u64, answered(Answer::Failed));
                    } else {
                        time.soon(answered(key.serve(server, request)));
                    }
                }
                Effect::CatchUp(ticket) => {
                    time.soon(Happening::Server(server, ServerInput::CatchUp { life, ticket }))
                }
                Effect::Append(ticket, record) => {
                    let term = self.replica.term().expect("only a term appends");
                    let batch = Box::new(term.in_flight().cloned().expect("it has just left"));
                    let sealed = term.leader().now();
                    let append = ServerInput::Append { life, ticket, record, batch, sealed };
                    time.soon(Happening::Server(server, append));
                }
                // Its server follows the log, as the others do.
                Effect::Publish { after, .. } => {
                    let is_the_same =
                        after.head != around.copy.head || after.counters == around.copy.counters;
                    crate::ensure(is_the_same, || {
                        "the leader's counters are not its followers'".into()
                    })?
                }
                Effect::Reply(Asker(to, waiting), result) => {
                    reply_to(waiting, result)?
                        .into_iter()
                        .for_each(|it| send(to, committed, it, time));
                }
                Effect::Lease(_, Ok(Some(_))) if is_deposed => {
                    return Err("a deposed leader gave a host a lease".into());
                }
                Effect::Lease(Tenant(to, peer, sent), Ok(Some(lease))) => {
                    send(to, 0, Reply::Lease(peer, sent, lease), time)
                }
                Effect::Lease(Tenant(to, peer, _), Ok(None)) => {
                    send(to, 0, Reply::Unknown(peer), time)
                }
                Effect::Lease(_, Err(_)) => {}
                Effect::RefusedReport(host, refusal) => check_valid(&host, &refusal)?,
                Effect::SteppedDown(_) => self.inbox.clear(),
            }
        }
        Ok(())
    }
}

/// None where the asker simply tries again.
fn reply_to(waiting: Waiting, result: Result<Outcome, Refusal>) -> Checked<Option<Reply>> {
    Ok(match (waiting, result) {
        (Waiting::Session(peer, is_last), Ok(_)) => is_last.then_some(Reply::Welcome(peer)),
        (Waiting::Hello(peer), Ok(_)) => Some(Reply::Joined(peer)),
        (Waiting::Session(peer, _) | Waiting::Hello(peer), Err(refusal)) => {
            check_valid(&peer.name, &refusal)?;
            Some(Reply::Unknown(peer))
        }
        (_, Err(refusal)) if refusal.kind == RefusalKind::Unavailable => None,
        (Waiting::Client(id), result) => Some(Reply::Client(id, result)),
        (Waiting::Server, result) => {
            result.map(|_| Some(Reply::Announced)).map_err(|it| it.message)?
        }
    })
}

fn check_valid(host: &Name, refusal: &Refusal) -> Checked {
    let is_valid = refusal.kind != RefusalKind::Invalid;
    crate::ensure(is_valid, || format!("host {host} said something invalid: {refusal}"))
}
