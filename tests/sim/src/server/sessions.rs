//! The agents' sessions on one server, fed from that server's copy of the log.

use std::collections::BTreeMap;

use orch_core::{
    Event, HostState, Millis, Name, Receipt, State, Timestamp,
    protocol::{feed::FeedUpdate, restore_sync::Recollection, session::Hello},
};
use orch_replica::{Delivery, Feeds};

use super::rollbacks::{Greeting, Prefix, Step};
use crate::{
    messages::{Ask, Happening, HostInput, Peer},
    timeline::Timeline,
};

struct Session {
    peer: Peer,
    greeting: Greeting,
    /// It has had its first update, and now gets each record's part.
    welcomed: bool,
    /// When the last heartbeat that waits for the welcome was sent.
    early_heartbeat: Option<Timestamp>,
    last_delivery: Timestamp,
}

pub(crate) struct Sessions {
    open: BTreeMap<Name, Session>,
    feeds: Feeds,
}

impl Sessions {
    pub(crate) fn new(state: State) -> Self {
        Sessions { open: BTreeMap::new(), feeds: Feeds::new(state) }
    }

    /// Even a stale hello takes the host's session on this server.
    pub(crate) fn open(&mut self, peer: &Peer, hello: &Hello, time: &mut Timeline) {
        let session = Session {
            peer: peer.clone(),
            greeting: Greeting::new(hello),
            welcomed: false,
            early_heartbeat: None,
            last_delivery: time.now(),
        };
        if let Some(old) = self.open.insert(peer.name.clone(), session) {
            hang_up(&old.peer, time);
        }
    }

    pub(crate) fn has_ended(&self, peer: &Peer) -> bool {
        self.open.get(&peer.name).is_none_or(|own| own.peer.session != peer.session)
    }

    /// False if the session is welcomed, and so its heartbeat can go to the leader.
    pub(crate) fn hold_heartbeat(&mut self, peer: &Peer, sent: Timestamp) -> bool {
        let waiting = self.of(peer).filter(|session| !session.welcomed);
        waiting.map(|session| session.early_heartbeat = Some(sent)).is_some()
    }

    fn of(&mut self, peer: &Peer) -> Option<&mut Session> {
        self.open.get_mut(&peer.name).filter(|own| own.peer.session == peer.session)
    }

    pub(crate) fn close_all(&mut self, time: &mut Timeline) {
        std::mem::take(&mut self.open).values().for_each(|session| hang_up(&session.peer, time));
    }

    pub(crate) fn has_welcomed_any(&self) -> bool {
        self.open.values().any(|session| session.welcomed)
    }

    /// Takes the next step towards the first update, and gives what the leader is to be asked. In
    /// the end that is the heartbeat that was held.
    pub(crate) fn welcome(
        &mut self,
        peer: &Peer,
        copy: &Prefix,
        time: &mut Timeline,
    ) -> Option<Ask> {
        let state = copy.state;
        if state.host(&peer.name).is_none_or(|host| host.state == HostState::Lost) {
            hang_up(peer, time);
            return None;
        }
        let session = self.of(peer).filter(|session| !session.welcomed)?;
        let cursor = match session.greeting.next(copy, time) {
            Step::Attach(cursor) => cursor,
            Step::Decide(command) => return Some(Ask::Greet(peer.clone(), vec![command])),
            Step::Ask(question) => {
                session.send(HostInput::Recall { session: peer.session, question }, time);
                return None;
            }
            Step::HangUp => {
                hang_up(peer, time);
                return None;
            }
        };
        let update = self.feeds.first_update(&peer.name, state.generation(), cursor).ok()?;
        let session = self.of(peer)?;
        session.welcomed = true;
        session.push(update, copy.receipt(), time);
        session.early_heartbeat.map(|sent| Ask::Heartbeat(peer.clone(), sent))
    }

    pub(crate) fn recalled(
        &mut self,
        peer: &Peer,
        page: Vec<Recollection>,
        volumes: &[orch_core::Report],
    ) -> Option<Ask> {
        Some(Ask::Greet(peer.clone(), self.of(peer)?.greeting.commands(page, volumes)))
    }

    /// It does not wait for the copy, so it can overtake any update.
    pub(crate) fn grant(
        &mut self,
        peer: &Peer,
        sent: Timestamp,
        duration: Millis,
        time: &mut Timeline,
    ) {
        if let Some(session) = self.of(peer) {
            session.send(HostInput::Lease { session: peer.session, sent, duration }, time);
        }
    }

    pub(crate) fn deliver(&mut self, events: &[Event], copy: &Prefix, time: &mut Timeline) {
        let Delivery { ends_all, ends, updates } = self.feeds.advance(events, copy.state);
        let has_ended =
            |host: &Name, it: &mut Session| it.welcomed && (ends_all || ends.contains(host));
        self.open.extract_if(.., has_ended).for_each(|(_, old)| hang_up(&old.peer, time));
        for (host, update) in updates {
            if let Some(session) = self.open.get_mut(&host).filter(|session| session.welcomed) {
                session.push(update, copy.receipt(), time);
            }
        }
    }
}

impl Session {
    fn push(&mut self, update: FeedUpdate, receipt: Option<Receipt>, time: &mut Timeline) {
        let update = FeedUpdate { receipt, ..update };
        self.send(HostInput::Update { session: self.peer.session, update }, time);
    }

    fn send(&mut self, input: HostInput, time: &mut Timeline) {
        time.in_order(&mut self.last_delivery, Happening::Host(self.peer.host, input));
    }
}

pub(crate) fn hang_up(peer: &Peer, time: &mut Timeline) {
    time.soon(Happening::Host(peer.host, HostInput::Closed { session: peer.session }));
}
