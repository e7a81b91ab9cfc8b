use orch_core::spec::{Signal, Warning};

use super::*;

/// A running batch task with 10 seconds to live, that asks for 3 seconds' warning.
fn running() -> Bench {
    let (mut bench, mut spec) = (Bench::new(), job(JobKind::Batch));
    let group = spec.groups.get_mut("web").unwrap();
    group.time_limit_ms = Some(Millis(10_000));
    group.warning = Some(Warning { signal: Signal::Usr1, before_ms: Millis(3000) });
    bench.assign(1, spec);
    bench.started(run(1, 0, 0));
    bench
}

fn preempted() -> Bench {
    let mut bench = running();
    let events = vec![FeedEvent::Warned { attempt: id(1) }, FeedEvent::Evicted { attempt: id(1) }];
    bench.update(FeedUpdate { events, ..FeedUpdate::default() });
    bench
}

#[test]
fn it_comes_once_before_the_time_limit_and_the_exit_code_counts() {
    let mut bench = running();
    bench.wait(6999);
    assert_eq!(bench.warnings, []);
    bench.wait(2000);
    assert_eq!((bench.warnings.len(), bench.stops.len()), (1, 0));
    bench.exited(run(1, 0, 0), 0);
    assert_eq!(bench.last_status().state, InstanceState::Succeeded);
}

#[test]
fn a_preempted_task_is_warned_at_once_and_stopped_when_its_time_is_up() {
    let mut bench = preempted();
    bench.wait(2999);
    assert_eq!((bench.warnings.len(), bench.stops.len()), (1, 0));
    bench.wait(1);
    assert_eq!((bench.warnings.len(), bench.stops.len()), (1, 1));
}

#[test]
fn one_that_makes_way_has_not_succeeded() {
    let mut bench = preempted();
    bench.exited(run(1, 0, 0), 0);
    assert_eq!(bench.last_status().state, InstanceState::Stopped);
}

#[test]
fn a_users_stop_does_not_wait() {
    let mut bench = running();
    bench.event(FeedEvent::Evicted { attempt: id(1) });
    assert_eq!((bench.warnings.len(), bench.stops.len()), (0, 1));
}
