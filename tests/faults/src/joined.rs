//! Faults of a cluster that was made with `--join`, where a server and its NATS node are one machine.

use std::{
    fs,
    time::{Duration, Instant},
};

use orch_harness::{JoinedCluster, kill, leader_among, wait_for, wait_until};
use rustix::process::Signal;

use crate::{
    announce, hold,
    load::Load,
    network::Network,
    plan::{MachineFault, Step},
};

const FEWEST_SERVERS: usize = 3;
const MOST_SERVERS: usize = 5;
const CRASHES_A_JOIN: usize = 4;

pub(crate) struct Machines<'a> {
    pub(crate) cluster: &'a mut JoinedCluster,
    pub(crate) network: &'a Network,
    pub(crate) load: &'a Load,
    pub(crate) start: Instant,
}

impl Machines<'_> {
    /// Waits until the last fault is behind it.
    pub(crate) fn suffer(&mut self, step: &Step<MachineFault>) {
        use MachineFault::*;
        self.cluster.wait_until_whole();
        let (leader, count) = (leader_among(&self.cluster.servers), self.cluster.servers.len());
        let at = match step.fault {
            LoseLeader | FreezeLeader | IsolateLeader | RemoveLeader => leader,
            _ => step.pick % count,
        };
        announce(self.start, step.fault, &self.cluster.servers[at].name);
        match step.fault {
            LoseLeader | LoseAny => {
                self.power_off(at, step);
                self.cluster.servers[at].daemon.spawn();
            }
            FreezeLeader => {
                self.cluster.servers[at].daemon.signal(Signal::STOP);
                self.go_on_without(at, step);
                self.cluster.servers[at].daemon.signal(Signal::CONT);
            }
            IsolateLeader | IsolateAny => {
                self.network.isolate(&self.cluster.servers[at]);
                self.go_on_without(at, step);
                self.network.heal(&self.cluster.servers[at]);
            }
            KillNats => {
                kill(self.cluster.nats_of(&self.cluster.servers[at]).expect("it has a node"));
                self.load.write_through(&self.cluster.servers[at]);
            }
            LoseDisk => {
                self.power_off(at, step);
                fs::remove_dir_all(self.cluster.servers[at].cli.data_dir()).unwrap();
                self.cluster.join_again(at);
            }
            Replace => {
                self.power_off(at, step);
                self.remove(at);
                self.cluster.join();
            }
            JoinTwo => (count..MOST_SERVERS.min(count + 2)).for_each(|_| self.cluster.join()),
            RemoveLeader | RemoveAny => {
                self.remove(at);
                (count - 1..FEWEST_SERVERS).for_each(|_| self.cluster.join());
            }
            Regrow => {
                for last in (1..count).rev() {
                    self.remove(last);
                    self.cluster.wait_until_whole();
                }
                grow_through_crashes(self.cluster, step.pick as u64);
            }
            RotateKey => self.rotate_key(at),
            RotateKeyWithOneAway => {
                self.power_off(at, step);
                self.rotate_key((at + 1) % count);
                self.cluster.servers[at].daemon.spawn();
            }
        }
    }

    fn power_off(&mut self, at: usize, step: &Step<MachineFault>) {
        self.network.power_off(&mut self.cluster.servers[at]);
        self.go_on_without(at, step);
    }

    fn go_on_without(&self, at: usize, step: &Step<MachineFault>) {
        let (servers, began) = (&self.cluster.servers, Instant::now());
        self.load.write_through(&servers[(at + 1) % servers.len()]);
        println!("           writes resumed after {:.2} s", began.elapsed().as_secs_f64());
        hold(step.lasts);
    }

    /// One that is alive stays so until it has left.
    fn remove(&mut self, at: usize) {
        let gone = self.cluster.servers.remove(at);
        wait_for("the removal", || {
            let said = self.cluster.cli().run(&["cluster", "remove", &gone.name]);
            (said.code == 0 || said.stderr.contains("no server named")).then_some(()).ok_or(said)
        });
        wait_until("its node to end", || self.cluster.nats_of(&gone).is_none());
    }

    fn rotate_key(&self, through: usize) {
        let before = self.cluster.nats_logins();
        let server = &self.cluster.servers[through];
        server.cli.eventually(&["cluster", "rotate-key"]);
        wait_until("NATS to have new passwords", || {
            let settings =
                fs::read_to_string(server.cli.data_dir().join("nats/nats.conf")).unwrap();
            before.iter().all(|(_, password)| !settings.contains(password))
        });
    }
}

/// From one server to three. Half of the crashes are of the one that moves the log.
pub(crate) fn grow_through_crashes(cluster: &mut JoinedCluster, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for count in 2..=FEWEST_SERVERS {
        cluster.join();
        for _ in 0..CRASHES_A_JOIN {
            let most_ms = 1 << rng.u32(8..13);
            hold(Duration::from_millis(rng.u64(..most_ms)));
            let daemon =
                &mut cluster.servers[if rng.bool() { 0 } else { rng.usize(1..count) }].daemon;
            daemon.kill();
            daemon.spawn();
        }
        cluster.wait_until_whole();
    }
}
