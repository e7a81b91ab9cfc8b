//! The GPUs that a host offers, and what it says of them.

mod files;
mod nvml;
mod survey;

use std::{collections::BTreeSet, fs, path::Path};

use orch_core::{Hash, HostInfo, Name, model::gpu};
use orch_reconciler::gpus::Gpus;
use survey::{Failures, Gpu};

/// In the agent's folder: the GPUs that were last found, and in which boot.
const LAST_FOUND: &str = "gpus.json";

#[derive(Default)]
pub(crate) struct HostGpus {
    /// Each under the ID by which it is offered.
    offered: Vec<(Name, Gpu)>,
    failures: Failures,
}

/// An upgrade of the driver's packages breaks the library until the next boot, while running tasks
/// work on. To offer no GPUs then would evict them.
fn found_or_remembered(dir: &Path, boot: Hash, failures: &Failures) -> Vec<Gpu> {
    let path = dir.join(LAST_FOUND);
    match survey::start(failures) {
        Ok(found) if found.is_empty() => found,
        Ok(found) => {
            let _ = serde_json::to_vec(&(boot, &found)).map(|bytes| fs::write(&path, bytes));
            found
        }
        Err(why) => {
            let last: Option<(Hash, Vec<Gpu>)> =
                fs::read(&path).ok().and_then(|it| serde_json::from_slice(&it).ok());
            let last = last.filter(|it| it.0 == boot).map(|it| it.1).unwrap_or_default();
            tracing::warn!(
                "cannot ask NVIDIA's driver, so only the {} GPUs that were known are found: {why}",
                last.len()
            );
            last
        }
    }
}

impl HostGpus {
    /// Adds them to `info`. If that names GPUs already, by index or UUID, only those are offered.
    pub(crate) fn find(dir: &Path, boot: Hash, info: &mut HostInfo) -> Self {
        let mut gpus = HostGpus::default();
        let is_named = info
            .devices
            .keys()
            .any(|kind| gpu::is_gpu(kind) || kind.starts_with(gpu::MIG_KIND_PREFIX));
        let named: BTreeSet<Name> = info
            .devices
            .iter()
            .filter(|(kind, _)| orch_reconciler::gpus::is_gpu(kind))
            .flat_map(|(_, ids)| ids.clone())
            .collect();
        for found in found_or_remembered(dir, boot, &gpus.failures) {
            let is_it = |id: &&Name| {
                **id == found.uuid || (!found.is_slice && id.parse() == Ok(found.index))
            };
            if !is_named {
                info.devices.entry(found.kind.clone()).or_default().insert(found.uuid.clone());
                gpus.offered.push((found.uuid.clone(), found));
            } else if let Some(id) = named.iter().find(is_it) {
                gpus.offered.push((id.clone(), found));
            }
        }
        gpus.describe(info);
        gpus
    }

    fn describe(&self, info: &mut HostInfo) {
        for (id, own) in &self.offered {
            for (field, value) in &own.attributes {
                let is_common = ![gpu::INDEX, gpu::LINKS].contains(&field.as_str())
                    && self
                        .offered
                        .iter()
                        .all(|(_, other)| other.attributes.get(field) == Some(value));
                let name =
                    if is_common { format!("gpu.{field}") } else { gpu::attribute(id, field) };
                info.attributes.insert(name, value.clone());
            }
            if *id != own.uuid {
                info.attributes.insert(gpu::attribute(id, "uuid"), own.uuid.to_string());
            }
        }
    }

    /// Call it before any failed one is withdrawn, so that tasks are kept from those too.
    pub(crate) fn files(&self, info: &HostInfo) -> Option<Gpus> {
        let known = self.offered.iter().filter_map(|(id, it)| Some((id.clone(), it.minor?)));
        files::find(&info.devices, known)
    }

    /// True if `info` has changed. The leader evicts what has a GPU that is no longer offered.
    pub(crate) fn withdraw_failed(&self, info: &mut std::sync::Arc<HostInfo>) -> bool {
        let failures = self.failures.lock().unwrap_or_else(|it| it.into_inner());
        let mut has_changed = false;
        for (id, why) in
            self.offered.iter().filter_map(|(id, it)| Some((id, failures.get(&it.index)?)))
        {
            let attribute = gpu::attribute(id, gpu::FAILURE);
            if !info.attributes.contains_key(&attribute) {
                let info = std::sync::Arc::make_mut(info);
                info.attributes.insert(attribute, why.clone());
                let kinds =
                    info.devices.iter_mut().filter(|(kind, _)| orch_reconciler::gpus::is_gpu(kind));
                kinds.for_each(|(_, ids)| ids.retain(|it| it != id));
                has_changed = true;
            }
        }
        has_changed
    }

    pub(crate) fn numa_node(&self, id: &Name) -> Option<u32> {
        let (_, own) = self.offered.iter().find(|(own, _)| own == id)?;
        own.attributes.get(gpu::NUMA_NODE)?.parse().ok()
    }
}
