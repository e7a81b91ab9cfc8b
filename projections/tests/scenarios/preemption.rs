//! Making room for work that matters more.

use orch_core::{InstanceState, QueueSpec};

use crate::{
    cluster::{Cluster, name, status},
    operator::{cores, submission},
};

#[test]
fn freed_room_goes_to_the_highest_priority() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    for (job, priority) in [("first", 50), ("low", 50), ("high", 55)] {
        cluster.run(job, 1, &format!("priority: {priority}"));
    }
    cluster.stop("first");
    assert_eq!([cluster.live("low"), cluster.live("high")], [0, 1]);
}

#[test]
fn a_victim_is_at_least_ten_points_lower_and_the_newcomer_must_want_it() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("low", 1, "");
    cluster.run("near", 1, "priority: 59");
    cluster.run("polite", 1, "priority: 60, preempt: false");
    cluster.stop("polite");
    cluster.skip();
    cluster.run("high", 1, "priority: 60");
    cluster.expect_decisions(
        "job_blocked high: 0 of 1 host fits: 1 has under 1 core of cpu free
         job_evicted low/0 from a: preempted
         job_blocked low: 0 of 1 host fits: 1 has under 1 core of cpu free
         job_scheduled high/0 on a",
    );
}

#[test]
fn the_lowest_priority_goes_first_and_then_the_closest_fit() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    let jobs = [("mid", 2, 30), ("large", 3, 10), ("exact", 2, 10), ("small", 1, 10)];
    for (job, cores, priority) in jobs {
        cluster.run(job, cores, &format!("priority: {priority}, preempt: false"));
    }
    cluster.run("high", 2, "");
    assert_eq!((cluster.live("high"), cluster.live("exact"), cluster.evictions()), (1, 0, 1));
}

#[test]
fn a_victim_stays_if_a_later_one_makes_room_for_the_whole_gang() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 2)]);
    cluster.run("small", 1, "priority: 10");
    cluster.run("large", 2, "priority: 10");
    cluster.run("mpi", 1, "count: 2, min_available: 2");
    assert_eq!((cluster.hosts_of("mpi").as_str(), cluster.evictions()), ("b b", 1));
}

#[test]
fn nothing_is_evicted_unless_the_whole_gang_then_fits() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.run("low", 1, "priority: 10");
    cluster.run("peer", 1, "");
    cluster.run("mpi", 1, "count: 2, min_available: 2");
    assert_eq!(cluster.evictions(), 0);
    cluster.stop("peer");
    assert_eq!([cluster.live("low"), cluster.live("mpi")], [0, 2]);
}

#[test]
fn a_gang_that_would_be_left_short_goes_whole() {
    let mut cluster = Cluster::of(&[("a", 3)]);
    cluster.run("mpi", 1, "count: 3, min_available: 2, priority: 10");
    cluster.run("one", 1, "");
    assert_eq!(cluster.live("mpi"), 2);
    cluster.run("two", 1, "");
    assert_eq!(cluster.live("mpi"), 0);
}

#[test]
fn a_port_is_taken_from_a_lower_priority() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: other, priority: 10");
    cluster.submit("name: low, priority: 20, ports: {http: 80}");
    cluster.submit("name: high, ports: {http: 80}");
    assert_eq!((cluster.live("high"), cluster.evictions()), (1, 1));
}

#[test]
fn a_job_is_as_safe_as_those_that_run_with_it() {
    let mut cluster = Cluster::of(&[("a", 3)]);
    cluster.run("target", 1, "priority: 10");
    cluster.run("mid", 2, "");
    cluster.run("follower", 1, "priority: 90, run_with: [target]");
    assert_eq!((cluster.live("follower"), cluster.evictions()), (1, 1));
}

#[test]
fn a_new_leader_finishes_a_preemption_without_more_victims() {
    let mut cluster = Cluster::of(&[("a", 2), ("b", 2)]);
    cluster.run("low", 1, "count: 4, priority: 10");
    cluster.manual.extend([name("a"), name("b")]);
    cluster.run("high", 2, "");
    let first = cluster.state().attempts().find(|it| it.eviction.is_some()).unwrap().index;
    cluster.exit("low", first, 0);
    cluster.fail_over();
    cluster.pass_seconds(5);
    cluster.let_hosts_answer();
    assert_eq!((cluster.live("high"), cluster.live("low"), cluster.evictions()), (1, 2, 2));
}

#[test]
fn slow_victims_in_a_large_cluster_bring_no_further_evictions() {
    let hosts: Vec<String> = (0..140).map(|number| format!("h{number}")).collect();
    let mut cluster = Cluster::of(&hosts.iter().map(|host| (&**host, 2)).collect::<Vec<_>>());
    cluster.at_once([submission("name: low, count: 280, priority: 10, resources: {cpu: 1}")]);
    cluster.manual.extend(hosts.iter().map(|host| name(host)));
    cluster.run("high", 2, "");
    let first = cluster.state().attempts().find(|it| it.eviction.is_some()).unwrap().index;
    cluster.exit("low", first, 0);
    cluster.pass_seconds(5);
    cluster.fail_over();
    cluster.let_hosts_answer();
    assert_eq!((cluster.live("high"), cluster.evictions()), (1, 2));
}

fn at_its_cap() -> Cluster {
    let mut cluster = Cluster::of(&[("a", 16)]);
    cluster.queue("lab", QueueSpec { cap: cores(4), ..QueueSpec::DEFAULT.clone() });
    cluster.run("mid", 1, "queue: lab, priority: 85");
    cluster.run("low", 1, "queue: lab, priority: 10, count: 3");
    cluster
}

#[test]
fn a_queue_at_its_cap_gives_way_to_its_own_higher_priority_if_that_then_fits() {
    let mut cluster = at_its_cap();
    cluster.run("vast", 4, "queue: lab, priority: 90");
    assert_eq!(cluster.evictions(), 0);
    cluster.run("high", 2, "queue: lab, priority: 90");
    assert_eq!(["high", "mid", "low"].map(|job| cluster.live(job)), [1, 1, 1]);
    assert_eq!(cluster.evictions(), 2);
}

#[test]
fn a_victim_does_not_take_back_the_part_of_a_cap_that_it_has_freed() {
    let mut cluster = at_its_cap();
    cluster.manual.insert(name("a"));
    cluster.run("high", 2, "queue: lab, priority: 90");
    cluster.set_status("low", 2, status(InstanceState::Stopped, None));
    assert_eq!(cluster.state().offers().len(), 0);
    cluster.let_hosts_answer();
    assert_eq!((cluster.live("high"), cluster.live("low"), cluster.evictions()), (1, 1, 2));
}
