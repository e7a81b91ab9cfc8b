use std::time::Duration;

use libtest_mimic::Trial;
use orch_agent::supervisor::CgroupVersion;
use orch_core::{Millis, spec::Signal};
use orch_reconciler::run::{Launch, RunEnd};

use crate::{agent::Agent, fixture::*, needing, trial, trials};

type Cgroups = &'static [CgroupVersion];

const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn all() -> Vec<Trial> {
    let mut all = trials![
        a_stop_sends_the_chosen_signal_once,
        a_stop_spares_the_logger_that_a_shell_has_put_behind_its_program,
        a_stop_may_come_before_the_start_or_after_the_end,
        a_leased_run_does_not_start_without_a_lease,
        a_shortened_lease_ends_leased_runs_only,
        a_renewed_lease_outlasts_its_first_end,
        a_leased_process_dies_with_its_supervisor,
        leased_children_die_with_their_supervisor,
    ];
    let modes: [(&str, Cgroups); 3] = [
        ("cgroup_v2", &[CgroupVersion::V2]),
        ("cgroup_v1", &[CgroupVersion::V1]),
        ("no_cgroup", &[]),
    ];
    for (mode, cgroups) in modes {
        let available = cgroups.iter().copied().all(may_use_cgroups);
        let mut add = |name: &str, test: fn(Cgroups)| {
            let trial = trial(&format!("{name}_with_{mode}"), move || test(cgroups));
            all.push(needing(mode, available, trial));
        };
        add("a_stop_leaves_nothing", a_stop_leaves_nothing);
        add("an_exit_leaves_nothing", an_exit_leaves_nothing);
        add("a_killed_supervisor_leaves_nothing", a_killed_supervisor_leaves_nothing);
        add("outliving_the_agent_leaves_nothing", outliving_the_agent_leaves_nothing);
        add("adoption_without_a_supervisor_leaves_nothing", late_adoption_leaves_nothing);
    }
    all
}

fn a_stop_sends_the_chosen_signal_once() {
    let mut host = Host::new();
    let script = format!("trap 'echo signalled' USR2; echo ready; {AWAIT_RELEASE}; exit 3");
    host.start(Launch { stop_signal: Signal::Usr2, ..shell(RUN, &script) });
    host.await_stdout("ready");
    host.processes.stop(RUN);
    host.await_stdout("signalled");
    host.processes.stop(RUN);
    host.release();
    assert_eq!(host.ended(), exited(3));
    assert_eq!(host.stdout(), "ready\nsignalled\n");
}

fn a_stop_spares_the_logger_that_a_shell_has_put_behind_its_program() {
    let app = "trap 'sleep 0.2; echo saved; sleep 0.2; exit 3' TERM; echo ready; sleep 900 & wait";
    for line in ["APP > >(cat); true", "exec > >(cat); APP; true", "exec > >(cat); exec APP"] {
        let mut host = Host::new();
        let line = line.replace("APP", r#"sh -c "$0""#);
        host.start(command(RUN, &["bash", "-c", &line, app]));
        host.await_stdout("ready");
        host.processes.stop(RUN);
        assert_eq!((host.ended(), &*host.stdout()), (exited(3), "ready\nsaved\n"), "{line}");
    }
}

fn a_stop_may_come_before_the_start_or_after_the_end() {
    let mut host = Host::new();
    host.processes
        .launch(Launch { kill_timeout: Millis(u64::MAX), ..command(RUN, &["sleep", "1000"]) });
    host.processes.stop(RUN);
    host.started();
    assert_eq!(host.ended(), exited(143));
    host.processes.stop(RUN);
    assert_eq!(host.run(shell(run_of(2), "true")), exited(0));
}

fn leased(script: &str) -> Launch {
    Launch { leased: true, ..shell(RUN, script) }
}

fn a_leased_run_does_not_start_without_a_lease() {
    let mut host = Host::new();
    host.processes.launch(leased("echo ran"));
    assert_eq!(host.ended(), RunEnd::LeaseEnded);
    assert_eq!(host.stdout(), "");
}

fn a_shortened_lease_ends_leased_runs_only() {
    let mut host = Host::new();
    host.processes.renew_lease(HOUR).unwrap();
    host.start(leased("trap '' TERM; sleep 1000"));
    let other = host.start(command(run_of(2), &["sleep", "1000"]));
    host.processes.renew_lease(Duration::ZERO).unwrap();
    assert_eq!(host.ended(), RunEnd::LeaseEnded);
    assert_eq!(host.task_pids(), [other]);
}

fn a_renewed_lease_outlasts_its_first_end() {
    let mut host = Host::new();
    host.processes.renew_lease(Duration::from_secs(3)).unwrap();
    host.start(leased("sleep 3.2"));
    host.processes.renew_lease(HOUR).unwrap();
    assert_eq!(host.ended(), exited(0));
}

fn leased_children_die_with_their_supervisor() {
    let mut host = Host::new();
    host.processes.renew_lease(HOUR).unwrap();
    let pid = host.start(leased("trap '' TERM HUP IO; sleep 1000 & echo $!; wait"));
    wait_until("the child runs", || host.stdout().ends_with('\n'));
    let child = host.stdout().trim().parse().unwrap();
    host.restart();
    let supervisor = parent(pid);
    kill(supervisor);
    wait_until("both are dead", || !is_running(child) && !is_running(supervisor));
    assert_eq!(host.adopt_ended(RUN), RunEnd::SupervisorDied);
}

fn a_leased_process_dies_with_its_supervisor() {
    let mut host = Host::new();
    host.processes.renew_lease(HOUR).unwrap();
    let pid = host.start(leased("exec sleep 1000"));
    host.restart();
    let supervisor = parent(pid);
    kill(supervisor);
    wait_until("both are dead", || !is_running(pid) && !is_running(supervisor));
    assert_eq!(host.adopt_ended(RUN), RunEnd::SupervisorDied);
}

/// Runs a task that ignores SIGTERM and starts a daemon, which sheds its parent, session,
/// environment and files. `finish` ends it.
fn check_escape(cgroups: Cgroups, finish: impl FnOnce(&mut Host, u32)) {
    let mut host = Host::with_cgroups(cgroups);
    let script = format!(
        "trap '' TERM
         (setsid env -i sh -c 'sleep 1000 & : >escaped; wait' <&- >&- 2>&- &)
         {AWAIT_RELEASE}"
    );
    let pid = host.start(Launch { kill_timeout: Millis(50), ..shell(RUN, &script) });
    wait_until("the daemon runs", || host.folder().join("escaped").exists());
    assert!(host.task_pids().len() >= 3);
    let cgroup = cgroup_of(pid);
    assert_eq!(cgroup.is_some(), !cgroups.is_empty());
    finish(&mut host, parent(pid));
    assert_eq!(host.task_pids(), [0; 0]);
    assert!(cgroup.as_ref().is_none_or(|cgroup| !cgroup.exists()));
    drop(host);
    assert!(cgroup.is_none_or(|cgroup| !cgroup.parent().unwrap().exists()));
}

fn outliving_the_agent_leaves_nothing(cgroups: Cgroups) {
    let mut host = Host::with_cgroups(cgroups);
    let agent = Agent::launch(&host, &[shell(RUN, "exec sleep 1000")]);
    let pid = agent.end_with(rustix::process::Signal::KILL);
    let (cgroup, supervisor) = (cgroup_of(pid), parent(pid));
    kill(pid);
    wait_until("the supervisor is done", || !is_running(supervisor));
    wait_until("both levels are gone", || cgroup.iter().all(|it| !it.parent().unwrap().exists()));
    assert_eq!(host.adopt_ended(RUN), exited(137));
}

fn a_stop_leaves_nothing(cgroups: Cgroups) {
    check_escape(cgroups, |host, _| {
        host.processes.stop(RUN);
        assert_eq!(host.ended(), exited(137));
    });
}

fn an_exit_leaves_nothing(cgroups: Cgroups) {
    check_escape(cgroups, |host, _| {
        host.release();
        assert_eq!(host.ended(), exited(0));
    });
}

fn a_killed_supervisor_leaves_nothing(cgroups: Cgroups) {
    check_escape(cgroups, |host, supervisor| {
        let mut neighbour = Host::with_cgroups(cgroups);
        let bystander = neighbour.start(command(RUN, &["sleep", "1000"]));
        kill(supervisor);
        assert_eq!(host.ended(), RunEnd::SupervisorDied);
        assert!(is_running(bystander));
    });
}

fn late_adoption_leaves_nothing(cgroups: Cgroups) {
    check_escape(cgroups, |host, supervisor| {
        host.restart();
        kill(supervisor);
        wait_until("the supervisor is dead", || !is_running(supervisor));
        assert_eq!(host.adopt_ended(RUN), RunEnd::SupervisorDied);
    });
}
