//! Instances that start together or not at all, and large jobs among small ones.

use orch_core::{Obstacle, Report};

use crate::{
    cluster::{Cluster, host_info, name},
    operator::submission,
};

fn group(count: u32, cores: u32, more: &str) -> String {
    format!("{{command: [x], count: {count}, resources: {{cpu: {cores}}}, {more}}}")
}

#[test]
fn a_gang_holds_nothing_until_all_of_it_fits_and_small_jobs_backfill() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("mpi", 2, "count: 2, min_available: 2");
    cluster.run("small", 1, "kind: batch");
    cluster.exit("small", 0, 0);
    cluster.join("b", host_info(2, &[]));
    cluster.expect_decisions(
        "job_blocked mpi: its gang needs 2 places at once, and 1 can be had; for the next, \
           0 of 1 host fits: 1 has under 2 cores of cpu free
         job_scheduled small/0 on a
         job_state_updated small/0 succeeded
         job_phase_changed small completed
         host_joined b
         job_scheduled mpi/0 on a
         job_scheduled mpi/1 on b",
    );
}

#[test]
fn instances_beyond_the_minimum_come_one_by_one() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("mpi", 1, "count: 4, min_available: 2");
    cluster.join("b", host_info(1, &[]));
    assert_eq!(cluster.hosts_of("mpi"), "a a b");
}

#[test]
fn each_group_gets_its_own_minimum() {
    let mut cluster = Cluster::labelled(&["a"]);
    let (head, work) = (group(1, 1, "min_available: 1, host: b"), group(3, 1, "min_available: 2"));
    cluster.submit(&format!("name: mpi, groups: {{head: {head}, work: {work}}}"));
    assert_eq!(cluster.live("mpi"), 0);
    cluster.join("b", host_info(1, &[]));
    assert_eq!(cluster.hosts_of("mpi"), "a a a b");
}

#[test]
fn a_gang_is_placed_even_if_the_best_host_for_each_member_leads_nowhere() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 3), ("c", 3)]);
    let (big, mid) = (group(1, 3, "affinities: [host.name = a]"), group(2, 2, "host: a"));
    let small = group(1, 1, "affinities: [host.name = a]");
    let groups = format!("groups: {{big: {big}, mid: {mid}, small: {small}}}");
    cluster.submit(&format!("name: mpi, min_available: 4, {groups}"));
    assert_eq!(cluster.hosts_of("mpi"), "a a b c");
}

#[test]
fn one_decline_leaves_the_whole_gang_unplaced() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.manual.insert(name("b"));
    cluster.run("mpi", 1, "count: 2, min_available: 2");
    let (offer, obstacle) = (cluster.open_offer("mpi"), Obstacle::DiskFull);
    cluster.report("b", Report::Decline { offer, group: name("mpi"), obstacle });
    assert!(cluster.state().hosts().all(|host| host.promised.is_zero()));
}

#[test]
fn of_two_gangs_that_each_need_every_host_one_starts_whole_even_across_a_failover() {
    let hosts: Vec<String> = (0..100).map(|number| format!("h{number}")).collect();
    let mut cluster = Cluster::of(&hosts.iter().map(|host| (&**host, 1)).collect::<Vec<_>>());
    cluster.manual.extend(hosts[50..].iter().map(|host| name(host)));
    let fields = "count: 100, min_available: 100, resources: {cpu: 1}";
    cluster.at_once(["one", "two"].map(|job| submission(&format!("name: {job}, {fields}"))));
    assert_eq!((cluster.state().offers().len(), cluster.state().attempts().len()), (1, 0));
    cluster.fail_over();
    cluster.let_hosts_answer();
    assert_eq!([cluster.live("one"), cluster.live("two")], [100, 0]);
    cluster.stop("one");
    assert_eq!(cluster.live("two"), 100);
}

#[test]
fn a_gang_that_cannot_become_whole_again_lets_its_room_go() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.run("mpi", 1, "count: 2, min_available: 2");
    cluster.taint("b", "broken:NoExecute");
    cluster.pass_seconds(59);
    assert_eq!(cluster.hosts_of("mpi"), "a");
    cluster.skip();
    cluster.pass_seconds(1);
    cluster.expect_decisions("job_evicted mpi/0 from a: gang_broken");
}

/// Every 15 seconds a one-core job ends, a minute after its start, and another is submitted.
fn seconds_until_a_whole_host_job_starts(priority: u8) -> u32 {
    let mut cluster = Cluster::of(&[("a", 4)]);
    for tick in 0..12 {
        if tick >= 4 && cluster.live(&format!("small{}", tick - 4)) > 0 {
            cluster.exit(&format!("small{}", tick - 4), 0, 0);
        }
        cluster.run(&format!("small{tick}"), 1, "kind: batch");
        if tick == 3 {
            cluster.run("big", 4, &format!("priority: {priority}, preempt: false"));
        } else if tick > 3 && cluster.live("big") > 0 {
            assert_eq!(cluster.evictions(), 0);
            return (tick - 3) * 15;
        }
        cluster.pass_seconds(15);
    }
    panic!("it starves");
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_a_large_one() {
    assert_eq!(seconds_until_a_whole_host_job_starts(60), 60);
    assert_eq!(seconds_until_a_whole_host_job_starts(50), 75);
}

#[test]
fn small_jobs_backfill_beside_a_reservation_and_get_its_room_when_it_is_dropped() {
    let mut cluster = Cluster::of(&[("a", 2), ("b", 1)]);
    cluster.run("work", 1, "kind: batch, host: a");
    cluster.run("big", 2, "priority: 55");
    cluster.pass_seconds(6);
    cluster.skip();
    cluster.run("small", 1, "count: 2");
    cluster.stop("big");
    cluster.expect_decisions(
        "job_scheduled small/0 on b
         job_blocked small: 0 of 2 hosts fit: 1 has under 1 core of cpu free, 1 is keeping room for big
         job_stop_requested big
         job_stopped big
         job_scheduled small/1 on a",
    );
}

#[test]
fn no_room_is_kept_for_a_job_that_only_a_services_end_could_help() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("web", 1, "");
    cluster.run("big", 2, "priority: 55");
    cluster.pass_seconds(40);
    cluster.run("small", 1, "");
    assert_eq!(cluster.live("small"), 1);
}
