//! Gangs that keep to one switch or rack.

use crate::cluster::Cluster;

const GANG: &str = "kind: batch, count: 2, min_available: 2";

/// Rack 1 has three hosts, two of them on one switch. Rack 2 has two, on a switch each.
fn racks() -> Cluster {
    Cluster::labelled(&[
        "a rack=1 switch=1",
        "b rack=1 switch=2",
        "c rack=1 switch=2",
        "d rack=2 switch=3",
        "e rack=2 switch=4",
        "f",
    ])
}

#[test]
fn a_gang_gets_the_narrowest_kind_of_domain_and_the_fullest_that_fits() {
    let mut cluster = racks();
    cluster.run("rack", 8, &format!("{GANG}, topology: {{require: rack}}"));
    assert_eq!(cluster.hosts_of("rack"), "d e");
    cluster.stop("rack");
    let prefers = format!("{GANG}, topology: {{prefer: [switch, rack]}}");
    ["p", "q", "r"].into_iter().for_each(|job| cluster.run(job, 8, &prefers));
    assert_eq!(["p", "q", "r"].map(|job| cluster.hosts_of(job)), ["b c", "d e", "a f"]);
}

#[test]
fn a_gang_that_requires_a_rack_waits_for_one() {
    let mut cluster = racks();
    for host in ["a", "b", "d"] {
        cluster.run(host, 8, &format!("kind: batch, host: {host}"));
    }
    cluster.run("gang", 8, &format!("{GANG}, topology: {{require: rack}}"));
    assert!(cluster.reason("gang").contains("are in another rack"), "{}", cluster.reason("gang"));
    cluster.exit("d", 0, 0);
    assert_eq!(cluster.hosts_of("gang"), "d e");
}

#[test]
fn it_preempts_within_one_rack() {
    let mut cluster = racks();
    for (host, priority) in [("a", 90), ("b", 90), ("c", 10), ("d", 20), ("e", 20)] {
        cluster.run(&format!("on-{host}"), 8, &format!("priority: {priority}, host: {host}"));
    }
    cluster.run("gang", 8, &format!("{GANG}, topology: {{require: rack}}"));
    assert_eq!((cluster.hosts_of("gang").as_str(), cluster.evictions()), ("d e", 2));
}

#[test]
fn a_replacement_stays_in_the_rack() {
    let mut cluster = racks();
    cluster.run("web", 8, "count: 2, topology: {require: rack}");
    cluster.silent.insert(crate::cluster::name("d"));
    cluster.pass_seconds(120);
    assert_eq!(cluster.hosts_of("web"), "e");
    cluster.label("f", "rack", "2");
    assert_eq!(cluster.hosts_of("web"), "e f");
}
