//! Which moves a rebalance chooses, and what comes of them.

use orch_core::{Command, Millis};
use orch_projections::{Rebalance, Settings};

use crate::cluster::{Cluster, host_info, job, name};

fn preview(cluster: &Cluster, limit: usize) -> Rebalance {
    Rebalance::of(cluster.state(), &Settings::default(), |_| true, limit)
}

fn moves(cluster: &Cluster) -> Vec<String> {
    let moves = preview(cluster, 100).moves.into_iter();
    moves.map(|it| format!("{}/{} to {}", it.attempt.group, it.attempt.index, it.to)).collect()
}

/// No instance of `web` is missing meanwhile, and at most one runs twice.
fn apply(cluster: &mut Cluster) {
    let (count, planned) = (cluster.live("web"), preview(cluster, 100).moves);
    let attempts = planned.iter().map(|it| it.attempt.id).collect();
    cluster.command(Command::MoveAttempts { attempts });
    assert!(moves(cluster).is_empty(), "a job that moves is left alone");
    for _ in 0..=planned.len() {
        let healthy = cluster.state().job(&job("web")).unwrap().healthy();
        assert!((count..=count + 1).contains(&healthy));
        cluster.pass_seconds(1);
    }
    planned.iter().for_each(|it| assert_eq!(cluster.attempt("web", it.attempt.index).host, it.to));
    assert!(moves(cluster).is_empty(), "it comes to rest");
}

#[test]
fn after_rolling_reboots_a_rebalance_restores_the_spread() {
    let mut cluster = Cluster::labelled(&["a", "b", "c"]);
    cluster.submit("name: web, count: 6");
    assert!(moves(&cluster).is_empty());
    for host in ["a", "b", "c"] {
        cluster.command(Command::DrainHost { host: name(host), within: Millis::seconds(60) });
        cluster.pass_seconds(10);
        cluster.cordon(host, false);
    }
    assert_eq!(cluster.hosts_of("web"), "a a a b b b");
    assert_eq!(moves(&cluster).len(), 2);
    let limited = preview(&cluster, 1);
    assert_eq!((limited.moves.len(), limited.is_complete), (1, false));
    apply(&mut cluster);
    assert_eq!(cluster.hosts_of("web"), "a a b b c c");
}

#[test]
fn a_spread_rule_counts_before_hosts_do() {
    let mut cluster = Cluster::labelled(&["a rack=1", "b rack=1"]);
    cluster.submit("name: web, count: 2, spread: rack");
    cluster.pass_seconds(2);
    cluster.join("c", host_info(8, &[("rack", "2")]));
    assert_eq!(moves(&cluster), ["web/0 to c"]);
    apply(&mut cluster);
}

#[test]
fn nothing_moves_against_a_rule_or_at_the_cost_of_other_work() {
    let mut cluster = Cluster::labelled(&["a disk=ssd"]);
    cluster.submit("name: pinned, count: 3, labels: {disk: ssd}");
    cluster.submit("name: sums, kind: batch, count: 3");
    cluster.run("web", 2, "count: 3, priority: 90");
    cluster.join("b", host_info(8, &[]));
    cluster.run("low", 7, "priority: 10");
    cluster.pass_seconds(2);
    assert!(moves(&cluster).is_empty());
    cluster.stop("low");
    assert_eq!(moves(&cluster), ["web/0 to b"]);
}
