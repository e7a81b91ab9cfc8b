//! A new version whose rules exclude hosts that the job runs on.

use orch_core::{JobOrder, RolloutState};

use crate::cluster::{Cluster, host_info, job};

/// Three instances, one on each of `a`, `b` and `c`. Then `d` joins.
fn serving(fields: &str) -> Cluster {
    let mut cluster = Cluster::labelled(&["a disk=hdd", "b disk=hdd", "c disk=ssd"]);
    cluster.submit(&format!("name: web, count: 3, {fields}"));
    cluster.join("d", host_info(4, &[("disk", "ssd")]));
    cluster.pass_seconds(10);
    assert_eq!(cluster.hosts_of("web"), "a b c");
    cluster.skip();
    cluster
}

fn update(cluster: &mut Cluster, fields: &str) {
    cluster.submit(&format!("name: web, count: 3, {fields}"));
}

fn rollout(cluster: &Cluster) -> (u32, RolloutState) {
    let rollout = cluster.state().job(&job("web")).unwrap().rollout().unwrap();
    (rollout.version, rollout.state)
}

#[test]
fn the_excluded_instances_move_one_at_a_time_and_the_others_stay() {
    let mut cluster = serving("priority: 50");
    update(&mut cluster, "labels: {disk: ssd}, update: {min_healthy_time: 10s}");
    cluster.pass_seconds(9);
    cluster.expect_decisions(
        "job_rollout_changed web v2 rolling
         job_evicted web/0 from a: updated
         job_scheduled web/0 on d",
    );
    cluster.fail_over();
    assert_eq!(cluster.hosts_of("web"), "b c d");
    cluster.pass_seconds(12);
    assert_eq!((rollout(&cluster), cluster.evictions()), ((2, RolloutState::Succeeded), 2));
    assert_eq!(cluster.attempt("web", 2).version, 1);
}

#[test]
fn rules_that_exclude_no_instance_start_no_rollout() {
    let mut cluster = serving("priority: 50");
    update(&mut cluster, "constraints: [disk is_set], update: {canary: 1}");
    cluster.pass_seconds(5);
    cluster.expect_decisions("");
}

#[test]
fn a_mistyped_rule_costs_no_instance_and_is_reverted() {
    let rules = ["labels: {dsik: ssd}", "host: z", "distinct_property: [dsik]"];
    for (rule, command) in rules.into_iter().flat_map(|it| [(it, "x"), (it, "y")]) {
        for canary in [0, 1] {
            let mut cluster = serving("command: [x]");
            let settings = format!("update: {{canary: {canary}, progress_deadline: 20s}}");
            update(&mut cluster, &format!("{rule}, command: [{command}], {settings}"));
            for _ in 0..19 {
                cluster.pass_seconds(1);
                assert_eq!(cluster.live("web"), 3, "{rule}, {command}");
            }
            cluster.pass_seconds(5);
            assert_eq!((rollout(&cluster), cluster.live("web")), ((3, RolloutState::Succeeded), 3));
        }
    }
}

#[test]
fn a_canary_holds_new_rules_back_until_it_is_promoted() {
    let mut cluster = serving("priority: 50");
    update(&mut cluster, "labels: {disk: ssd}, update: {canary: 1}");
    cluster.pass_seconds(60);
    assert_eq!((rollout(&cluster), cluster.evictions()), ((2, RolloutState::Promotable), 0));
    cluster.order("web", JobOrder::Promote).unwrap();
    // A promotion is for the rules that the canary has tried.
    update(&mut cluster, "host: c, update: {canary: 1}");
    cluster.pass_seconds(60);
    assert_eq!(rollout(&cluster), (3, RolloutState::Promotable));
    assert_eq!(&*cluster.attempt("web", 1).host, "b");
    assert_eq!(&*cluster.attempt("web", 3).host, "c");
}

#[test]
fn a_host_that_breaks_the_last_healthy_rules_too_is_left_without_a_promotion() {
    let mut cluster = serving("priority: 50");
    update(&mut cluster, "labels: {disk: [hdd, ssd]}");
    update(&mut cluster, "labels: {disk: ssd}, update: {canary: 1}");
    cluster.pass_seconds(5);
    assert_eq!(cluster.evictions(), 0);
    cluster.label("a", "disk", "tape");
    cluster.pass_seconds(2);
    assert_eq!(cluster.evictions(), 1);
    assert_eq!(&*cluster.attempt("web", 1).host, "b");
}

#[test]
fn a_toleration_that_is_dropped_waits_for_the_rollout_too() {
    let mut cluster = serving("tolerations: [old]");
    cluster.taint("a", "old:NoExecute");
    cluster.taint("b", "old:NoExecute");
    update(&mut cluster, "update: {min_healthy_time: 10s}");
    assert_eq!(cluster.hosts_of("web"), "b c d");
}

#[test]
fn batch_and_system_jobs_stay_while_their_rules_match_no_host() {
    for kind in ["kind: system", "kind: batch, count: 2, distinct_hosts: true"] {
        let mut cluster = Cluster::labelled(&["a", "b"]);
        cluster.submit(&format!("name: web, {kind}"));
        cluster.submit(&format!("name: web, {kind}, host: z"));
        assert_eq!(cluster.evictions(), 0, "{kind}");
        cluster.submit(&format!("name: web, {kind}, host: b"));
        cluster.pass_seconds(2);
        assert_eq!(cluster.evictions(), usize::from(kind == "kind: system"), "{kind}");
    }
}
