//! Servers over one log. Each follows the log into its own copy, serves agents and clients from
//! that copy, and forwards what they ask to whichever holds the leader's lease.

pub(crate) mod clocks;
pub(crate) mod leadership;
pub(crate) mod lease;
pub(crate) mod rollbacks;
pub(crate) mod sessions;
pub(crate) mod store;

use std::collections::VecDeque;

use orch_core::{Generation, Seq, State, Timestamp};
use orch_projections::Settings;
use orch_record::Fold;
use orch_replica::{Beginning, Election, Now, Term, election::Role};

use super::{
    Checked, ensure,
    messages::{Ask, ClientInput, Happening, Reply, ServerInput, UPGRADED},
    names::server_name,
    server::{
        clocks::WallClock,
        rollbacks::Prefix,
        sessions::{Sessions, hang_up},
        store::Store,
    },
    timeline::Timeline,
};
use crate::server::{
    leadership::Leadership,
    lease::{Caller, LeaseKey, uptime},
};

const TICK_MS: u64 = 1000;

/// What the servers share, which in a real cluster is NATS.
pub(crate) struct Servers {
    pub store: Store,
    pub all: Vec<Server>,
    pub settings: Settings,
    key: LeaseKey,
}

#[derive(Default)]
pub(crate) struct Server {
    pub frozen_until: Timestamp,
    /// From the log, and so from the other servers. Agents and clients still reach it.
    pub cut_off_until: Timestamp,
    pub wall: WallClock,
    process: Option<Process>,
}

struct Process {
    life: u64,
    copy: State,
    records: usize,
    sessions: Sessions,
    held: VecDeque<(Seq, Reply)>,
    announced: bool,
    has_heard_a_leader: bool,
    caller: Caller,
    leading: Option<Leadership>,
}

impl Servers {
    pub(crate) fn new(count: usize, time: &mut Timeline) -> Servers {
        (0..count).for_each(|id| time.within(1000, Happening::Server(id, ServerInput::Start)));
        let max_finished_jobs = time.pick(&[1, 100]);
        Servers {
            store: Store::default(),
            all: (0..count).map(|_| Server::default()).collect(),
            settings: Settings {
                max_finished_jobs,
                max_retired_jobs: 2,
                understands: UPGRADED,
                ..Settings::default()
            },
            key: LeaseKey::default(),
        }
    }

    /// The leader more often than not.
    pub(crate) fn victim(&self, time: &mut Timeline) -> usize {
        let any = time.rng.usize(..self.all.len());
        self.key.holder.filter(|_| time.rng.bool()).unwrap_or(any)
    }

    /// Loses all that is pending. The append in flight may still reach the log.
    pub(crate) fn crash(&mut self, id: usize, time: &mut Timeline) {
        if let Some(mut process) = self.all[id].process.take() {
            process.sessions.close_all(time);
            let downtime = time.pick(&[10, 2000, 20_000]);
            time.within(downtime, Happening::Server(id, ServerInput::Start));
        }
    }

    pub(crate) fn check_one_digest(&self) -> Checked {
        let digest = self.store.state().digest();
        self.all.iter().enumerate().try_for_each(|(id, server)| {
            let agrees = server.process.as_ref().is_some_and(|own| own.copy.digest() == digest);
            ensure(agrees, || format!("server {id} does not have the log's digest"))
        })
    }

    pub(crate) fn handle(&mut self, id: usize, input: ServerInput, time: &mut Timeline) -> Checked {
        let Server { frozen_until, cut_off_until, process, .. } = &mut self.all[id];
        let cut_off = time.now() < *cut_off_until;
        match (input, process) {
            (input @ ServerInput::Append { .. }, _) if cut_off => {
                time.at(*cut_off_until, Happening::Server(id, input));
            }
            (ServerInput::Append { term, record, batch, sealed }, _) => {
                let committed = !time.mishap("failed append", 8)
                    && self.store.append(record, &batch, sealed, time)?;
                time.soon(Happening::Server(id, ServerInput::Appended { term, committed }));
                for other in (0..self.all.len()).filter(|other| committed && *other != id) {
                    let lag = if time.mishap("lagging follower", 30) { 20_000 } else { 5 };
                    time.within(lag, Happening::Server(other, ServerInput::Follow));
                }
                if time.mishap("leader crash during an append", 3) {
                    self.crash(id, time);
                }
            }
            (ServerInput::LateLeaseCall(request), _) if !cut_off => {
                drop(self.key.serve(id, request))
            }
            (input, _) if time.now() < *frozen_until => {
                time.at(*frozen_until, Happening::Server(id, input));
            }
            (ServerInput::Start, process) => {
                *process = Some(Process::start(id, &self.store, &self.settings, time)?)
            }
            (ServerInput::Ask(Ask::Hello(peer, _) | Ask::Heartbeat(peer, _)), None) => {
                hang_up(&peer, time);
            }
            (_, None) => {}
            (input, Some(_)) => self.handle_running(id, input, cut_off, time)?,
        }
        Ok(())
    }

    fn handle_running(
        &mut self,
        id: usize,
        input: ServerInput,
        cut_off: bool,
        time: &mut Timeline,
    ) -> Checked {
        let has_a_leader = self.processes().any(|it| it.leading.is_some());
        let Server { process: Some(process), wall, .. } = &mut self.all[id] else { return Ok(()) };
        let leader = self.key.holder.filter(|_| !cut_off);
        process.has_heard_a_leader |= !cut_off && has_a_leader;
        let now = |process: &Process, time: &Timeline| Now {
            clocks: wall.read(time),
            tenure: process.caller.election.tenure(),
        };
        match input {
            ServerInput::Tick { life } if life == process.life => {
                time.after(TICK_MS, Happening::Server(id, ServerInput::Tick { life }));
                if !process.announced {
                    process.forward(id, leader, Ask::Announce(server_name(id)), time);
                }
                if !cut_off && !time.is_stormy() {
                    process.follow(&self.store, time)?;
                }
            }
            ServerInput::LeaseDue { call } if call == process.caller.call => {
                process.caller.send(&mut self.key, cut_off, time);
                return Ok(());
            }
            ServerInput::LeaseAnswer { call, sent, answer } if call == process.caller.call => {
                process.caller.election.answered(sent, answer, uptime(time));
                process.caller.election.take(uptime(time));
                process.caller.schedule(time);
                let (now, role) = (now(process, time), process.caller.election.role());
                match (role, &process.leading) {
                    (Role::Holding, None) if cut_off => process.resign(time),
                    (Role::Holding, None) => {
                        process.lead(now, &self.store, &self.settings, time)?
                    }
                    (Role::Holding, Some(_)) => return self.check_one_tenure(time),
                    _ => process.leading = None,
                }
            }
            ServerInput::Follow if cut_off => {
                time.after(TICK_MS, Happening::Server(id, ServerInput::Follow))
            }
            ServerInput::Follow => process.follow(&self.store, time)?,
            ServerInput::Appended { term, committed } => {
                process.follow(&self.store, time)?;
                let now = now(process, time);
                match process.leading.as_mut().filter(|own| own.id == term) {
                    Some(own) if committed => own.term.committed(now),
                    Some(_) => process.resign(time),
                    None => {}
                }
            }
            ServerInput::Ask(ask) => process.forward(id, leader, ask, time),
            ServerInput::Forwarded { from, ask } if from == id || !cut_off => {
                process.leading.iter_mut().for_each(|own| own.enqueue(from, ask.clone()));
            }
            ServerInput::Reply(seq, reply) => process.held.push_back((seq, reply)),
            _ => {}
        }
        process.pass_on_replies(id, &self.store, time);
        let now = now(process, time);
        if let Some(own) = &mut process.leading {
            own.drive(now, &self.store, time)?;
        }
        // With a sound clock it keeps the lease, and begins another term.
        if process
            .leading
            .take_if(|it| it.term.is_over())
            .is_some_and(|it| it.term.is_clock_stepped())
        {
            process.resign(time);
        }
        Ok(())
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.all.iter().flat_map(|it| &it.process)
    }

    fn check_one_tenure(&self, time: &Timeline) -> Checked {
        let holding =
            self.processes().filter_map(|it| it.caller.election.tenure().holds_at(uptime(time)));
        ensure(holding.count() <= 1, || "two servers have tenure at once".into())
    }
}

impl Process {
    fn start(
        id: usize,
        store: &Store,
        settings: &Settings,
        time: &mut Timeline,
    ) -> Checked<Process> {
        let life = time.fresh_id();
        time.after(0, Happening::Server(id, ServerInput::Tick { life }));
        let election = Election::new(life, server_name(id), settings.host_timeout);
        let mut caller = Caller { election, server: id, call: 0 };
        caller.schedule(time);
        let (held, announced, has_heard_a_leader, leading) = Default::default();
        let (copy, records) = (store.recover()?, store.records());
        let sessions = Sessions::new(copy.clone());
        Ok(Process {
            life,
            copy,
            records,
            sessions,
            held,
            announced,
            has_heard_a_leader,
            caller,
            leading,
        })
    }

    fn lead(
        &mut self,
        now: Now,
        store: &Store,
        settings: &Settings,
        time: &mut Timeline,
    ) -> Checked {
        self.follow(store, time)?;
        if now.tenure.holds_at(now.clocks.uptime).is_none() {
            self.resign(time);
            return Ok(());
        }
        let beginning = Beginning {
            committed: Fold { head: store.head(), state: self.copy.clone() },
            server: server_name(self.caller.server),
            generation: Generation(time.rng.u32(..)),
            settings,
            set_back: store.set_back(now.clocks.wall),
            host_grace: self.caller.election.inherited_grace(now.clocks.uptime),
            has_rivals: true,
            is_cold: !self.has_heard_a_leader && !self.sessions.has_welcomed_any(),
        };
        self.leading = Some(Leadership::new(self.caller.server, Term::begin(beginning, now), time));
        Ok(())
    }

    fn resign(&mut self, time: &mut Timeline) {
        self.leading = None;
        self.caller.election.resign(uptime(time));
        self.caller.schedule(time);
    }

    fn follow(&mut self, store: &Store, time: &mut Timeline) -> Checked {
        while let Some((at, events)) = store.record(self.records) {
            for event in events {
                self.copy.apply(at, event).map_err(|error| error.to_string())?;
            }
            self.records += 1;
            let copy = Prefix { store, records: self.records, state: &self.copy };
            self.sessions.deliver(events, &copy, time);
        }
        Ok(())
    }

    fn forward(&mut self, id: usize, leader: Option<usize>, ask: Ask, time: &mut Timeline) {
        if let Ask::Heartbeat(peer, _) | Ask::Reports(peer, _) = &ask
            && self.sessions.has_ended(peer)
        {
            return hang_up(peer, time);
        }
        match &ask {
            Ask::Hello(peer, hello) => self.sessions.open(peer, hello, time),
            Ask::Recalled(peer, page, volumes) => {
                let greet = self.sessions.recalled(peer, page.clone(), volumes);
                return greet.into_iter().for_each(|ask| self.forward(id, leader, ask, time));
            }
            Ask::Heartbeat(peer, sent) if self.sessions.hold_heartbeat(peer, *sent) => return,
            _ => {}
        }
        match (leader, &mut self.leading) {
            (_, Some(term)) => term.enqueue(id, ask),
            (Some(leader), None) => {
                time.soon(Happening::Server(leader, ServerInput::Forwarded { from: id, ask }));
            }
            (None, None) => {}
        }
    }

    fn pass_on_replies(&mut self, server: usize, store: &Store, time: &mut Timeline) {
        for (seq, reply) in std::mem::take(&mut self.held) {
            match reply {
                reply if seq > self.copy.next_seq() => self.held.push_back((seq, reply)),
                Reply::Client(..) if time.mishap("lost acknowledgement", 60) => {}
                Reply::Client(id, result) => {
                    time.soon(Happening::Client(ClientInput::Reply(id, result)));
                }
                Reply::Welcome(peer) => {
                    let copy = Prefix { store, records: self.records, state: &self.copy };
                    if let Some(ask) = self.sessions.welcome(&peer, &copy, time) {
                        time.after(0, Happening::Server(server, ServerInput::Ask(ask)));
                    }
                }
                Reply::Lease(peer, sent, duration) => {
                    self.sessions.grant(&peer, sent, duration, time);
                }
                Reply::Unknown(peer) => hang_up(&peer, time),
                Reply::Announced => self.announced = true,
            }
        }
    }
}
