//! Faults of a cluster that was made with `--join`, where a server and its NATS node are one machine.

use std::{fs, time::Instant};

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
