//! Faults that the simulator has found, each cut down to a short story.

use orch_core::*;
use orch_projections::{Leader, Settings};

use crate::{
    cluster::{Cluster, host_info, job, name, status},
    operator::submission,
};

#[test]
fn a_dependency_that_an_update_adds_does_not_fail_a_job_that_runs() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: setup, kind: batch");
    cluster.exit("setup", 0, 1);
    cluster.submit("name: web");
    cluster.submit("name: web, depends_on: [setup]");
    assert_eq!((cluster.phase("web"), cluster.live("web")), (JobPhase::Running, 1));
}

#[test]
fn a_gang_whose_required_group_is_gone_lets_the_room_of_its_other_groups_go() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.submit(
        "name: mpi, groups: {main: {min_available: 1, host: a, command: [x]}, \
                             side: {host: b, command: [x]}}",
    );
    cluster.taint("a", "broken:NoExecute");
    assert_eq!(cluster.hosts_of("mpi"), "b");
    cluster.pass_seconds(60);
    assert_eq!((cluster.live("mpi"), cluster.evictions()), (0, 2));
}

#[test]
fn a_move_stops_first_once_an_update_asks_for_at_most_one_copy() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web");
    cluster.command(Command::DrainHost { host: name("a"), within: Millis::seconds(600) });
    cluster.submit("name: web, when_cut_off: stop, update: {canary: 1}");
    assert_eq!(cluster.evictions(), 0, "it has nowhere to go");
    cluster.manual.insert(name("a"));
    cluster.join("b", host_info(8, &[]));
    assert_eq!(cluster.attempt("web", 0).eviction, Some(EvictionReason::Drained));
}

#[test]
fn a_ttl_that_ends_before_its_record_is_sealed_does_not_spin_the_leader() {
    let now = Timestamp(1_800_000_000_000);
    let settings = Settings::default();
    let mut leader = Leader::new(State::default(), name("server"), Generation(1), &settings, now);
    let stop = Command::StopJob { job: job("brief"), purge: false };
    for command in [submission("name: brief, kind: batch, ttl: 0s"), stop] {
        leader.decide(Request::new(Actor::user("test"), command), now).unwrap();
    }
    while leader.step(now) {}
    assert!(leader.next_wake() > now);
    leader.seal();
    while leader.step(now) {}
    assert!(leader.state().job(&job("brief")).is_none());
}

#[test]
fn a_broken_gang_lets_its_room_go_while_two_of_its_versions_wait() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    let main = "min_available: 1, host: a";
    cluster.submit(&format!("name: mpi, groups: {{main: {{{main}, command: [x]}}}}"));
    cluster.submit(&format!(
        "name: mpi, groups: {{main: {{{main}, command: [y], update: {{canary: 1}}}}, \
                              side: {{count: 2, host: b, resources: {{cpu: 1}}, command: [x]}}}}"
    ));
    cluster.taint("a", "broken:NoExecute");
    assert_eq!(cluster.hosts_of("mpi"), "b");
    cluster.pass_seconds(60);
    assert_eq!(cluster.live("mpi"), 0);
    cluster.skip();
    cluster.pass_seconds(120);
    cluster.expect("");
}

#[test]
fn a_gang_comes_back_whole_and_on_one_version_after_a_failed_rollout() {
    let mut cluster = Cluster::of(&[("a", 3)]);
    let gang = "count: 3, min_available: 3";
    let update = "update: {healthy_deadline: 5s, auto_revert: false}";
    cluster.run("mpi", 1, gang);
    cluster.run("mpi", 1, &format!("{gang}, command: [sick], {update}"));
    cluster.pass_seconds(6);
    cluster.join("b", host_info(2, &[]));
    cluster.taint("a", "broken:NoExecute");
    assert_eq!(cluster.live("mpi"), 0);
    cluster.join("c", host_info(1, &[]));
    assert_eq!([0, 1, 2].map(|index| cluster.attempt("mpi", index).version), [1, 1, 1]);
    assert_eq!(cluster.hosts_of("mpi"), "b b c");
}

#[test]
fn a_move_goes_on_when_its_attempt_comes_back_with_a_lost_host() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("web", 1, "update: {healthy_deadline: 60s}");
    let attempt = cluster.attempt("web", 0);
    cluster.command(Command::MoveAttempts { attempts: vec![attempt.id] });
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(20);
    cluster.rejoin("a", host_info(1, &[]), vec![(attempt.id, attempt.status.clone())]);
    cluster.pass_seconds(61);
    let after = cluster.attempt("web", 0);
    assert_eq!((after.id, after.is_staying(), after.moving), (attempt.id, true, None));
}

#[test]
fn an_at_most_one_attempt_stops_before_it_moves_whatever_the_new_version_allows() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web, count: 2, when_cut_off: stop");
    cluster.submit("name: web, count: 2, update: {min_healthy_time: 10s}");
    cluster.join("b", host_info(4, &[]));
    let old = cluster.attempt("web", 1).id;
    cluster.command(Command::MoveAttempts { attempts: vec![old] });
    for _ in 0..12 {
        assert_eq!(cluster.live("web"), 2);
        cluster.pass_seconds(1);
    }
    assert_ne!(cluster.attempt("web", 1).id, old);
}

#[test]
fn an_at_most_one_version_does_not_start_beside_an_attempt_that_was_moving() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web, update: {min_healthy_time: 10s}");
    cluster.join("b", host_info(4, &[]));
    cluster.command(Command::DrainHost { host: name("a"), within: Millis::seconds(600) });
    assert_eq!(cluster.hosts_of("web"), "a b");
    cluster.submit("name: web, when_cut_off: stop");
    for _ in 0..12 {
        assert!(cluster.attempt("web", 0).version == 1 || cluster.live("web") == 1);
        cluster.pass_seconds(1);
    }
    assert_eq!((cluster.hosts_of("web"), cluster.attempt("web", 0).version), ("b".into(), 2));
}

#[test]
fn a_rebalance_gives_up_a_turn_that_sick_instances_never_let_come() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web, count: 2, when_cut_off: stop, update: {healthy_deadline: 30s}");
    let sick = AttemptStatus { unhealthy: true, ..status(InstanceState::Running, None) };
    cluster.set_status("web", 0, sick);
    cluster.command(Command::MoveAttempts { attempts: vec![cluster.attempt("web", 1).id] });
    cluster.pass_seconds(29);
    assert_eq!(cluster.attempt("web", 1).moving, Some(MoveStage::Requested));
    cluster.pass_seconds(1);
    assert_eq!((cluster.attempt("web", 1).moving, cluster.evictions()), (None, 0));
}

#[test]
fn a_group_starts_when_what_it_depends_on_is_ready_a_second_time() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: filler, resources: {cpu: 0.5}");
    cluster.submit(
        "name: logs, kind: system, groups: {main: {command: [x]}, \
             side: {depends_on: main, resources: {cpu: 0.6}, command: [x]}}",
    );
    cluster.taint("a", "broken:NoExecute");
    cluster.stop("filler");
    cluster.untaint("a", "broken");
    assert_eq!(cluster.live("logs"), 2);
}

#[test]
fn results_of_an_earlier_version_do_not_make_a_gang_whole() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    let gang = |main: &str| {
        format!(
            "name: mpi, kind: batch, groups: {{main: {{min_available: 1, {main}}}, \
                                               side: {{count: 2, host: b, command: [x]}}}}"
        )
    };
    cluster.submit(&gang("host: a, command: [x]"));
    let main = cluster.state().attempts().find(|it| it.host == name("a")).unwrap().clone();
    let status = status(InstanceState::Succeeded, Some(0));
    cluster.report("a", Report::Status { attempt: main.id, revision: main.revision + 1, status });
    cluster.submit(&gang("host: gone, command: [y]"));
    cluster.pass_seconds(60);
    assert_eq!(cluster.live("mpi"), 0);
}

#[test]
fn a_second_drain_moves_a_service_that_the_first_is_still_moving() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit("name: web, count: 2, resources: {cpu: 3}, update: {max_parallel: 2}");
    cluster.pass_seconds(60);
    cluster.cordon("b", true);
    for host in ["a", "b"] {
        cluster.command(Command::DrainHost { host: name(host), within: Millis::seconds(600) });
    }
    assert!([0, 1].iter().all(|index| cluster.attempt("web", *index).moving.is_some()));
}

#[test]
fn a_job_that_is_not_placed_yet_waits_again_when_its_dependency_becomes_a_batch_job() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: setup");
    cluster.submit("name: web, depends_on: [setup], resources: {cpu: 99}");
    let is_released = |cluster: &Cluster| cluster.state().job(&job("web")).unwrap().life.released;
    assert!(is_released(&cluster));
    cluster.stop("setup");
    cluster.submit("name: setup, kind: batch");
    assert!(!is_released(&cluster));
}

#[test]
fn a_system_job_says_so_when_its_last_host_is_cordoned_before_it_is_placed() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: logs, kind: system, resources: {cpu: 2}");
    cluster.cordon("a", true);
    let message = &cluster.state().job(&job("logs")).unwrap().message;
    assert_eq!(message.as_deref(), Some("no ready host meets its rules"));
}
