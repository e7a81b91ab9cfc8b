use orch_core::{InstanceState::*, TaskStatus};

use super::*;
use crate::run::Trace;

fn alive(run: u32) -> Trace {
    Trace { run, is_alive: true, was_stopped: Some(false), ..Trace::default() }
}

fn finished(was_stopped: Option<bool>) -> Trace {
    Trace { end: Some(RunEnd::Exited { code: 0 }), was_stopped, ..Trace::default() }
}

/// An agent that finds this of attempt 1.
fn restart(bench: &mut Bench, tasks: impl IntoIterator<Item = Trace>) {
    bench.restart_with("first", [(id(1), (0..).zip(tasks).collect())].into());
}

#[test]
fn a_wanted_attempt_gets_its_claim_back_and_restarts_from_where_it_was() {
    let mut bench = Bench::new();
    restart(&mut bench, [alive(2)]);
    assert_eq!(bench.reconciler.session_opened(bench.now).1[0].0, id(1));
    bench.connect(assignment_of(1, job(JobKind::Service)));
    assert_eq!(bench.adoptions, [run(1, 0, 2)]);
    bench.started(run(1, 0, 2));
    assert_eq!((bench.last_status().state, bench.launched()), (Running, vec![]));
    assert!(bench.journal.contains_key(&id(1)));
    bench.exited(run(1, 0, 2), 1);
    bench.wait(60_000);
    assert_eq!(bench.launched(), [run(1, 0, 3)]);
}

#[test]
fn an_unwanted_attempt_is_gone_before_anything_new_starts() {
    let mut bench = Bench::new();
    restart(&mut bench, [alive(0)]);
    assert_eq!(bench.stops, []);
    bench.connect(assignment_of(2, job(JobKind::Service)));
    assert_eq!((&bench.stops, bench.launched()), (&vec![run(1, 0, 0)], vec![]));
    bench.exited(run(1, 0, 0), 143);
    assert_eq!(bench.launched(), [run(2, 0, 0)]);
}

#[test]
fn without_a_claim_exit_code_0_is_a_success_unless_it_may_have_come_of_a_stop() {
    for (was_stopped, is_evicted, state) in [
        (Some(false), true, Succeeded),
        (Some(true), false, Stopped),
        (None, false, Succeeded),
        (None, true, Stopped),
    ] {
        let mut bench = Bench::new();
        restart(&mut bench, [finished(was_stopped)]);
        let mut slice = assignment_of(1, job(JobKind::Batch));
        slice.events.extend(is_evicted.then_some(FeedEvent::Evicted { attempt: id(1) }));
        bench.connect(slice);
        bench.exited(run(1, 0, 0), 0);
        assert_eq!((bench.last_status().state, bench.launched()), (state, vec![]));
    }
}

#[test]
fn an_older_claim_catches_up_with_later_runs_and_with_a_stop() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Batch));
    restart(&mut bench, [Trace { run: 3, ..finished(Some(true)) }]);
    assert_eq!(bench.adoptions, [run(1, 0, 3)]);
    bench.exited(run(1, 0, 3), 0);
    assert_eq!(bench.reconciler.session_opened(bench.now).1[0].1.state, Stopped);
}

#[test]
fn an_attempt_with_a_task_that_has_left_no_trace_is_lost_only_once_the_others_have_stopped() {
    let mut bench = Bench::new();
    restart(&mut bench, [alive(0)]);
    let mut slice = assignment_of(1, with_second_task(job(JobKind::Service)));
    let tasks = vec![TaskStatus { state: Running, ..Default::default() }; 2];
    let status = AttemptStatus { state: Running, tasks, ..Default::default() };
    slice.events.push(FeedEvent::StateUpdated { attempt: id(1), revision: 1, status });
    bench.connect(slice);
    bench.started(run(1, 0, 0));
    assert_eq!((bench.last_status().state, &bench.stops), (Running, &vec![run(1, 0, 0)]));
    bench.exited(run(1, 0, 0), 143);
    assert_eq!((bench.last_status().state, bench.launched()), (Lost, vec![]));
}

#[test]
fn a_run_that_the_log_saw_start_is_lost_and_not_begun_again_when_its_file_is_gone() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Batch));
    bench.started(run(1, 0, 0));
    let status = bench.last_status();
    bench.restart("first");
    bench.ended(run(1, 0, 0), RunEnd::NeverLaunched);
    let mut slice = assignment_of(1, job(JobKind::Batch));
    slice.events.push(FeedEvent::StateUpdated { attempt: id(1), revision: 1, status });
    bench.connect(slice);
    assert_eq!((bench.last_status().state, bench.launched()), (Lost, vec![]));
}

#[test]
fn a_poststop_task_that_fails_during_an_eviction_leaves_finished_work_no_success() {
    let mut spec = with_second_task(job(JobKind::Batch));
    let tasks = &mut spec.groups.get_mut("web").unwrap().tasks;
    tasks.get_mut("worker").unwrap().role.hook = Some(orch_core::spec::Hook::Poststop);
    let mut bench = Bench::new();
    bench.assign(1, spec);
    bench.started(run(1, 0, 0));
    bench.exited(run(1, 0, 0), 0);
    bench.started(run(1, 1, 0));
    bench.event(FeedEvent::Evicted { attempt: id(1) });
    bench.exited(run(1, 1, 0), 1);
    assert_eq!(bench.last_status().state, Failed);
}

#[test]
fn a_task_that_had_failed_still_fails_its_attempt() {
    let mut bench = Bench::new();
    restart(
        &mut bench,
        [Trace { end: Some(RunEnd::Exited { code: 3 }), ..Trace::default() }, alive(0)],
    );
    let failed = TaskStatus { state: Failed, exit_code: Some(3), ..Default::default() };
    let tasks = vec![failed, TaskStatus { state: Running, ..Default::default() }];
    let status = AttemptStatus { state: Running, tasks, ..Default::default() };
    let mut slice = assignment_of(1, with_second_task(job(JobKind::Batch)));
    slice.events.push(FeedEvent::StateUpdated { attempt: id(1), revision: 1, status });
    bench.connect(slice);
    bench.started(run(1, 1, 0));
    bench.exited(run(1, 1, 0), 0);
    assert_eq!((bench.last_status().state, bench.last_status().exit_code), (Failed, Some(3)));
}
