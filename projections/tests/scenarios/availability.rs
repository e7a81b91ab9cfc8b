//! Running work keeps running and keeps its room, and waiting work gets its turn.

use orch_core::{Command, JobOrder, Millis, QueueSpec};

use crate::{
    cluster::{Cluster, job, name},
    operator::cores,
};

fn order(cluster: &mut Cluster, of: &str, order: JobOrder) {
    cluster.command(Command::OrderJob { job: job(of), order, unprivileged: false });
}

fn count(cluster: &Cluster) -> u64 {
    cluster.state().job(&job("web")).unwrap().spec().instances()
}

#[test]
fn an_update_on_a_full_host_keeps_its_room_from_queued_work() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("web", 1, "count: 2");
    cluster.run("queued", 1, "kind: batch, count: 5");
    cluster.pass_seconds(20);
    cluster.run("web", 1, "count: 2, command: [y]");
    cluster.pass_seconds(20);
    assert_eq!([cluster.live("web"), cluster.live("queued")], [2, 0]);
    assert_eq!([0, 1].map(|index| cluster.attempt("web", index).version), [2, 2]);
}

#[test]
fn an_update_on_a_cordoned_host_replaces_in_place() {
    for kind in ["service", "system"] {
        let mut cluster = Cluster::of(&[("a", 2)]);
        cluster.run("web", 1, &format!("kind: {kind}"));
        cluster.pass_seconds(2);
        cluster.cordon("a", true);
        cluster.run("web", 1, &format!("kind: {kind}, command: [y]"));
        cluster.pass_seconds(5);
        assert_eq!((cluster.live("web"), cluster.attempt("web", 0).version), (1, 2), "{kind}");
    }
}

#[test]
fn a_version_that_fits_nowhere_stops_nothing() {
    for slip in ["labels: {teir: web}", "run_with: [typo]", "resources: {cpu: 64}"] {
        let mut cluster = Cluster::of(&[("a", 4)]);
        cluster.submit("name: web, count: 2");
        cluster.pass_seconds(2);
        cluster.submit(&format!("name: web, count: 2, {slip}"));
        cluster.pass_seconds(30);
        assert_eq!((cluster.live("web"), cluster.evictions()), (2, 0), "{slip}");
    }
}

#[test]
fn a_restart_goes_in_turns() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web, count: 3, update: {min_healthy_time: 5s}");
    cluster.pass_seconds(6);
    order(&mut cluster, "web", JobOrder::Restart { group: None, index: None });
    for evicted in 1..=3 {
        assert_eq!(cluster.evictions(), evicted);
        cluster.pass_seconds(5);
    }
    assert_eq!((cluster.live("web"), cluster.evictions()), (3, 3));
}

#[test]
fn a_stopped_job_starts_from_the_log() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web, count: 2");
    cluster.stop("web");
    assert_eq!(cluster.live("web"), 0);
    order(&mut cluster, "web", JobOrder::Start);
    assert_eq!(cluster.live("web"), 2);
}

#[test]
fn a_revert_skips_a_change_of_count_and_keeps_the_count() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    for command in ["x", "y"] {
        cluster.submit(&format!("name: web, command: [{command}]"));
        cluster.pass_seconds(5);
    }
    order(&mut cluster, "web", JobOrder::Scale { group: None, count: 3 });
    cluster.pass_seconds(5);
    order(&mut cluster, "web", JobOrder::Revert { version: None });
    let wanted = crate::cluster::spec("name: web, command: [x], count: 3");
    assert_eq!(cluster.state().job(&job("web")).unwrap().spec().groups, wanted.groups);
}

#[test]
fn a_file_without_a_count_keeps_a_scaled_one() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web");
    order(&mut cluster, "web", JobOrder::Scale { group: None, count: 3 });
    let mut submission = crate::operator::submission("name: web, command: [y]");
    if let Command::SubmitJob { uncounted, .. } = &mut submission {
        uncounted.push(name("web"));
    }
    let (file, state) = (crate::cluster::spec("name: web, command: [y]"), cluster.state());
    let plan = orch_projections::Preview::of(
        state,
        &Default::default(),
        cluster.now,
        &file,
        submission.clone(),
    );
    assert_eq!(plan.unwrap().fields.len(), 1, "only the command changes");
    cluster.command(submission);
    assert_eq!(count(&cluster), 3);
    cluster.submit("name: web, command: [y], count: 1");
    assert_eq!(count(&cluster), 1);
}

#[test]
fn work_has_its_least_running_time_before_it_is_preempted() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.queue("lab", QueueSpec { min_runtime_ms: Millis::seconds(30), ..QueueSpec::default() });
    cluster.run("low", 1, "kind: batch, queue: lab, priority: 10");
    cluster.run("high", 1, "kind: batch, queue: lab, priority: 90");
    cluster.pass_seconds(29);
    assert_eq!([cluster.live("low"), cluster.live("high")], [1, 0]);
    cluster.pass_seconds(2);
    assert_eq!([cluster.live("low"), cluster.live("high")], [0, 1]);
}

#[test]
fn a_wide_job_gets_its_turn_under_a_cap() {
    let mut cluster = Cluster::of(&[("a", 16)]);
    cluster.queue("lab", QueueSpec { cap: cores(2), ..QueueSpec::default() });
    cluster.run("small", 1, "kind: batch, queue: lab, count: 2");
    cluster.run("wide", 2, "kind: batch, queue: lab");
    cluster.pass_seconds(120);
    cluster.run("later", 1, "kind: batch, queue: lab, count: 9");
    cluster.exit("small", 0, 0);
    cluster.exit("small", 1, 0);
    assert_eq!([cluster.live("wide"), cluster.live("later")], [1, 0]);
}

#[test]
fn only_work_that_ends_in_time_uses_reserved_room() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    cluster.run("long", 1, "kind: batch, time_limit: 1h");
    cluster.run("gang", 1, "kind: batch, count: 8, min_available: 8");
    cluster.pass_seconds(120);
    cluster.run("endless", 1, "kind: batch");
    cluster.run("longer", 1, "kind: batch, time_limit: 2h");
    cluster.run("short", 1, "kind: batch, time_limit: 1m");
    assert_eq!(["endless", "longer", "short"].map(|it| cluster.live(it)), [0, 0, 1]);
}

#[test]
fn a_queue_that_has_had_the_cluster_to_itself_gives_way() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    let remembering = QueueSpec { half_life_ms: Millis::seconds(3600), ..QueueSpec::default() };
    ["busy", "idle"].into_iter().for_each(|queue| cluster.queue(queue, remembering.clone()));
    cluster.run("before", 8, "kind: batch, queue: busy");
    cluster.pass_seconds(1800);
    cluster.cordon("a", true);
    cluster.exit("before", 0, 0);
    cluster.run("again", 1, "kind: batch, count: 20, queue: busy");
    cluster.run("first", 1, "kind: batch, count: 20, queue: idle");
    cluster.cordon("a", false);
    assert!(cluster.live("first") > cluster.live("again"));
}

#[test]
fn a_follower_outlasts_an_update_of_its_target_and_stops_with_it() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web");
    cluster.submit("name: announcer, run_with: [web]");
    cluster.pass_seconds(2);
    let first = cluster.attempt("announcer", 0).id;
    cluster.submit("name: web, command: [y]");
    cluster.pass_seconds(5);
    assert_eq!(cluster.attempt("announcer", 0).id, first);
    cluster.stop("web");
    assert_eq!(cluster.live("announcer"), 0);
}
