use orch_core::{EndReason, InstanceState::*};

use super::*;

fn running(spec: JobSpec) -> Bench {
    let mut bench = Bench::new();
    bench.assign(1, spec);
    bench.started(run(1, 0, 0));
    bench
}

#[test]
fn a_restarted_agent_adopts_and_restarts_tasks_with_no_server() {
    let mut bench = running(job(JobKind::Service));
    bench.restart("first");
    assert_eq!(bench.adoptions, [run(1, 0, 0)]);
    bench.exited(run(1, 0, 0), 1);
    bench.restart("first");
    bench.wait(500);
    assert_eq!((bench.launched(), bench.stops), (vec![run(1, 0, 1)], vec![]));
}

#[test]
fn work_that_ended_by_itself_keeps_its_result_despite_an_eviction() {
    let mut bench = running(job(JobKind::Batch));
    bench.restart("first");
    let mut slice = assignment_of(1, job(JobKind::Batch));
    slice.events.push(FeedEvent::Evicted { attempt: id(1) });
    bench.connect(slice);
    bench.exited(run(1, 0, 0), 0);
    assert_eq!((bench.states(), bench.stops), (vec![(1, Succeeded)], vec![]));
}

#[test]
fn a_stop_order_survives_a_restart() {
    let mut bench = running(job(JobKind::Service));
    bench.event(FeedEvent::Evicted { attempt: id(1) });
    bench.restart("first");
    bench.started(run(1, 0, 0));
    assert_eq!(bench.stops, [run(1, 0, 0); 2]);
    bench.exited(run(1, 0, 0), 143);
    bench.wait(60_000);
    assert_eq!(bench.launched(), []);
    assert_eq!(bench.reconciler.session_opened(bench.now).1[0].1.state, Stopped);
}

#[test]
fn a_claim_that_was_never_launched_starts_once_the_slice_confirms_it() {
    let mut bench = Bench::new();
    bench.assign(1, job(JobKind::Batch));
    bench.restart("first");
    bench.ended(run(1, 0, 0), RunEnd::NeverLaunched);
    assert_eq!(bench.launched(), []);
    bench.connect(assignment_of(1, job(JobKind::Batch)));
    assert_eq!(bench.launched(), [run(1, 0, 0)]);
}

#[test]
fn nothing_claimed_before_a_reboot_is_launched_after_it() {
    for end in [RunEnd::NeverLaunched, RunEnd::HostRestarted, RunEnd::Exited { code: 1 }] {
        let mut bench = running(job(JobKind::Service));
        bench.restart("second");
        bench.ended(run(1, 0, 0), end);
        bench.connect(assignment_of(1, job(JobKind::Service)));
        bench.wait(1000);
        let status = bench.last_status();
        assert_eq!((status.state, status.reason), (Lost, Some(EndReason::HostRestarted)));
        assert_eq!(bench.launched(), []);
    }
}

#[test]
fn batch_work_that_a_power_cut_or_a_shutdown_ended_has_not_failed() {
    let verdict = |boot: &str, end: &RunEnd| {
        let mut bench = running(job(JobKind::Batch));
        bench.restart(boot);
        bench.ended(run(1, 0, 0), end.clone());
        bench.connect(assignment_of(1, job(JobKind::Batch)));
        bench.last_status().reason
    };
    let restarted = Some(EndReason::HostRestarted);
    for end in [RunEnd::SupervisorDied, RunEnd::Exited { code: 143 }, RunEnd::Exited { code: 137 }]
    {
        assert_eq!(verdict("second", &end), restarted, "{end:?}");
        assert_ne!(verdict("first", &end), restarted, "{end:?}");
    }
    for end in [RunEnd::Exited { code: 0 }, RunEnd::OutOfMemory { limit: 1, peak: 1 }] {
        assert_eq!(verdict("second", &end), verdict("first", &end), "{end:?}");
    }
}

#[test]
fn an_attempt_that_may_have_run_but_has_no_claim_is_lost() {
    let mut bench = Bench::new();
    bench.host.traces.insert(id(2));
    bench.feed(assignment_of(1, job(JobKind::Batch)));
    let status = AttemptStatus { state: Running, ..Default::default() };
    bench.event(FeedEvent::StateUpdated { attempt: id(1), revision: 1, status });
    bench.assign(2, job(JobKind::Batch));
    assert_eq!((bench.states(), bench.launched()), (vec![(2, Lost), (1, Lost)], vec![]));
}

#[test]
fn new_work_waits_for_the_port_or_capacity_of_an_orphan() {
    let service = || job(JobKind::Service);
    for spec in [with_port(service(), 80), with_second_task(service())] {
        let mut bench = running(spec.clone());
        bench.host.busy_ports.insert(80);
        let old_runs = bench.launched();
        bench.connect(assignment_of(2, spec));
        assert_eq!((&bench.stops, &bench.launched()), (&old_runs, &old_runs));
        assert_eq!(bench.reconciler.session_opened(bench.now).1, []);
        bench.update(FeedUpdate::default());
        bench.host.busy_ports.clear();
        old_runs.iter().for_each(|run| bench.exited(*run, 143));
        assert!(bench.launched().contains(&run(2, 0, 0)));
        assert_eq!(bench.journal.keys().collect::<Vec<_>>(), [&id(2)]);
    }
}

#[test]
fn a_restart_waits_for_a_journal_that_fails() {
    let mut bench = running(job(JobKind::Service));
    bench.journal_fails = true;
    bench.exited(run(1, 0, 0), 1);
    bench.wait(5000);
    assert_eq!(bench.launched(), [run(1, 0, 0)]);
    assert!(bench.last_status().message.unwrap().contains("write to its disk"));
    bench.journal_fails = false;
    bench.wait(500);
    assert_eq!(bench.launched(), [run(1, 0, 0), run(1, 0, 1)]);
}
