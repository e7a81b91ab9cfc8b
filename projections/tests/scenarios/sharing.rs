//! What keeps one namespace from using up the leader, and the secrets that are made of credentials.

use std::sync::Arc;

use orch_core::{Command, Fact, Hash, Name, Refusal, SecretSet, spec::JobSpec};
use orch_projections::Settings;

use crate::cluster::{Cluster, job, spec};

#[test]
fn a_namespace_that_has_filled_the_cluster_leaves_another_some_room() {
    let mut cluster =
        Cluster::with_settings(Settings { max_jobs: 200, ..Settings::default() }, &[]);
    cluster.at_once((0..200).map(|it| Command::submit(spec(&format!("name: j{it}")), false)));
    assert!(cluster.try_submit("name: more").is_err());
    let taken =
        ["a", "b", "c"].map(|it| cluster.try_submit(&format!("name: {it}, namespace: other")));
    assert_eq!(taken.map(|it| it.is_ok()), [true, true, false]);
}

#[test]
fn every_loop_of_failures_backs_off_whatever_its_spec_says() {
    for fields in [
        "kind: batch, reschedule: {attempts: 1000000, delay: 0s, max_delay: 0s}",
        "reschedule: {attempts: 1000000, interval: 1ms, delay: 0s, max_delay: 0s}",
        "max_retry: 1000000, policies: {on: task_failed, action: restart_job}",
        "max_retry: 1000000, policies: {on: task_failed, action: restart_group}",
        "max_retry: 1000000, policies: {on: task_failed, action: restart_instance}",
    ] {
        let (mut cluster, mut failures) = (Cluster::of(&[("a", 4)]), 0);
        cluster.submit(&format!("name: j, {fields}"));
        for _ in 0..60 {
            while cluster.state().attempts().any(|it| it.is_live()) {
                cluster.exit("j", 0, 1);
                failures += 1;
                assert!(failures < 25, "{fields}");
            }
            cluster.pass_seconds(1);
        }
        assert!(failures > 12, "{fields}: only {failures}");
    }
}

/// As a server does it. Says whether it had to store the credential.
fn submit_screened(cluster: &mut Cluster, fields: &str) -> bool {
    let mut screened = JobSpec::clone(&spec(fields));
    let (secret, _) = screened.extract_credentials(&[0; 32]).pop_first().unwrap();
    let (spec, after) = (Arc::new(screened), Vec::new());
    let submit = Command::SubmitJob {
        spec,
        again: false,
        if_version: None,
        if_finished: false,
        after,
        uncounted: Vec::new(),
        screened: true,
    };
    let Err(refusal) = cluster.request(None, submit.clone()) else { return false };
    assert_eq!(refusal, Refusal::lacks_credentials());
    let set = SecretSet { namespace: Name::DEFAULT, secret, version: 1, stored_as: Hash::of(b"") };
    cluster.at_once([Command::SetSecret(set), submit]);
    true
}

#[test]
fn a_credential_is_kept_for_as_long_as_any_job_names_it() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    let once = "name: once, kind: batch, ttl: 1s, env: {TOKEN: x}";
    assert!(submit_screened(&mut cluster, "name: web, env: {TOKEN: x}"));
    assert!(!submit_screened(&mut cluster, once));
    assert!(submit_screened(&mut cluster, "name: web, env: {TOKEN: y}"));
    cluster.exit("once", 0, 0);
    cluster.fail_over();
    cluster.pass_seconds(70);
    assert_eq!(cluster.state().secrets().len(), 2, "an earlier version of web has the first");

    cluster.command(Command::StopJob { job: job("web"), purge: true });
    cluster.pass_seconds(70);
    assert_eq!(
        cluster.log.iter().filter(|it| matches!(it.fact, Fact::SecretDeleted(_))).count(),
        2
    );
    cluster.skip();
    assert!(!submit_screened(&mut cluster, once), "it has completed and retired");
    cluster.expect("");
}
