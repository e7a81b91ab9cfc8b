//! How each kind of file asks for GPUs.

use orch_core::spec::{JobSpec, TaskSpec};
use orch_jobfile::to_native;

use crate::{job, problems};

/// It also survives `orch convert`.
fn spec(text: &str) -> JobSpec {
    let spec = job(text);
    assert_eq!(job(to_native(&spec).unwrap().yaml), spec);
    spec
}

/// The count, the share, and the MiB of memory.
fn asked(text: &str) -> (u32, Option<u32>, u64) {
    let task: TaskSpec = spec(text).tasks().next().unwrap().clone();
    (task.gpus().map(|it| it.1).sum(), task.gpu.share_millis, task.gpu.memory_bytes >> 20)
}

fn native(resources: &str) -> String {
    format!("name: web\ncommand: [x]\nresources: {{{resources}}}")
}

#[test]
fn a_native_file_asks_for_a_count_a_share_a_model_or_memory() {
    for (resources, wanted) in [
        ("gpu: 0", (0, None, 0)),
        ("gpu: 2", (2, None, 0)),
        ("gpu: 0.25", (1, Some(250), 0)),
        ("gpu: 2, gpu_share: 0.5", (2, Some(500), 0)),
        ("gpu_model: [A100, H100]", (1, None, 0)),
        ("gpu_memory: 1GiB", (1, Some(1), 1024)),
        ("gpu: 1, gpu_memory: 1GiB", (1, None, 1024)),
    ] {
        assert_eq!(asked(&native(resources)), wanted, "{resources}");
    }
    for (resources, cause) in [
        ("gpu: 1.5", "a share cannot span GPUs"),
        ("gpu: 0.0001", "0.001 of a GPU"),
        ("gpu: 250m", "a number of GPUs"),
        ("gpu_share: 2", "from 0.001 to 0.999"),
        ("gpu: 0, gpu_model: T4", "say how many GPUs"),
        ("cpu: 1.5, pin_cores: true", "only whole cores"),
    ] {
        let found = problems(native(resources));
        assert!(found[0].contains(cause), "{resources}: {found:?}");
    }
}

fn nomad(resources: &str) -> String {
    format!(
        "job \"j\" {{\ngroup \"g\" {{\ntask \"t\" {{\ndriver = \"raw_exec\"\n\
         config {{ command = \"x\" }}\nresources {{\n{resources}\n}}\n}}\n}}\n}}"
    )
}

#[test]
fn nomads_device_block_chooses_among_gpus() {
    let rule = |attribute, value| {
        format!(
            "{{\nattribute = \"${{device.{attribute}}}\"\noperator = \">=\"\nvalue = \"{value}\"\n}}"
        )
    };
    let (least, liked) = (rule("attr.memory", "2 GiB"), rule("attr.memory", "40 GiB"));
    let device = format!(
        "device \"nvidia/gpu/Tesla T4\" {{\ncount = 2\nconstraint {least}\naffinity {liked}\n}}"
    );
    let group = spec(&nomad(&format!("cores = 2\n{device}"))).groups["g"].clone();
    let task = &group.tasks["t"];
    let rules: Vec<_> = task.gpu.constraints.iter().map(ToString::to_string).collect();
    assert_eq!(rules, ["model = Tesla T4", "memory_mib >= 2048"]);
    assert_eq!(group.rules.affinities[0].constraint.to_string(), "gpu.memory_mib >= 40960");
    assert_eq!((task.devices["gpu"], task.limits.pins_cores), (2, true));

    let unknown = format!("device \"gpu\" {{\nconstraint {}\n}}", rule("attr.bar1", "1 GiB"));
    assert!(problems(nomad(&unknown))[0].contains("device.attr.bar1"));
}

fn volcano(limits: &str) -> String {
    format!(
        "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nmetadata: {{name: j}}\nspec:\n  tasks:\n  \
         - {{name: t, replicas: 1, template: {{spec: {{restartPolicy: Never, containers: \
         [{{name: c, image: app, resources: {{limits: {{{}}}}}}}]}}}}}}",
        limits.replace('@', "volcano.sh/")
    )
}

#[test]
fn volcanos_resources_become_shares() {
    for (limits, wanted) in [
        ("@gpu-number: 2", (2, None, 0)),
        ("@gpu-memory: 1024", (1, Some(1), 1024)),
        ("@vgpu-number: 1", (1, None, 0)),
        ("@vgpu-number: 2, @vgpu-memory: 3000, @vgpu-cores: 50", (2, Some(500), 3000)),
        ("@vgpu-number: 1, @vgpu-memory-percentage: 25, @vgpu-cores: 10", (1, Some(250), 0)),
    ] {
        assert_eq!(asked(&volcano(limits)), wanted, "{limits}");
    }
    assert!(problems(volcano("@vgpu-cores: 50"))[0].contains("vgpu-number"));
    assert!(problems(volcano("@vgpu-number: 1, nvidia.com/gpu: 1"))[0].contains("several names"));
}
