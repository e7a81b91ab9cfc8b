//! How a job asks for storage that is not tied to it, and how it offers a CSI plugin.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GroupSpec, Volume};
use crate::{Millis, Name, is_default, model::string_enum::worded_enum};

worded_enum! {
    /// Who may have a volume at the same time.
    pub enum AccessMode {
        /// One instance. On a host folder, any number.
        SingleNodeWriter = "single-node-writer",
        SingleNodeReaderOnly = "single-node-reader-only",
        /// Instances on one host, of which one writes.
        SingleNodeSingleWriter = "single-node-single-writer",
        SingleNodeMultiWriter = "single-node-multi-writer",
        MultiNodeReaderOnly = "multi-node-reader-only",
        MultiNodeSingleWriter = "multi-node-single-writer",
        MultiNodeMultiWriter = "multi-node-multi-writer",
    }
}

/// A group's use of a named volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeRequest {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// Each instance has the volume `NAME[INDEX]`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_instance: bool,
    /// A volume that a host declares under the name serves too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub or_declared: bool,
    /// None for the first of the volume's modes that will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Option<AccessMode>,
    /// As a device, and not as a file system.
    #[serde(default, skip_serializing_if = "is_default")]
    pub block: bool,
    /// Each part that is set takes the place of the volume's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_system: FileSystem,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FileSystem {
    #[serde(skip_serializing_if = "is_default")]
    pub fs_type: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub mount_flags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NfsExport {
    pub server: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mount_flags: Vec<String>,
}

/// Makes a task the server of a CSI plugin on its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsiPlugin {
    pub id: Name,
    pub role: PluginRole,
    /// Where a container makes its `csi.sock`.
    pub socket_dir: String,
    /// Below which a container is told to mount volumes.
    pub mounts_dir: String,
    /// A run that has not answered as ready by then is killed.
    pub health_timeout_ms: Millis,
}

worded_enum! {
    pub enum PluginRole {
        Node = "node",
        Controller = "controller",
        Monolith = "monolith",
    }
}

worded_enum! {
    /// What becomes of the files in an instance's folders when it gets a new attempt.
    #[derive(Default)]
    pub enum StickyDisk {
        #[default]
        No = "no",
        /// It goes back to its host if it can, and keeps them there.
        Stay = "stay",
        /// They also follow it to another host, if the old one can be reached.
        Migrate = "migrate",
    }
}

impl AccessMode {
    pub fn is_single_node(self) -> bool {
        self.as_str().starts_with("single-node")
    }

    pub fn is_reader_only(self) -> bool {
        matches!(self, AccessMode::SingleNodeReaderOnly | AccessMode::MultiNodeReaderOnly)
    }

    /// Whether instances on two hosts can have it in the same way.
    pub fn is_shared(self, writes: bool) -> bool {
        !(self.is_single_node() || (writes && self == AccessMode::MultiNodeSingleWriter))
    }
}

impl VolumeRequest {
    pub fn of(name: Name) -> Self {
        VolumeRequest {
            name,
            read_only: false,
            per_instance: false,
            or_declared: false,
            access: None,
            block: false,
            file_system: FileSystem::default(),
        }
    }

    /// Validation leaves room for the index.
    pub fn name_for(&self, index: u32) -> Name {
        let numbered = self.per_instance.then(|| Name::new(&format!("{}[{index}]", self.name)));
        numbered.and_then(Result::ok).unwrap_or_else(|| self.name.clone())
    }

    /// Whether some instance has the volume of this name.
    pub fn covers(&self, volume: &Name, count: u32) -> bool {
        let index = || volume.strip_suffix(']')?.rsplit_once('[')?.1.parse().ok();
        let index = if self.per_instance { index() } else { Some(0) };
        index.is_some_and(|index| index < count && self.name_for(index) == *volume)
    }
}

impl NfsExport {
    /// `SERVER:/PATH`, with an IPv6 address in brackets.
    pub fn parse(written: &str) -> Result<NfsExport, String> {
        let (server, path) = written.split_once(":/").ok_or("write an export as SERVER:/PATH")?;
        let server = server.trim_matches(['[', ']']).into();
        let export = NfsExport { server, path: format!("/{path}"), mount_flags: Vec::new() };
        export.check().map(|()| export)
    }

    /// As `mount` takes it.
    pub fn source(&self) -> String {
        match self.server.contains(':') {
            true => format!("[{}]:{}", self.server, self.path),
            false => format!("{}:{}", self.server, self.path),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        if self.server.is_empty()
            || self.server.starts_with('-')
            || !self.server.chars().all(is_plain)
        {
            return Err(format!("{:?} is not the name or the address of a server", self.server));
        } else if !self.path.starts_with('/') || self.path.chars().any(char::is_control) {
            return Err("the path of an NFS export must be absolute".into());
        }
        check_mount_flags(&self.mount_flags)
    }
}

/// For flags that are stored in the log.
pub fn check_mount_flags(flags: &[String]) -> Result<(), String> {
    for flag in flags.iter().flat_map(|it| it.split(',')) {
        let key = flag.split_once('=').map_or("", |(key, _)| key).to_lowercase();
        if ["pass", "secret", "token"].iter().any(|word| key.contains(word)) {
            let fix = "give it to the CSI volume itself, whose flags stay out of the log";
            return Err(format!("the mount flag `{key}` holds a credential; {fix}"));
        } else if flag.is_empty() || flag.chars().any(char::is_control) {
            return Err("a mount flag is a word such as `noatime` or `vers=4.1`".into());
        }
    }
    Ok(())
}

impl CsiPlugin {
    pub const SOCKET: &str = "csi.sock";

    pub fn new(id: Name, role: PluginRole) -> Self {
        let (socket_dir, mounts_dir) = ("/csi".into(), "/local/csi".into());
        CsiPlugin { id, role, socket_dir, mounts_dir, health_timeout_ms: Millis::seconds(30) }
    }

    pub fn serves_node(&self) -> bool {
        self.role != PluginRole::Controller
    }
}

impl Volume {
    /// What it asks of a named volume. One of that name stands in for a host volume.
    pub fn request(&self) -> Option<Cow<'_, VolumeRequest>> {
        match self {
            Volume::Named(request) => Some(Cow::Borrowed(request)),
            Volume::Host { name, read_only } => Some(Cow::Owned(VolumeRequest {
                read_only: *read_only,
                or_declared: true,
                ..VolumeRequest::of(name.clone())
            })),
            Volume::Instance | Volume::Job | Volume::Path(_) | Volume::Nfs { .. } => None,
        }
    }

    pub fn is_read_only(&self) -> bool {
        match self {
            Volume::Host { read_only, .. } | Volume::Nfs { read_only, .. } => *read_only,
            Volume::Named(request) => request.read_only,
            Volume::Instance | Volume::Job | Volume::Path(_) => false,
        }
    }
}

impl GroupSpec {
    /// One that no task may write to is read-only.
    pub fn volume_requests(&self) -> impl Iterator<Item = VolumeRequest> {
        self.volumes.iter().filter_map(|(own, volume)| {
            let mut request = volume.request()?.into_owned();
            let mut mounts = self.tasks.values().flat_map(|task| &task.files.mounts);
            request.read_only |= !mounts.any(|it| it.volume == *own && !it.read_only);
            Some(request)
        })
    }

    /// Whether an attempt has to end before the next starts, even on another host.
    pub fn hands_over_data(&self) -> bool {
        let is_sole = |volume: &Volume| {
            matches!(volume, Volume::Named(it)
                if it.access.is_none_or(|mode| !mode.is_shared(!it.read_only)))
        };
        self.sticky_disk == StickyDisk::Migrate || self.volumes.values().any(is_sole)
    }

    /// Whether an instance leaves nothing behind on its host.
    pub fn is_free_to_move(&self) -> bool {
        !self.claims_volumes() && self.sticky_disk == StickyDisk::No
    }

    pub fn csi_plugins(&self) -> impl Iterator<Item = &CsiPlugin> {
        self.tasks.values().filter_map(|task| task.files.csi_plugin.as_deref())
    }

    pub(super) fn has_storage_of_format_2(&self) -> bool {
        self.sticky_disk != StickyDisk::No
            || self.csi_plugins().next().is_some()
            || self.volumes.values().any(|it| matches!(it, Volume::Named(_) | Volume::Nfs { .. }))
    }
}
