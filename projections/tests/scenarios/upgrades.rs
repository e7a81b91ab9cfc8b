use std::sync::Arc;

use orch_core::{Command, FormatVersion, HostInfo, Outcome, Refusal};

use crate::cluster::{Cluster, host_info, name};

const OLD: FormatVersion = FormatVersion::FIRST;
const NEW: FormatVersion = FormatVersion::SECOND;

/// An old log whose leader has been upgraded, unlike the server `s` and these hosts.
fn half_upgraded(hosts: &[&str]) -> Cluster {
    let mut cluster = Cluster::at_format_1(&[]);
    server(&mut cluster, "s", OLD).unwrap();
    for name in hosts {
        host(&mut cluster, name, OLD).unwrap();
    }
    cluster.settings.understands = NEW;
    cluster.fail_over();
    cluster
}

fn server(cluster: &mut Cluster, of: &str, understands: FormatVersion) -> Result<Outcome, Refusal> {
    cluster.request(None, Command::JoinServer { server: name(of), understands, exchange_key: None })
}

fn host(cluster: &mut Cluster, of: &str, understands: FormatVersion) -> Result<Outcome, Refusal> {
    let info = Arc::new(HostInfo { understands, ..host_info(1, &[]) });
    cluster.request(None, Command::JoinHost { host: name(of), info, attempts: Vec::new() })
}

fn format_after(cluster: &mut Cluster, seconds: u64) -> FormatVersion {
    cluster.pass_seconds(seconds);
    cluster.state().format()
}

#[test]
fn the_format_rises_once_every_server_and_host_understands_it() {
    let mut cluster = half_upgraded(&["a"]);
    assert_eq!(format_after(&mut cluster, 10), OLD);
    host(&mut cluster, "a", NEW).unwrap();
    assert_eq!(format_after(&mut cluster, 10), OLD);
    host(&mut cluster, "a", OLD).unwrap();
    server(&mut cluster, "s", NEW).unwrap();
    assert_eq!(format_after(&mut cluster, 10), OLD);
    host(&mut cluster, "a", NEW).unwrap();
    assert_eq!(format_after(&mut cluster, 0), NEW);
}

#[test]
fn a_new_log_has_the_newest_format_from_its_first_record() {
    let cluster = Cluster::of(&[]);
    let kinds: Vec<_> = cluster.log.iter().map(|event| event.fact.kind()).collect();
    assert_eq!(kinds, ["leader_elected", "format_raised"]);
    assert_eq!(cluster.state().format(), FormatVersion::NEWEST);
}

#[test]
fn the_format_never_passes_the_leader() {
    let mut cluster = Cluster::at_format_1(&[]);
    server(&mut cluster, "s", NEW).unwrap();
    host(&mut cluster, "a", NEW).unwrap();
    assert_eq!(format_after(&mut cluster, 10), OLD);
}

#[test]
fn a_server_that_repeats_its_version_appends_nothing_and_is_waited_for() {
    let mut cluster = half_upgraded(&[]);
    let logged = cluster.log.len();
    for _ in 0..20 {
        server(&mut cluster, "s", OLD).unwrap();
        cluster.pass_seconds(60);
    }
    assert_eq!(cluster.log.len(), logged);
}

#[test]
fn a_silent_server_and_a_lost_host_are_left_behind_and_refused_until_they_are_upgraded() {
    let mut cluster = half_upgraded(&["a"]);
    cluster.silent.insert(name("a"));
    assert_eq!(format_after(&mut cluster, 590), OLD);
    assert_eq!(format_after(&mut cluster, 20), NEW);
    let kinds: Vec<_> = cluster.log.iter().map(|event| event.fact.kind()).collect();
    assert!(kinds.ends_with(&["host_lost", "server_retired", "format_raised"]), "{kinds:?}");
    for join in [server, host] {
        let refusal = join(&mut cluster, "a", OLD).unwrap_err().message;
        assert!(refusal.contains("understands format 1, and the cluster uses format 2"));
        join(&mut cluster, "a", NEW).unwrap();
    }
}
