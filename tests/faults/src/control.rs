//! Faults of servers and NATS nodes.

use std::{
    fs,
    time::{Duration, Instant},
};

use orch_harness::{Member, Streams, leader_among, wait_for};
use rustix::process::Signal;

use crate::{
    announce, hold,
    load::Load,
    network::Network,
    plan::{ControlFault, Step},
};

/// From a fault of the leader until another server had acknowledged a new write.
pub(crate) struct Pause {
    pub(crate) after: ControlFault,
    pub(crate) took: Duration,
}

pub(crate) struct ControlPlane<'a> {
    pub(crate) servers: &'a mut [Member],
    pub(crate) nats: &'a mut [Member],
    pub(crate) network: &'a Network,
    pub(crate) load: &'a Load,
    pub(crate) log: &'a Streams,
    pub(crate) start: Instant,
}

impl ControlPlane<'_> {
    /// Waits until the last fault is behind it, so that a pause is this fault's alone.
    pub(crate) fn suffer(&mut self, step: &Step<ControlFault>) -> Option<Pause> {
        use ControlFault::*;
        let nats_leader = self.wait_for_whole_nats();
        self.servers.iter().for_each(|server| self.load.write_through(server));
        let leader = leader_among(self.servers);
        let other_than = |one: usize| (one + 1 + step.pick % 2) % 3;
        match step.fault {
            KillLeader | FreezeLeader | CutLeaderFromNats | LoseLeadersDisk => {
                let took = self.hit_server(step.fault, leader, other_than(leader), Duration::ZERO);
                println!("           writes resumed after {:.2} s", took.as_secs_f64());
                return Some(Pause { after: step.fault, took });
            }
            KillFollower | IsolateFollower | LoseFollowersDisk => {
                self.hit_server(step.fault, other_than(leader), leader, step.lasts);
            }
            KillNats | IsolateNats => self.hit_nats(step, other_than(nats_leader), leader),
            KillNatsLeader | IsolateNatsLeader => self.hit_nats(step, nats_leader, leader),
        }
        None
    }

    /// The fault lasts until `survivor` has taken a write. Returns how long that took.
    fn hit_server(
        &mut self,
        fault: ControlFault,
        victim: usize,
        survivor: usize,
        at_least: Duration,
    ) -> Duration {
        use ControlFault::*;
        let [victim, survivor] = self.servers.get_disjoint_mut([victim, survivor]).unwrap();
        announce(self.start, fault, &victim.name);
        let began = Instant::now();
        match fault {
            FreezeLeader => victim.daemon.signal(Signal::STOP),
            CutLeaderFromNats => self.network.cut(victim, self.nats),
            IsolateFollower => self.network.isolate(victim),
            _ => victim.daemon.kill(),
        }
        self.load.write_through(survivor);
        let took = began.elapsed();
        hold(at_least.saturating_sub(took));
        match fault {
            FreezeLeader => victim.daemon.signal(Signal::CONT),
            CutLeaderFromNats | IsolateFollower => self.network.heal(victim),
            LoseLeadersDisk | LoseFollowersDisk => {
                fs::remove_dir_all(victim.cli.data_dir()).unwrap();
                victim.daemon.spawn();
            }
            _ => victim.daemon.spawn(),
        }
        took
    }

    /// The fault lasts until the other two nodes have taken a write.
    fn hit_nats(&mut self, step: &Step<ControlFault>, victim: usize, server: usize) {
        let victim = &mut self.nats[victim];
        announce(self.start, step.fault, &victim.name);
        let is_kill = matches!(step.fault, ControlFault::KillNats | ControlFault::KillNatsLeader);
        if is_kill {
            victim.daemon.kill()
        } else {
            self.network.isolate(victim)
        }
        hold(step.lasts);
        self.load.write_through(&self.servers[server]);
        if is_kill { victim.daemon.spawn() } else { self.network.heal(victim) }
    }

    /// Returns the position of the node that leads the log's stream.
    fn wait_for_whole_nats(&self) -> usize {
        let leader = wait_for("every replica in NATS to be up to date", || {
            self.log.leader_of_whole("KV_ORCH_LEASE")?;
            self.log.leader_of_whole("ORCH_LOG")
        });
        self.nats.iter().position(|node| node.name == leader).expect("it is one of the nodes")
    }
}
