//! The facts about volumes. A claimed one without a group is the whole job's.

use std::sync::Arc;

use crate::{
    AttemptId, Fact, JobKey, Name,
    model::{
        named_volume::{VolumeKey, VolumeSpec, VolumeStatus, VolumeUse},
        stored::stored,
        volume::{VolumeFolder, VolumeLabel, VolumeName},
    },
};

stored! {
    /// A job may start on it, empty, although it leaves other data unused.
    pub struct VolumeCreated {
        pub job: JobKey,
        pub group: Option<Name>,
        pub volume: Name,
    }

    /// It was deleted before any host had made it.
    pub struct VolumeWithdrawn {
        pub job: JobKey,
        pub group: Option<Name>,
        pub volume: Name,
    }

    /// A host has made it, had it already, or has it back.
    pub struct VolumeFound {
        pub job: JobKey,
        pub host: Name,
        pub folder: VolumeFolder,
        pub group: Option<Name>,
        pub index: u32,
        pub volume: Name,
        pub renames: u32,
    }

    /// With its new name.
    pub struct VolumeRenamed {
        pub job: JobKey,
        pub host: Name,
        pub folder: VolumeFolder,
        pub group: Option<Name>,
        pub index: u32,
        pub volume: Name,
        pub renames: u32,
    }

    /// A volume's folder is no longer on its host.
    pub struct VolumeMissed {
        pub job: JobKey,
        pub host: Name,
        pub folder: VolumeFolder,
    }

    /// The only thing for which an agent deletes a volume's data.
    pub struct VolumeDeleteRequested {
        pub job: JobKey,
        pub host: Name,
        pub folder: VolumeFolder,
    }

    /// The host has deleted a volume's folder.
    pub struct VolumeDeleted {
        pub job: JobKey,
        pub host: Name,
        pub folder: VolumeFolder,
    }
}

stored! {
    /// A named volume is created, or its definition changes.
    pub struct VolumeSet {
        pub namespace: Name,
        pub volume: Name,
        pub spec: Arc<VolumeSpec>,
        pub status: VolumeStatus,
    }

    /// The stage `deleting` is the only thing for which a named volume's data is deleted.
    pub struct VolumeStatusChanged {
        pub namespace: Name,
        pub volume: Name,
        pub status: VolumeStatus,
    }

    /// An attempt's hold on a named volume changes.
    pub struct VolumeUseChanged {
        pub job: JobKey,
        pub host: Name,
        pub volume: Name,
        pub attempt: AttemptId,
        pub held: Box<VolumeUse>,
    }

    /// The name is free again.
    pub struct VolumeRemoved {
        pub namespace: Name,
        pub volume: Name,
    }
}

impl Fact {
    pub fn named_volume(&self) -> Option<VolumeKey> {
        let (namespace, name) = match self {
            Fact::VolumeSet(VolumeSet { namespace, volume, .. })
            | Fact::VolumeStatusChanged(VolumeStatusChanged { namespace, volume, .. })
            | Fact::VolumeRemoved(VolumeRemoved { namespace, volume }) => (namespace, volume),
            Fact::VolumeUseChanged(it) => (&it.job.namespace, &it.volume),
            _ => return None,
        };
        Some(VolumeKey { namespace: namespace.clone(), name: name.clone() })
    }
}

macro_rules! labelled {
    ($($fact:ident),+) => {$(
        impl $fact {
            pub fn new(host: &Name, folder: &VolumeFolder, label: VolumeLabel) -> Self {
                let VolumeLabel { name: VolumeName { job, group, volume }, index, renames } = label;
                let (host, folder) = (host.clone(), folder.clone());
                $fact { job, host, folder, group, index, volume, renames }
            }

            pub fn label(&self) -> VolumeLabel {
                let $fact { job, group, index, volume, renames, .. } = self.clone();
                VolumeLabel { name: VolumeName { job, group, volume }, index, renames }
            }
        }
    )+};
}

labelled!(VolumeFound, VolumeRenamed);
