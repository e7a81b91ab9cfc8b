//! Which cgroups a run needs for its limits, and what is written to them.
//!
//! In v2 one cgroup does everything. In v1 each controller is a tree of its own, and a run gets a
//! cgroup only in those that it needs. All need CPU for their weight, and memory, since only in a
//! cgroup of the run's own does the kernel count its kills when the host runs out.

use std::{collections::BTreeSet, fs, io, path::Path};

use orch_core::spec::Limits;
use orch_reconciler::run::{Launch, RunId};
use serde::{Deserialize, Serialize};

use super::cgroup::{Cgroup, CgroupVersion};

/// The kernel's default, so it is never written in v1.
const CPU_PERIOD_MICROS: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Controller {
    Memory,
    Cpu,
    Pids,
    /// Only v1 has it.
    Devices,
}

impl Controller {
    const ALL: [Self; 4] = [Self::Memory, Self::Cpu, Self::Pids, Self::Devices];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
            Self::Devices => "devices",
        }
    }

    fn limit_in(self, limits: &Limits) -> Option<u64> {
        match self {
            Self::Memory => limits.memory_bytes,
            Self::Cpu => limits.cpu_millis.map(|millis| millis * CPU_PERIOD_MICROS / 1000),
            Self::Pids => limits.pids.map(u64::from),
            Self::Devices => None,
        }
    }

    fn set(self, cgroup: &Cgroup, limit: u64) -> io::Result<()> {
        let limit = limit.to_string();
        match (self, cgroup.version) {
            (Self::Memory, version) => {
                let (memory, swap, swap_limit) = match version {
                    CgroupVersion::V2 => ("memory.max", "memory.swap.max", "0"),
                    CgroupVersion::V1 => {
                        ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", &*limit)
                    }
                };
                cgroup.set(memory, &limit)?;
                let _not_every_kernel_counts_swap = cgroup.set(swap, swap_limit);
                Ok(())
            }
            (Self::Cpu, CgroupVersion::V2) => {
                cgroup.set("cpu.max", &format!("{limit} {CPU_PERIOD_MICROS}"))
            }
            (Self::Cpu, CgroupVersion::V1) => cgroup.set("cpu.cfs_quota_us", &limit),
            (Self::Pids, _) => cgroup.set("pids.max", &limit),
            (Self::Devices, _) => Ok(()),
        }
    }
}

/// The cgroups in which an agent makes those of its runs.
pub(super) struct Parents {
    /// For holding a run's processes together.
    holder: Option<Cgroup>,
    limiting: Vec<Cgroup>,
    /// Runs without limits would leave behind one that the agent is under.
    is_for_limits_alone: bool,
}

impl Parents {
    pub(super) fn find(root: &Path, versions: &[CgroupVersion]) -> Self {
        let holder = versions.iter().find_map(|version| Cgroup::for_agent(root, *version));
        let limiting =
            versions.iter().flat_map(|version| Cgroup::limiting(root, *version, &Controller::ALL));
        let limiting: Vec<_> = limiting.collect();
        let is_for_limits_alone = limiting.iter().any(Cgroup::escapes_a_limit);
        Parents { holder, limiting, is_for_limits_alone }
    }

    pub(super) fn of_memory(&self) -> Option<&Cgroup> {
        with(Controller::Memory, &self.limiting)
    }

    pub(super) fn has_holder(&self) -> bool {
        self.holder.is_some()
    }

    /// At most one in each tree.
    pub(super) fn for_run(&self, launch: &Launch) -> Vec<Cgroup> {
        let id = launch.id;
        let mut cgroups = Vec::new();
        for parent in &self.limiting {
            let mut cgroup = parent.for_run(id);
            cgroup.controllers.retain(|it| match it {
                _ if it.limit_in(&launch.limits).is_some() => true,
                Controller::Memory => !self.is_for_limits_alone,
                Controller::Cpu => !self.is_for_limits_alone && launch.cpu_millis > 0,
                Controller::Devices => !launch.gpus.denied.is_empty(),
                Controller::Pids => false,
            });
            cgroups.extend(Some(cgroup).filter(|cgroup| !cgroup.controllers.is_empty()));
        }
        let holder = self.holder.as_ref().map(|holder| holder.for_run(id)).filter(|holder| {
            !cgroups.iter().any(|it| it.version == CgroupVersion::V2 || it.path() == holder.path())
        });
        holder.into_iter().chain(cgroups).collect()
    }

    /// Those that have a cgroup now.
    pub(super) fn runs(&self) -> BTreeSet<RunId> {
        self.holder.iter().chain(&self.limiting).flat_map(Cgroup::runs).collect()
    }

    /// All that a run of which nothing is known may have.
    pub(super) fn all_of(&self, id: RunId) -> Vec<Cgroup> {
        self.holder.iter().chain(&self.limiting).map(|parent| parent.for_run(id)).collect()
    }
}

impl Drop for Parents {
    fn drop(&mut self) {
        for parent in self.holder.iter().chain(&self.limiting) {
            let _in_use_by_runs = fs::remove_dir(parent.path());
        }
    }
}

/// Sets the limits in cgroups that exist, and says which it could not.
pub(super) fn apply(limits: &Limits, cgroups: &[Cgroup]) -> Vec<String> {
    let failure = |controller: Controller| {
        let (limit, name) = (controller.limit_in(limits)?, controller.name());
        let cause = match with(controller, cgroups) {
            Some(cgroup) => controller.set(cgroup, limit).err()?.to_string(),
            None => "the agent may make no cgroup with that controller".into(),
        };
        Some(format!("{name} limits are not enforced: {cause}"))
    };
    Controller::ALL.into_iter().filter_map(failure).collect()
}

/// Gives the run its share of a busy host's processors.
pub(super) fn weigh(launch: &Launch, cgroups: &[Cgroup]) -> Option<io::Result<()>> {
    let cgroup = with(Controller::Cpu, cgroups)?;
    Some(match cgroup.version {
        CgroupVersion::V2 => cgroup.set("cpu.weight", &launch.cpu_weight()?.to_string()),
        CgroupVersion::V1 => cgroup.set("cpu.shares", &launch.cpu_shares()?.to_string()),
    })
}

/// Without the cached files that the kernel would drop first.
pub(super) fn memory_in_use(cgroups: &[Cgroup]) -> Option<u64> {
    let cgroup = with(Controller::Memory, cgroups)?;
    let (all, idle) = match cgroup.version {
        CgroupVersion::V2 => ("memory.current", "inactive_file "),
        CgroupVersion::V1 => ("memory.usage_in_bytes", "total_inactive_file "),
    };
    Some(cgroup.number(all, "")?.saturating_sub(cgroup.number("memory.stat", idle)?))
}

pub(super) fn cpu_micros(cgroups: &[Cgroup]) -> Option<u64> {
    let cgroup = cgroups.iter().find(|cgroup| cgroup.version == CgroupVersion::V2)?;
    cgroup.number("cpu.stat", "usage_usec ")
}

pub(super) fn with(controller: Controller, cgroups: &[Cgroup]) -> Option<&Cgroup> {
    cgroups.iter().find(|cgroup| cgroup.controllers.contains(&controller))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plain folder stands in, since a controller that v1 has is not to be had in v2.
    #[test]
    fn v2_files_are_written_in_the_kernels_format() {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str| folder.path().join(name);
        let written = ["memory.max", "memory.swap.max", "cpu.max", "pids.max"];
        written.iter().for_each(|name| fs::write(file(name), "").unwrap());
        let (path, controllers) = (folder.path().into(), Controller::ALL.into());
        let cgroups = [Cgroup { version: CgroupVersion::V2, path, controllers }];
        let limits = Limits {
            memory_bytes: Some(4096),
            cpu_millis: Some(1500),
            pids: Some(7),
            ..Limits::default()
        };

        assert_eq!(apply(&limits, &cgroups), [""; 0]);
        let values = written.map(|name| fs::read_to_string(file(name)).unwrap());
        assert_eq!(values, ["4096", "0", "150000 100000", "7"]);
    }
}
