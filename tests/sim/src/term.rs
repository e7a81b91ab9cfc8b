//! One term around the real [`Leader`]: one append in flight, and no reply before its commit.
//!
//! A term goes on deciding and appending until its server notices that it is over, so frozen and
//! deposed leaders do try to write. What the log cannot fence needs the leader's lease: a host's
//! lease, and a reply that appends nothing.

use std::collections::{BTreeMap, VecDeque};

use orch_core::{
    Actor, Command, Generation, Millis, Name, Outcome, Refusal, RefusalKind, Request, Seq,
    Timestamp, protocol::session::Hello,
};
use orch_projections::{Leader, Settings, clock::Clock};

use super::{
    Checked,
    clocks::WallClock,
    ensure,
    messages::{Ask, Happening, Reply, ServerInput, UPGRADED},
    names::server_name,
    store::{Store, check_invariants},
    timeline::{Alarm, Timeline},
};

/// More than this with nothing new coming in is a livelock.
const MAX_STEPS_IN_A_ROW: u32 = 10_000;

/// Each with the server that asked.
type Replies = Vec<(usize, Reply)>;

pub(super) struct Term {
    pub id: u64,
    pub lease_end: Timestamp,
    server: usize,
    leader: Leader,
    clock: Clock,
    /// The leader's time.
    now: Timestamp,
    wall: WallClock,
    host_lease: Millis,
    /// Its `leader_elected` is committed, so no earlier leader can still declare a host lost.
    established: bool,
    began: Timestamp,
    /// When each host's last hello was taken.
    greeted: BTreeMap<Name, Timestamp>,
    records: usize,
    inbox: VecDeque<(usize, Ask)>,
    /// With the `seq` that follows the record.
    appending: Option<(Seq, Replies)>,
    replies: Replies,
    alarm: Alarm,
}

impl Term {
    pub(super) fn new(
        (server, wall): (usize, WallClock),
        store: &Store,
        settings: &Settings,
        time: &mut Timeline,
    ) -> Term {
        let generation = Generation(time.rng.u32(..));
        let (state, records, reading) = (store.state().clone(), store.records(), wall.read(time));
        let set_back = store.set_back(reading.wall);
        let now = if set_back.is_some() { reading.wall } else { reading.wall.max(state.time()) };
        Term {
            id: time.fresh_id(),
            lease_end: time.now(),
            server,
            leader: Leader::starting(
                state,
                server_name(server),
                generation,
                settings,
                now,
                set_back,
            ),
            clock: Clock::not_before(now, reading),
            now,
            wall,
            host_lease: settings.host_lease(),
            established: false,
            began: time.now(),
            greeted: BTreeMap::new(),
            records,
            inbox: VecDeque::new(),
            appending: None,
            replies: Vec::new(),
            alarm: Alarm::default(),
        }
    }

    pub(super) fn call_the_roll(&mut self) {
        self.leader.call_the_roll();
    }

    pub(super) fn enqueue(&mut self, from: usize, ask: Ask) {
        self.inbox.push_back((from, ask));
    }

    pub(super) fn committed(&mut self, time: &mut Timeline) {
        (self.established, self.records) = (true, self.records + 1);
        self.appending.take().into_iter().for_each(|(seq, replies)| send(seq, replies, time));
    }

    pub(super) fn needs_another_time(&self, store: &Store, time: &Timeline) -> bool {
        let is_in_doubt = self.established && store.set_back(self.wall.read(time).wall).is_some();
        self.clock.is_stepped() || is_in_doubt
    }

    pub(super) fn drive(&mut self, wall: WallClock, time: &mut Timeline) -> Checked {
        (self.wall, self.now) = (wall, self.clock.now(wall.read(time)));
        while !self.leader.is_full()
            && let Some((from, ask)) = self.inbox.pop_front()
        {
            self.take(from, ask, time)?;
        }
        self.run_controllers(time)?;
        if !self.leader.is_full() {
            let wake = Happening::Server(self.server, ServerInput::Wake);
            self.alarm.set(time.now() + self.leader.next_wake().since(self.now), time, wake);
        }
        if self.appending.is_some() {
            return Ok(());
        }
        if self.leader.is_full() {
            time.count("full record");
        }
        let (seq, replies) = (self.leader.state().next_seq(), std::mem::take(&mut self.replies));
        if let Some(batch) = self.leader.seal() {
            self.appending = Some((seq, replies));
            let (term, after_records, batch) = (self.id, self.records, Box::new(batch));
            time.soon(Happening::Server(
                self.server,
                ServerInput::Append { term, after_records, batch, sealed: self.now },
            ));
        } else if time.now() < self.lease_end {
            send(seq, replies, time);
        }
        Ok(())
    }

    fn take(&mut self, from: usize, ask: Ask, time: &mut Timeline) -> Checked {
        match ask {
            Ask::Request(id, request) => {
                let result = self.decide(request)?;
                self.replies.push((from, Reply::Client(id, result)));
            }
            Ask::Announce(server) => {
                let command = Command::JoinServer { server, understands: UPGRADED };
                let request = Request { actor: Actor::LEADER, key: None, command };
                self.decide(request)?.map_err(|refusal| refusal.message)?;
                self.replies.push((from, Reply::Announced));
            }
            Ask::Hello(peer, hello) if self.may_be_overtaken(&hello, peer.opened) => {
                self.replies.push((from, Reply::Unknown(peer)));
            }
            Ask::Hello(peer, Hello { host, info, attempts, .. }) => {
                self.greeted.insert(host.clone(), time.now());
                self.decide_for(&peer.name, Command::JoinHost { host, info, attempts })?;
                self.replies.push((from, Reply::Welcome(peer)));
            }
            Ask::Greet(peer, commands) => {
                commands.into_iter().try_for_each(|it| self.decide_for(&peer.name, it))?;
                self.replies.push((from, Reply::Welcome(peer)));
            }
            Ask::Recalled(..) => {}
            Ask::Heartbeat(peer, sent) => {
                self.leader.is_present(&peer.name);
                if !self.leader.heard(&peer.name, self.now) {
                    send(0, vec![(from, Reply::Unknown(peer))], time);
                } else if self.established && time.now() < self.lease_end {
                    send(0, vec![(from, Reply::Lease(peer, sent, self.host_lease))], time);
                }
            }
            Ask::Reports(peer, reports) => {
                for report in reports {
                    let command = Command::Report { host: peer.name.clone(), report };
                    self.decide_for(&peer.name, command)?;
                }
            }
        }
        Ok(())
    }

    /// As in the real server, a hello changes what is known of its host only if its session began
    /// after the last hello that any leader took.
    fn may_be_overtaken(&self, hello: &Hello, opened: Timestamp) -> bool {
        opened <= *self.greeted.get(&hello.host).unwrap_or(&self.began)
            && self.leader.state().host(&hello.host).is_some_and(|known| known.info != hello.info)
    }

    fn decide(&mut self, request: Request) -> Checked<Result<Outcome, Refusal>> {
        let before = self.leader.state().next_seq();
        let result = self.leader.decide(request, self.now);
        if self.leader.state().next_seq() > before {
            ensure(result.is_ok(), || "a refused command left events".into())?;
            check_invariants(self.leader.state())?;
        }
        Ok(result)
    }

    fn decide_for(&mut self, host: &Name, command: Command) -> Checked {
        match self.decide(Request { actor: Actor::host(host), key: None, command })? {
            Err(refusal) if refusal.kind == RefusalKind::Invalid => {
                Err(format!("host {host} said something invalid: {refusal}"))
            }
            _ => Ok(()),
        }
    }

    fn run_controllers(&mut self, time: &mut Timeline) -> Checked {
        for _ in 0..MAX_STEPS_IN_A_ROW {
            let before = self.leader.state().next_seq();
            if !self.leader.step(self.now) {
                return Ok(());
            }
            if self.leader.state().next_seq() > before {
                check_invariants(self.leader.state())?;
            }
            // A busy server takes commands, and seals records, between any two steps.
            if time.mishap("interrupted controllers", 30) {
                time.soon(Happening::Server(self.server, ServerInput::Wake));
                return Ok(());
            }
        }
        Err("the controllers never come to rest".into())
    }
}

fn send(seq: Seq, replies: Replies, time: &mut Timeline) {
    for (server, reply) in replies {
        time.soon(Happening::Server(server, ServerInput::Reply(seq, reply)));
    }
}
