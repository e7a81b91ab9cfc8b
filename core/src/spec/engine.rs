//! The settings of a container that orch hands to its engine as they are.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Container, EngineVolume, GroupSpec, MountOptions, Network};
use crate::{is_default, model::string_enum::worded_enum};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EngineOptions {
    /// An archive in the task's folder that holds the image, in place of a registry.
    #[serde(skip_serializing_if = "is_default")]
    pub load: Option<String>,
    /// Such as `linux/arm64`.
    #[serde(skip_serializing_if = "is_default")]
    pub platform: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: Vec<EngineVolume>,
    /// Such as `mode=700,exec`, by path.
    #[serde(skip_serializing_if = "is_default")]
    pub tmpfs_options: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub group_add: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub security_opt: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub storage_opt: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub host_ipc: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub host_uts: bool,
    /// `host`, or one of Podman's modes such as `keep-id`.
    #[serde(skip_serializing_if = "is_default")]
    pub userns: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cgroupns: Option<CgroupNamespace>,
    #[serde(skip_serializing_if = "is_default")]
    pub oom_score_adj: Option<i32>,
    /// Over which its limit of CPU is measured.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_period_micros: Option<u32>,
    /// What it keeps when the host is short of memory.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_reservation_bytes: Option<u64>,
    /// On top of its limit of memory.
    #[serde(skip_serializing_if = "is_default")]
    pub swap_bytes: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub swappiness: Option<u8>,
    /// Its output goes through a terminal, and so is all standard output.
    #[serde(skip_serializing_if = "is_default")]
    pub tty: bool,
    /// Its standard input stays open.
    #[serde(skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// Where the engine sends a copy of its output.
    #[serde(skip_serializing_if = "is_default")]
    pub logging: Option<Logging>,
}

worded_enum! {
    pub enum CgroupNamespace {
        Host = "host",
        Private = "private",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Logging {
    pub driver: String,
    /// They may hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub options: BTreeMap<String, String>,
}

impl EngineOptions {
    /// The fields that reach the host, or could undo what confines a task.
    pub(super) fn privileges(&self) -> [(&'static str, bool); 15] {
        let loosens = |option: &String| {
            !matches!(option.strip_prefix("no-new-privileges"), Some("" | ":true" | "=true"))
        };
        [
            // An archive can replace any image of the host.
            ("load", self.load.is_some()),
            // So can a pull for another platform.
            ("platform", self.platform.is_some()),
            ("runtime", self.runtime.is_some()),
            ("engine_volumes", !self.volumes.is_empty()),
            ("group_add", !self.group_add.is_empty()),
            ("security_opt", self.security_opt.iter().any(loosens)),
            ("storage_opt", !self.storage_opt.is_empty()),
            ("host_ipc", self.host_ipc),
            ("host_uts", self.host_uts),
            ("userns", self.userns.is_some()),
            ("cgroupns", self.cgroupns == Some(CgroupNamespace::Host)),
            ("oom_score_adj", self.oom_score_adj.is_some()),
            ("logging", self.logging.is_some()),
            ("memory_reservation", self.memory_reservation_bytes.is_some()),
            ("swap", self.swap_bytes.is_some()),
        ]
    }

    /// The options of drivers, which may hold credentials.
    pub(super) fn driver_options(&self) -> impl Iterator<Item = (&String, &String)> {
        let of_volumes = self.volumes.iter().flat_map(|it| &it.options);
        of_volumes.chain(self.logging.iter().flat_map(|it| &it.options))
    }

    pub(super) fn driver_options_mut(&mut self) -> impl Iterator<Item = (&String, &mut String)> {
        let of_volumes = self.volumes.iter_mut().flat_map(|it| &mut it.options);
        of_volumes.chain(self.logging.iter_mut().flat_map(|it| &mut it.options))
    }

    /// The texts in which variables are replaced.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let of_volumes = self.volumes.iter_mut().flat_map(|it| {
            let maps = it.options.values_mut().chain(it.labels.values_mut());
            [&mut it.name, &mut it.target].into_iter().chain(&mut it.driver).chain(maps)
        });
        let of_logging = self.logging.iter_mut().flat_map(|it| it.options.values_mut());
        (self.load.iter_mut().chain(&mut self.platform).chain(&mut self.runtime))
            .chain(&mut self.group_add)
            .chain(&mut self.security_opt)
            .chain(self.storage_opt.values_mut())
            .chain(of_volumes)
            .chain(of_logging)
    }
}

impl GroupSpec {
    /// Whether its containers, mounts or artifacts use what an orch of format 1 could not read.
    pub(super) fn has_newer_container_options(&self) -> bool {
        let is_newer = |it: &Container| {
            *it.engine != EngineOptions::default()
                || it.own_network.is_some()
                || it.ignores_image_signal
                || it.mounts.iter().any(|it| it.create || it.options != MountOptions::default())
        };
        let Network { name, ipv4_address, ipv6_address, mac_address, .. } = &self.network;
        [name, ipv4_address, ipv6_address, mac_address].iter().any(|it| it.is_some())
            || self.tasks.values().any(|task| {
                task.container.as_deref().is_some_and(is_newer)
                    || task.files.mounts.iter().any(|it| it.options != MountOptions::default())
                    || task.files.artifacts.iter().any(|it| it.is_beyond_format_1())
            })
    }
}
