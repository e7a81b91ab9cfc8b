//! Gives a plugin's task its folders, and knows which plugins are ready.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use orch_core::{
    Hash, Name,
    model::{
        limits::MAX_HOST_INFO_BYTES,
        named_volume::{NFS_ATTRIBUTE, PluginAttribute},
    },
    spec::{CsiPlugin, MountOptions, Propagation},
};
use orch_reconciler::{
    Recipe,
    run::{Launch, Mount, RunEvent, RunId},
};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Storage, View,
    csi::{Plugin, Socket},
    make_private, nfs,
};
use crate::{
    drivers::{Driver, Drivers},
    host::disk::mounts_in,
    lock,
    prepare::layout::SHARED_MODE,
    supervisor::{share_mounts, unmount},
};

const TRY_EVERY: Duration = Duration::from_millis(200);
const PROBE_EVERY: Duration = Duration::from_secs(10);
/// In a row, before the plugin counts as away.
const MAX_FAILED_PROBES: u32 = 3;
const MAX_SOCKET_BYTES: usize = 107;

pub(super) struct PluginRun {
    spec: CsiPlugin,
    is_enclosed: bool,
    _probing: Option<AbortOnDropHandle<()>>,
}

impl View {
    /// The newest run that will do.
    pub(super) fn plugin(&self, id: &Name, serves: fn(&Plugin) -> bool) -> Option<Arc<Plugin>> {
        self.plugins.values().rfind(|it| it.id == *id && serves(it)).cloned()
    }
}

impl Storage {
    /// It is the same for all runs of a plugin, so that one can unmount what another has mounted.
    pub(super) fn mounts_dir(&self, plugin: &Name) -> PathBuf {
        self.dir.join("csi").join(format!("{:.16}", Hash::of(plugin.as_bytes())))
    }

    fn socket_dir(&self, id: RunId) -> PathBuf {
        self.dir.join("sockets").join(format!("{}.{}", id.attempt, id.task))
    }

    pub(in crate::prepare) fn expect_plugin(&self, recipe: &Recipe) {
        if let Some(spec) = recipe.task().files.csi_plugin.as_deref().cloned() {
            let is_enclosed = recipe.task().is_enclosed();
            lock(&self.plugin_runs)
                .insert(recipe.id, PluginRun { spec, is_enclosed, _probing: None });
        }
    }

    /// Blocks.
    pub(in crate::prepare) fn prepare_plugin(
        &self,
        recipe: &Recipe,
        launch: &mut Launch,
    ) -> io::Result<()> {
        let (task, Some(spec)) = (recipe.task(), &recipe.task().files.csi_plugin) else {
            return Ok(());
        };
        let (sockets, mounts) = (self.socket_dir(recipe.id), self.mounts_dir(&spec.id));
        for folder in [&sockets, &mounts] {
            make_private(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(SHARED_MODE))?;
        }
        let _of_an_earlier_run = fs::remove_file(sockets.join(CsiPlugin::SOCKET));
        let seen = |own: &Path, inside: &str| {
            if task.is_enclosed() { inside.into() } else { own.to_owned() }
        };
        let endpoint = seen(&sockets, &spec.socket_dir).join(CsiPlugin::SOCKET);
        if endpoint.as_os_str().len() > MAX_SOCKET_BYTES {
            return Err(io::Error::other(format!(
                "{} is too long for a socket",
                endpoint.display()
            )));
        }
        let endpoint = format!("unix://{}", endpoint.display());
        launch.env.entry("CSI_ENDPOINT".into()).or_insert(endpoint);
        let mount = |source: &Path, target, propagation| {
            let options = MountOptions { propagation, ..MountOptions::default() };
            Mount { source: source.into(), target, read_only: false, options }
        };
        if task.is_enclosed() || launch.user.is_some() {
            let mounts_for_host = task.container.is_some() && spec.serves_node();
            if mounts_for_host {
                share_mounts(&mounts)?;
            }
            let propagation =
                if mounts_for_host { Propagation::RecursiveShared } else { Default::default() };
            launch.mounts.push(mount(
                &sockets,
                seen(&sockets, &spec.socket_dir),
                Default::default(),
            ));
            launch.mounts.push(mount(&mounts, seen(&mounts, &spec.mounts_dir), propagation));
        }
        // Attached disks appear there after the container has started.
        let dev = Path::new("/dev");
        if task
            .container
            .as_ref()
            .is_some_and(|it| !it.mounts.iter().any(|it| Path::new(&it.target) == dev))
        {
            launch.mounts.push(mount(dev, dev.into(), Default::default()));
        }
        Ok(())
    }

    pub(in crate::prepare) fn run_changed(self: &Arc<Self>, event: &RunEvent, drivers: &Drivers) {
        let mut runs = lock(&self.plugin_runs);
        match event {
            RunEvent::Started { id, .. } => {
                let Some(run) = runs.get_mut(id) else { return };
                let seen = match run.is_enclosed {
                    true => run.spec.mounts_dir.clone().into(),
                    false => self.mounts_dir(&run.spec.id),
                };
                let probing = self.clone().probe(*id, run.spec.clone(), seen, drivers.clone());
                run._probing = Some(AbortOnDropHandle::new(tokio::spawn(probing)));
            }
            RunEvent::Ended { id, .. } => {
                let Some(run) = runs.remove(id) else { return };
                self.set_plugin(*id, None);
                let (sockets, mounts) = (self.socket_dir(*id), self.mounts_dir(&run.spec.id));
                let _ = fs::remove_file(sockets.join(CsiPlugin::SOCKET));
                let _ = fs::remove_dir(sockets);
                let is_last = !runs.values().any(|other| other.spec.id == run.spec.id);
                if is_last && mounts_in(&mounts) == [PathBuf::new()] {
                    let _ = unmount(&mounts);
                }
            }
            _ => {}
        }
    }

    async fn probe(self: Arc<Self>, id: RunId, spec: CsiPlugin, seen: PathBuf, drivers: Drivers) {
        let socket = Socket(self.socket_dir(id));
        let mut deadline = Some(Instant::now() + spec.health_timeout_ms.into());
        loop {
            match socket.inspect(&spec, &seen).await {
                Ok(plugin) => self.set_plugin(id, Some(plugin)),
                Err(why) if deadline.is_some_and(|it| Instant::now() >= it) => {
                    tracing::warn!(
                        "killing the CSI plugin {}, which is not ready in time: {why}",
                        spec.id
                    );
                    return drop(drivers.kill(id).await);
                }
                Err(_) => {
                    sleep(if deadline.is_some() { TRY_EVERY } else { PROBE_EVERY }).await;
                    continue;
                }
            }
            let mut failures = 0;
            while failures < MAX_FAILED_PROBES {
                sleep(PROBE_EVERY).await;
                failures = if socket.probe().await.is_ok() { 0 } else { failures + 1 };
            }
            tracing::warn!("the CSI plugin {} no longer answers as ready", spec.id);
            self.set_plugin(id, None);
            deadline = None;
        }
    }

    fn set_plugin(&self, id: RunId, plugin: Option<Plugin>) {
        self.view.send_modify(|view| match plugin {
            Some(plugin) => drop(view.plugins.insert(id, Arc::new(plugin))),
            None => drop(view.plugins.remove(&id)),
        });
        self.plugins_changed.notify_one();
    }

    /// Safe to cancel.
    pub(crate) async fn attributes_changed(&self) {
        self.plugins_changed.notified().await;
    }

    pub(crate) fn set_attributes(&self, attributes: &mut BTreeMap<String, String>) {
        attributes
            .retain(|name, _| !name.starts_with(PluginAttribute::PREFIX) && name != NFS_ATTRIBUTE);
        attributes.extend(nfs::is_possible().then(|| (NFS_ATTRIBUTE.into(), "true".into())));
        // A host that says too much of itself cannot join.
        let mut room = MAX_HOST_INFO_BYTES / 4;
        for own in self.view.borrow().plugins.values().map(|plugin| attributes_of(plugin)) {
            let bytes: usize = own.iter().map(|(name, value)| name.len() + value.len()).sum();
            if let Some(left) = room.checked_sub(bytes) {
                room = left;
                attributes.extend(own);
            }
        }
    }
}

fn attributes_of(plugin: &Plugin) -> Vec<(String, String)> {
    let mut all = Vec::from_iter(
        plugin.controller.as_ref().map(|_| (PluginAttribute::Controller, "true".into())),
    );
    if let Some(node) = &plugin.node {
        let (most, segments) = (
            node.max_volumes_per_node,
            node.accessible_topology.iter().flat_map(|it| &it.segments),
        );
        all.push((PluginAttribute::Node, node.node_id.clone()));
        all.extend((most > 0).then(|| (PluginAttribute::MaxVolumes, most.to_string())));
        all.extend(segments.map(|(key, value)| (PluginAttribute::Topology(key), value.clone())));
    }
    all.into_iter().map(|(what, value)| (what.of(&plugin.id), value)).collect()
}
