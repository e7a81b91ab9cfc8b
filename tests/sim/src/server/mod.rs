//! Servers over one log. Each follows the log into its own copy, serves agents and clients from
//! that copy, and forwards what they ask to whichever holds the leader's lease.

pub(crate) mod clocks;
pub(crate) mod lease;
pub(crate) mod replica;
pub(crate) mod rollbacks;
pub(crate) mod sessions;
pub(crate) mod store;

use std::{collections::VecDeque, time::Duration};

use orch_core::{Generation, Seq, Timestamp};
use orch_projections::Settings;
use orch_record::{Fold, LogError};
use orch_replica::Fitness;

use self::{
    clocks::WallClock,
    lease::LeaseKey,
    replica::{Driver, Input, Surroundings},
    rollbacks::Prefix,
    sessions::{Sessions, hang_up},
    store::Store,
};
use crate::{
    Checked, ensure,
    messages::{Ask, ClientInput, Happening, Reply, ServerInput, UPGRADED},
    names::server_name,
    timeline::Timeline,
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
    copy: Fold,
    sessions: Sessions,
    held: VecDeque<(Seq, Reply)>,
    announced: bool,
    has_heard_a_leader: bool,
    driver: Driver,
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
            let agrees =
                server.process.as_ref().is_some_and(|own| own.copy.state.digest() == digest);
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
            (ServerInput::Append { life, ticket, record, batch, sealed }, _) => {
                let committed = !time.mishap("failed append", 8)
                    && self.store.append(record, &batch, sealed, time)?;
                let failure = LogError::Missing { number: 0 };
                let input = Input::Appended(ticket, committed.then_some(()).ok_or(failure));
                time.soon(Happening::Server(id, ServerInput::Answer { life, input }));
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
        let has_a_leader = self.processes().any(|it| it.driver.replica.term().is_some());
        let Server { process: Some(process), wall, .. } = &mut self.all[id] else { return Ok(()) };
        let leader = self.key.holder.filter(|_| !cut_off);
        process.has_heard_a_leader |= !cut_off && has_a_leader;
        let mut answer = None;
        match input {
            ServerInput::Tick { life } if life == process.life => {
                time.after(TICK_MS, Happening::Server(id, ServerInput::Tick { life }));
                if !process.announced {
                    process.forward(
                        (id, leader),
                        &self.store,
                        Ask::Announce(server_name(id)),
                        time,
                    );
                }
                if !cut_off && !time.is_stormy() {
                    process.follow(&self.store, time)?;
                }
            }
            ServerInput::Answer { life, input } if life == process.life => {
                if let Input::Appended(..) = input {
                    process.follow(&self.store, time)?;
                }
                answer = Some(input);
            }
            ServerInput::CatchUp { life, ticket } if life == process.life => {
                if !cut_off {
                    process.follow(&self.store, time)?;
                }
                answer = Some(Input::CaughtUp(
                    ticket,
                    if cut_off { Fitness::Unfit } else { Fitness::Fit },
                ));
            }
            ServerInput::Follow if cut_off => {
                time.after(TICK_MS, Happening::Server(id, ServerInput::Follow))
            }
            ServerInput::Follow => process.follow(&self.store, time)?,
            ServerInput::Ask(ask) => process.forward((id, leader), &self.store, ask, time),
            ServerInput::Forwarded { from, ask }
                if (from == id || !cut_off) && process.driver.replica.holds_the_lease() =>
            {
                process.driver.enqueue(from, ask)
            }
            ServerInput::Reply(seq, reply) => process.held.push_back((seq, reply)),
            _ => {}
        }
        process.pass_on_replies(id, &self.store, time);
        let around = Surroundings {
            clocks: wall.read(time),
            copy: &process.copy,
            store: &self.store,
            is_cold: !process.has_heard_a_leader && !process.sessions.has_welcomed_any(),
            is_cut_off: cut_off,
            generation: Generation(time.rng.u32(..)),
        };
        process.driver.drive(answer, &around, &mut self.key, time)?;
        self.check_one_tenure(time)
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.all.iter().flat_map(|it| &it.process)
    }

    fn check_one_tenure(&self, time: &Timeline) -> Checked {
        let uptime = Duration::from_millis(time.now().0);
        let holding = self.processes().filter_map(|it| it.driver.replica.tenure().holds_at(uptime));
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
        let (held, announced, has_heard_a_leader) = Default::default();
        let (copy, driver) = (store.recover()?, Driver::new(id, life, settings));
        let sessions = Sessions::new(copy.state.clone());
        Ok(Process { life, copy, sessions, held, announced, has_heard_a_leader, driver })
    }

    fn follow(&mut self, store: &Store, time: &mut Timeline) -> Checked {
        while let Some((head, events)) = store.record(self.copy.head.records as usize) {
            for event in events {
                self.copy.apply(head.time, event).map_err(|error| error.to_string())?;
            }
            self.copy.head = head;
            self.sessions.deliver(events, &Prefix { store, fold: &self.copy }, time);
        }
        Ok(())
    }

    fn forward(
        &mut self,
        (id, leader): (usize, Option<usize>),
        store: &Store,
        ask: Ask,
        time: &mut Timeline,
    ) {
        if let Ask::Heartbeat(peer, _) | Ask::Reports(peer, _) = &ask
            && self.sessions.has_ended(peer)
        {
            return hang_up(peer, time);
        }
        let copy = Prefix { store, fold: &self.copy };
        let next = match &ask {
            Ask::Hello(peer, hello) => self.sessions.open(peer, hello, &copy, time),
            Ask::Recalled(peer, page, volumes) => {
                self.sessions.recalled(peer, page, volumes, &copy, time)
            }
            Ask::Heartbeat(peer, sent) if self.sessions.hold_heartbeat(peer, *sent) => None,
            _ => Some(ask),
        };
        match (next, leader) {
            (Some(ask), _) if self.driver.replica.holds_the_lease() => self.driver.enqueue(id, ask),
            (Some(ask), Some(leader)) => {
                time.soon(Happening::Server(leader, ServerInput::Forwarded { from: id, ask }));
            }
            _ => {}
        }
    }

    fn pass_on_replies(&mut self, server: usize, store: &Store, time: &mut Timeline) {
        for (seq, reply) in std::mem::take(&mut self.held) {
            match reply {
                reply if seq > self.copy.head.next_seq => self.held.push_back((seq, reply)),
                Reply::Client(..) if time.mishap("lost acknowledgement", 60) => {}
                Reply::Client(id, result) => {
                    time.soon(Happening::Client(ClientInput::Reply(id, result)));
                }
                Reply::Joined(peer) if !self.sessions.joins(&peer) => {}
                Reply::Welcome(peer) | Reply::Joined(peer) => {
                    let copy = Prefix { store, fold: &self.copy };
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
