//! Uses of named volumes, NFS exports and CSI plugins that could never work, or are not allowed.

use super::Findings;
use crate::{
    model::{limits::MAX_NAME_BYTES, named_volume::check_plugin_id},
    spec::{
        AccessMode, CsiPlugin, GroupSpec, JobSpec, TaskSpec, Volume, VolumeRequest,
        check_mount_flags,
    },
};

/// Of the longest `[INDEX]`.
const INDEX_BYTES: usize = 12;
/// Any other might name another server or device, or give rights.
const HARMLESS_FLAGS: [&str; 10] = [
    "ro",
    "rw",
    "noatime",
    "nodiratime",
    "relatime",
    "nosuid",
    "nodev",
    "noexec",
    "sync",
    "discard",
];

pub(super) fn check(found: &mut Findings, spec: &JobSpec, group: &GroupSpec) {
    for (name, volume) in &group.volumes {
        let problem = match volume {
            Volume::Named(request) => check_request(spec, group, request),
            Volume::Nfs { .. } if spec.unprivileged => Err("an unprivileged job cannot mount an \
                NFS export; an admin names it with `orch volume create --nfs`"
                .into()),
            Volume::Nfs { export, .. } => export.check(),
            _ => Ok(()),
        };
        problem.err().into_iter().for_each(|why| found.add(&["volumes", name], why));
    }
    for (name, task) in &group.tasks {
        let Some(plugin) = &task.files.csi_plugin else { continue };
        let at = ["tasks", name, "csi_plugin"];
        check_plugin(spec, task, plugin).err().into_iter().for_each(|why| found.add(&at, why));
        found.duration(&at, plugin.health_timeout_ms);
    }
}

fn check_request(spec: &JobSpec, group: &GroupSpec, it: &VolumeRequest) -> Result<(), String> {
    let flags = &it.file_system.mount_flags;
    check_mount_flags(flags)?;
    let mut words = flags.iter().flat_map(|it| it.split(','));
    if let Some(flag) = words.find(|it| spec.unprivileged && !HARMLESS_FLAGS.contains(it)) {
        return Err(format!(
            "an unprivileged job cannot set the mount flag {flag:?}; set it on the volume"
        ));
    }
    let is_sole = |mode: &AccessMode| match mode {
        AccessMode::SingleNodeWriter | AccessMode::SingleNodeReaderOnly => !it.or_declared,
        AccessMode::MultiNodeSingleWriter => !it.read_only,
        _ => false,
    };
    if let Some(mode) = it.access.filter(|mode| mode.is_reader_only() && !it.read_only) {
        return Err(format!("a {mode} volume must be `read_only`"));
    } else if let Some(mode) = it.access.filter(is_sole).filter(|_| !it.per_instance)
        && group.count > 1
    {
        let fix = "give each its own with `per_instance` (Nomad's `per_alloc`)";
        return Err(format!(
            "only one of the {} instances could have a {mode} volume; {fix}",
            group.count
        ));
    }
    let why = match it.per_instance {
        _ if it.block && it.file_system != Default::default() => {
            "a block device has no mount options"
        }
        _ if spec.unprivileged && it.file_system.fs_type.is_some() => {
            "an unprivileged job cannot choose a file system; set it on the volume"
        }
        true if spec.is_per_host() => "a system job cannot have a volume for each instance",
        true if group.life.update.canary > 0 => {
            "a canary would have no volume of its own; leave out `canary`"
        }
        true if group.claims_volumes() => {
            "a named volume for each instance cannot stand beside an `instance` or `job` volume"
        }
        true if it.name.len() + INDEX_BYTES > MAX_NAME_BYTES => {
            "its name leaves no room for an index"
        }
        _ => return Ok(()),
    };
    Err(why.into())
}

fn check_plugin(spec: &JobSpec, task: &TaskSpec, plugin: &CsiPlugin) -> Result<(), String> {
    check_plugin_id(&plugin.id)?;
    let dirs = [&plugin.socket_dir, &plugin.mounts_dir].map(std::path::Path::new);
    let is_plain = |dir: &&std::path::Path| dir.has_root() && dir.file_name().is_some();
    Err(if spec.unprivileged {
        "an unprivileged job cannot be a CSI plugin, since that serves every namespace"
    } else if !dirs.iter().all(is_plain) {
        "a plugin's folders must be absolute paths"
    } else if dirs[0].starts_with(dirs[1]) {
        "a plugin's socket cannot lie in the folder of its mounts"
    } else if task.unit.is_some() || (task.isolated && plugin.serves_node()) {
        "what this task mounts would not reach its host; run the plugin as a container or a plain process"
    } else if plugin.health_timeout_ms.0 == 0 {
        "a plugin needs some time to become ready"
    } else {
        return Ok(());
    }
    .into())
}
