use orch_core::{
    InstanceState::*,
    spec::{Check, CheckRestart, CheckRole, Probe},
};

use super::*;

/// A running service with one check, by default every 5s.
fn checked(change: impl FnOnce(&mut Check)) -> (Bench, JobSpec) {
    let mut spec = with_port(job(JobKind::Service), 80);
    let mut check = Check::native(Probe::Tcp { port: name("http") });
    change(&mut check);
    spec.groups.get_mut("web").unwrap().checks.push(check);
    let mut bench = Bench::new();
    bench.assign(1, spec.clone());
    assert_eq!(bench.probes, []);
    bench.started(run(1, 0, 0));
    bench.log_last_status();
    (bench, spec)
}

impl Bench {
    /// Waits for the next probe and answers it. Gives the wait.
    fn answer(&mut self, result: Result<(), &str>) -> u64 {
        let before = self.now;
        while self.probes.is_empty() {
            self.now = self.now.max(self.reconciler.next_wake().expect("a probe is planned"));
            self.settle();
        }
        let (order, reports) = (self.probes.remove(0), self.reports.len());
        self.reconciler.probe_finished(order.id, result.map_err(String::from), self.now);
        self.settle();
        if self.reports.len() > reports {
            self.log_last_status();
        }
        self.now.since(before).0
    }

    fn health(&self) -> Vec<bool> {
        self.statuses().map(|(_, status)| status.is_healthy()).collect()
    }
}

#[test]
fn probes_are_quick_until_the_first_pass_and_only_changes_are_reported() {
    let (mut bench, _) = checked(|_| {});
    assert_eq!(bench.probes[0].port, 80);
    let results = [Err("no"), Err("no"), Ok(()), Err("no"), Ok(()), Err("no")];
    assert_eq!(results.map(|result| bench.answer(result)), [0, 25, 25, 5000, 5000, 5000]);
    assert_eq!(bench.health(), [false, true]);
    bench.answer(Err("no"));
    assert_eq!(bench.last_status().message.unwrap(), "the check of port http fails: no");
    bench.answer(Err("no"));
    bench.answer(Ok(()));
    assert_eq!(bench.health(), [false, true, false, true]);
}

#[test]
fn a_pass_takes_its_successes_in_a_row_an_interval_apart() {
    let (mut bench, _) = checked(|check| check.successes = 2);
    assert_eq!([Ok(()), Err("no"), Ok(())].map(|result| bench.answer(result)), [0, 5000, 5000]);
    assert_eq!(bench.health(), [false]);
    bench.answer(Ok(()));
    assert_eq!(bench.health(), [false, true]);
}

#[test]
fn a_reason_that_keeps_changing_does_not_fill_the_log() {
    let (mut bench, _) = checked(|_| {});
    for count in 0..200 {
        bench.answer(Err(&format!("failure {count}")));
    }
    assert_eq!(bench.health(), [false; 4]);
}

#[test]
fn a_restarted_agent_says_what_the_last_one_said() {
    let (mut bench, spec) = checked(|_| {});
    bench.answer(Ok(()));
    let status = bench.last_status();
    bench.restart("first");
    bench.started(run(1, 0, 0));
    let mut slice = assignment_of(1, spec);
    slice.events.push(FeedEvent::StateUpdated { attempt: id(1), revision: 2, status });
    bench.connect(slice);
    assert_eq!([Err("no"), Ok(())].map(|result| bench.answer(result)), [0, 5000]);
    assert_eq!(bench.reports, []);
}

#[test]
fn a_new_run_must_pass_for_itself() {
    let (mut bench, _) = checked(|_| {});
    bench.answer(Ok(()));
    bench.wait(5000);
    bench.exited(run(1, 0, 0), 1);
    bench.wait(500);
    bench.started(run(1, 0, 1));
    // The answer to the last run's probe.
    bench.answer(Ok(()));
    assert_eq!((bench.last_status().state, bench.last_status().unhealthy), (Running, true));
    bench.answer(Ok(()));
    assert!(bench.last_status().is_healthy());
}

#[test]
fn failures_past_the_grace_restart_the_task_though_the_agent_restarts_too() {
    let restart = CheckRestart { after: 2, grace_ms: Millis::seconds(10) };
    let (mut bench, spec) = checked(|check| check.restart = Some(restart));
    let mut waited = 0;
    while bench.stops.is_empty() {
        waited += bench.answer(Err("no"));
    }
    assert!((15_000..20_000).contains(&waited), "{waited}");
    bench.restart("first");
    bench.connect(assignment_of(1, spec));
    bench.exited(run(1, 0, 0), 0);
    let message = "task web failed the check of port http and restarts after 500ms";
    assert_eq!(bench.last_status().message.unwrap(), message);
    bench.wait(500);
    bench.started(run(1, 0, 1));
    assert_eq!((bench.launched(), bench.stops.len()), (vec![run(1, 0, 1)], 1));
}

#[test]
fn a_command_gets_its_tasks_variables() {
    let (bench, _) = checked(|check| check.probe = Probe::Command(vec!["${port.http}".into()]));
    assert_eq!(bench.probes[0].probe, Probe::Command(vec!["80".into()]));
}

#[test]
fn a_startup_check_ends_with_its_pass_and_the_others_wait_for_that() {
    let mut spec = with_port(job(JobKind::Service), 80);
    let ready = Check { delay_ms: Millis(700), ..Check::native(Probe::Tcp { port: name("http") }) };
    let startup = Check { role: CheckRole::Startup, delay_ms: Millis(300), ..ready.clone() };
    spec.groups.get_mut("web").unwrap().checks = vec![ready, startup];
    let mut bench = Bench::new();
    bench.assign(1, spec);
    bench.started(run(1, 0, 0));
    bench.log_last_status();
    assert_eq!([Err("no"), Ok(())].map(|result| bench.answer(result)), [300, 30]);
    assert_eq!(bench.health().last(), Some(&false));
    assert_eq!([Ok(()); 3].map(|result| bench.answer(result)), [700, 5000, 5000]);
    assert_eq!(bench.health().last(), Some(&true));
}

#[test]
fn a_liveness_check_says_nothing_of_health() {
    let restart = Some(CheckRestart { after: 9, grace_ms: Millis(0) });
    let (mut bench, _) = checked(|it| (it.role, it.restart) = (CheckRole::Liveness, restart));
    for result in [Ok(()), Err("no"), Err("no"), Err("no")] {
        bench.answer(result);
    }
    assert_eq!(bench.health(), [true]);
}
