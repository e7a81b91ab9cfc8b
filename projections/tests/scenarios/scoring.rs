//! Which of the hosts that fit is chosen.

use crate::cluster::{Cluster, host_info, name};

#[test]
fn the_fullest_host_that_fits_wins() {
    let mut cluster = Cluster::of(&[("a", 8), ("b", 4), ("c", 1)]);
    ["one", "two", "three"].into_iter().for_each(|job| cluster.run(job, 2, ""));
    cluster.expect_decisions(
        "job_scheduled one/0 on b\n job_scheduled two/0 on b\n job_scheduled three/0 on a",
    );
}

#[test]
fn a_tie_goes_to_the_first_name_in_whatever_order_hosts_joined() {
    for hosts in [["a", "b", "c"], ["c", "a", "b"]] {
        let mut cluster = Cluster::labelled(&hosts);
        cluster.submit("name: web");
        assert_eq!(cluster.hosts_of("web"), "a");
    }
}

#[test]
fn replicas_are_kept_apart() {
    let mut cluster = Cluster::labelled(&["a", "b", "c"]);
    cluster.submit("name: web, count: 3");
    assert_eq!(cluster.hosts_of("web"), "a b c");
}

#[test]
fn affinities_count_by_weight_and_forbid_nothing() {
    let mut cluster = Cluster::labelled(&["a old=yes", "b", "c disk=ssd", "d net=fast"]);
    let affinities = "affinities: [{when: disk = ssd, weight: 30}, {when: net = fast, weight: 80},
                                   {when: old = yes, weight: -50}]";
    for (job, host) in [("one", "d"), ("two", "c"), ("three", "b"), ("four", "a")] {
        cluster.run(job, 5, affinities);
        assert_eq!(cluster.hosts_of(job), host);
    }
}

#[test]
fn a_spread_without_targets_is_even() {
    let mut cluster = Cluster::labelled(&["a rack=1", "b rack=1", "c rack=1", "d rack=2"]);
    cluster.submit("name: web, count: 4, spread: [rack]");
    assert_eq!(cluster.hosts_of("web"), "a b d d");
}

#[test]
fn a_spread_meets_its_targets() {
    let mut cluster = Cluster::labelled(&["a rack=1", "b rack=2", "c rack=3"]);
    cluster.submit("name: web, count: 10, spread: [{attribute: rack, targets: {1: 70, 2: 20}}]");
    assert_eq!(cluster.hosts_of("web"), "a a a a a a a b b c");
}

#[test]
fn a_spread_reaches_each_of_many_racks() {
    let mut cluster = Cluster::of(&[]);
    for host in 0..80 {
        cluster.join(&format!("h{host}"), host_info(8, &[("rack", &(host / 2).to_string())]));
    }
    for count in [25, 40] {
        cluster.submit(&format!("name: web, count: {count}, spread: [rack]"));
    }
    let hosts = cluster.hosts_of("web");
    let racks = hosts.split(' ').map(|host| host[1..].parse::<u32>().unwrap() / 2);
    assert_eq!(racks.collect::<std::collections::BTreeSet<_>>().len(), 40);
}

#[test]
fn a_penalty_in_a_bid_can_lose_it_the_auction() {
    for (penalty, winner) in [(1, "a"), (900, "b")] {
        let mut cluster = Cluster::of(&[("a", 2), ("b", 8)]);
        cluster.manual.insert(name("a"));
        cluster.run("web", 1, "");
        cluster.bid("a", "web", penalty);
        assert_eq!(cluster.hosts_of("web"), winner);
    }
}

#[test]
fn a_silent_host_is_left_out_for_a_while() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: web");
    cluster.pass_seconds(2);
    cluster.let_hosts_answer();
    cluster.expect_decisions(
        "job_offer_closed web, a silent
         job_blocked web: 0 of 1 host fits: 1 has not answered an offer",
    );
    cluster.pass_seconds(1);
    cluster.expect_decisions("job_scheduled web/0 on a");
}
