use std::{fs, path::PathBuf, time::Duration};

use libtest_mimic::Trial;
use orch_core::Millis;
use orch_reconciler::run::{Launch, RunEnd, RunEvent, RunId};
use rustix::process::Signal;

use crate::{agent::Agent, fixture::*, trials};

const BURST: u64 = 100;

pub(crate) fn all() -> Vec<Trial> {
    trials![
        a_task_outlives_its_agent_and_can_still_be_stopped,
        an_exit_without_an_agent_keeps_its_code,
        a_stop_finishes_without_an_agent,
        a_lease_ends_without_an_agent,
        an_agent_killed_while_launching_starts_each_run_once,
        a_run_is_never_begun_twice,
        a_damaged_run_file_is_never_taken_for_a_run_that_did_not_start,
        a_run_from_another_boot_is_reported_as_such,
    ]
}

fn run_file(host: &Host) -> PathBuf {
    host.folder().with_file_name("0.run.0")
}

fn a_task_outlives_its_agent_and_can_still_be_stopped() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut host = Host::new();
        let script = format!("ulimit -n; {AWAIT_RELEASE}; echo after; exec sleep 1000");
        let agent = Agent::launch(&host, &[shell(RUN, &script)]);
        let forker = parent(parent(agent.first_task));
        let pid = agent.end_with(signal);
        wait_until("the forker has gone with its agent", || !is_running(forker));
        host.release();
        host.await_stdout("321\nafter\n");
        host.processes.adopt(RUN);
        host.processes.stop(RUN);
        assert_eq!(host.started(), pid);
        assert_eq!(host.ended(), exited(143));
    }
}

fn an_exit_without_an_agent_keeps_its_code() {
    let mut host = Host::new();
    let launch = shell(RUN, &format!("{AWAIT_RELEASE}; exit 42"));
    let supervisor = parent(Agent::launch(&host, &[launch]).end_with(Signal::KILL));
    host.release();
    wait_until("the supervisor is done", || !is_running(supervisor));
    assert_eq!(host.adopt_ended(RUN), exited(42));
}

fn a_stop_finishes_without_an_agent() {
    let mut host = Host::new();
    let launch = shell(RUN, &format!("trap 'echo signalled' TERM; echo ready; {AWAIT_RELEASE}"));
    let supervisor = parent(host.start(Launch { kill_timeout: Millis(2000), ..launch }));
    host.await_stdout("ready");
    host.processes.stop(RUN);
    wait_until("the signal", || host.stdout().contains("signalled") || !is_running(supervisor));
    host.restart();
    wait_until("the supervisor is done", || !is_running(supervisor));
    assert_eq!(host.adopt_ended(RUN), exited(137));
}

fn a_lease_ends_without_an_agent() {
    let mut host = Host::new();
    host.processes.renew_lease(Duration::from_secs(3)).unwrap();
    let launch = Launch { leased: true, ..shell(RUN, "trap '' TERM; sleep 1000") };
    Agent::launch(&host, &[launch]).end_with(Signal::KILL);
    wait_until("the task is gone", || host.task_pids().is_empty());
    host.processes.adopt(RUN);
    let end = std::iter::repeat_with(|| host.event()).find_map(|event| match event {
        RunEvent::Preparing { .. } | RunEvent::Unit { .. } | RunEvent::Started { .. } => None,
        RunEvent::Ended { end, .. } => Some(end),
    });
    assert_eq!(end, Some(RunEnd::LeaseEnded));
}

fn an_agent_killed_while_launching_starts_each_run_once() {
    let mut host = Host::new();
    let launch = |id| shell(id, "echo ran >>effect");
    let launches: Vec<_> = (0..BURST).map(run_of).map(launch).collect();
    Agent::launch(&host, &launches).end_with(Signal::KILL);
    launches.iter().for_each(|launch| host.processes.adopt(launch.id));
    let effect = |host: &Host, id: RunId| {
        fs::read_to_string(host.processes.task_dir(id.attempt, 0).join("effect")).ok()
    };
    let mut never_launched = Vec::new();
    let mut ends = 0;
    while ends < BURST {
        let RunEvent::Ended { id, end } = host.event() else { continue };
        ends += 1;
        match end {
            RunEnd::NeverLaunched => never_launched.push(id),
            end => assert_eq!(end, exited(0)),
        }
    }
    for id in never_launched {
        assert_eq!(effect(&host, id), None);
        assert_eq!(host.run(launch(id)), exited(0));
    }
    assert!(launches.iter().all(|launch| effect(&host, launch.id).as_deref() == Some("ran\n")));
}

fn a_run_is_never_begun_twice() {
    let mut host = Host::new();
    let launch = |run| shell(RunId { run, ..RUN }, &format!("printf .; exit {run}"));
    for run in 0..20 {
        assert_eq!(host.adopt_ended(RunId { run, ..RUN }), RunEnd::NeverLaunched);
        assert_eq!(host.run(launch(run)), exited(run as i32));
        host.processes.launch(launch(run));
        assert_eq!(host.ended(), exited(run as i32));
    }
    host.processes.launch(launch(0));
    assert_eq!(host.ended(), RunEnd::SupervisorDied, "its result is long forgotten");
    assert_eq!(host.stdout(), ".".repeat(20));
}

fn a_damaged_run_file_is_never_taken_for_a_run_that_did_not_start() {
    let mut host = Host::new();
    let supervisor = parent(host.start(shell(RUN, AWAIT_RELEASE)));
    host.release();
    host.ended();
    wait_until("the supervisor is done", || !is_running(supervisor));
    let whole = fs::read(run_file(&host)).unwrap();
    // Four steps, each with its length and its checksum. The lengths of the output follow them.
    let steps_end = (0..4).fold(0, |start, _| {
        start + 12 + u32::from_le_bytes(*whole[start..].first_chunk().unwrap()) as usize
    });
    for length in 0..whole.len() {
        fs::write(run_file(&host), &whole[..length]).unwrap();
        let end =
            if length < steps_end { RunEnd::SupervisorDied } else { RunEnd::Exited { code: 0 } };
        assert_eq!(host.adopt_ended(RUN), end, "cut to {length}");
    }
}

fn a_run_from_another_boot_is_reported_as_such() {
    let mut host = Host::new();
    host.run(shell(RUN, "true"));
    // Keeps the first step alone: its length, its checksum, and its body with another boot ID.
    let whole = fs::read(run_file(&host)).unwrap();
    let length = *whole.first_chunk().unwrap();
    let mut body = whole[12..][..u32::from_le_bytes(length) as usize].to_vec();
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap();
    let position = body.windows(36).position(|window| window == &boot[..36]).unwrap();
    body[position] = b'x';
    let hash = blake3::hash(&body);
    fs::write(run_file(&host), [&length, &hash.as_bytes()[..8], &body].concat()).unwrap();
    assert_eq!(host.adopt_ended(RUN), RunEnd::HostRestarted);
}
