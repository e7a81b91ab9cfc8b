//! Shares, models and links of GPUs, and where they waste least.

use orch_core::{Fact, HostInfo, Name, QueueSpec, model::gpu};

use crate::cluster::{Cluster, host_info, job, name};

pub(crate) fn with_gpus(cores: u64, count: u32, labels: &[(&str, &str)]) -> HostInfo {
    let mut info = host_info(cores, labels);
    info.devices.insert(Name::GPU, (0..count).map(|id| name(&id.to_string())).collect());
    info
}

impl Cluster {
    fn of_gpus(count: u32) -> Self {
        let mut cluster = Cluster::of(&[]);
        cluster.join("a", with_gpus(16, count, &[("gpu.memory_mib", "16384")]));
        cluster
    }

    fn ask(&mut self, job: &str, resources: &str, fields: &str) {
        let fields = format!("name: {job}, kind: batch, resources: {{{resources}}}, {fields}");
        self.submit(fields.trim_end_matches(", "));
    }

    /// Of the job's live attempts, as in `a/0:250 a/1:1000`.
    fn gpus_of(&self, of: &str) -> String {
        let attempts = self.state().attempts_of_job(self.state().job(&job(of)).unwrap());
        let grants = attempts.filter(|it| it.is_live()).flat_map(|attempt| {
            attempt.devices.iter().map(|it| format!("{}/{}:{}", attempt.host, it.id, it.millis()))
        });
        Vec::from_iter(grants).join(" ")
    }

    pub(crate) fn reason(&self, of: &str) -> &str {
        self.state().job(&job(of)).unwrap().blocked.values().next().unwrap()
    }
}

#[test]
fn a_share_never_spans_two_gpus_and_starts_when_one_has_room() {
    let mut cluster = Cluster::of_gpus(2);
    cluster.ask("large", "gpu: 0.7", "count: 2");
    cluster.ask("half", "gpu: 0.5", "");
    assert_eq!(cluster.gpus_of("large"), "a/0:700 a/1:700");
    assert_eq!(cluster.reason("half"), "0 of 1 host fits: 1 does not have 0.5 of a GPU free");
    cluster.ask("small", "gpu: 0.3", "");
    cluster.fail_over();
    cluster.exit("large", 1, 0);
    assert_eq!([cluster.gpus_of("small"), cluster.gpus_of("half")], ["a/0:300", "a/1:500"]);
}

#[test]
fn an_open_offer_holds_its_share() {
    let mut cluster = Cluster::of_gpus(2);
    cluster.manual.insert(name("a"));
    ["p", "q", "r"].into_iter().for_each(|job| cluster.ask(job, "gpu: 0.6", ""));
    assert_eq!(cluster.state().offers().count(), 2);
    cluster.fail_over();
    cluster.let_hosts_answer();
    assert_eq!(["p", "q", "r"].map(|job| cluster.gpus_of(job)), ["a/0:600", "a/1:600", ""]);
}

#[test]
fn preemption_clears_one_gpu_and_not_a_part_of_each() {
    let mut cluster = Cluster::of_gpus(2);
    cluster.ask("kept", "gpu: 0.6", "priority: 90");
    cluster.ask("low", "gpu: 0.4", "priority: 10, count: 3");
    cluster.ask("high", "gpu: 1", "");
    assert_eq!([cluster.gpus_of("high"), cluster.gpus_of("low")], ["a/1:1000", "a/0:400"]);
    assert_eq!(cluster.evictions(), 2);
}

#[test]
fn small_shares_do_not_keep_a_whole_gpu_from_coming_free() {
    let mut cluster = Cluster::of_gpus(1);
    cluster.ask("first", "gpu: 0.5", "");
    cluster.ask("whole", "gpu: 1", "");
    cluster.pass_seconds(40);
    cluster.ask("late", "gpu: 0.5", "");
    cluster.exit("first", 0, 0);
    assert_eq!([cluster.live("whole"), cluster.live("late")], [1, 0]);
}

#[test]
fn an_update_keeps_its_share_of_a_full_gpu() {
    let mut cluster = Cluster::of_gpus(1);
    cluster.submit("name: web, count: 2, resources: {gpu: 0.5}");
    cluster.ask("waiting", "gpu: 0.5", "");
    cluster.submit("name: web, count: 2, resources: {gpu: 0.5}, command: [y]");
    cluster.pass_seconds(60);
    assert_eq!([0, 1].map(|index| cluster.attempt("web", index).version), [2, 2]);
    assert_eq!([cluster.live("web"), cluster.live("waiting")], [2, 0]);
}

#[test]
fn models_and_memory_choose_the_gpu_and_size_the_share() {
    let mut cluster = Cluster::of(&[]);
    for (host, model, mib) in [("a", "NVIDIA A10", "24576"), ("b", "NVIDIA A100-SXM4", "81920")] {
        cluster.join(host, with_gpus(16, 2, &[("gpu.model", model), ("gpu.memory_mib", mib)]));
    }
    cluster.ask("big", "gpu_memory: 40GiB", "");
    cluster.ask("small", "gpu_memory: 6GiB, gpu_model: [T4, a10]", "");
    cluster.ask("whole", "gpu: 1, gpu_constraints: [memory_mib > 30000]", "");
    cluster.ask("none", "gpu_model: H100", "");
    let placed = ["big", "small", "whole"].map(|job| cluster.gpus_of(job));
    assert_eq!(placed, ["b/0:500", "a/0:250", "b/1:1000"]);
    assert_eq!(cluster.reason("none"), "0 of 2 hosts fit: 2 do not have a whole GPU of model H100");
    cluster.join("c", with_gpus(16, 1, &[("gpu.model", "H100")]));
    assert_eq!(cluster.gpus_of("none"), "c/0:1000");
}

#[test]
fn a_queues_cap_counts_shares_that_go_by_memory() {
    let mut cluster = Cluster::of_gpus(4);
    let cap = [(gpu::DIMENSION, 1000)].into_iter().collect();
    cluster.queue("lab", QueueSpec { cap, ..QueueSpec::default() });
    cluster.ask("sweep", "gpu_memory: 4GiB", "count: 6, queue: lab");
    cluster.ask("next", "gpu_memory: 4GiB", "queue: lab");
    assert_eq!([cluster.live("sweep"), cluster.live("next")], [4, 0]);
    (0..3).for_each(|index| cluster.exit("sweep", index, 0));
    assert_eq!([cluster.live("sweep"), cluster.live("next")], [3, 1]);
}

#[test]
fn both_names_of_a_gpu_mean_the_same_devices() {
    let mut cluster = Cluster::of_gpus(2);
    cluster.ask("pod", "devices: {nvidia.com/gpu: 1}", "");
    cluster.ask("native", "gpu: 1", "count: 2");
    assert_eq!([cluster.gpus_of("pod"), cluster.gpus_of("native")], ["a/0:1000", "a/1:1000"]);
}

#[test]
fn a_tasks_gpus_are_the_best_linked() {
    let (mut cluster, mut info) = (Cluster::of(&[]), with_gpus(16, 5, &[]));
    let rows = [
        "X,PIX,SYS,NV1,SYS",
        "PIX,X,NV2,SYS,SYS",
        "SYS,NV2,X,PIX,SYS",
        "NV1,SYS,PIX,X,SYS",
        "SYS,SYS,SYS,SYS,X",
    ];
    for (index, links) in rows.into_iter().enumerate() {
        let id = index.to_string();
        info.attributes.insert(gpu::attribute(&id, gpu::LINKS), links.into());
        info.attributes.insert(gpu::attribute(&id, gpu::INDEX), id);
    }
    cluster.join("a", info);
    cluster.ask("alone", "gpu: 1", "");
    cluster.ask("pairs", "gpu: 2", "count: 2");
    assert_eq!(cluster.gpus_of("alone"), "a/4:1000");
    assert_eq!(cluster.gpus_of("pairs"), "a/1:1000 a/2:1000 a/0:1000 a/3:1000");
}

#[test]
fn work_without_gpus_goes_where_it_strands_none() {
    let mut cluster = Cluster::of(&[("z", 8)]);
    cluster.join("a", with_gpus(16, 4, &[]));
    cluster.join("b", with_gpus(32, 2, &[]));
    cluster.ask("train", "gpu: 1, cpu: 4", "");
    cluster.exit("train", 0, 0);
    cluster.run("first", 8, "");
    cluster.run("second", 8, "");
    assert_eq!([cluster.hosts_of("first"), cluster.hosts_of("second")], ["z", "b"]);
    let Some(offer) = cluster.log.iter().rev().find_map(|event| match &event.fact {
        Fact::JobOffered(offer) => Some(offer),
        _ => None,
    }) else {
        panic!("nothing was offered");
    };
    let [a, b] = [0, 1].map(|at| offer.invitations[at].score.fragmentation);
    assert!(a < -500 && b > -50, "{a} {b}");
}

#[test]
fn the_mix_decides_which_rest_is_worth_keeping_also_after_a_failover() {
    for (usual, wanted) in [("0.38", "a/0:100"), ("0.45", "a/1:100")] {
        let mut cluster = Cluster::of_gpus(2);
        cluster.ask("p", "gpu: 0.52", "");
        cluster.ask("q", "gpu: 0.56", "");
        // The rests are 0.48 and 0.44, and a tenth must leave room for the usual share.
        cluster.ask("usual", &format!("gpu: {usual}"), "count: 100, constraints: [rack = none]");
        cluster.fail_over();
        cluster.ask("tenth", "gpu: 0.1", "");
        assert_eq!(cluster.gpus_of("tenth"), wanted);
    }
}

#[test]
fn a_failed_gpus_tasks_move_and_the_others_stay() {
    let mut cluster = Cluster::of_gpus(3);
    cluster.ask("work", "gpu: 0.6", "count: 2");
    let mut info = with_gpus(16, 3, &[]);
    info.devices.get_mut("gpu").unwrap().remove("0");
    cluster.join("a", info);
    assert_eq!((cluster.gpus_of("work").as_str(), cluster.evictions()), ("a/2:600 a/1:600", 1));
}

#[test]
fn format_1_has_whole_gpus_only() {
    let mut cluster = Cluster::at_format_1(&[]);
    cluster.join("a", with_gpus(16, 2, &[]));
    assert!(cluster.try_submit("name: half, resources: {gpu: 0.5}").is_err());
    cluster.ask("whole", "gpu: 1", "count: 3");
    assert_eq!(cluster.gpus_of("whole"), "a/0:1000 a/1:1000");
    for event in &cluster.log {
        if let Fact::JobOffered(offer) = &event.fact {
            assert!(
                offer
                    .invitations
                    .iter()
                    .all(|it| it.gpus.is_empty() && it.score.fragmentation == 0)
            );
        }
    }
}
