use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::gpu::{self, counted_as};
use crate::{DeviceGrant, Name, Resources, format_bytes, format_cores};

/// A kind of thing that instances take up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Name", from = "Name")]
pub enum Dimension {
    /// In thousandths of a core.
    Cpu,
    Memory,
    Disk,
    /// In thousandths of a device.
    Device(Name),
}

/// Resources and devices together. Arithmetic saturates.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Load {
    pub resources: Resources,
    /// Thousandths of a device, by kind. None is 0.
    #[serde(rename = "devices", with = "super::amounts::of_devices")]
    pub device_millis: BTreeMap<Name, u64>,
}

impl Load {
    /// What an instance holds that has been given these devices.
    pub fn with_grants<'a>(
        resources: Resources,
        grants: impl IntoIterator<Item = &'a DeviceGrant>,
    ) -> Load {
        let mut load = Load::from(resources);
        grants.into_iter().for_each(|it| load.add_devices(&it.kind, it.millis().into()));
        load
    }

    pub fn add_devices(&mut self, kind: &Name, millis: u64) {
        if millis > 0 {
            *self.device_millis.entry(counted_as(kind).clone()).or_default() += millis;
        }
    }

    /// In thousandths of a GPU.
    pub fn gpu_millis(&self) -> u64 {
        self.of(&gpu::DIMENSION)
    }

    pub fn is_zero(&self) -> bool {
        self.amounts().next().is_none()
    }

    pub fn of(&self, dimension: &Dimension) -> u64 {
        match dimension {
            Dimension::Cpu => self.resources.cpu_millis,
            Dimension::Memory => self.resources.memory_bytes,
            Dimension::Disk => self.resources.disk_bytes,
            Dimension::Device(kind) => {
                self.device_millis.get(counted_as(kind)).copied().unwrap_or(0)
            }
        }
    }

    pub fn set(&mut self, dimension: Dimension, amount: u64) {
        match dimension {
            Dimension::Cpu => self.resources.cpu_millis = amount,
            Dimension::Memory => self.resources.memory_bytes = amount,
            Dimension::Disk => self.resources.disk_bytes = amount,
            Dimension::Device(kind) => {
                self.device_millis.remove(counted_as(&kind));
                self.add_devices(&kind, amount);
            }
        }
    }

    /// Those that are not 0.
    pub fn amounts(&self) -> impl Iterator<Item = (Dimension, u64)> + '_ {
        let resources = [Dimension::Cpu, Dimension::Memory, Dimension::Disk]
            .into_iter()
            .zip(self.resources.amounts());
        let devices = self
            .device_millis
            .iter()
            .map(|(kind, count)| (Dimension::Device(kind.clone()), *count));
        resources.filter(|(_, amount)| *amount > 0).chain(devices)
    }

    pub fn add(&mut self, other: &Load, times: u32) {
        self.resources += other.resources * times;
        for (kind, count) in other.device_millis.iter().filter(|_| times > 0) {
            *self.device_millis.entry(kind.clone()).or_default() += count * u64::from(times);
        }
    }

    pub fn remove(&mut self, other: &Load, times: u32) {
        self.resources -= other.resources * times;
        for (kind, count) in &other.device_millis {
            let dimension = Dimension::Device(kind.clone());
            let left = self.of(&dimension).saturating_sub(count * u64::from(times));
            self.set(dimension, left);
        }
    }

    pub fn fits_in(&self, room: &Load) -> bool {
        self.amounts().all(|(dimension, amount)| amount <= room.of(&dimension))
    }

    /// How many of `self` fit in `room`.
    pub fn times_in(&self, room: &Load) -> u64 {
        self.amounts()
            .map(|(dimension, amount)| room.of(&dimension) / amount)
            .min()
            .unwrap_or(u64::MAX)
    }
}

impl From<Resources> for Load {
    fn from(resources: Resources) -> Load {
        Load { resources, device_millis: BTreeMap::new() }
    }
}

impl Dimension {
    /// As in `2 cores of cpu`, `4 GiB of memory` or `1 gpu`.
    pub fn describe(&self, amount: u64) -> String {
        match self {
            Dimension::Device(kind) => format!("{} {kind}", self.format(amount)),
            _ => format!("{} of {self}", self.format(amount)),
        }
    }

    /// As in `2 cores`, `4 GiB` or `1`.
    pub fn format(&self, amount: u64) -> String {
        match self {
            Dimension::Cpu if amount == 1000 => "1 core".into(),
            Dimension::Cpu => format!("{} cores", format_cores(amount)),
            Dimension::Memory | Dimension::Disk => format_bytes(amount),
            Dimension::Device(_) => format_cores(amount),
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Dimension::Cpu => "cpu",
            Dimension::Memory => "memory",
            Dimension::Disk => "disk",
            Dimension::Device(kind) => kind,
        })
    }
}

impl From<Name> for Dimension {
    fn from(name: Name) -> Dimension {
        match name.as_str() {
            "cpu" => Dimension::Cpu,
            "memory" => Dimension::Memory,
            "disk" => Dimension::Disk,
            _ => Dimension::Device(name),
        }
    }
}

impl From<Dimension> for Name {
    fn from(dimension: Dimension) -> Name {
        Name::new(&dimension.to_string()).expect("a dimension's word is a name")
    }
}
