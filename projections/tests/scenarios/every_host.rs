//! Jobs with an instance on each host: batch work, and the canaries of a system job.

use orch_core::{JobOrder, JobPhase, RolloutState, state::services};

use crate::cluster::{Cluster, host_info, job, name};

const SWEEP: &str = "name: sweep, kind: batch, every_host: true";

fn standing(cluster: &Cluster, of: &str) -> (JobPhase, String) {
    let found = cluster.state().job(&job(of)).unwrap();
    (found.phase, found.message.clone().unwrap_or_default())
}

#[test]
fn batch_work_runs_once_on_each_host_that_is_there_before_it_ends() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(SWEEP);
    cluster.exit("sweep", 0, 0);
    cluster.join("c", host_info(4, &[]));
    cluster.exit("sweep", 1, 0);
    cluster.fail_over();
    assert_eq!(standing(&cluster, "sweep").0, JobPhase::Running);
    assert_eq!(cluster.state().job(&job("sweep")).unwrap().wanted(), 3);
    cluster.exit("sweep", 2, 0);
    assert_eq!(standing(&cluster, "sweep").0, JobPhase::Completed);
    cluster.skip();
    cluster.join("d", host_info(4, &[]));
    cluster.submit(SWEEP);
    cluster.expect_decisions("host_joined d");
}

#[test]
fn a_host_that_fails_or_is_lost_fails_the_job_and_no_other_takes_its_work() {
    for is_lost in [false, true] {
        let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
        cluster.submit(SWEEP);
        cluster.exit("sweep", 0, 0);
        match is_lost {
            true => drop(cluster.silent.insert(name("b"))),
            false => cluster.exit("sweep", 1, 3),
        }
        cluster.pass_seconds(60);
        let (phase, message) = standing(&cluster, "sweep");
        assert_eq!((phase, cluster.live("sweep")), (JobPhase::Failed, 0));
        assert!(message.contains("1 of 2 instances"), "{message}");
    }
}

#[test]
fn without_a_host_it_waits_and_does_not_complete() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit(&format!("{SWEEP}, constraints: [role = db]"));
    let waiting = (JobPhase::Pending, "no ready host meets its rules".to_owned());
    assert_eq!(standing(&cluster, "sweep"), waiting);
    cluster.label("a", "role", "db");
    cluster.exit("sweep", 0, 0);
    assert_eq!(standing(&cluster, "sweep").0, JobPhase::Completed);
}

#[test]
fn each_tick_reaches_every_host() {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4)]);
    cluster.submit(&format!("{SWEEP}, schedule: '* * * * *'"));
    cluster.pass_seconds(61);
    assert_eq!(cluster.live(&cluster.runs("sweep")[0]), 2);
}

const LOGS: &str = "name: logs, kind: system, services: [{tags: [old], canary_tags: [new]}]";

fn updated(command: &str, update: &str) -> Cluster {
    let mut cluster = Cluster::of(&[("a", 4), ("b", 4), ("c", 4)]);
    cluster.submit(LOGS);
    cluster.pass_seconds(2);
    cluster.submit(&format!("{LOGS}, command: [{command}], update: {{{update}}}"));
    cluster.pass_seconds(60);
    cluster
}

fn versions(cluster: &Cluster) -> [u32; 3] {
    [0, 1, 2].map(|index| cluster.attempt("logs", index).version)
}

fn rollout(cluster: &Cluster) -> RolloutState {
    cluster.state().job(&job("logs")).unwrap().rollout().unwrap().state
}

#[test]
fn a_system_jobs_canaries_are_replaced_in_place_and_the_rest_wait_for_the_promotion() {
    for (update, first) in [
        ("canary: 1", [2, 1, 1]),
        ("canary_percent: 50, max_parallel: 3", [2, 2, 1]),
        ("canary_percent: 50", [2, 1, 1]),
    ] {
        let mut cluster = updated("y", update);
        cluster.fail_over();
        cluster.pass_seconds(900);
        assert_eq!((versions(&cluster), rollout(&cluster)), (first, RolloutState::Promotable));
        let listed = services::instances(cluster.state(), &name("default"), &name("logs"));
        let tags: Vec<_> = listed.iter().map(|it| it.tags.concat()).collect();
        assert_eq!(tags, first.map(|version| if version == 2 { "new" } else { "old" }));
        cluster.order("logs", JobOrder::Promote).unwrap();
        cluster.pass_seconds(10);
        assert_eq!((versions(&cluster), rollout(&cluster)), ([2; 3], RolloutState::Succeeded));
    }
}

#[test]
fn a_sick_canary_is_reverted_and_no_other_host_is_touched() {
    let cluster = updated("sick", "canary: 1, auto_promote: true, healthy_deadline: 5s");
    assert_eq!(versions(&cluster), [3, 1, 1]);
    assert_eq!(cluster.state().job(&job("logs")).unwrap().healthy(), 3);
}

#[test]
fn another_host_takes_the_place_of_a_canary_that_is_lost_and_a_new_one_gets_the_old_version() {
    let mut cluster = updated("y", "canary: 1");
    cluster.join("d", host_info(4, &[]));
    assert_eq!(cluster.attempt("logs", 3).version, 1);
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(60);
    assert_eq!((versions(&cluster), rollout(&cluster)), ([2, 2, 1], RolloutState::Promotable));
}
