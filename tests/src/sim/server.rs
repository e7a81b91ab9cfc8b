//! A server around the real [`Leader`]: one append in flight, and no reply before its commit.

use std::collections::BTreeMap;

use orch_core::{
    Actor, Command, Fact, Generation, Name, Outcome, Refusal, RefusalKind, Report, Request, Seq,
    State, Timestamp,
    link::Hello,
    slice::{Cursor, SliceUpdate},
};
use orch_projections::{Batch, Leader, Settings, slices};

use super::{
    Checked, agent, clients, ensure,
    store::{Store, check_invariants},
    timeline::{Alarm, Happening, Timeline},
};

/// More than this with nothing new coming in is a livelock.
const MAX_STEPS_IN_A_ROW: u32 = 10_000;

/// The agent's end of a session.
#[derive(Clone)]
pub(super) struct Peer {
    pub host: usize,
    pub name: Name,
    pub session: u64,
}

pub(super) enum Input {
    Start,
    Wake,
    Appended { term: u64 },
    Request(usize, Request),
    Hello(Peer, Hello),
    Heartbeat(Peer),
    Reports(Peer, Vec<Report>),
}

enum Reply {
    Client(usize, Result<Outcome, Refusal>),
    Welcome(Peer, Option<Cursor>),
}

struct Session {
    peer: Peer,
    /// It has had its first update, and now gets each record's part.
    welcomed: bool,
    last_delivery: Timestamp,
}

struct Term {
    id: u64,
    leader: Leader,
    appending: Option<(Batch, Vec<Reply>)>,
    replies: Vec<Reply>,
}

pub(super) struct Server {
    pub store: Store,
    settings: Settings,
    term: Option<Term>,
    sessions: BTreeMap<Name, Session>,
    /// Each record's updates since the server started, by its first `seq`.
    routed: BTreeMap<Seq, BTreeMap<Name, SliceUpdate>>,
    alarm: Alarm,
}

impl Server {
    pub(super) fn new(time: &mut Timeline) -> Server {
        time.within(1000, Happening::Server(Input::Start));
        let settings = Settings { max_finished_jobs: time.pick(&[1, 100]), ..Settings::default() };
        let (store, sessions, routed, alarm) = Default::default();
        Server { store, settings, term: None, sessions, routed, alarm }
    }

    /// Loses all that is pending. The append in flight may have reached the log.
    pub(super) fn crash(&mut self, time: &mut Timeline) -> Checked {
        let Some(term) = self.term.take() else { return Ok(()) };
        if let Some((batch, _)) = term.appending.filter(|_| time.rng.bool()) {
            self.store.append(&batch, time)?;
        }
        std::mem::take(&mut self.sessions)
            .values()
            .for_each(|session| hang_up(&session.peer, time));
        self.routed.clear();
        let downtime = time.pick(&[10, 2000, 20_000]);
        time.within(downtime, Happening::Server(Input::Start));
        Ok(())
    }

    fn elect(&mut self, state: State, time: &mut Timeline) {
        let (name, generation) = (Name::DEFAULT, Generation(time.rng.u32(..)));
        let leader = Leader::new(state, name, generation, &self.settings, time.now());
        self.term =
            Some(Term { id: time.fresh_id(), leader, appending: None, replies: Vec::new() });
    }

    pub(super) fn handle(&mut self, input: Input, time: &mut Timeline) -> Checked {
        match (input, &mut self.term) {
            (Input::Start, _) => self.elect(self.store.recover()?, time),
            (Input::Hello(peer, _) | Input::Heartbeat(peer), None) => hang_up(&peer, time),
            (_, None) | (Input::Wake, _) => {}
            (Input::Appended { term }, Some(current)) if term != current.id => {}
            (Input::Appended { .. }, Some(_)) => self.finish_append(time)?,
            (Input::Request(id, request), Some(term)) => {
                let result = term.decide(request, time)?;
                term.replies.push(Reply::Client(id, result));
            }
            (Input::Hello(peer, Hello { host, info, attempts, cursor }), Some(term)) => {
                term.decide_for(&peer, Command::JoinHost { host, info, attempts }, time)?;
                term.replies.push(Reply::Welcome(peer.clone(), cursor));
                // Even a stale hello takes the host's session, so the agent corrects it in the next.
                let name = peer.name.clone();
                self.close_sessions(time, |old| old.peer.name == name);
                self.sessions
                    .insert(name, Session { peer, welcomed: false, last_delivery: time.now() });
            }
            (Input::Heartbeat(peer), Some(term)) => {
                let known = self.sessions.get(&peer.name).is_some_and(|own| own.is_of(&peer));
                if !known || !term.leader.heard(&peer.name, time.now()) {
                    hang_up(&peer, time);
                }
            }
            (Input::Reports(peer, reports), Some(term)) => {
                for report in reports {
                    term.decide_for(
                        &peer,
                        Command::Report { host: peer.name.clone(), report },
                        time,
                    )?;
                }
            }
        }
        self.drive(time)
    }

    fn drive(&mut self, time: &mut Timeline) -> Checked {
        let Some(term) = &mut self.term else { return Ok(()) };
        term.run_controllers(time)?;
        self.alarm.set(term.leader.next_wake(), time, Happening::Server(Input::Wake));
        if term.appending.is_some() {
            return Ok(());
        }
        let replies = std::mem::take(&mut term.replies);
        if let Some(batch) = term.leader.seal() {
            term.appending = Some((batch, replies));
            time.soon(Happening::Server(Input::Appended { term: term.id }));
        } else {
            self.send(replies, time);
        }
        Ok(())
    }

    fn finish_append(&mut self, time: &mut Timeline) -> Checked {
        if time.mishap("leader crash during an append", 3) {
            return self.crash(time);
        }
        let appending = self.term.as_mut().and_then(|term| term.appending.take());
        let Some((batch, replies)) = appending else { return Ok(()) };
        if time.mishap("failed append", 8) {
            self.close_sessions(time, |session| !session.welcomed);
            self.elect(self.store.state().clone(), time);
            return Ok(());
        }
        let updates = slices::route(self.store.state(), &batch.events, &batch.state);
        self.routed.insert(self.store.state().next_seq(), updates.clone());
        self.store.append(&batch, time)?;
        for event in &batch.events {
            if let Fact::HostLost(lost) = &event.fact {
                self.close_sessions(time, |session| session.peer.name == lost.host);
            }
        }
        for (host, update) in updates {
            if let Some(session) = self.sessions.get_mut(&host).filter(|session| session.welcomed) {
                session.push(update, time);
            }
        }
        self.send(replies, time);
        Ok(())
    }

    /// All that a host missed, as one update. One that has joined since needs its whole slice.
    fn missed(&self, host: &Name, cursor: Cursor) -> Option<SliceUpdate> {
        let state = self.store.state();
        let resumes =
            self.routed.contains_key(&cursor.next_seq) || cursor.next_seq == state.next_seq();
        let mut merged = slices::unchanged(state);
        for update in
            self.routed.range(cursor.next_seq..).filter_map(|(_, updates)| updates.get(host))
        {
            merged.specs.extend(update.specs.clone());
            merged.events.extend(update.events.iter().cloned());
        }
        (resumes && state.host(host)?.state_seq < cursor.next_seq).then_some(merged)
    }

    fn close_sessions(&mut self, time: &mut Timeline, which: impl Fn(&Session) -> bool) {
        let closed = self.sessions.extract_if(.., |_, session| which(session));
        closed.for_each(|(_, session)| hang_up(&session.peer, time));
    }

    fn send(&mut self, replies: Vec<Reply>, time: &mut Timeline) {
        for reply in replies {
            match reply {
                Reply::Client(..) if time.mishap("lost acknowledgement", 60) => {}
                Reply::Client(id, result) => {
                    time.soon(Happening::Client(clients::Input::Reply(id, result)));
                }
                Reply::Welcome(peer, cursor) => {
                    let missed = cursor.and_then(|cursor| self.missed(&peer.name, cursor));
                    let update =
                        missed.unwrap_or_else(|| slices::whole(self.store.state(), &peer.name));
                    if let Some(session) =
                        self.sessions.get_mut(&peer.name).filter(|own| own.is_of(&peer))
                    {
                        session.welcomed = true;
                        session.push(update, time);
                    }
                }
            }
        }
    }
}

impl Term {
    fn decide(&mut self, request: Request, time: &Timeline) -> Checked<Result<Outcome, Refusal>> {
        let before = self.leader.state().next_seq();
        let result = self.leader.decide(request, time.now());
        if self.leader.state().next_seq() > before {
            ensure(result.is_ok(), || "a refused command left events".into())?;
            check_invariants(self.leader.state())?;
        }
        Ok(result)
    }

    fn decide_for(&mut self, peer: &Peer, command: Command, time: &Timeline) -> Checked {
        match self.decide(Request { actor: Actor::host(&peer.name), key: None, command }, time)? {
            Err(refusal) if refusal.kind == RefusalKind::Invalid => {
                Err(format!("host {} said something invalid: {refusal}", peer.name))
            }
            _ => Ok(()),
        }
    }

    fn run_controllers(&mut self, time: &mut Timeline) -> Checked {
        for _ in 0..MAX_STEPS_IN_A_ROW {
            let before = self.leader.state().next_seq();
            if !self.leader.step(time.now()) {
                return Ok(());
            }
            if self.leader.state().next_seq() > before {
                check_invariants(self.leader.state())?;
            }
            // A busy server takes commands, and seals records, between any two steps.
            if time.mishap("interrupted controllers", 30) {
                time.soon(Happening::Server(Input::Wake));
                return Ok(());
            }
        }
        Err("the controllers never come to rest".into())
    }
}

impl Session {
    fn is_of(&self, peer: &Peer) -> bool {
        self.peer.session == peer.session
    }

    fn push(&mut self, update: SliceUpdate, time: &mut Timeline) {
        let input = agent::Input::Update { session: self.peer.session, update };
        time.in_order(&mut self.last_delivery, Happening::Host(self.peer.host, input));
    }
}

fn hang_up(peer: &Peer, time: &mut Timeline) {
    time.soon(Happening::Host(peer.host, agent::Input::Closed { session: peer.session }));
}
