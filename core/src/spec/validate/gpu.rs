//! What a task asks of its GPUs.

use super::Findings;
use crate::{
    is_default,
    model::{gpu::WHOLE, limits::*},
    spec::{Matcher, TaskSpec},
};

pub(super) fn check(found: &mut Findings, task: &TaskSpec) {
    let gpu = &task.gpu;
    if !is_default(gpu) && task.gpus().next().is_none() {
        found.add(&["resources", "gpu"], "say how many GPUs the task needs, as in `gpu: 1`");
    }
    if gpu.share_millis.is_some_and(|share| !(1..WHOLE).contains(&share)) {
        found.add(&["resources", "gpu"], "a share of a GPU goes from 0.001 to 0.999");
    }
    if gpu.memory_bytes > MAX_SIZE_BYTES {
        found.add(&["resources", "gpu_memory"], "gpu_memory can be at most 1 PiB");
    }
    let at = ["resources", "gpu_model"];
    found.at_most(&at, "models", gpu.models.len(), MAX_RULES);
    if gpu.models.iter().any(|it| it.len() > MAX_NAME_BYTES || !it.contains(char::is_alphanumeric))
    {
        found.add(&at, "a model is a word or two of the GPU's name, such as A100");
    }
    let at = ["resources", "gpu_constraints"];
    found.at_most(&at, "constraints on a GPU", gpu.constraints.len(), MAX_RULES);
    for problem in gpu.constraints.iter().take(MAX_RULES).filter_map(|it| Matcher::new(it).err()) {
        found.add(&at, problem);
    }
}
