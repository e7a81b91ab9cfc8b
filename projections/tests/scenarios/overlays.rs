//! Addresses on overlay networks. Each record is checked for an address that is held twice.

use std::collections::BTreeSet;

use orch_core::{HostInfo, InstanceState, state::overlay::Member};

use crate::cluster::{Cluster, host_info, name, status};

const ON_JOBS: &str = "image: a, network: {overlay: job}";
const ON_NAMESPACES: &str = "image: a, network: {overlay: namespace}";

fn with_docker() -> HostInfo {
    HostInfo { attributes: [("driver.docker".into(), "true".into())].into(), ..host_info(200, &[]) }
}

fn cluster_of(hosts: &[&str]) -> Cluster {
    let mut cluster = Cluster::of(&[]);
    hosts.iter().for_each(|host| cluster.join(host, with_docker()));
    cluster
}

fn members(cluster: &Cluster, job: &str) -> Vec<Member> {
    cluster.state().overlay_of(&cluster.attempt(job, 0), &[7; 32])
}

fn names(cluster: &Cluster, job: &str) -> Vec<String> {
    members(cluster, job).into_iter().map(|it| it.names[1].clone()).collect()
}

/// Of so many, some start their search for an address at the same place.
#[test]
fn each_instance_holds_an_address_of_its_own_until_it_ends() {
    let mut cluster = cluster_of(&["a", "b"]);
    let free = cluster.state().overlays().free_count();
    cluster.submit(&format!("name: wide, count: 1000, {ON_JOBS}"));
    cluster.submit("name: plain, image: a");
    let all = members(&cluster, "wide");
    assert_eq!(BTreeSet::from_iter(all.iter().map(|it| it.address)).len(), 1000);
    assert_eq!(BTreeSet::from_iter(all.iter().map(Member::vxlan_id)).len(), 1000);
    assert_eq!(cluster.attempt("plain", 0).address, None);
    cluster.stop("wide");
    assert_eq!(cluster.state().overlays().free_count(), free);
}

#[test]
fn a_network_has_only_its_own_jobs_or_namespaces_instances() {
    let mut cluster = cluster_of(&["a"]);
    cluster.submit(&format!("name: own, count: 2, {ON_JOBS}"));
    cluster.submit(&format!("name: other, {ON_JOBS}"));
    cluster.submit(&format!("name: web, {ON_NAMESPACES}"));
    cluster.submit(&format!("name: db, {ON_NAMESPACES}"));
    cluster.submit(&format!("name: db, namespace: team, {ON_NAMESPACES}"));
    assert_eq!(names(&cluster, "own"), ["own-own-0", "own-own-1"]);
    assert_eq!(names(&cluster, "db"), ["db-db-0", "web-web-0"]);
}

#[test]
fn a_lost_instance_takes_its_address_back_and_a_replacement_takes_its_names() {
    let mut cluster = cluster_of(&["a"]);
    cluster.submit(&format!("name: web, {ON_JOBS}"));
    let first = members(&cluster, "web");
    let lose = |cluster: &mut Cluster| {
        cluster.silent.insert(name("a"));
        cluster.pass_seconds(16);
    };
    lose(&mut cluster);
    assert!(!cluster.state().overlays().is_held(first[0].address));
    let running = vec![(first[0].attempt, status(InstanceState::Running, None))];
    cluster.rejoin("a", with_docker(), running);
    assert_eq!(members(&cluster, "web"), first);

    cluster.join("b", with_docker());
    lose(&mut cluster);
    let [second] = &members(&cluster, "web")[..] else { panic!("there is not one member") };
    assert_eq!((second.host.as_str(), &second.names), ("b", &first[0].names));
    assert_ne!(second.mac, first[0].mac);
}

#[test]
fn an_overlay_waits_for_format_2() {
    let refused = Cluster::at_format_1(&[]).try_submit(&format!("name: web, {ON_JOBS}"));
    assert!(refused.unwrap_err().message.contains("an overlay network"));
}
