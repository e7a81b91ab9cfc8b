//! Faults that strike from outside. Those of single operations, such as a failed append or a
//! duplicated report, are [mishaps](Timeline::mishap) where the operation is.

use orch_core::{Millis, Timestamp};
use orch_reconciler::{DYNAMIC_PORTS, run::RunEnd};

use super::{
    World,
    agent::Host,
    messages::{Happening, HostInput},
    server::Servers,
    timeline::Timeline,
    workload::STATIC_PORTS,
};

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// Strikes one server, most often the leader.
    Server(fn(&mut Servers, usize, &mut Timeline)),
    /// Strikes one host, picked at random.
    Host(fn(&mut Host, &mut Timeline)),
}

/// Each undoes itself in time.
pub(super) const FAULTS: &[(&str, Fault)] = &[
    ("server crash", Fault::Server(Servers::crash)),
    (
        "frozen server",
        Fault::Server(|servers, id, time| servers.all[id].frozen_until = later(time)),
    ),
    (
        "server cut off",
        Fault::Server(|servers, id, time| servers.all[id].cut_off_until = later(time)),
    ),
    ("log outage", Fault::Server(take_the_log_away)),
    ("agent crash", Fault::Host(Host::crash_agent)),
    ("lost claims", Fault::Host(Host::lose_claims)),
    ("host reboot", Fault::Host(Host::reboot)),
    ("broken session", Fault::Host(Host::break_session)),
    ("long silence", Fault::Host(Host::cut_off)),
    ("task crash", Fault::Host(|host, time| end_a_task(host, RunEnd::Exited { code: 1 }, time))),
    ("supervisor death", Fault::Host(|host, time| end_a_task(host, RunEnd::SupervisorDied, time))),
    ("port taken", Fault::Host(take_a_port)),
    ("dynamic ports taken", Fault::Host(take_dynamic_ports)),
    ("full disk", Fault::Host(fill_the_disk)),
];

const WRONG_CLOCK: (&str, Fault) =
    ("wrong clock", Fault::Server(|servers, id, time| servers.all[id].wall.go_wrong(time)));

/// The faults of one run. Leaving some out lets the others reach deeper.
pub(super) struct Mix {
    faults: Vec<(&'static str, Fault)>,
    longest_pause_ms: u64,
}

impl Mix {
    pub(super) fn new(time: &mut Timeline) -> Mix {
        let mut faults: Vec<_> = FAULTS.iter().filter(|_| time.rng.bool()).copied().collect();
        faults.extend(time.has_wrong_clocks.then_some(WRONG_CLOCK));
        Mix { faults, longest_pause_ms: time.pick(&[1500, 6000]) }
    }
}

pub(super) fn strike(world: &mut World) {
    let time = &mut world.time;
    let Some(&(what, fault)) = time.rng.choice(&world.faults.faults) else { return };
    time.within(world.faults.longest_pause_ms, Happening::Fault);
    time.count(what);
    match fault {
        Fault::Server(strike) => {
            let id = world.servers.victim(time);
            time.note(|| format!("! {what} on s{id}"));
            strike(&mut world.servers, id, time);
        }
        Fault::Host(strike) => {
            let id = time.rng.usize(..world.hosts.len());
            time.note(|| format!("! {what} on {}", world.hosts[id].name));
            strike(&mut world.hosts[id], time);
        }
    }
}

/// Before or after the leader's lease, or a host's, has ended.
fn later(time: &mut Timeline) -> Timestamp {
    let longest = time.pick(&[2000, 6000, 25_000]);
    time.now() + Millis(time.rng.u64(..longest))
}

fn take_the_log_away(servers: &mut Servers, _: usize, time: &mut Timeline) {
    let until = later(time);
    servers.all.iter_mut().for_each(|server| server.cut_off_until = until);
}

fn end_a_task(host: &mut Host, end: RunEnd, time: &mut Timeline) {
    let running: Vec<_> = host.machine.running().map(|(run, _)| run).collect();
    if let Some(run) = time.rng.choice(running) {
        time.after(0, Happening::Host(host.id, HostInput::Exit(run, end)));
    }
}

fn take_a_port(host: &mut Host, time: &mut Timeline) {
    let port = time.pick(&STATIC_PORTS);
    host.machine.outside_ports.push(port..=port);
    time.within(20_000, Happening::Host(host.id, HostInput::FreePorts));
}

/// Briefly, since each look at the whole range costs thousands of probes.
fn take_dynamic_ports(host: &mut Host, time: &mut Timeline) {
    host.machine.outside_ports.push(DYNAMIC_PORTS);
    time.within(1500, Happening::Host(host.id, HostInput::FreePorts));
}

fn fill_the_disk(host: &mut Host, time: &mut Timeline) {
    host.machine.disk_full = true;
    time.within(10_000, Happening::Host(host.id, HostInput::FreeDisk));
}
