//! The flags of `orch run` that ask for GPUs.

use clap::Args;
use orch_core::spec::{GpuRequest, TaskSpec};

#[derive(Debug, Args)]
#[group(conflicts_with = "files")]
pub(super) struct GpuArgs {
    /// GPUs for each instance, as in 2, 0.25, A100:8 or T4,A10:1
    #[arg(long, value_name = "[MODEL:]N", value_parser = gpus)]
    gpu: Option<Gpus>,
    /// Memory of each GPU; without --gpu, a share of one that is this large
    #[arg(long, value_name = "SIZE", value_parser = orch_jobfile::parse_size)]
    gpu_memory: Option<u64>,
    /// Keep each instance to cores of its own, near its GPUs
    #[arg(long, requires = "cpu")]
    pin_cores: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Gpus {
    models: Vec<String>,
    millis: u64,
}

fn gpus(text: &str) -> Result<Gpus, String> {
    let (models, count) = text.rsplit_once(':').map_or((None, text), |(a, b)| (Some(a), b));
    let models = models.into_iter().flat_map(|it| it.split(',')).map(|it| it.trim().to_owned());
    Ok(Gpus { models: models.collect(), millis: orch_jobfile::parse_gpus(count)? })
}

impl GpuArgs {
    pub(super) fn apply(&self, task: &mut TaskSpec) -> Result<(), &'static str> {
        task.limits.pins_cores = self.pin_cores;
        task.gpu.memory_bytes = self.gpu_memory.unwrap_or(0);
        match &self.gpu {
            Some(Gpus { models, millis }) => {
                task.gpu.models.clone_from(models);
                task.ask_for_gpus(*millis)
            }
            None if task.gpu.memory_bytes > 0 => task.ask_for_gpus(GpuRequest::LEAST_SHARE.into()),
            None => Ok(()),
        }
    }
}
