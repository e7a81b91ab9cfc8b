//! Faults that the simulator has found, each cut down to a short story.

use orch_core::JobPhase;

use crate::cluster::Cluster;

#[test]
fn a_dependency_that_an_update_adds_does_not_fail_a_job_that_runs() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: setup, kind: batch");
    cluster.exit("setup", 0, 1);
    cluster.submit("name: web");
    cluster.submit("name: web, depends_on: [setup]");
    assert_eq!((cluster.phase("web"), cluster.live("web")), (JobPhase::Running, 1));
}
