//! The device files of a host's GPUs, so that a task can be kept from those that are not its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use orch_core::{DeviceGrant, Name};
use serde::{Deserialize, Serialize};

pub(crate) const CUDA_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
/// It has a folder for each GPU, named by its place on the bus. `nvidia-smi` counts in that order.
const NVIDIA_LISTING: &str = "/proc/driver/nvidia/gpus";
const NVIDIA_MAJOR: u32 = 195;
/// What a task needs beside its GPU's own file.
const SHARED_FILES: [&str; 4] =
    ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/kfd"];

/// The kinds of device that CUDA is told of.
pub(crate) fn is_gpu(kind: &str) -> bool {
    ["gpu", "nvidia.com/gpu"].contains(&kind)
}

/// A character device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceFile {
    pub path: PathBuf,
    pub major: u32,
    pub minor: u32,
}

impl DeviceFile {
    fn at(path: &Path) -> Option<Self> {
        let found = fs::metadata(path).ok().filter(|it| it.file_type().is_char_device())?;
        let (major, minor) = (rustix::fs::major(found.rdev()), rustix::fs::minor(found.rdev()));
        Some(DeviceFile { path: path.into(), major, minor })
    }
}

/// What one task may use of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuAccess {
    pub own: Vec<DeviceFile>,
    pub denied: Vec<DeviceFile>,
}

impl GpuAccess {
    /// For a task that has a `/dev` of its own.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let shared = SHARED_FILES.iter().map(Path::new).filter(|_| !self.own.is_empty());
        self.own.iter().map(|it| it.path.as_path()).chain(shared)
    }

    /// CUDA numbers the GPUs that it can open from 0, so this is its list once the others are closed.
    pub(crate) fn renumbered(&self) -> String {
        Vec::from_iter((0..self.own.len()).map(|number| number.to_string())).join(",")
    }
}

/// Of a host that offers GPUs.
#[derive(Clone, Debug, Default)]
pub struct Gpus {
    by_id: BTreeMap<Name, DeviceFile>,
    /// Also those that it does not offer.
    all: BTreeSet<DeviceFile>,
}

impl Gpus {
    pub(crate) fn find(offered: &BTreeMap<Name, BTreeSet<Name>>) -> Option<Gpus> {
        let mut offered = offered.iter().filter(|(kind, _)| is_gpu(kind)).peekable();
        offered.peek()?;
        Some(Gpus::among(offered.flat_map(|(_, ids)| ids), &nvidias(Path::new(NVIDIA_LISTING))))
    }

    fn among<'a>(ids: impl Iterator<Item = &'a Name>, listed: &[(String, DeviceFile)]) -> Gpus {
        let file_of = |id: &Name| match id.parse::<usize>() {
            Ok(number) if listed.is_empty() => {
                DeviceFile::at(format!("/dev/nvidia{number}").as_ref())
            }
            Ok(number) => listed.get(number).map(|(_, file)| file.clone()),
            Err(_) if id.starts_with('/') => DeviceFile::at(id.as_str().as_ref()),
            Err(_) => listed.iter().find(|(uuid, _)| uuid == id.as_str()).map(|it| it.1.clone()),
        };
        let by_id: BTreeMap<_, _> = ids.filter_map(|id| Some((id.clone(), file_of(id)?))).collect();
        let all = by_id.values().chain(listed.iter().map(|(_, file)| file)).cloned().collect();
        Gpus { by_id, all }
    }

    /// Nothing is denied to a task with an ID that has no file of its own, such as a part of a GPU.
    pub(crate) fn access<'a>(&self, grants: impl Iterator<Item = &'a DeviceGrant>) -> GpuAccess {
        let own: Option<Vec<_>> = grants.map(|grant| self.by_id.get(&grant.id).cloned()).collect();
        let Some(own) = own else { return GpuAccess::default() };
        let is_own = |file: &DeviceFile| {
            own.iter().any(|it| (it.major, it.minor) == (file.major, file.minor))
        };
        GpuAccess { denied: self.all.iter().filter(|file| !is_own(file)).cloned().collect(), own }
    }
}

/// Each with its UUID. The files themselves may be made only when a GPU is first used.
fn nvidias(listing: &Path) -> Vec<(String, DeviceFile)> {
    let folders = fs::read_dir(listing).into_iter().flatten().flatten().map(|it| it.path());
    let read = |folder: PathBuf| {
        let text = fs::read_to_string(folder.join("information")).ok()?;
        let field = |name| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        let minor = field("Device Minor:")?.parse().ok()?;
        let path = format!("/dev/nvidia{minor}").into();
        Some((field("GPU UUID:")?.into(), DeviceFile { path, major: NVIDIA_MAJOR, minor }))
    };
    BTreeSet::from_iter(folders).into_iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_counts_along_the_bus_and_not_by_the_device_file() {
        let listing = tempfile::tempdir().unwrap();
        for (bus, minor) in [("0000:3b:00.0", 2), ("0000:5e:00.0", 0), ("0000:af:00.0", 1)] {
            fs::create_dir(listing.path().join(bus)).unwrap();
            let text =
                format!("Model: \t\t A100\nGPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n");
            fs::write(listing.path().join(bus).join("information"), text).unwrap();
        }
        let ids = ["0", "GPU-1", "MIG-7"].map(|id| Name::new(id).unwrap());
        let gpus = Gpus::among(ids.iter(), &nvidias(listing.path()));
        let denied = |ids: &[Name]| {
            let grant = |id: &Name| DeviceGrant { task: 0, kind: Name::DEFAULT, id: id.clone() };
            let access = gpus.access(Vec::from_iter(ids.iter().map(grant)).iter());
            Vec::from_iter(access.denied.iter().map(|file| file.minor))
        };
        assert_eq!(denied(&[]), [0, 1, 2]);
        assert_eq!(denied(&ids[..1]), [0, 1]);
        assert_eq!(denied(&ids[..2]), [0]);
        assert_eq!(denied(&ids[2..]), [0; 0]);
    }
}
