//! Faults that strike from outside. Those of single operations, such as a failed append or a
//! duplicated report, are [mishaps](Timeline::mishap) where the operation is.

use orch_agent::{process::RunEnd, reconciler::DYNAMIC_PORTS};

use super::{
    Checked, World,
    agent::{Host, Input},
    timeline::{Happening, Timeline},
    workload::STATIC_PORTS,
};

#[derive(Clone, Copy)]
pub(super) enum Fault {
    Cluster(fn(&mut World) -> Checked),
    /// Strikes one host, picked at random.
    Host(fn(&mut Host, &mut Timeline)),
}

/// Each undoes itself in time.
pub(super) const FAULTS: &[(&str, Fault)] = &[
    ("leader crash", Fault::Cluster(|world| world.server.crash(&mut world.time))),
    ("agent crash", Fault::Host(Host::crash_agent)),
    ("host reboot", Fault::Host(Host::reboot)),
    ("broken session", Fault::Host(Host::break_session)),
    ("long silence", Fault::Host(Host::cut_off)),
    ("task crash", Fault::Host(|host, time| end_a_task(host, RunEnd::Exited { code: 1 }, time))),
    ("supervisor death", Fault::Host(|host, time| end_a_task(host, RunEnd::SupervisorDied, time))),
    ("port taken", Fault::Host(take_a_port)),
    ("dynamic ports taken", Fault::Host(take_dynamic_ports)),
    ("full disk", Fault::Host(fill_the_disk)),
];

/// The faults of one run. Leaving some out lets the others reach deeper.
pub(super) struct Mix {
    faults: Vec<(&'static str, Fault)>,
    longest_pause_ms: u64,
}

impl Mix {
    pub(super) fn new(time: &mut Timeline) -> Mix {
        let faults = FAULTS.iter().filter(|_| time.rng.bool()).copied().collect();
        Mix { faults, longest_pause_ms: time.pick(&[1500, 6000]) }
    }
}

pub(super) fn strike(world: &mut World) -> Checked {
    let time = &mut world.time;
    let Some(&(what, fault)) = time.rng.choice(&world.faults.faults) else { return Ok(()) };
    time.within(world.faults.longest_pause_ms, Happening::Fault);
    time.count(what);
    match fault {
        Fault::Cluster(strike) => {
            time.note(|| format!("! {what}"));
            strike(world)
        }
        Fault::Host(strike) => {
            let id = time.rng.usize(..world.hosts.len());
            time.note(|| format!("! {what} on {}", world.hosts[id].name));
            strike(&mut world.hosts[id], time);
            Ok(())
        }
    }
}

fn end_a_task(host: &mut Host, end: RunEnd, time: &mut Timeline) {
    let running: Vec<_> = host.machine.running().map(|(run, _)| run).collect();
    if let Some(run) = time.rng.choice(running) {
        time.after(0, Happening::Host(host.id, Input::Exit(run, end)));
    }
}

fn take_a_port(host: &mut Host, time: &mut Timeline) {
    let port = time.pick(&STATIC_PORTS);
    host.machine.outside_ports.push(port..=port);
    time.within(20_000, Happening::Host(host.id, Input::Mend(free_ports)));
}

/// Briefly, since each look at the whole range costs thousands of probes.
fn take_dynamic_ports(host: &mut Host, time: &mut Timeline) {
    host.machine.outside_ports.push(DYNAMIC_PORTS);
    time.within(1500, Happening::Host(host.id, Input::Mend(free_ports)));
}

fn free_ports(host: &mut Host) {
    host.machine.outside_ports.pop();
}

fn fill_the_disk(host: &mut Host, time: &mut Timeline) {
    host.machine.disk_full = true;
    time.within(
        10_000,
        Happening::Host(host.id, Input::Mend(|host| host.machine.disk_full = false)),
    );
}
