//! Gets a run the named volumes and NFS exports that it mounts.

use std::{collections::BTreeMap, path::PathBuf};

use orch_core::{Name, model::named_volume::VolumeKey, spec::Volume};

use super::{storage::Wanted, worker::Worker};

impl Worker {
    /// Their paths on the host, by the group's names for them.
    pub(super) async fn stored_volumes(&self) -> Result<BTreeMap<Name, PathBuf>, String> {
        let (recipe, mut paths) = (&self.recipe, BTreeMap::new());
        for name in recipe.task().files.mounts.iter().map(|mount| &mount.volume) {
            let Some(volume) = recipe.claim.group().volumes.get(name) else { continue };
            let wanted = match (volume, volume.request()) {
                (Volume::Nfs { export, read_only }, _) => {
                    Wanted::Nfs((**export).clone(), *read_only)
                }
                (_, Some(request)) if self.volumes.declared_for(&request, recipe).is_none() => {
                    let name = request.name_for(recipe.claim.progress.placement.index);
                    Wanted::Named(VolumeKey {
                        namespace: recipe.claim.spec.namespace.clone(),
                        name,
                    })
                }
                _ => continue,
            };
            let mounted =
                self.volumes.storage.mount(recipe.id.attempt, &wanted, self.sayer()).await;
            let (path, is_mount) = mounted.map_err(|why| format!("volume {name}: {why}"))?;
            if is_mount && recipe.task().container.is_some() && !self.drivers.engine_sees_mounts() {
                return Err(format!(
                    "volume {name}: the container engine does not see the agent's mounts"
                ));
            }
            paths.insert(name.clone(), path);
        }
        Ok(paths)
    }
}
