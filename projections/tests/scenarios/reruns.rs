//! Changes to a batch job: what runs again, and what is left alone.

use orch_core::{
    AttemptStatus, Command, EndReason, Fact, InstanceState, JobOrder, JobPhase, RefusalKind,
    spec::Action,
};

use crate::cluster::{Cluster, job, name, spec, status};

const SWEEP: &str = "name: sweep, kind: batch, count: 3";
const HARMLESS: [&str; 13] = [
    "time_limit: 2h",
    "priority: 80",
    "resources: {memory: 1GiB}",
    "resources: {cpu: 0.5}",
    "restart: {attempts: 2}",
    "reschedule: {attempts: 2}",
    "kill_timeout: 1m",
    "stop_signal: SIGINT",
    "ttl: 1h",
    "max_retry: 9",
    "launch_deadline: 1h",
    "shutdown_delay: 5s",
    "policies: {exit_code: 42, action: fail}",
];

impl Cluster {
    pub(crate) fn phase_of(&self, of: &str) -> JobPhase {
        self.state().job(&job(of)).unwrap().phase
    }

    /// What `change` starts and stops, as in `+job/group/0 -job/group/1`.
    pub(crate) fn moves_of<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> String {
        let before = self.log.len();
        change(self);
        let moves = self.log[before..].iter().filter_map(|event| match &event.fact {
            Fact::JobScheduled(it) => Some(('+', &it.job.name, &it.group, it.index)),
            Fact::JobEvicted(it) => Some(('-', &it.job.name, &it.group, it.index)),
            _ => None,
        });
        let moves = moves.map(|(sign, job, group, index)| match job == group {
            true => format!("{sign}{job}/{index}"),
            false => format!("{sign}{group}/{index}"),
        });
        moves.collect::<Vec<_>>().join(" ")
    }

    fn change(&mut self, fields: &str) -> String {
        self.moves_of(|cluster| cluster.submit(fields))
    }

    fn run_seq(&self) -> u64 {
        self.state().job(&job("sweep")).unwrap().run_seq()
    }

    fn order_sweep(&mut self, action: Action, index: Option<u32>) {
        let order = JobOrder::Act { action, group: None, index };
        self.command(Command::OrderJob { job: job("sweep"), order, unprivileged: false });
    }

    pub(crate) fn succeed_in(&mut self, group: &str, index: u32) {
        let mut attempts = self.state().attempts().filter(|it| it.is_live());
        let own = attempts.find(|it| *it.group == *group && it.index == index).unwrap().clone();
        drop(attempts);
        let status = status(InstanceState::Succeeded, Some(0));
        let report =
            orch_core::Report::Status { attempt: own.id, revision: own.revision + 1, status };
        self.report("a", report);
    }
}

/// Its first instances have exited with these codes.
fn sweep(fields: &str, codes: &[i32]) -> Cluster {
    let mut cluster = Cluster::of(&[("a", 8)]);
    cluster.submit(fields);
    codes.iter().zip(0..).for_each(|(code, index)| cluster.exit("sweep", index, *code));
    cluster
}

#[test]
fn a_change_that_alters_no_result_keeps_what_has_succeeded_and_what_runs() {
    for change in HARMLESS.map(|change| format!("{SWEEP}, {change}")) {
        let mut running = sweep(SWEEP, &[0]);
        let run = running.run_seq();
        assert_eq!(running.change(&change), "", "{change}");
        assert_eq!(running.moves_of(Cluster::fail_over), "", "{change}");
        [1, 2].into_iter().for_each(|index| running.exit("sweep", index, 0));
        assert_eq!((running.phase_of("sweep"), running.run_seq()), (JobPhase::Completed, run));

        let mut completed = sweep(SWEEP, &[0, 0, 0]);
        assert_eq!(completed.change(&change), "", "{change}");
        assert_eq!(completed.phase_of("sweep"), JobPhase::Completed);

        let mut failed = sweep(SWEEP, &[0, 1, 0]);
        assert_eq!(failed.change(&change), "+sweep/1", "{change}");
        failed.exit("sweep", 1, 0);
        assert_eq!(failed.phase_of("sweep"), JobPhase::Completed);

        let mut stopped = sweep(SWEEP, &[0]);
        stopped.stop("sweep");
        assert_eq!(stopped.change(&change), "+sweep/1 +sweep/2", "{change}");
    }
}

#[test]
fn a_change_that_alters_results_runs_everything_again() {
    for change in ["command: [y]", "env: {A: b}", "workdir: /tmp", "user: nobody"] {
        for codes in [&[0][..], &[0, 0, 0], &[0, 1, 0]] {
            let mut cluster = sweep(SWEEP, codes);
            let (run, moves) = (cluster.run_seq(), cluster.change(&format!("{SWEEP}, {change}")));
            assert_eq!(moves.matches('+').count(), 3, "{change}: {moves}");
            assert!(cluster.run_seq() > run);
        }
    }
}

#[test]
fn more_memory_in_a_nomad_file_alters_no_result() {
    let read = |memory: u32| {
        let file = format!(
            "job \"j\" {{\n type = \"batch\"\n task \"t\" {{\n driver = \"raw_exec\"\n \
             config {{\n command = \"/bin/true\"\n }}\n resources {{\n memory = {memory}\n }}\n }}\n }}\n"
        );
        orch_jobfile::read("j.nomad", file.as_bytes()).unwrap().remove(0)
    };
    assert!(read(64).yields_like(&read(128)));
}

#[test]
fn a_count_runs_only_the_instances_that_it_adds() {
    let mut cluster = sweep(SWEEP, &[0, 0, 0]);
    assert_eq!(cluster.change("name: sweep, kind: batch, count: 2"), "");
    assert_eq!(cluster.change("name: sweep, kind: batch, count: 3"), "");
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Completed);
    assert_eq!(cluster.change("name: sweep, kind: batch, count: 4"), "+sweep/3");
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Running);
    cluster.exit("sweep", 3, 1);
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Failed);
}

#[test]
fn a_job_that_was_completed_early_stays_so() {
    let mut cluster = sweep(SWEEP, &[0]);
    cluster.manual.insert(name("a"));
    cluster.order_sweep(Action::Complete, None);
    assert_eq!(cluster.submit(SWEEP).seq, None);
    cluster.manual.clear();
    assert_eq!(cluster.change(&format!("{SWEEP}, priority: 9")), "");
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Completed);

    let mut cluster = sweep(&format!("{SWEEP}, min_success: 1"), &[0]);
    assert_eq!(cluster.change("name: sweep, kind: batch, count: 9, min_success: 1"), "");
    assert_eq!(cluster.change(&format!("{SWEEP}, min_success: 2")), "+sweep/1 +sweep/2");
}

#[test]
fn an_attempt_that_fails_of_a_limit_that_has_been_raised_gets_another_try() {
    let failure = |reason| AttemptStatus { reason, ..status(InstanceState::Failed, None) };
    let limited =
        |time, memory| format!("{SWEEP}, time_limit: {time}, resources: {{memory: {memory}}}");
    let mut cluster = sweep(&limited("1s", "64MiB"), &[]);
    cluster.submit(&limited("5s", "128MiB"));
    let mut fail =
        |index, reason| cluster.moves_of(|it| it.set_status("sweep", index, failure(reason)));
    assert_eq!(fail(0, Some(EndReason::OutOfMemory)), "+sweep/0");
    assert_eq!(fail(0, Some(EndReason::OutOfMemory)), "");
    assert_eq!(fail(1, Some(EndReason::TimedOut)), "+sweep/1");
    assert_eq!(fail(1, None), "");
    cluster.pass_seconds(5);
    cluster.set_status("sweep", 2, failure(Some(EndReason::TimedOut)));
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Failed);
}

#[test]
fn a_group_does_not_build_on_results_that_are_out_of_date() {
    let etl = |map: &str| {
        format!(
            "name: sweep, kind: batch, groups: {{map: {{{map}}}, sum: {{depends_on: map, command: [x]}}}}"
        )
    };
    let mut cluster = sweep(&etl("command: [x]"), &[]);
    cluster.succeed_in("map", 0);
    assert_eq!(cluster.change(&etl("command: [y]")), "-sum/0 +map/0");
    assert_eq!(cluster.moves_of(|it| it.succeed_in("map", 0)), "+sum/0");
    cluster.succeed_in("sum", 0);
    assert_eq!(cluster.change(&etl("command: [y], time_limit: 1h")), "");
    assert_eq!(cluster.change(&etl("command: [y], count: 3")), "+map/1 +map/2");
    cluster.succeed_in("map", 2);
    assert_eq!(cluster.change(&etl("command: [y], count: 2")), "");
    assert_eq!(cluster.moves_of(|it| it.succeed_in("map", 1)), "+sum/0");
}

#[test]
fn a_completed_job_goes_on_when_a_lower_count_takes_a_needed_success_away() {
    let mut cluster = sweep(&format!("{SWEEP}, min_success: 2"), &[0, 1, 0]);
    assert_eq!(cluster.phase_of("sweep"), JobPhase::Completed);
    assert_eq!(cluster.change("name: sweep, kind: batch, count: 2, min_success: 2"), "+sweep/1");
}

fn two_groups(sum: &str) -> String {
    format!(
        "name: sweep, kind: batch, groups: {{map: {{command: [x]}}, sum: {{command: [x]{sum}}}}}"
    )
}

#[test]
fn a_group_that_gains_a_dependency_runs_again_after_it() {
    let ordered = two_groups(", depends_on: map");
    let mut cluster = sweep(&two_groups(""), &[]);
    cluster.succeed_in("sum", 0);
    assert_eq!(cluster.change(&ordered), "");
    assert_eq!(cluster.moves_of(|it| it.succeed_in("map", 0)), "+sum/0");

    let mut completed = sweep(&two_groups(""), &[]);
    ["sum", "map"].into_iter().for_each(|group| completed.succeed_in(group, 0));
    assert_eq!(completed.change(&ordered), "+map/0");
    assert_eq!(completed.moves_of(|it| it.succeed_in("map", 0)), "+sum/0");
}

#[test]
fn a_group_that_is_restarted_takes_along_those_built_on_its_success() {
    let mut cluster = sweep(&two_groups(", depends_on: map"), &[]);
    cluster.succeed_in("map", 0);
    let order =
        JobOrder::Act { action: Action::RestartGroup, group: Some(name("map")), index: None };
    let restart = Command::OrderJob { job: job("sweep"), order, unprivileged: false };
    let moves = cluster.moves_of(|it| it.command(restart));
    assert!(moves.contains("-sum/0") && !moves.contains("+sum/0"), "{moves}");
    assert_eq!(cluster.moves_of(|it| it.succeed_in("map", 0)), "+sum/0");
}

#[test]
fn a_restart_begins_a_run_only_if_it_is_ordered_and_of_the_whole_job() {
    let mut cluster =
        sweep(&format!("{SWEEP}, policies: {{on: task_failed, action: restart_job}}"), &[]);
    let run = cluster.run_seq();
    cluster.exit("sweep", 0, 1);
    cluster.order_sweep(Action::RestartInstance, Some(1));
    cluster.order_sweep(Action::Suspend, None);
    cluster.order_sweep(Action::Resume, None);
    assert_eq!(cluster.run_seq(), run);
    cluster.order_sweep(Action::RestartJob, None);
    assert!(cluster.run_seq() > run);
}

#[test]
fn a_submission_can_ask_for_a_name_whose_job_has_finished() {
    let mut cluster = sweep(SWEEP, &[0, 0]);
    let (spec, after) = (spec("name: sweep, kind: batch"), Vec::new());
    let other = Command::SubmitJob {
        spec,
        again: true,
        if_version: None,
        if_finished: true,
        after,
        uncounted: Vec::new(),
        screened: false,
    };
    assert_eq!(cluster.request(None, other.clone()).unwrap_err().kind, RefusalKind::Conflict);
    cluster.exit("sweep", 2, 0);
    assert_eq!(cluster.moves_of(|it| it.command(other)), "+sweep/0");
}

#[test]
fn a_change_that_asks_for_less_ends_the_run_that_was_followed() {
    for less in ["name: sweep, kind: batch, count: 1".into(), format!("{SWEEP}, min_success: 1")] {
        let mut cluster = sweep(SWEEP, &[0]);
        let run = cluster.run_seq();
        assert_eq!(cluster.change(&less), "-sweep/1 -sweep/2");
        assert!(cluster.phase_of("sweep") == JobPhase::Completed && cluster.run_seq() > run);
    }
}

#[test]
fn a_finished_job_runs_again_if_it_is_to_run_elsewhere_or_to_build_on_more() {
    for (change, starts) in [("host: a", 0), ("host: b", 3), ("depends_on: load", 3)] {
        let mut cluster = sweep(SWEEP, &[0, 0, 0]);
        cluster.submit("name: load, kind: batch, count: 0");
        cluster.join("b", crate::cluster::host_info(4, &[]));
        let moves = cluster.change(&format!("{SWEEP}, {change}"));
        assert_eq!(moves.matches('+').count(), starts, "{change}: {moves}");
    }
}
