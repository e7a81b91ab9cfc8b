//! The `volume`, `ephemeral_disk` and `csi_plugin` blocks.

use orch_core::{
    Millis,
    spec::{AccessMode, CsiPlugin, FileSystem, StickyDisk, Volume, VolumeRequest},
};

use super::{
    owners::Group,
    section::{Section, among, duration, name, whole, word},
};

const DEFAULT_DISK_MIB: u32 = 300;
pub(super) const ATTACHMENT_MODES: [&str; 2] = ["file-system", "block-device"];

/// Its size in bytes, and what becomes of it.
pub(super) fn ephemeral_disk(group: &mut Section) -> (u64, StickyDisk) {
    let (mut size, mut sticky) = (DEFAULT_DISK_MIB, StickyDisk::No);
    if let Some(mut disk) = group.section("ephemeral_disk") {
        disk.set("size", &mut size, whole);
        sticky = match (disk.flag("sticky"), disk.flag("migrate")) {
            (_, true) => StickyDisk::Migrate,
            (true, false) => StickyDisk::Stay,
            (false, false) => StickyDisk::No,
        };
    }
    (u64::from(size) << 20, sticky)
}

pub(super) fn mount_options(owner: &mut Section) -> FileSystem {
    let read = |mut it: Section| FileSystem {
        fs_type: it.text("fs_type"),
        mount_flags: it.texts("mount_flags"),
    };
    owner.section("mount_options").map(read).unwrap_or_default()
}

pub(super) fn csi_plugin(task: &mut Section) -> Option<Box<CsiPlugin>> {
    let mut section = task.section("csi_plugin")?;
    let (id, role) = (section.require("id", name), section.require("type", word));
    let (socket_dir, mounts_dir) =
        (section.text("mount_dir"), section.text("stage_publish_base_dir"));
    let timeout = section.get("health_timeout", duration).filter(|it| *it > Millis(0));
    let usual = CsiPlugin::new(id?, role?);
    Some(Box::new(CsiPlugin {
        socket_dir: socket_dir.unwrap_or(usual.socket_dir),
        mounts_dir: mounts_dir.unwrap_or(usual.mounts_dir),
        health_timeout_ms: timeout.unwrap_or(usual.health_timeout_ms),
        ..usual
    }))
}

impl Group<'_> {
    pub(super) fn add_volume(&mut self, mut section: Section) {
        let label = section.label_as_name();
        section.becomes(&self.path, &["volumes", &label]);
        match volume(&mut section) {
            Some(volume) => drop(self.spec.volumes.insert(label, volume)),
            None => drop(self.refused_volumes.insert(label)),
        }
    }
}

fn volume(section: &mut Section) -> Option<Volume> {
    let is_csi = section.choice("type", &["host", "csi"]) == "csi";
    let (read_only, per_instance) = (section.flag("read_only"), section.flag("per_alloc"));
    let form = |value: &_| among(value, &ATTACHMENT_MODES);
    let (access, form): (Option<AccessMode>, _) = match is_csi {
        true => (section.require("access_mode", word), section.require("attachment_mode", form)),
        false => (section.get("access_mode", word), section.get("attachment_mode", form)),
    };
    let (file_system, block) = (mount_options(section), form == Some("block-device"));
    // It binds an instance to one of the folders of a name, and here a name has only one.
    if section.flag("sticky") && per_instance {
        section.fault("sticky", "a volume cannot be both `sticky` and `per_alloc`");
    }
    let name = section.require("source", name)?;
    if !is_csi {
        if section.had("mount_options") {
            section.fault("mount_options", "a host volume has no mount options");
        } else if access.is_some_and(|it| !it.is_single_node()) {
            section.fault("access_mode", "a host volume's access mode starts with `single-node`");
        }
    }
    // A folder's other modes let any number of instances in.
    let access = access.filter(|it| is_csi || *it == AccessMode::SingleNodeSingleWriter);
    Some(match is_csi || per_instance || block || access.is_some() {
        false => Volume::Host { name, read_only },
        true => Volume::Named(Box::new(VolumeRequest {
            name,
            read_only,
            per_instance,
            or_declared: !is_csi,
            access,
            block,
            file_system,
        })),
    })
}
