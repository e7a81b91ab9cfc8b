use orch_core::{EndReason, FormatVersion, InstanceState::*, model::limits::MAX_MESSAGE_BYTES};

use super::*;
use crate::run::Measures;

#[test]
fn nothing_starts_before_its_claim_is_synced_and_claims_share_a_sync() {
    let mut bench = Bench::new();
    bench.feed(assignment_of(1, job(JobKind::Batch)));
    bench.feed(assignment_of(2, job(JobKind::Batch)));
    let effects = bench.reconciler.step(bench.now, &bench.host);
    let batch = effects.batch.unwrap();
    assert_eq!((batch.saved.len(), batch.sync, effects.actions.len()), (2, true, 0));
    bench.settle();
    assert_eq!(bench.launched(), []);
    bench.reconciler.batch_finished(true, bench.now);
    bench.settle();
    assert_eq!(bench.launched(), [run(1, 0, 0), run(2, 0, 0)]);
}

#[test]
fn batch_work_reports_running_then_succeeded_and_is_released() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Batch));
    bench.started(run(1, 0, 0));
    bench.exited(run(1, 0, 0), 0);
    assert_eq!(bench.reconciler.has_ended(id(1)), Some(true));
    bench.log_last_status();
    bench.wait(60_000);
    assert_eq!(bench.states(), [(1, Running), (2, Succeeded)]);
    assert!(bench.journal.is_empty());
    assert_eq!([1, 500].map(|seq| bench.reconciler.has_ended(id(seq))), [None, Some(false)]);
}

#[test]
fn measures_are_told_only_to_a_log_that_can_hold_them_and_outlast_the_agent() {
    for (format, told) in [(FormatVersion::FIRST, None), (FormatVersion::SECOND, Some(7))] {
        let mut bench = Bench::new();
        bench.update(FeedUpdate { format, ..assignment_of(1, job(JobKind::Batch)) });
        let measures = Measures { cpu_time_ms: Some(7), ..Measures::default() };
        bench.reconciler.run_measured(run(1, 0, 0), measures);
        bench.exited(run(1, 0, 0), 0);
        assert_eq!(bench.last_status().tasks[0].cpu_time_ms, told);

        let settings = bench.reconciler.settings.clone();
        let mut next = Reconciler::new(settings, bench.journal.into_values(), Default::default());
        assert_eq!(next.session_opened(bench.now).1[0].1.tasks[0].cpu_time_ms, told);
    }
}

#[test]
fn a_task_gets_its_variables() {
    let mut spec = with_port(job(JobKind::Service), 80);
    let task = spec.groups.get_mut("web").unwrap().tasks.get_mut("web").unwrap();
    task.command = vec!["${task.dir}/${port.http} ${HOME}".into()];
    task.env.insert("ME".into(), "${job.name}-${instance.index}@${host.name}".into());
    let mut bench = Bench::new();
    bench.assign(1, spec);
    let launch = &bench.launches[0];
    assert_eq!(launch.command, ["/tasks/1/0/80 ${HOME}"]);
    let env: Vec<_> = launch.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(
        env.join(" "),
        "ME=web-3@a ORCH_COUNT=1 ORCH_GROUP=web ORCH_HOST=a ORCH_HOST_PORT_HTTP=80 \
         ORCH_INDEX=3 ORCH_JOB=web ORCH_NAMESPACE=default \
         ORCH_PORT_HTTP=80 ORCH_TASK=web ORCH_TASK_DIR=/tasks/1/0 PATH=/bin"
    );
}

#[test]
fn back_off_doubles_and_a_long_run_resets_it() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Service));
    for (number, (lasts, delay)) in (0..).zip([(0, 500), (0, 1000), (0, 2000), (60_000, 500)]) {
        bench.started(run(1, 0, number));
        bench.wait(lasts);
        bench.exited(run(1, 0, number), 1);
        let message = format!("task web exited with code 1 and restarts after {}", Millis(delay));
        let status = bench.last_status();
        assert_eq!((status.state, status.message), (Starting, Some(message)));
        bench.wait(delay - 1);
        assert_eq!(bench.launched().last(), Some(&run(1, 0, number)));
        bench.wait(1);
        assert_eq!(bench.launched().last(), Some(&run(1, 0, number + 1)));
    }
}

#[test]
fn a_task_out_of_restarts_fails_the_attempt_once_the_others_have_stopped() {
    let mut spec = with_second_task(job(JobKind::Batch));
    spec.groups.get_mut("web").unwrap().restart.attempts = 1;
    let mut bench = Bench::new();
    bench.assign(1, spec);
    bench.started(run(1, 0, 0));
    bench.exited(run(1, 1, 0), 7);
    bench.wait(500);
    bench.exited(run(1, 1, 1), 7);
    assert_eq!((bench.last_status().state, &bench.stops), (Running, &vec![run(1, 0, 0)]));
    bench.exited(run(1, 0, 0), 143);
    let status = bench.last_status();
    assert_eq!((status.state, status.exit_code), (Failed, Some(7)));
    assert_eq!(status.tasks.iter().map(|task| task.state).collect::<Vec<_>>(), [Stopped, Failed]);
}

#[test]
fn a_command_that_cannot_start_fails_with_its_reason_cut_to_size() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Service));
    bench.ended(run(1, 0, 0), RunEnd::StartFailed { code: 127, message: "€".repeat(500) });
    bench.wait(1000);
    let status = bench.last_status();
    assert_eq!((status.state, status.exit_code), (Failed, Some(127)));
    assert_eq!(status.reason, Some(EndReason::StartFailed));
    assert_eq!(status.message, Some("€".repeat(MAX_MESSAGE_BYTES / 3)));
    assert_eq!(bench.launched(), [run(1, 0, 0)]);
}

#[test]
fn a_dead_supervisor_is_lost_not_guessed() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Service));
    bench.ended(run(1, 0, 0), RunEnd::SupervisorDied);
    let status = bench.last_status();
    assert_eq!((status.state, status.reason), (Lost, Some(EndReason::SupervisorDied)));
}

#[test]
fn an_evicted_attempt_ends_stopped_whatever_its_exit_code() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Batch));
    bench.started(run(1, 0, 0));
    bench.event(FeedEvent::Evicted { attempt: id(1) });
    assert_eq!(bench.stops, [run(1, 0, 0)]);
    bench.exited(run(1, 0, 0), 0);
    assert_eq!(bench.states(), [(1, Running), (2, Stopped)]);
}

#[test]
fn an_attempt_evicted_before_its_start_never_starts() {
    let mut bench = Bench::new();
    bench.feed(assignment_of(1, job(JobKind::Batch)));
    bench.event(FeedEvent::Evicted { attempt: id(1) });
    assert_eq!((bench.states(), bench.launched()), (vec![(1, Stopped)], vec![]));
}

#[test]
fn a_status_is_repeated_until_shown_and_outbids_a_stale_one() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Service));
    bench.started(run(1, 0, 0));
    bench.wait(REPEAT_AFTER.0);
    let status = AttemptStatus { state: Starting, ..Default::default() };
    bench.event(FeedEvent::StateUpdated { attempt: id(1), revision: 4, status });
    bench.log_last_status();
    bench.wait(60_000);
    assert_eq!(bench.states(), [(1, Running), (1, Running), (5, Running)]);
}
