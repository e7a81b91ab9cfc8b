//! Named volumes: storage that a user creates, and that any job of its namespace may mount.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Hash, JobKey, Name, is_default,
    model::{
        stored::{stored, stored_bytes},
        string_enum::worded_enum,
    },
    spec::{AccessMode, FileSystem, NfsExport},
};

/// Where the secrets of volumes are kept, so that no job of a volume's namespace can read them.
pub const SECRETS_NAMESPACE: &str = "orch:volumes";
/// The attribute of a host that can mount NFS exports.
pub const NFS_ATTRIBUTE: &str = "storage.nfs";
/// Of a volume's definition, and of each answer of its plugin that is logged.
pub const MAX_VOLUME_BYTES: usize = 16 * 1024;

pub type TextMap = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VolumeKey {
    pub namespace: Name,
    pub name: Name,
}

stored! {
    pub struct VolumeSpec {
        pub storage: Storage,
        /// The ways in which it can be used.
        pub capabilities: Vec<Capability>,
    }

    #[derive(Copy)]
    pub struct Capability {
        pub access: AccessMode,
        #[serde(default, skip_serializing_if = "is_default")]
        pub block: bool,
    }

    #[serde(rename_all = "snake_case")]
    pub enum Storage {
        Folder {
            /// The leader chooses one if there is none.
            host: Option<Name>,
            /// One that exists, and that orch never deletes.
            path: Option<String>,
        },
        Nfs(NfsExport),
        Csi(Box<CsiVolume>),
    }

    pub struct CsiVolume {
        pub plugin: Name,
        pub origin: CsiOrigin,
        #[serde(default, skip_serializing_if = "is_default")]
        pub parameters: TextMap,
        #[serde(default, skip_serializing_if = "is_default")]
        pub context: TextMap,
        #[serde(default, skip_serializing_if = "is_default")]
        pub fs_type: Option<String>,
        /// It can be reached from each of these.
        #[serde(default, skip_serializing_if = "is_default")]
        pub required_topology: Vec<TextMap>,
        /// Holds its secrets and its mount flags. A server sets this.
        #[serde(default, skip_serializing_if = "is_default")]
        pub secret: Option<Name>,
    }

    #[serde(rename_all = "snake_case")]
    pub enum CsiOrigin {
        /// The plugin's ID of storage that exists, and that orch never deletes.
        Existing(String),
        New(NewStorage),
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct NewStorage {
        /// The same name gives the same storage.
        pub name: String,
        pub min_bytes: u64,
        pub max_bytes: u64,
        pub from_snapshot: Option<String>,
        pub from_volume: Option<String>,
        pub preferred_topology: Vec<TextMap>,
    }

    /// What a plugin has said of a volume.
    #[derive(Default)]
    pub struct Provisioned {
        pub external_id: String,
        pub capacity_bytes: u64,
        pub context: TextMap,
        /// Empty if every host of the plugin can reach it.
        pub topology: Vec<TextMap>,
        /// Its controller attaches it to a host, and can take it away again.
        pub attaches: bool,
    }

    pub struct VolumeStatus {
        pub stage: NamedStage,
        /// The host that does its chores.
        #[serde(default, skip_serializing_if = "is_default")]
        pub worker: Option<Name>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub provisioned: Option<Box<Provisioned>>,
        /// The first failure since a chore last succeeded.
        #[serde(default, skip_serializing_if = "is_default")]
        pub problem: Option<String>,
    }

    /// One attempt's hold on a volume. It lasts until the volume is known to be off the host.
    pub struct VolumeUse {
        pub job: JobKey,
        pub group: Name,
        pub index: u32,
        pub host: Name,
        pub stage: UseStage,
        pub capability: Capability,
        pub writes: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        pub file_system: FileSystem,
        /// Its tasks are killed before its host can be declared lost.
        #[serde(default, skip_serializing_if = "is_default")]
        pub is_leased: bool,
        /// The plugin's name for the host.
        #[serde(default, skip_serializing_if = "is_default")]
        pub node: String,
        /// What attaching gave, for the host's plugin.
        #[serde(default, skip_serializing_if = "is_default")]
        pub context: TextMap,
    }
}

worded_enum! {
    pub enum NamedStage {
        Creating = "creating",
        Ready = "ready",
        Deleting = "deleting",
    }
}

worded_enum! {
    pub enum UseStage {
        /// For others to let go.
        Waiting = "waiting",
        Attaching = "attaching",
        /// Its host may mount it.
        Granted = "granted",
        Unmounting = "unmounting",
        Detaching = "detaching",
        Released = "released",
    }
}

/// What a CSI volume keeps out of the log. CSI counts mount flags as sensitive too.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VolumeSecrets {
    pub secrets: TextMap,
    pub mount_flags: Vec<String>,
}

impl fmt::Debug for VolumeSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("VolumeSecrets(..)")
    }
}

/// The attributes by which a host tells of a plugin that is ready on it.
#[derive(Clone, Copy)]
pub enum PluginAttribute<'a> {
    /// Its value is the plugin's name for the host.
    Node,
    /// It can do the chores of the plugin's volumes.
    Controller,
    MaxVolumes,
    Topology(&'a str),
}

impl PluginAttribute<'_> {
    pub const PREFIX: &'static str = "csi.";

    pub fn of(self, plugin: &Name) -> String {
        let (part, key) = match self {
            PluginAttribute::Node => ("node", ""),
            PluginAttribute::Controller => ("controller", ""),
            PluginAttribute::MaxVolumes => ("max_volumes", ""),
            PluginAttribute::Topology(key) => ("topology.", key),
        };
        format!("{}{plugin}.{part}{}", Self::PREFIX, key.to_lowercase())
    }
}

pub(crate) fn check_plugin_id(id: &Name) -> Result<(), String> {
    match id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        true => Ok(()),
        false => Err("a plugin's ID has letters, digits, `-`, `_` and `.`".into()),
    }
}

pub fn secrets_namespace() -> Name {
    Name::new(SECRETS_NAMESPACE).expect("it is short and plain")
}

impl VolumeKey {
    /// Safe in a path, and the same for a later volume of this name.
    pub fn id(&self) -> String {
        format!("{:.24}", Hash::of(format!("{}\n{}", self.namespace, self.name).as_bytes()))
    }
}

impl VolumeSpec {
    pub fn csi(&self) -> Option<&CsiVolume> {
        if let Storage::Csi(csi) = &self.storage { Some(csi) } else { None }
    }

    /// The only host that can have it.
    pub fn home(&self) -> Option<&Name> {
        if let Storage::Folder { host, .. } = &self.storage { host.as_ref() } else { None }
    }

    /// Whether orch makes its storage, and so may delete it.
    pub fn owns_storage(&self) -> bool {
        match &self.storage {
            Storage::Folder { path, .. } => path.is_none(),
            Storage::Nfs(_) => false,
            Storage::Csi(csi) => matches!(csi.origin, CsiOrigin::New(_)),
        }
    }

    /// Whether both lead to the same data.
    pub fn has_storage_of(&self, other: &VolumeSpec) -> bool {
        match (&self.storage, &other.storage) {
            (Storage::Nfs(own), Storage::Nfs(other)) => own.source() == other.source(),
            (Storage::Csi(own), Storage::Csi(other)) => {
                (&own.plugin, &own.origin, &own.parameters)
                    == (&other.plugin, &other.origin, &other.parameters)
            }
            (own, other) => own == other,
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let any = |is: fn(&Capability) -> bool| self.capabilities.iter().any(is);
        let why = match &self.storage {
            _ if stored_bytes(self) > MAX_VOLUME_BYTES => "a volume's definition can take 16 KiB",
            _ if self.capabilities.is_empty() => "a volume needs an access mode",
            Storage::Csi(csi) => return csi.check(),
            _ if any(|it| it.block) => "only a CSI volume can be a block device",
            Storage::Nfs(export) => return export.check(),
            _ if any(|it| !it.access.is_single_node()) => {
                "a folder is on one host, so its access modes start with `single-node`"
            }
            Storage::Folder { host: None, path: Some(_) } => "a folder that exists needs its host",
            Storage::Folder { path: Some(path), .. }
                if !path.starts_with('/') || path.contains('\0') =>
            {
                "a folder's path must be absolute"
            }
            Storage::Folder { .. } => return Ok(()),
        };
        Err(why.into())
    }
}

impl CsiVolume {
    fn check(&self) -> Result<(), String> {
        check_plugin_id(&self.plugin)?;
        let why = match &self.origin {
            CsiOrigin::Existing(id) if id.is_empty() => "the external ID is empty",
            CsiOrigin::New(new) if new.name.is_empty() => "new storage needs a name",
            CsiOrigin::New(new) if new.min_bytes.max(new.max_bytes) > i64::MAX as u64 => {
                "the capacity is too large"
            }
            CsiOrigin::New(new) if new.max_bytes > 0 && new.min_bytes > new.max_bytes => {
                "the least capacity is above the most"
            }
            CsiOrigin::New(new) if new.from_snapshot.is_some() && new.from_volume.is_some() => {
                "a volume starts from a snapshot or from another volume, not both"
            }
            _ => return Ok(()),
        };
        Err(why.into())
    }
}

impl VolumeUse {
    pub fn is_of(&self, job: &JobKey, group: &Name, index: u32) -> bool {
        (&self.job, &self.group, self.index) == (job, group, index)
    }

    /// Its attempt has the volume, or is to get it.
    pub fn is_open(&self) -> bool {
        self.stage <= UseStage::Granted
    }

    /// Whether the two cannot have a volume at the same time.
    pub fn excludes(&self, other: &VolumeUse, spec: &VolumeSpec) -> bool {
        use AccessMode::*;
        let (is_apart, both_write) = (self.host != other.host, self.writes && other.writes);
        let forbids = |it: &VolumeUse| match it.capability.access {
            SingleNodeWriter | SingleNodeReaderOnly => spec.home().is_none(),
            SingleNodeSingleWriter => is_apart || both_write,
            SingleNodeMultiWriter => is_apart,
            MultiNodeReaderOnly => self.writes || other.writes,
            MultiNodeSingleWriter => both_write,
            MultiNodeMultiWriter => false,
        };
        forbids(self) || forbids(other) || self.capability.block != other.capability.block
    }
}
