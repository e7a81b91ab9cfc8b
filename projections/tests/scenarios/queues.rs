//! Sharing a cluster that is too small for everyone.

use orch_core::QueueSpec;

use crate::{
    cluster::{Cluster, host_info, name},
    operator::cores,
};

fn weight(weight: u32) -> QueueSpec {
    QueueSpec { weight, ..QueueSpec::default() }
}

#[test]
fn jobs_get_equal_shares_of_their_dominant_resources() {
    let mut cluster = Cluster::of(&[]);
    cluster.submit("name: cpu, count: 20, resources: {cpu: 3, memory: 512MiB}");
    cluster.submit("name: ram, count: 20, resources: {cpu: 1, memory: 2GiB}");
    cluster.join("a", host_info(9, &[]));
    assert_eq!([cluster.live("cpu"), cluster.live("ram")], [2, 3]);
}

#[test]
fn queues_share_by_weight() {
    let mut cluster = Cluster::of(&[]);
    cluster.queue("heavy", weight(3));
    cluster.run("one", 1, "count: 20");
    cluster.run("three", 1, "count: 20, queue: heavy");
    cluster.join("a", host_info(8, &[]));
    assert_eq!([cluster.live("one"), cluster.live("three")], [2, 6]);
    assert_eq!(cluster.evictions(), 0);
}

#[test]
fn a_cap_holds_on_an_empty_cluster_until_it_is_raised_or_work_ends() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.queue("night", QueueSpec { cap: cores(1), ..weight(1) });
    ["one", "two", "three"]
        .into_iter()
        .for_each(|it| cluster.run(it, 1, "kind: batch, queue: night"));
    cluster.exit("one", 0, 0);
    cluster.queue("night", QueueSpec { cap: cores(2), ..weight(1) });
    cluster.expect_decisions(
        "queue_set
         job_scheduled one/0 on a
         job_blocked two: it needs 1 core of cpu, and queue night has 0 cores left: its cap is 1 core
         job_blocked three: it needs 1 core of cpu, and queue night has 0 cores left: its cap is 1 core
         job_state_updated one/0 succeeded
         job_phase_changed one completed
         job_scheduled two/0 on a
         queue_set
         job_scheduled three/0 on a",
    );
}

#[test]
fn a_guarantee_is_kept_free_while_its_queue_is_idle() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.queue("prod", QueueSpec { guarantee: cores(3), ..weight(1) });
    cluster.run("greedy", 1, "count: 8");
    assert_eq!(cluster.live("greedy"), 5);
    cluster.run("web", 3, "queue: prod");
    assert_eq!((cluster.live("web"), cluster.evictions()), (1, 0));
}

#[test]
fn a_queue_reclaims_its_share_and_no_more_whatever_the_priorities() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.queue("night", weight(1));
    cluster.run("greedy", 1, "count: 4, priority: 90");
    cluster.run("late", 1, "count: 4, priority: 10, queue: night");
    cluster.pass_seconds(40);
    assert_eq!([cluster.live("greedy"), cluster.live("late")], [2, 2]);
    assert_eq!(cluster.evictions(), 2);
}

#[test]
fn a_gang_gives_back_what_it_has_beyond_its_minimum() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.queue("night", weight(1));
    cluster.run("one", 1, "count: 4, min_available: 2");
    cluster.run("two", 1, "count: 4, min_available: 2, queue: night");
    cluster.pass_seconds(10);
    assert_eq!([cluster.live("one"), cluster.live("two")], [2, 2]);
}

#[test]
fn queues_that_overshoot_when_they_reclaim_come_to_rest() {
    let mut cluster = Cluster::of(&[("a", 6)]);
    cluster.queue("night", weight(1));
    for (queue, small) in [("default", "one"), ("night", "two")] {
        let fields = format!("count: 2, min_available: 2, queue: {queue}");
        cluster.run(&format!("{small}-gang"), 2, &fields);
        cluster.run(small, 3, &format!("count: 2, queue: {queue}"));
    }
    let evictions = cluster.evictions();
    cluster.pass_seconds(40);
    assert_eq!(cluster.evictions(), evictions);
}

#[test]
fn nothing_is_reclaimed_from_a_queue_that_forbids_it() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.queue("safe", QueueSpec { reclaimable: false, ..weight(1) });
    cluster.run("greedy", 1, "count: 2, queue: safe");
    cluster.run("late", 1, "priority: 100");
    assert_eq!(cluster.evictions(), 0);
}

#[test]
fn a_victim_that_leaves_first_does_not_take_back_reclaimed_room() {
    let mut cluster = Cluster::of(&[("a", 2), ("b", 2)]);
    cluster.queue("night", weight(1));
    cluster.run("greedy", 1, "count: 4, priority: 90");
    cluster.manual.extend([name("a"), name("b")]);
    cluster.run("late", 2, "priority: 10, queue: night");
    let first = cluster.state().attempts().find(|it| it.eviction.is_some()).unwrap().index;
    cluster.exit("greedy", first, 0);
    cluster.pass_seconds(5);
    assert_eq!(cluster.state().offers().len(), 0);
    cluster.let_hosts_answer();
    assert_eq!((cluster.live("late"), cluster.evictions()), (1, 2));
}
