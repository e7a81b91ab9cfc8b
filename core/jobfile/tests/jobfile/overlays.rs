//! Overlay networks, and what else a Volcano job's pods need of each other.

use crate::{job, problems};

const MPI: &str = include_str!("../../../../tests/overlay/mpi.yaml");
const RANKS: &str = include_str!("../../../../tests/overlay/ranks.yaml");

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let found = problems(text);
    assert!(found.iter().any(|problem| problem.contains(cause)), "{found:?}");
}

#[test]
fn what_cannot_go_with_an_overlay_is_refused() {
    for (fields, cause) in [
        ("network: {overlay: job, mode: host}", "needs the network mode bridge"),
        ("network: {overlay: job, peers: true}", "remove `peers`"),
        ("network: {overlay: job, name: backend}", "gives its own addresses"),
        ("network: {overlay: cluster}", "overlay"),
        ("network: {overlay: job}\ncount: 2049", "at most 2048 instances on an overlay"),
    ] {
        assert_refused(&format!("name: web\nimage: a\n{fields}"), cause);
    }
    let group = |overlay| format!("{{image: a, network: {{overlay: {overlay}}}}}");
    let two = format!("name: web\ngroups: {{a: {}, b: {}}}", group("job"), group("namespace"));
    assert_refused(&two, "on the same overlay");
}

#[test]
fn pods_that_could_not_find_each_other_are_refused() {
    let mixed = MPI.replacen("restartPolicy:", "hostNetwork: true\n        restartPolicy:", 1);
    assert_refused(&mixed, "`hostNetwork` for only some of the pods");
    assert_refused(&MPI.replacen("[sh, -c,", "[paddle_k8s,", 1), "Kubernetes' API");
}

#[test]
fn a_probed_port_of_a_pod_on_an_overlay_is_not_published() {
    let probe = "readinessProbe: {tcpSocket: {port: 22}}\n          volumeMounts: *mounts";
    let spec = job(MPI.replace("volumeMounts: *mounts", probe));
    let worker = &spec.groups["worker"];
    assert_eq!((worker.ports.len(), worker.checks.len()), (0, 1));
}

#[test]
fn only_the_labelled_jobs_own_config_map_becomes_its_rank_table() {
    let is_written = |text: &str| {
        let group = job(text).groups["train"].clone();
        let templates = &group.tasks["train"].files.templates;
        assert!(templates.iter().any(|it| it.text.starts_with("ASCEND_VISIBLE_DEVICES=")));
        let is_written = templates.iter().any(|it| it.text.contains("jobDevices"));
        assert_eq!(group.rules.constraints.len(), usize::from(is_written));
        is_written
    };
    assert!(is_written(RANKS));
    assert!(!is_written(&RANKS.replace("ring-controller.atlas", "team")));
    assert!(!is_written(&RANKS.replace("rings-config-ranks", "rings-config-other")));
}
