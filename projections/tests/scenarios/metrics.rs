//! What the fold counts, on a clock that the test moves.

use orch_core::{Obstacle, Report, metrics::Exposition};

use crate::cluster::{Cluster, host_info, name};

#[track_caller]
fn expect_lines(cluster: &Cluster, lines: &[&str]) {
    let mut page = Exposition::default();
    orch_projections::write_metrics(&mut page, cluster.state(), &cluster.counters);
    let page = page.finish();
    for line in lines {
        assert!(page.lines().any(|found| found == *line), "no {line} in\n{page}");
    }
}

#[test]
fn placement_latency_is_the_wait_for_room_and_not_the_age_of_the_job() {
    let mut cluster = Cluster::of(&[]);
    cluster.submit("name: web");
    cluster.pass_seconds(30);
    cluster.join("a", host_info(1, &[]));
    cluster.submit("name: agent, kind: system, resources: {cpu: 0.001}");
    cluster.stop("agent");
    cluster.stop("web");
    cluster.pass_seconds(1000);
    cluster.submit("name: web");
    expect_lines(
        &cluster,
        &[
            "orch_placement_latency_seconds_sum 30",
            r#"orch_jobs_finished_total{phase="stopped"} 2"#,
        ],
    );
}

#[test]
fn silences_and_declines_are_counted() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.manual.extend([name("a"), name("b")]);
    cluster.submit("name: web");
    let offer = cluster.open_offer("web");
    cluster
        .report("b", Report::Decline { offer, group: name("web"), obstacle: Obstacle::DiskFull });
    cluster.pass_seconds(2);
    expect_lines(
        &cluster,
        &[
            r#"orch_declines_total{reason="disk_full"} 1"#,
            r#"orch_offer_duration_seconds_bucket{le="0.00025"} 0"#,
            r#"orch_offer_duration_seconds_bucket{le="2.5"} 1"#,
            "orch_silences_total 1",
            "orch_obstructed_hosts 1",
        ],
    );
}
