//! The device files of a host's GPUs, so that a task can be kept from those that are not its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use orch_core::{DeviceGrant, Name, model::gpu};
use serde::{Deserialize, Serialize};

pub const CUDA_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
/// What a task needs beside its GPU's own file.
const SHARED_FILES: [&str; 4] =
    ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/kfd"];

/// The kinds of device that CUDA is told of.
pub fn is_gpu(kind: &str) -> bool {
    gpu::is_gpu(kind) || kind.starts_with(gpu::MIG_KIND_PREFIX)
}

/// A character device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceFile {
    pub path: PathBuf,
    pub major: u32,
    pub minor: u32,
}

/// What one task may use of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuAccess {
    pub own: Vec<DeviceFile>,
    pub denied: Vec<DeviceFile>,
}

impl GpuAccess {
    /// For a task that has a `/dev` of its own.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let shared = SHARED_FILES.iter().map(Path::new).filter(|_| !self.own.is_empty());
        self.own.iter().map(|it| it.path.as_path()).chain(shared)
    }

    /// CUDA numbers the GPUs that it can open from 0, so this is its list once the others are closed.
    pub fn renumbered(&self) -> String {
        Vec::from_iter((0..self.own.len()).map(|number| number.to_string())).join(",")
    }
}

/// Of a host that offers GPUs.
#[derive(Clone, Debug, Default)]
pub struct Gpus {
    pub by_id: BTreeMap<Name, DeviceFile>,
    /// Also those that it does not offer.
    pub all: BTreeSet<DeviceFile>,
}

impl Gpus {
    /// Nothing is denied to a task with an ID that has no file of its own, such as a part of a GPU.
    pub fn access<'a>(&self, grants: impl Iterator<Item = &'a DeviceGrant>) -> GpuAccess {
        let own: Option<Vec<_>> = grants.map(|grant| self.by_id.get(&grant.id).cloned()).collect();
        let Some(own) = own else { return GpuAccess::default() };
        let is_own = |file: &DeviceFile| {
            own.iter().any(|it| (it.major, it.minor) == (file.major, file.minor))
        };
        GpuAccess { denied: self.all.iter().filter(|file| !is_own(file)).cloned().collect(), own }
    }
}
