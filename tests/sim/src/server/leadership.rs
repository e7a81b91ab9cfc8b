//! Drives the real [`Term`] with messages that come late or twice, and appends that fail.
//!
//! A term goes on until its server notices that it is over, so frozen and deposed leaders do try
//! to write.

use std::{collections::VecDeque, time::Duration};

use orch_core::{
    Actor, Command, Millis, Name, Outcome, Refusal, RefusalKind, Request, Seq, Timestamp,
};
use orch_replica::{Effect, Message, Now, Term, in_doubt};

use crate::{
    Checked,
    messages::{Ask, Happening, Peer, Reply, ServerInput, UPGRADED},
    server::store::{Store, check_invariants},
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
}

/// The same for a lease, with the time at which the heartbeat was sent.
pub(crate) struct Tenant(usize, Peer, Timestamp);

pub(crate) struct Leadership {
    pub id: u64,
    pub term: Term<Asker, Tenant>,
    server: usize,
    inbox: VecDeque<Message<Asker, Tenant>>,
    /// The invariants have been checked up to here.
    checked: Seq,
    rested: Seq,
    alarm: Alarm,
}

impl Leadership {
    pub(crate) fn new(server: usize, term: Term<Asker, Tenant>, time: &mut Timeline) -> Self {
        let (inbox, checked, rested, alarm) = Default::default();
        Leadership { id: time.fresh_id(), term, server, inbox, checked, rested, alarm }
    }

    pub(crate) fn enqueue(&mut self, from: usize, ask: Ask) {
        let of_host =
            |host: &Name, command| Request { actor: Actor::host(host), key: None, command };
        match ask {
            Ask::Request(id, request) => {
                self.inbox.push_back(Message::Command(request, Asker(from, Waiting::Client(id))))
            }
            Ask::Announce(server) => {
                let command = Command::JoinServer { server, understands: UPGRADED };
                let request = Request { actor: Actor::LEADER, key: None, command };
                self.inbox.push_back(Message::Command(request, Asker(from, Waiting::Server)));
            }
            Ask::Hello(peer, hello) => {
                let (host, info, attempts) = (hello.host, hello.info, hello.attempts);
                let request = of_host(&peer.name, Command::JoinHost { host, info, attempts });
                let opened = Duration::from_millis(peer.opened.0);
                let asker = Asker(from, Waiting::Session(peer, true));
                self.inbox.push_back(Message::Hello(request, opened, asker));
            }
            Ask::Greet(peer, commands) => {
                for (left, command) in (0..commands.len()).rev().zip(commands) {
                    let asker = Asker(from, Waiting::Session(peer.clone(), left == 0));
                    self.inbox.push_back(Message::Command(of_host(&peer.name, command), asker));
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

    pub(crate) fn drive(&mut self, now: Now, store: &Store, time: &mut Timeline) -> Checked {
        self.carry_out(now, store, time)?;
        while self.term.has_room()
            && let Some(message) = self.inbox.pop_front()
        {
            self.term.take(message, now);
            self.check()?;
        }
        self.run_controllers(now, time)?;
        self.term.check_clock(now, |_, _| store.set_back(now.clocks.wall).is_some());
        if self.term.leader().is_full() && self.term.in_flight().is_none() {
            time.count("full record");
        }
        self.term.flush(now).map_err(|error| error.to_string())?;
        self.carry_out(now, store, time)?;
        if self.term.has_room() {
            let due = time.now() + Millis(self.term.wake_in(now).as_millis() as u64);
            self.alarm.set(due, time, Happening::Server(self.server, ServerInput::Wake));
        }
        Ok(())
    }

    fn check(&mut self) -> Checked {
        let state = self.term.leader().state();
        match std::mem::replace(&mut self.checked, state.next_seq()) == state.next_seq() {
            true => Ok(()),
            false => check_invariants(state),
        }
    }

    fn run_controllers(&mut self, now: Now, time: &mut Timeline) -> Checked {
        for _ in 0..MAX_STEPS_IN_A_ROW {
            let has_more = self.term.run_controllers(1, now);
            self.check()?;
            let leader = self.term.leader();
            if let Some(paused) = leader.paused().next() {
                return Err(format!("{} failed: {}", paused.controller, paused.problem));
            }
            if !self.term.has_room() || now.tenure.holds_at(now.clocks.uptime).is_none() {
                return Ok(());
            }
            if !has_more {
                // It reads the whole state, so it is not done after every event.
                let is_due =
                    self.checked >= self.rested + 8 && self.term.head().next_seq == self.checked;
                if is_due {
                    self.rested = self.checked;
                    leader.check_at_rest()?;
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

    fn carry_out(&mut self, now: Now, store: &Store, time: &mut Timeline) -> Checked {
        let send = |to, seq, reply, time: &mut Timeline| {
            time.soon(Happening::Server(to, ServerInput::Reply(seq, reply)))
        };
        // A later term can have committed only if this one has no right to speak any more.
        let is_deposed = store.state().epoch() > self.term.leader().state().epoch();
        while let Some(effect) = self.term.next_effect() {
            match effect {
                Effect::Append(record) => {
                    let batch = Box::new(self.term.in_flight().cloned().expect("it has just left"));
                    let (term, sealed) = (self.id, self.term.time(now));
                    let append = ServerInput::Append { term, record, batch, sealed };
                    time.soon(Happening::Server(self.server, append));
                }
                // Its server follows the log, as the others do.
                Effect::Publish { .. } => {}
                Effect::Reply(Asker(to, waiting), result) => {
                    let seq = self.term.head().next_seq;
                    reply_to(waiting, result)?.into_iter().for_each(|it| send(to, seq, it, time));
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
            }
        }
        Ok(())
    }
}

/// None where the asker simply tries again.
fn reply_to(waiting: Waiting, result: Result<Outcome, Refusal>) -> Checked<Option<Reply>> {
    Ok(match (waiting, result) {
        (Waiting::Session(peer, is_last), Ok(_)) => is_last.then_some(Reply::Welcome(peer)),
        (Waiting::Session(peer, _), Err(refusal)) => {
            check_valid(&peer.name, &refusal)?;
            Some(Reply::Unknown(peer))
        }
        (_, Err(refusal)) if refusal == in_doubt() => None,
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
