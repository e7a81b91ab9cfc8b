//! The agents' sessions on one server, fed from that server's copy of the log.

use std::collections::BTreeMap;

use orch_core::{
    Actor, Command, Event, Generation, Millis, Name, Receipt, Refusal, Report, Request, State,
    Timestamp,
    protocol::{feed::FeedUpdate, restore_sync::Recollection, session::Hello},
};
use orch_projections::views::log_loss::Loss;
use orch_replica::{Delivery, Feeds, Greeting, greeting::Step};

use super::rollbacks::Prefix;
use crate::{
    messages::{Ask, Happening, HostInput, Peer},
    timeline::Timeline,
};

struct Session {
    peer: Peer,
    hello: Hello,
    greeting: Greeting,
    /// It has had its first update, and now gets each record's part.
    welcomed: bool,
    has_joined: bool,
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
    pub(crate) fn open(
        &mut self,
        peer: &Peer,
        hello: &Hello,
        copy: &Prefix,
        time: &mut Timeline,
    ) -> Option<Ask> {
        let session = Session {
            peer: peer.clone(),
            hello: hello.clone(),
            greeting: Greeting::new(hello.clone(), false, true),
            welcomed: false,
            has_joined: false,
            early_heartbeat: None,
            last_delivery: time.now(),
        };
        if let Some(old) = self.open.insert(peer.name.clone(), session) {
            hang_up(&old.peer, time);
        }
        self.welcome(peer, copy, time)
    }

    pub(crate) fn has_ended(&self, peer: &Peer) -> bool {
        self.open.get(&peer.name).is_none_or(|own| own.peer.session != peer.session)
    }

    /// False if the session is welcomed, and so its heartbeat can go to the leader.
    pub(crate) fn hold_heartbeat(&mut self, peer: &Peer, sent: Timestamp) -> bool {
        let waiting = self.of(peer).filter(|session| !session.welcomed);
        waiting.map(|session| session.early_heartbeat = Some(sent)).is_some()
    }

    /// True the first time. A real session hears only the answer to its own request.
    pub(crate) fn joins(&mut self, peer: &Peer) -> bool {
        self.of(peer).is_some_and(|it| !std::mem::replace(&mut it.has_joined, true))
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
        let session = self
            .open
            .get_mut(&peer.name)
            .filter(|it| it.peer.session == peer.session && !it.welcomed)?;
        session.greet(&self.feeds, copy, time).inspect_err(|_| hang_up(peer, time)).ok()?
    }

    pub(crate) fn recalled(
        &mut self,
        peer: &Peer,
        page: &[Recollection],
        volumes: &[Report],
        copy: &Prefix,
        time: &mut Timeline,
    ) -> Option<Ask> {
        self.of(peer)?.greeting.recalled(page.into()).ok()?;
        let report = |report: &Report| {
            Request::new(
                Actor::host(&peer.name),
                Command::Report { host: peer.name.clone(), report: report.clone() },
            )
        };
        let mut ask = self.welcome(peer, copy, time)?;
        if let Ask::Greet(_, requests) = &mut ask {
            requests.splice(..0, volumes.iter().map(report));
        }
        Some(ask)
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
        let Delivery { ends_all, ends, updates } = self.feeds.advance(events, &copy.fold.state);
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
    fn greet(
        &mut self,
        feeds: &Feeds,
        copy: &Prefix,
        time: &mut Timeline,
    ) -> Result<Option<Ask>, Refusal> {
        let (state, peer) = (&copy.fold.state, self.peer.clone());
        Ok(match self.greeting.next(state, time.now().max(state.time()))? {
            Step::Examine(hello) => {
                self.greeting.examined(Loss::find(copy, &hello, None));
                return self.greet(feeds, copy, time);
            }
            Step::Join(_) => Some(Ask::Hello(peer, self.hello.clone())),
            Step::BeginGeneration(after) => {
                time.count("loss found");
                let command =
                    Command::BeginGeneration { after, generation: Generation(time.rng.u32(..)) };
                Some(Ask::Greet(peer, vec![Request::new(Actor::LEADER, command)]))
            }
            Step::Ask(question) => {
                self.send(HostInput::Recall { session: peer.session, question }, time);
                None
            }
            Step::Decide(request) => Some(Ask::Greet(peer, vec![request])),
            Step::Attach(generation, cursor) => {
                let update = feeds.first_update(&peer.name, generation, cursor)?;
                self.welcomed = true;
                self.push(update, copy.receipt(), time);
                self.early_heartbeat.map(|sent| Ask::Heartbeat(peer, sent))
            }
        })
    }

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
