//! Outages that orchestrators are known to get wrong, each alone in an otherwise calm cluster.

use std::sync::Arc;

use orch_core::{
    Command, Fact, JobPhase, Millis,
    spec::{JobKind, JobSpec, WhenCutOff},
};
use orch_reconciler::run::{RunEnd, RunId};

use super::{
    World,
    messages::{Happening, HostInput},
    names::name,
    timeline::Timeline,
    workload::BATCH_PROGRAM,
};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Running {
    host: usize,
    run: RunId,
    pid: u32,
}

/// Three servers and three hosts that run one service, with a range of timings.
fn clusters(count: u32, when_cut_off: WhenCutOff) -> impl Iterator<Item = World> {
    (0..4).map(move |seed| {
        let mut time = Timeline::new(seed, false);
        time.end_storm();
        let mut world = World::of(3, 3, time);
        world.pass(35);
        let mut spec = JobSpec::of_one_task(name("web"), JobKind::Service, vec!["serve".into()]);
        for group in spec.groups.values_mut() {
            (group.count, group.when_cut_off) = (count, when_cut_off);
        }
        let command = Command::submit(Arc::new(spec), false);
        world.clients.send(command, &mut world.time);
        world.pass(5);
        assert_eq!(world.running().len(), count as usize);
        world
    })
}

impl World {
    fn pass(&mut self, seconds: u64) {
        self.run_for(Millis::seconds(seconds)).unwrap();
    }

    fn running(&self) -> Vec<Running> {
        let on = |host: usize| {
            let runs = self.hosts[host].machine.running();
            runs.map(move |(run, process)| Running { host, run, pid: process.pid })
        };
        (0..self.hosts.len()).flat_map(on).collect()
    }

    fn take_the_log_away(&mut self, seconds: u64) {
        let until = self.time.now() + Millis::seconds(seconds);
        self.servers.all.iter_mut().for_each(|server| server.cut_off_until = until);
    }
}

#[test]
fn ten_minutes_without_the_log_stop_nothing_and_lose_no_host() {
    for mut world in clusters(4, WhenCutOff::KeepRunning) {
        let mut untouched = world.running();
        let crashed = untouched.remove(0);
        world.take_the_log_away(600);
        world.pass(300);
        let crash = HostInput::Exit(crashed.run, RunEnd::Exited { code: 1 });
        world.time.after(0, Happening::Host(crashed.host, crash));
        world.pass(299);
        let during = world.running();
        assert_eq!(during[0].run, RunId { run: 1, ..crashed.run });
        assert_eq!(during[1..], untouched);
        world.settle().unwrap();
        assert_eq!(world.running(), during);
        let events = world.servers.store.events();
        assert!(!events.iter().any(|event| matches!(event.fact, Fact::HostLost(_))));
    }
}

#[test]
fn an_at_most_one_job_stops_before_its_replacement_starts_even_with_the_agent_dead() {
    for agent_dies in [false, true] {
        for mut world in clusters(1, WhenCutOff::Stop) {
            let old = world.running()[0];
            world.hosts[old.host].cut_off_for(60_000, &mut world.time);
            if agent_dies {
                world.hosts[old.host].kill_agent_for(60_000, &mut world.time);
            }
            world.pass(5);
            assert_eq!(world.running(), [old]);
            // The lease is 12 seconds from the last heartbeat.
            world.pass(7);
            assert_eq!(world.running(), []);
            world.pass(15);
            let replaced = world.running();
            assert!(matches!(replaced[..], [new] if new.host != old.host));
            world.settle().unwrap();
            assert_eq!(world.running(), replaced);
        }
    }
}

#[test]
fn a_keep_running_job_keeps_its_pid_while_cut_off_and_healing_leaves_one_copy() {
    for mut world in clusters(1, WhenCutOff::KeepRunning) {
        let old = world.running()[0];
        world.hosts[old.host].cut_off_for(60_000, &mut world.time);
        world.pass(59);
        let (kept, new): (Vec<_>, Vec<_>) =
            world.running().into_iter().partition(|copy| *copy == old);
        assert_eq!((kept.len(), new.len()), (1, 1));
        world.settle().unwrap();
        assert_eq!(world.running(), new);
    }
}

#[test]
fn a_restart_of_the_agent_within_the_lease_disturbs_no_at_most_one_job() {
    for mut world in clusters(1, WhenCutOff::Stop) {
        let before = world.running();
        world.hosts[before[0].host].kill_agent_for(7000, &mut world.time);
        world.settle().unwrap();
        assert_eq!(world.running(), before);
    }
}

#[test]
fn a_log_that_goes_back_stops_nothing_repeats_nothing_and_is_obeyed() {
    for mut world in clusters(2, WhenCutOff::KeepRunning) {
        let (old, copied_at) = (world.running(), world.servers.store.records());
        for (job, kind, program) in
            [("newer", JobKind::Service, "serve"), ("once", JobKind::Batch, BATCH_PROGRAM)]
        {
            let spec = Arc::new(JobSpec::of_one_task(name(job), kind, vec![program.into()]));
            let command = Command::submit(spec, false);
            world.clients.send(command, &mut world.time);
        }
        world.pass(30);
        let before = world.running();
        world.roll_back_to(copied_at);
        world.pass(60);
        assert_eq!(world.running(), before);

        let state = world.servers.store.state();
        let job = |of| state.jobs().find(|job| job.key.name == name(of)).unwrap();
        assert_eq!(job("once").phase, JobPhase::Completed);
        assert!(state.attempts_of_job(job("once")).all(|it| state.has_adopted(it.id)));
        let stop = Command::StopJob { job: job("web").key.clone(), purge: false };
        world.clients.send(stop, &mut world.time);
        world.pass(30);
        let newer: Vec<_> = before.into_iter().filter(|it| !old.contains(it)).collect();
        assert_eq!((newer.len(), world.running()), (1, newer));
        world.settle().unwrap();
    }
}
