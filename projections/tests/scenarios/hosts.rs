//! Hosts that come, go and change.

use orch_core::{HostState, InstanceState, Millis};

use crate::cluster::{Cluster, host_info, name, status};

#[test]
fn an_idle_cluster_appends_nothing() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: web");
    cluster.submit("name: huge, resources: {cpu: 64}");
    cluster.skip();
    cluster.join("a", host_info(1, &[]));
    cluster.pass_seconds(600);
    cluster.expect("");
}

#[test]
fn a_system_job_appears_on_a_new_host() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: logs, kind: system");
    cluster.join("b", host_info(1, &[]));
    cluster
        .expect_decisions("job_scheduled logs/0 on a\n host_joined b\n job_scheduled logs/1 on b");
}

#[test]
fn a_silent_host_is_lost_and_its_work_moves() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.submit("name: web");
    cluster.skip();
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(16);
    cluster
        .expect_decisions("host_lost a\n job_state_updated web/0 lost\n job_scheduled web/0 on b");
}

#[test]
fn a_returning_host_keeps_what_was_not_replaced() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: sum, kind: batch, count: 2");
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(16);
    cluster.skip();
    let attempts = vec![
        (cluster.attempt("sum", 0).id, status(InstanceState::Running, None)),
        (cluster.attempt("sum", 1).id, status(InstanceState::Succeeded, Some(0))),
    ];
    cluster.rejoin("a", host_info(1, &[]), attempts);
    cluster.expect(
        "host_joined a
         job_state_updated sum/0 running
         job_state_updated sum/1 succeeded
         job_unblocked sum",
    );
}

#[test]
fn asking_for_at_most_one_copy_replaces_what_runs_without_a_lease() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.submit("name: web");
    let before = cluster.attempt("web", 0).id;
    cluster.submit("name: web, when_cut_off: stop");
    assert_ne!(cluster.attempt("web", 0).id, before);
}

#[test]
fn a_paused_leader_blames_no_host() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.now = cluster.now + Millis::seconds(600);
    cluster.settle();
    cluster.expect("");
}

#[test]
fn a_spared_host_gets_a_full_timeout_again_or_a_former_leaders_longer_one() {
    for (at_least, lost_after) in [(0, 15), (60, 60)] {
        let mut cluster = Cluster::of(&[("a", 1)]);
        cluster.silent.insert(name("a"));
        cluster.pass_seconds(14);
        cluster.spare_hosts(Millis::seconds(at_least));
        cluster.pass_seconds(lost_after - 1);
        cluster.expect("");
        cluster.pass_seconds(2);
        cluster.expect_decisions("host_lost a");
    }
}

#[test]
fn hosts_that_vanish_together_get_longer() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1), ("c", 1), ("d", 1)]);
    cluster.silent.extend(["a", "b", "c"].map(name));
    cluster.pass_seconds(299);
    cluster.expect("");
    cluster.pass_seconds(2);
    assert_eq!(cluster.state().hosts().filter(|host| host.state == HostState::Lost).count(), 3);
}

#[test]
fn a_host_that_comes_back_smaller_sheds_its_newest_work() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.submit("name: web, count: 2, resources: {cpu: 1}");
    cluster.skip();
    cluster.join("a", host_info(1, &[]));
    cluster.expect_decisions(
        "host_joined a
         job_evicted web/1 from a: host_shrank
         job_blocked web: 0 of 1 host fits: 1 has under 1 core of cpu free",
    );
}
