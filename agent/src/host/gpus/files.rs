//! Finds the device files of a host's GPUs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use orch_core::Name;
use orch_reconciler::gpus::{DeviceFile, Gpus, is_gpu};

/// It has a folder for each GPU, named by its place on the bus. `nvidia-smi` counts in that order.
const NVIDIA_LISTING: &str = "/proc/driver/nvidia/gpus";
const NVIDIA_MAJOR: u32 = 195;

/// `minors` are those that the driver has told.
pub(super) fn find(
    offered: &BTreeMap<Name, BTreeSet<Name>>,
    minors: impl Iterator<Item = (Name, u32)>,
) -> Option<Gpus> {
    let mut offered = offered.iter().filter(|(kind, _)| is_gpu(kind)).peekable();
    offered.peek()?;
    let mut gpus = among(offered.flat_map(|(_, ids)| ids), &nvidias(Path::new(NVIDIA_LISTING)));
    gpus.by_id.extend(minors.map(|(id, minor)| (id, nvidia_file(minor))));
    gpus.all.extend(gpus.by_id.values().cloned());
    Some(gpus)
}

fn nvidia_file(minor: u32) -> DeviceFile {
    DeviceFile { path: format!("/dev/nvidia{minor}").into(), major: NVIDIA_MAJOR, minor }
}

fn among<'a>(ids: impl Iterator<Item = &'a Name>, listed: &[(String, DeviceFile)]) -> Gpus {
    let file_of = |id: &Name| match id.parse::<usize>() {
        Ok(number) if listed.is_empty() => device_at(format!("/dev/nvidia{number}").as_ref()),
        Ok(number) => listed.get(number).map(|(_, file)| file.clone()),
        Err(_) if id.starts_with('/') => device_at(id.as_str().as_ref()),
        Err(_) => listed.iter().find(|(uuid, _)| uuid == id.as_str()).map(|it| it.1.clone()),
    };
    let by_id: BTreeMap<_, _> = ids.filter_map(|id| Some((id.clone(), file_of(id)?))).collect();
    let all = by_id.values().chain(listed.iter().map(|(_, file)| file)).cloned().collect();
    Gpus { by_id, all }
}

fn device_at(path: &Path) -> Option<DeviceFile> {
    let found = fs::metadata(path).ok().filter(|it| it.file_type().is_char_device())?;
    let (major, minor) = (rustix::fs::major(found.rdev()), rustix::fs::minor(found.rdev()));
    Some(DeviceFile { path: path.into(), major, minor })
}

/// Each with its UUID. The files themselves may be made only when a GPU is first used.
fn nvidias(listing: &Path) -> Vec<(String, DeviceFile)> {
    let folders = fs::read_dir(listing).into_iter().flatten().flatten().map(|it| it.path());
    let read = |folder: PathBuf| {
        let text = fs::read_to_string(folder.join("information")).ok()?;
        let field = |name| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        let minor = field("Device Minor:")?.parse().ok()?;
        Some((field("GPU UUID:")?.into(), nvidia_file(minor)))
    };
    BTreeSet::from_iter(folders).into_iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use orch_core::DeviceGrant;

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
        let gpus = among(ids.iter(), &nvidias(listing.path()));
        let denied = |ids: &[Name]| {
            let grant = |id: &Name| DeviceGrant::whole(0, Name::GPU, id.clone());
            let access = gpus.access(Vec::from_iter(ids.iter().map(grant)).iter());
            Vec::from_iter(access.denied.iter().map(|file| file.minor))
        };
        assert_eq!(denied(&[]), [0, 1, 2]);
        assert_eq!(denied(&ids[..1]), [0, 1]);
        assert_eq!(denied(&ids[..2]), [0]);
        assert_eq!(denied(&ids[2..]), [0; 0]);
    }
}
