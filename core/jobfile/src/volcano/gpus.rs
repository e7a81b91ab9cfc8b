//! The resources by which Volcano's device plugins share GPUs.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    model::gpu::WHOLE,
    spec::{GpuRequest, TaskSpec},
};

use super::object::Object;

pub(super) const NUMBER: &str = "volcano.sh/gpu-number";
const MEMORY: &str = "volcano.sh/gpu-memory";
const VIRTUAL_NUMBER: &str = "volcano.sh/vgpu-number";
const VIRTUAL_MEMORY: &str = "volcano.sh/vgpu-memory";
const MEMORY_PERCENT: &str = "volcano.sh/vgpu-memory-percentage";
const CORES_PERCENT: &str = "volcano.sh/vgpu-cores";
pub(super) const OF_SHARES: [&str; 5] =
    [MEMORY, VIRTUAL_NUMBER, VIRTUAL_MEMORY, MEMORY_PERCENT, CORES_PERCENT];

/// Takes them out of the task's devices, and puts in the GPUs that they stand for.
pub(super) fn read(resources: &Object, task: &mut TaskSpec) {
    let own = OF_SHARES.into_iter().chain([NUMBER]);
    let asked: BTreeMap<_, _> =
        own.filter_map(|key| Some((key, task.devices.remove(key)?))).collect();
    let get = |key| asked.get(key).copied();
    if asked.is_empty() {
        return;
    }
    let ways = [NUMBER, MEMORY, VIRTUAL_NUMBER].into_iter().filter_map(get).count();
    if ways == 0 {
        return resources.fault("limits", format!("a share of a GPU needs `{VIRTUAL_NUMBER}` too"));
    } else if ways + task.gpus().count() > 1 {
        return resources.fault("limits", "it asks for GPUs under several names; keep one");
    }
    task.devices.insert(Name::GPU, get(NUMBER).or(get(VIRTUAL_NUMBER)).unwrap_or(1));
    let mib = get(MEMORY).or(get(VIRTUAL_MEMORY));
    task.gpu.memory_bytes = u64::from(mib.unwrap_or(0)) << 20;
    // A vGPU that names no memory gets all of it.
    let of_memory = get(MEMORY_PERCENT).unwrap_or(if mib.is_some() { 0 } else { 100 });
    let millis = of_memory.max(get(CORES_PERCENT).unwrap_or(0)).saturating_mul(10);
    if millis < WHOLE {
        task.gpu.share_millis = Some(millis.max(GpuRequest::LEAST_SHARE));
        let message = "a share of a GPU is set aside, and nothing keeps the container within it";
        resources.notes.warn(resources.place("limits"), message);
    }
}
