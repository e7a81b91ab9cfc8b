//! Submitting, updating, finishing and stopping.

use orch_core::{Command, Fact, RefusalKind};
use orch_projections::Settings;

use crate::cluster::{Cluster, job, name, spec};

#[test]
fn a_job_is_offered_bid_for_scheduled_and_stopped() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.submit("name: web, ports: {http: dynamic}");
    cluster.stop("web");
    cluster.expect(
        "job_submitted web v1
         job_offered web to a×1
         job_bid web by a for 1
         job_offer_closed web
         job_scheduled web/0 on a http=20000
         job_state_updated web/0 running
         job_phase_changed web running
         job_stop_requested web
         job_evicted web/0 from a: job_ending
         job_state_updated web/0 stopped
         job_stopped web",
    );
    let causes: Vec<_> = cluster.log.iter().skip(3).map(|event| event.cause).collect();
    let expected = [
        None,
        Some(3),
        Some(4),
        Some(4),
        Some(5),
        Some(7),
        Some(8),
        None,
        Some(10),
        Some(11),
        Some(12),
    ];
    assert_eq!(causes, expected);
}

#[test]
fn a_batch_runs_as_room_appears_and_fails_if_an_instance_did() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: sum, kind: batch, count: 2, resources: {cpu: 1}");
    cluster.exit("sum", 0, 7);
    cluster.exit("sum", 1, 0);
    cluster.pass_seconds(60);
    cluster.expect_decisions(
        "job_scheduled sum/0 on a
         job_blocked sum: 0 of 1 host fits: 1 has under 1 core of cpu free
         job_state_updated sum/0 failed
         job_scheduled sum/1 on a
         job_state_updated sum/1 succeeded
         job_phase_changed sum failed: 1 of 2 instances failed; sum/sum/0: exit code 7",
    );
}

#[test]
fn finished_batch_work_runs_again_only_when_asked() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: once, kind: batch");
    cluster.exit("once", 0, 0);
    cluster.skip();
    cluster.fail_over();
    assert_eq!(cluster.submit("name: once, kind: batch").seq, None);
    cluster.expect("leader_elected");
    cluster.command(Command::submit(spec("name: once, kind: batch"), true));
    cluster.expect_decisions("job_scheduled once/0 on a");
    let stored = cluster
        .log
        .iter()
        .filter(|event| matches!(&event.fact, Fact::JobSubmitted(it) if it.spec.is_some()));
    assert_eq!(stored.count(), 1, "a spec is stored once");
}

#[test]
fn a_lower_count_evicts_the_last_instances_alone() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.submit("name: web, count: 2");
    cluster.skip();
    cluster.submit("name: web, count: 1");
    cluster.expect_decisions("job_evicted web/1 from a: scaled_down");
}

#[test]
fn a_failed_service_is_replaced_after_a_growing_delay() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: web");
    for delay in [1, 2, 4] {
        cluster.exit("web", 0, 1);
        cluster.skip();
        cluster.pass_seconds(delay - 1);
        cluster.expect("");
        cluster.pass_seconds(1);
        cluster.expect_decisions("job_scheduled web/0 on a");
    }
}

#[test]
fn a_job_submitted_while_it_stops_starts_afresh_once_it_has() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: web");
    cluster.skip();
    cluster.manual.insert(name("a"));
    cluster.command(Command::StopJob { job: job("web"), purge: true });
    cluster.submit("name: web");
    cluster.manual.clear();
    cluster.settle();
    cluster.expect_decisions(
        "job_stop_requested web
         job_evicted web/0 from a: job_ending
         job_phase_changed web restarting
         job_scheduled web/0 on a",
    );
}

#[test]
fn a_retry_takes_effect_once_also_under_a_new_leader() {
    let mut cluster = Cluster::of(&[]);
    let submit = |fields| Command::submit(spec(fields), true);
    let first = cluster.request(Some("key"), submit("name: web")).unwrap();
    cluster.stop("web");
    cluster.fail_over();
    cluster.skip();
    assert_eq!(cluster.request(Some("key"), submit("name: web")), Ok(first));
    assert_eq!(
        cluster.request(Some("key"), submit("name: db")).unwrap_err().kind,
        RefusalKind::Conflict
    );
    cluster.expect("");
}

#[test]
fn the_oldest_finished_jobs_and_keys_leave_the_state() {
    let settings =
        Settings { max_finished_jobs: 2, max_remembered_requests: 2, ..Settings::default() };
    let mut cluster = Cluster::with_settings(settings, &[]);
    for name in ["c", "b", "a", "d"] {
        let spec = spec(&format!("name: {name}, kind: batch, count: 0"));
        cluster.request(Some(name), Command::submit(spec, false)).unwrap();
    }
    let jobs: Vec<&str> = cluster.state().jobs().map(|job| job.key.name.as_str()).collect();
    assert_eq!((jobs, cluster.state().requests().len()), (vec!["a", "d"], 2));
}

#[test]
fn a_large_job_is_placed_and_stopped_in_records_that_fit() {
    let mut cluster = Cluster::of(&[("a", 5000)]);
    let long = "n".repeat(128);
    cluster.submit(&format!("name: {long}, count: 2500, ports: {{{long}: dynamic}}"));
    assert_eq!(cluster.state().job(&job(&long)).unwrap().tally.live(), 2500);
    cluster.stop(&long);
    assert_eq!(cluster.state().host("a").unwrap().live_attempts(), 0);
}
