use orch_core::{EndReason, spec::WhenCutOff};

use super::*;

const LEASE: Millis = Millis::seconds(10);

fn single(kind: JobKind) -> JobSpec {
    let mut spec = job(kind);
    spec.groups.get_mut("web").unwrap().when_cut_off = WhenCutOff::Stop;
    spec
}

impl Bench {
    fn grant(&mut self, sent: Timestamp) {
        self.reconciler.lease_granted(sent, LEASE, self.now);
        self.settle();
    }

    fn with_leased_run(kind: JobKind) -> Bench {
        let mut bench = Bench::new();
        bench.grant(bench.now);
        bench.assign(1, single(kind));
        bench.started(run(1, 0, 0));
        bench
    }

    /// Its task crashed too late in the lease to be restarted, and the lease has lapsed since.
    fn with_restart_due_after_a_lapse() -> Bench {
        let mut bench = Bench::with_leased_run(JobKind::Service);
        bench.wait(7900);
        bench.exited(run(1, 0, 0), 1);
        bench.wait(20_000);
        assert_eq!(bench.launched(), [run(1, 0, 0)]);
        bench
    }
}

#[test]
fn a_leased_run_waits_for_a_lease_that_counts_from_the_heartbeat() {
    let mut bench = Bench::new();
    let sent = bench.now;
    bench.assign(1, single(JobKind::Service));
    bench.wait(3000);
    assert_eq!(bench.launched(), []);
    bench.grant(sent);
    assert_eq!(bench.lease_ends, [sent + LEASE]);
    assert!(matches!(&bench.launches[..], [Launch { leased: true, .. }]));
}

#[test]
fn only_leased_runs_are_stopped_shortly_before_the_lease_ends() {
    let mut bench = Bench::with_leased_run(JobKind::Service);
    bench.assign(2, job(JobKind::Service));
    bench.started(run(2, 0, 0));
    bench.wait(7999);
    assert_eq!(bench.stops, []);
    bench.wait(1);
    assert_eq!(bench.stops, [run(1, 0, 0)]);
    bench.exited(run(1, 0, 0), 0);
    let status = bench.last_status();
    assert_eq!((status.state, status.reason), (InstanceState::Lost, Some(EndReason::HostLost)));
}

#[test]
fn a_crashed_task_restarts_without_a_server_while_the_lease_lasts() {
    let mut bench = Bench::with_leased_run(JobKind::Service);
    bench.reconciler.session_closed();
    bench.exited(run(1, 0, 0), 1);
    bench.wait(500);
    assert_eq!(bench.launched(), [run(1, 0, 0), run(1, 0, 1)]);
}

#[test]
fn a_lease_after_a_lapse_starts_nothing_until_a_new_session_confirms_the_attempt() {
    let mut bench = Bench::with_restart_due_after_a_lapse();
    bench.grant(bench.now);
    assert_eq!((bench.launches.len(), bench.lease_ends.len(), bench.reconnects), (1, 1, 1));
    bench.connect(assignment_of(1, single(JobKind::Service)));
    bench.grant(bench.now);
    assert_eq!(bench.launched(), [run(1, 0, 0), run(1, 0, 1)]);
}

#[test]
fn a_lease_that_overtakes_the_first_update_starts_nothing() {
    let mut bench = Bench::with_restart_due_after_a_lapse();
    bench.reconciler.session_opened(bench.now);
    bench.grant(bench.now);
    bench.update(FeedUpdate { reset: true, ..FeedUpdate::default() });
    bench.grant(bench.now);
    assert_eq!(bench.launched(), [run(1, 0, 0)]);
}

#[test]
fn a_lease_of_an_older_session_is_ignored() {
    let mut bench = Bench::with_restart_due_after_a_lapse();
    bench.connect(assignment_of(1, single(JobKind::Service)));
    bench.grant(Timestamp(bench.now.0 - 1));
    assert_eq!(bench.launched(), [run(1, 0, 0)]);
}

#[test]
fn a_slow_launch_of_a_replaced_attempt_finds_no_lease() {
    let mut bench = Bench::new();
    bench.grant(bench.now);
    bench.assign(1, single(JobKind::Service));
    bench.wait(20_000);
    bench.connect(assignment_of(2, single(JobKind::Service)));
    bench.grant(bench.now);
    assert_eq!((bench.lease_ends.len(), bench.launches.len()), (1, 1));
    bench.ended(run(1, 0, 0), RunEnd::LeaseEnded);
    assert_eq!(bench.launched(), [run(1, 0, 0), run(2, 0, 0)]);
}

#[test]
fn a_restarted_agent_leaves_a_leased_run_alone_and_renews_its_lease() {
    let mut bench = Bench::with_leased_run(JobKind::Service);
    bench.now = bench.now + Millis(9000);
    bench.restart("first");
    bench.started(run(1, 0, 0));
    bench.connect(assignment_of(1, single(JobKind::Service)));
    bench.grant(bench.now);
    assert_eq!((bench.stops.len(), bench.launches.len()), (0, 0));
    assert_eq!(bench.lease_ends.last(), Some(&(bench.now + LEASE)));
}

#[test]
fn work_that_finished_while_the_agent_was_frozen_has_succeeded() {
    let mut bench = Bench::with_leased_run(JobKind::Batch);
    bench.now = bench.now + Millis::seconds(60);
    bench.settle();
    bench.exited(run(1, 0, 0), 0);
    assert_eq!(bench.last_status().state, InstanceState::Succeeded);
}
