use orch_core::{
    EndReason,
    InstanceState::*,
    spec::{self, GroupSpec, Hook, RestartMode, RestartOn, TaskRole, TaskSpec},
};

use super::*;

const MAIN: TaskRole =
    TaskRole { hook: None, sidecar: false, order: 0, leader: false, wait_for_checks: false };
const PRESTART: TaskRole = TaskRole { hook: Some(Hook::Prestart), ..MAIN };
const SIDECAR: TaskRole = TaskRole { sidecar: true, ..PRESTART };
const POSTSTART: TaskRole = TaskRole { hook: Some(Hook::Poststart), ..MAIN };
const POSTSTOP: TaskRole = TaskRole { hook: Some(Hook::Poststop), ..MAIN };
const EVICTED: FeedEvent =
    FeedEvent::Evicted { attempt: AttemptId { seq: 1, generation: Generation(1) } };

/// Its tasks are named `t0`, `t1` and so on.
fn spec(kind: JobKind, roles: &[TaskRole], change: impl FnOnce(&mut GroupSpec)) -> JobSpec {
    let mut spec = job(kind);
    let group = spec.groups.get_mut("web").unwrap();
    let mut task = group.tasks["web"].clone();
    task.resources.cpu_millis = 1;
    let named = |(at, role): (usize, &TaskRole)| {
        (name(&format!("t{at}")), TaskSpec { role: *role, ..task.clone() })
    };
    group.tasks = roles.iter().enumerate().map(named).collect();
    change(group);
    spec
}

fn assigned(kind: JobKind, roles: &[TaskRole], change: impl FnOnce(&mut GroupSpec)) -> Bench {
    let mut bench = Bench::new();
    bench.assign(1, spec(kind, roles, change));
    bench
}

fn first(task: u32) -> RunId {
    run(1, task, 0)
}

impl Bench {
    /// The tasks launched, and those stopped, since the last call.
    fn moves(&mut self) -> (Vec<u32>, Vec<u32>) {
        let launched = self.launches.drain(..).map(|launch| launch.id.task).collect();
        (launched, self.stops.drain(..).map(|run| run.task).collect())
    }

    fn ran(&mut self, id: RunId, code: i32) {
        self.started(id);
        self.exited(id, code);
    }

    fn own_status(&self) -> AttemptStatus {
        self.reconciler.attempts[&id(1)].status()
    }
}

#[test]
fn each_hook_takes_its_turn_whenever_the_agent_restarts() {
    let roles = [MAIN, POSTSTOP, POSTSTART, TaskRole { order: 1, ..SIDECAR }, PRESTART];
    // A task starts, or exits with a code; then these tasks are launched, and these stopped.
    type Turn = (u32, Option<i32>, &'static [u32], &'static [u32]);
    let script: [Turn; 10] = [
        (4, None, &[], &[]),
        (4, Some(0), &[3], &[]),
        (3, None, &[0], &[]),
        (0, None, &[2], &[]),
        (2, None, &[], &[]),
        (0, Some(0), &[], &[]),
        (2, Some(0), &[], &[3]),
        (3, Some(143), &[1], &[]),
        (1, None, &[], &[]),
        (1, Some(0), &[], &[]),
    ];
    for restart_before in 0..=script.len() {
        let mut bench = assigned(JobKind::Batch, &roles, |_| {});
        assert_eq!(bench.moves(), (vec![4], vec![]));
        let mut running = BTreeSet::new();
        for (step, (task, code, launched, stopped)) in script.into_iter().enumerate() {
            if step == restart_before {
                bench.restart("first");
                running.iter().for_each(|task| bench.started(first(*task)));
                assert!(bench.moves().0.is_empty(), "before step {step}");
            }
            match code {
                None => (bench.started(first(task)), running.insert(task)),
                Some(code) => (bench.exited(first(task), code), running.remove(&task)),
            };
            assert_eq!(bench.moves(), (launched.into(), stopped.into()), "step {step}");
        }
        assert_eq!((bench.own_status().state, bench.own_status().exit_code), (Succeeded, Some(0)));
    }
}

#[test]
fn a_failed_prestart_task_keeps_the_main_one_from_starting_but_not_the_poststop_one() {
    let mut bench = assigned(JobKind::Batch, &[MAIN, PRESTART, POSTSTOP], |_| {});
    bench.started(first(1));
    let status = bench.last_status();
    assert_eq!(
        (status.state, &*status.message.unwrap()),
        (Starting, "waiting for prestart task t1")
    );
    bench.exited(first(1), 3);
    bench.ran(first(2), 9);
    assert_eq!(bench.moves().0, [1, 2]);
    assert_eq!((bench.last_status().state, bench.last_status().exit_code), (Failed, Some(3)));
}

#[test]
fn a_sidecar_restarts_after_success_and_a_prestart_task_does_not() {
    let mut bench = assigned(JobKind::Service, &[MAIN, PRESTART, SIDECAR], |_| {});
    bench.started(first(2));
    bench.ran(first(1), 0);
    bench.exited(first(2), 0);
    bench.wait(60_000);
    assert_eq!(bench.launched(), [first(1), first(2), first(0), run(1, 2, 1)]);
}

#[test]
fn an_eviction_stops_the_leader_then_the_rest_then_sidecars_and_bounds_poststop() {
    let roles = [TaskRole { leader: true, ..MAIN }, MAIN, SIDECAR, POSTSTOP];
    let mut bench = assigned(JobKind::Service, &roles, |_| {});
    [2, 0, 1].into_iter().for_each(|task| bench.started(first(task)));
    bench.moves();
    bench.event(EVICTED);
    for task in 0..3 {
        assert_eq!(bench.moves(), (vec![], vec![task]));
        bench.exited(first(task), 143);
    }
    assert_eq!(bench.launches[0].time_limit, Some(Millis::seconds(60)));
    bench.started(first(3));
    assert!(!bench.last_status().is_healthy());
    bench.wait(59_999);
    assert_eq!(bench.moves(), (vec![3], vec![]));
    bench.wait(1);
    assert_eq!(bench.moves(), (vec![], vec![3]));
    bench.exited(first(3), 143);
    assert_eq!(bench.last_status().state, Stopped);
}

#[test]
fn the_leaders_success_ends_the_instance_as_a_success() {
    let mut bench = assigned(JobKind::Batch, &[TaskRole { leader: true, ..MAIN }, MAIN], |_| {});
    bench.started(first(1));
    bench.ran(first(0), 0);
    assert_eq!(bench.stops, [first(1)]);
    bench.exited(first(1), 143);
    assert_eq!(bench.last_status().state, Succeeded);
}

#[test]
fn a_kill_for_memory_fails_a_task_that_is_being_left() {
    for roles in [[TaskRole { leader: true, ..MAIN }, MAIN], [MAIN, SIDECAR]] {
        let mut bench = assigned(JobKind::Batch, &roles, |_| {});
        bench.started(first(1));
        bench.ran(first(0), 0);
        bench.ended(first(1), crate::run::RunEnd::OutOfMemory { limit: 1, peak: 1 });
        let status = bench.last_status();
        assert_eq!((status.state, status.reason), (Failed, Some(EndReason::OutOfMemory)));
    }
}

#[test]
fn a_reboot_while_the_rest_are_stopped_keeps_the_leaders_success() {
    let roles = [TaskRole { leader: true, ..MAIN }, MAIN];
    for end in [RunEnd::Exited { code: 143 }, RunEnd::SupervisorDied, RunEnd::HostRestarted] {
        let mut bench = assigned(JobKind::Batch, &roles, |_| {});
        bench.started(first(1));
        bench.ran(first(0), 0);
        bench.restart("second");
        bench.ended(first(1), end.clone());
        bench.connect(assignment_of(1, spec(JobKind::Batch, &roles, |_| {})));
        assert_eq!(bench.last_status().state, Succeeded, "{end:?}");
    }
}

#[test]
fn a_failed_poststop_task_fails_work_that_succeeded() {
    let mut bench = assigned(JobKind::Batch, &[MAIN, POSTSTOP], |_| {});
    bench.ran(first(0), 0);
    bench.ran(first(1), 4);
    assert_eq!((bench.last_status().state, bench.last_status().exit_code), (Failed, Some(4)));
}

#[test]
fn a_held_instance_starts_nothing_even_as_it_leaves() {
    let mut bench = assigned(JobKind::Service, &[MAIN, PRESTART, POSTSTOP], |it| it.hold = true);
    assert!(bench.last_status().message.unwrap().contains("held"));
    bench.event(EVICTED);
    assert_eq!((bench.states(), bench.launched()), (vec![(1, Starting), (2, Stopped)], vec![]));
}

#[test]
fn the_shutdown_delay_runs_from_the_eviction_across_a_restart() {
    let mut bench = assigned(JobKind::Service, &[MAIN], |it| it.shutdown_delay_ms = Millis(1000));
    bench.started(first(0));
    bench.event(EVICTED);
    bench.wait(600);
    bench.restart("first");
    bench.started(first(0));
    bench.wait(399);
    assert_eq!(bench.stops, []);
    bench.wait(1);
    assert_eq!(bench.stops, [first(0)]);
}

fn limited() -> Bench {
    let mut bench = assigned(JobKind::Batch, &[MAIN], |group| {
        (group.time_limit_ms, group.restart.attempts) = (Some(Millis::seconds(10)), 1);
    });
    bench.started(first(0));
    bench
}

#[test]
fn the_time_limit_spans_restarts_of_the_task_and_of_an_agent_with_no_server() {
    let mut bench = limited();
    bench.wait(3500);
    bench.exited(first(0), 1);
    bench.restart("first");
    bench.wait(500);
    assert_eq!(bench.launches[0].time_limit, Some(Millis::seconds(6)));
    bench.started(run(1, 0, 1));
    bench.wait(5999);
    assert_eq!(bench.stops, []);
    bench.wait(1);
    assert_eq!(bench.stops, [run(1, 0, 1)]);
    bench.exited(run(1, 0, 1), 0);
    let AttemptStatus { state, reason, message, .. } = bench.own_status();
    assert_eq!((state, reason), (Failed, Some(EndReason::TimedOut)));
    assert_eq!(message.unwrap(), "timed out after 10s");
}

#[test]
fn a_new_time_limit_counts_from_the_start_and_outlasts_the_agent() {
    let unlimited = || {
        let mut bench = assigned(JobKind::Batch, &[MAIN], |_| {});
        bench.started(first(0));
        bench
    };
    for (mut bench, seconds) in [(limited(), 30), (limited(), 6), (unlimited(), 30)] {
        let (start, limit) = (bench.now, Millis::seconds(seconds));
        bench.wait(5000);
        bench.event(FeedEvent::TimeLimitChanged { attempt: first(0).attempt, limit: Some(limit) });
        assert_eq!(bench.deadlines, [(vec![0], start + limit)]);
        bench.restart("first");
        bench.started(first(0));
        bench.wait(limit.0 - 5001);
        assert_eq!(bench.stops, []);
        bench.wait(1);
        bench.exited(first(0), 143);
        assert_eq!(bench.own_status().message, Some(format!("timed out after {limit}")));
    }
}

#[test]
fn an_agent_that_is_back_after_the_limit_takes_the_supervisors_word() {
    for (end, state) in [(RunEnd::Exited { code: 0 }, Succeeded), (RunEnd::TimedOut, Failed)] {
        let mut bench = limited();
        bench.now = bench.now + Millis::seconds(20);
        bench.restart("first");
        bench.ended(first(0), end);
        assert_eq!(bench.own_status().state, state);
    }
}

#[test]
fn restarts_are_counted_within_their_interval() {
    let start = |mode| {
        let mut bench = assigned(JobKind::Batch, &[MAIN], |GroupSpec { restart, .. }| {
            (restart.attempts, restart.interval_ms, restart.mode) = (1, Millis(10_000), mode);
            restart.max_delay_ms = restart.delay_ms;
        });
        bench.ran(first(0), 1);
        bench.wait(500);
        bench
    };
    let mut bench = start(RestartMode::Fail);
    bench.wait(9500);
    bench.ran(run(1, 0, 1), 1);
    bench.wait(500);
    bench.ran(run(1, 0, 2), 1);
    let message = "task t0 exited with code 1 and has no restarts left of 1 in 10s";
    assert_eq!(bench.last_status().message.unwrap(), message);

    let mut bench = start(RestartMode::Delay);
    bench.ran(run(1, 0, 1), 1);
    bench.wait(9499);
    assert_eq!(bench.launches.len(), 2);
    bench.wait(1);
    assert_eq!(bench.launches.len(), 3);
}

#[test]
fn an_exit_code_that_a_policy_names_is_left_to_the_job() {
    let action = spec::Action::Fail;
    let policy = spec::Policy { on: Vec::new(), exit_codes: vec![3], action, timeout_ms: None };
    let mut bench = assigned(JobKind::Service, &[MAIN], |group| group.life.policies.push(policy));
    bench.ran(first(0), 1);
    bench.wait(500);
    bench.ran(run(1, 0, 1), 3);
    assert_eq!((bench.last_status().state, bench.last_status().exit_code), (Failed, Some(3)));
}

#[test]
fn a_service_may_be_allowed_to_finish() {
    use RestartOn::*;
    let cases = [
        (Always, [Starting, Starting]),
        (Failure, [Succeeded, Starting]),
        (Never, [Succeeded, Failed]),
    ];
    for (on, states) in cases {
        let after = |code| {
            let mut bench = assigned(JobKind::Service, &[MAIN], |it| it.restart.on = Some(on));
            bench.ran(first(0), code);
            bench.last_status().state
        };
        assert_eq!([0, 1].map(after), states, "{on}");
    }
}
