//! The cores to which tasks can be pinned.

use std::{fs, path::Path};

use rustix::thread::{CpuSet, sched_getaffinity};

const CPUS: &str = "/sys/devices/system/cpu";

/// Those that the agent may use: first the ones on these NUMA nodes, then the rest node by node.
pub(crate) fn nearest(nodes: &[u32]) -> Vec<u32> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
    ordered(Path::new(CPUS), cores.map(|it| it as u32).collect(), nodes)
}

fn ordered(cpus: &Path, mut cores: Vec<u32>, nodes: &[u32]) -> Vec<u32> {
    cores.sort_by_cached_key(|core| {
        let mut entries =
            fs::read_dir(cpus.join(format!("cpu{core}"))).into_iter().flatten().flatten();
        let node: Option<u32> =
            entries.find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        (!node.is_some_and(|it| nodes.contains(&it)), node)
    });
    cores
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cores_of_a_gpus_node_come_first() {
        let cpus = tempfile::tempdir().unwrap();
        for core in 0..6 {
            fs::create_dir_all(cpus.path().join(format!("cpu{core}/node{}", core % 3))).unwrap();
        }
        assert_eq!(ordered(cpus.path(), (0..6).collect(), &[2]), [2, 5, 0, 3, 1, 4]);
    }
}
