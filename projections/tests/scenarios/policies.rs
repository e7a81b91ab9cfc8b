//! Policies, rescheduling and order.

use orch_core::{Command, InstanceState, JobPhase, Report};

use crate::cluster::{Cluster, job, name, status};

fn exit_in(cluster: &mut Cluster, group: &str, index: u32, code: i32) {
    let state = cluster.state();
    let attempt = state
        .attempts_of_instance(state.job(&job("j")).unwrap(), &name(group), index)
        .last()
        .unwrap()
        .clone();
    let status = status(
        if code == 0 { InstanceState::Succeeded } else { InstanceState::Failed },
        Some(code),
    );
    cluster.report(
        &attempt.host,
        Report::Status { attempt: attempt.id, revision: attempt.revision + 1, status },
    );
}

fn started(fields: &str) -> Cluster {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(&format!("name: j, {fields}"));
    cluster.skip();
    cluster
}

#[test]
fn max_retry_of_three_allows_two_restarts() {
    let mut cluster = started("kind: batch, policies: {on: task_failed, action: restart_job}");
    for _ in 0..2 {
        cluster.exit("j", 0, 1);
        cluster.expect_decisions(
            "job_state_updated j/0 failed
             job_phase_changed j restarting: j/j/0: exit code 1
             job_scheduled j/0 on a",
        );
    }
    cluster.exit("j", 0, 1);
    assert_eq!(cluster.phase("j"), JobPhase::Failed);
    let message = cluster.state().job(&job("j")).unwrap().message.clone().unwrap();
    assert_eq!(message, "j/j/0: exit code 1, and max_retry of 3 is reached");
}

#[test]
fn a_groups_policy_comes_before_the_jobs_and_restarts_that_group_alone() {
    let mut cluster = started(
        "kind: batch, policies: {on: any, action: stop}, groups: {
            db: {command: x},
            work: {command: x, count: 2, host: b, policies: {on: task_failed, action: restart_group}}}",
    );
    exit_in(&mut cluster, "work", 0, 1);
    cluster.expect_decisions(
        "job_state_updated j/work/0 failed
         job_part_restarted j
         job_evicted j/work/1 from b: restarted
         job_scheduled j/work/0 on b
         job_scheduled j/work/1 on b",
    );
}

#[test]
fn a_completed_group_completes_the_job() {
    let mut cluster = started(
        "kind: batch, host: a, groups: {lead: {command: x, policies: {on: group_completed, action: complete}}, work: {command: x}}",
    );
    exit_in(&mut cluster, "lead", 0, 0);
    cluster.expect_decisions(
        "job_state_updated j/lead/0 succeeded
         job_phase_changed j completing: j/lead: every instance succeeded
         job_evicted j/work/0 from a: job_ending
         job_phase_changed j completed: j/lead: every instance succeeded",
    );
}

#[test]
fn a_delayed_action_is_called_off_by_the_instances_running_again() {
    let mut cluster = started("host: a, policies: {on: task_failed, action: stop, timeout: 10s}");
    cluster.exit("j", 0, 1);
    cluster.pass_seconds(20);
    cluster.expect_decisions("job_state_updated j/0 failed\n job_action_delayed j\n job_scheduled j/0 on a\n job_action_delayed j");
}

#[test]
fn a_delayed_action_outlasts_its_leader() {
    let mut cluster = started("kind: batch, policies: {exit_code: 3, action: stop, timeout: 10s}");
    cluster.exit("j", 0, 3);
    cluster.pass_seconds(9);
    cluster.fail_over();
    cluster.skip();
    cluster.pass_seconds(1);
    cluster.expect("job_stop_requested j\n job_stopped j");
}

#[test]
fn a_job_that_is_pending_too_long_fails_by_policy() {
    let mut cluster = started(
        "kind: batch, resources: {cpu: 9}, policies: {on: pending, action: fail, timeout: 1m}",
    );
    cluster.pass_seconds(59);
    cluster.expect("");
    cluster.pass_seconds(1);
    cluster.expect("job_phase_changed j stopping: j/j: it cannot be placed\n job_phase_changed j failed: j/j: it cannot be placed");
}

#[test]
fn restarts_of_what_is_pending_back_off() {
    let mut cluster = started(
        "resources: {cpu: 9}, max_retry: 4000000000, policies: {on: pending, action: restart_job, timeout: 0s}",
    );
    cluster.pass_seconds(600);
    let retries = cluster.state().job(&crate::cluster::job("j")).unwrap().life.retries;
    assert!((8..=13).contains(&retries), "{retries}");
}

#[test]
fn a_group_fails_by_its_restarts() {
    let mut cluster = started("policies: {on: group_failed, action: suspend}");
    for _ in 0..3 {
        assert_eq!(cluster.phase("j"), JobPhase::Running);
        cluster.exit("j", 0, 1);
        cluster.pass_seconds(5);
    }
    assert_eq!(cluster.phase("j"), JobPhase::Suspended);
}

#[test]
fn enough_successes_complete_the_job() {
    let mut cluster = started("kind: batch, count: 3, min_success: 2");
    cluster.exit("j", 0, 0);
    assert_eq!(cluster.phase("j"), JobPhase::Running);
    cluster.exit("j", 2, 0);
    assert_eq!(cluster.phase("j"), JobPhase::Completed);
}

#[test]
fn a_failed_attempt_is_rescheduled_elsewhere_until_its_attempts_are_used() {
    let mut cluster =
        started("kind: batch, reschedule: {attempts: 3, delay: 5s, growth: fibonacci}");
    for (delay, host) in [(5, "b"), (5, "a"), (10, "b")] {
        cluster.exit("j", 0, 1);
        cluster.pass_seconds(delay - 1);
        cluster.expect_decisions("job_state_updated j/0 failed");
        cluster.pass_seconds(1);
        cluster.expect_decisions(&format!("job_scheduled j/0 on {host}"));
    }
    cluster.exit("j", 0, 1);
    assert_eq!(cluster.phase("j"), JobPhase::Failed);
}

#[test]
fn host_loss_and_preemption_spend_no_retries_and_a_fatal_code_fails_at_once() {
    let mut cluster = started(
        "kind: batch, resources: {cpu: 4}, max_retry: 1, reschedule: {attempts: 1},
         policies: [{exit_code: 42, action: fail}, {on: evicted, action: restart_job}]",
    );
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(16);
    cluster.submit("name: urgent, priority: 90, resources: {cpu: 4}");
    cluster.stop("urgent");
    let j = cluster.state().job(&job("j")).unwrap();
    assert_eq!(
        (j.phase, j.life.retries, cluster.attempt("j", 0).failures),
        (JobPhase::Running, 0, 0)
    );
    cluster.exit("j", 0, 42);
    assert_eq!(cluster.phase("j"), JobPhase::Failed);
}

#[test]
fn a_group_waits_for_the_one_that_it_depends_on() {
    let steps = "kind: batch, host: a, groups: {fetch: {command: x}, train: {command: x, depends_on: fetch}}";
    let mut cluster = started(steps);
    exit_in(&mut cluster, "fetch", 0, 0);
    cluster
        .expect_decisions("job_state_updated j/fetch/0 succeeded\n job_scheduled j/train/0 on a");
    let mut cluster = started(steps);
    exit_in(&mut cluster, "fetch", 0, 1);
    cluster.expect_decisions(
        "job_state_updated j/fetch/0 failed
         job_phase_changed j failed: 1 of 2 instances failed; j/fetch/0: exit code 1",
    );
}

#[test]
fn a_job_waits_for_a_batch_to_succeed_and_a_service_to_be_healthy() {
    let mut cluster = started("host: a, depends_on: [migrate, db]");
    cluster.submit("name: migrate, kind: batch, host: a");
    cluster.submit("name: db, host: a, command: [sick]");
    cluster.exit("migrate", 0, 0);
    cluster.fail_over();
    assert_eq!(
        cluster.state().job(&job("j")).unwrap().message.as_deref(),
        Some("it waits for db to be healthy")
    );
    cluster.skip();
    cluster.set_status("db", 0, status(InstanceState::Running, None));
    cluster.expect_decisions("job_released j\n job_scheduled j/0 on a");
    cluster.command(Command::StopJob { job: job("db"), purge: true });
    assert_eq!(cluster.phase("j"), JobPhase::Running);
}

#[test]
fn a_job_ends_with_the_reason_of_one_that_it_depends_on_and_cycles_are_refused() {
    let mut cluster = started("depends_on: first");
    let refusal = cluster.try_submit("name: first, kind: batch, depends_on: j").unwrap_err();
    assert!(refusal.message.ends_with("first → j → first"), "{refusal}");
    cluster.submit("name: first, kind: batch");
    cluster.skip();
    cluster.exit("first", 0, 7);
    cluster.expect_decisions(
        "job_state_updated first/0 failed
         job_phase_changed first failed: exit code 7
         job_phase_changed j failed: it depends on first, which has failed: exit code 7",
    );
}
