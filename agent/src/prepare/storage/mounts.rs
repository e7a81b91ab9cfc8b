//! Mounts a volume for an attempt, and undoes that.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use orch_core::{
    AttemptId, Hash, Millis, Name,
    model::named_volume::{Storage as Kind, UseStage, VolumeKey, VolumeUse},
    protocol::storage::VolumeDuties,
    spec::NfsExport,
};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{
    Failure, Storage, View,
    csi::{Plugin, Subject},
    folders, make_private, nfs,
};
use crate::{
    host::disk::mounts_in,
    prepare::{blocking, folder::Dir},
};

const NOTES: &str = "mounts";
/// A shorter wait is not worth an event.
const QUIET_WAIT: Duration = Duration::from_secs(1);
pub(super) const FIRST_RETRY: Millis = Millis(250);
pub(super) const MAX_RETRY: Millis = Millis::seconds(30);

pub(in crate::prepare) enum Wanted {
    Named(VolumeKey),
    /// With whether it is read-only.
    Nfs(NfsExport, bool),
}

/// A mount that has been begun. It is stored, so the next release must be able to read it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    volume: String,
    attempt: AttemptId,
    how: How,
    is_done: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum How {
    Folder(PathBuf),
    Nfs,
    Csi { plugin: Name, external_id: String, is_staged: bool },
}

/// A mount that can be made now.
enum Plan {
    Folder(PathBuf),
    Nfs(NfsExport, bool),
    Csi(Arc<Plugin>, Arc<VolumeDuties>, Box<VolumeUse>),
}

pub(super) fn read_notes(dir: &Path) -> BTreeMap<String, BTreeMap<AttemptId, Note>> {
    let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
    for path in fs::read_dir(dir.join(NOTES)).into_iter().flatten().flatten().map(|it| it.path()) {
        match serde_json::from_slice::<Note>(&fs::read(&path).unwrap_or_default()) {
            Ok(note) => {
                drop(all.entry(note.volume.clone()).or_default().insert(note.attempt, note))
            }
            Err(error) => tracing::warn!("cannot read {}: {error}", path.display()),
        }
    }
    all
}

impl Note {
    fn name(&self) -> String {
        format!("{}-{}", self.volume, self.attempt)
    }

    fn published(&self) -> String {
        format!("publish/{}", self.name())
    }

    fn staged(&self) -> String {
        format!("staging/{}", self.volume)
    }
}

impl Wanted {
    fn id(&self) -> String {
        match self {
            Wanted::Named(key) => key.id(),
            Wanted::Nfs(export, read_only) => {
                let all =
                    format!("{}\n{}\n{read_only}", export.source(), export.mount_flags.join(","));
                format!("{:.24}", Hash::of(all.as_bytes()))
            }
        }
    }
}

impl Storage {
    /// Gives its path on the host, and whether that is a mount of the agent's or a plugin's.
    pub(in crate::prepare) async fn mount(
        self: &Arc<Self>,
        attempt: AttemptId,
        wanted: &Wanted,
        say: impl Fn(String),
    ) -> Result<(PathBuf, bool), String> {
        let (mut changes, volume, mut failures) = (self.view.subscribe(), wanted.id(), 0);
        loop {
            // A task that restarts in place needs no server.
            let noted =
                self.view.borrow().notes.get(&volume).and_then(|all| all.get(&attempt)).cloned();
            if let Some(note) = noted.filter(|it| it.is_done) {
                let (path, is_mount) = (self.path_of(&note), !matches!(note.how, How::Folder(_)));
                if blocking(move || Ok(is_there(&path, is_mount))).await? {
                    return Ok((self.path_of(&note), is_mount));
                }
            }
            let plan = self.plan(&changes.borrow_and_update(), attempt, wanted);
            let plan = match plan {
                Ok(plan) => plan,
                Err(awaited) => {
                    if timeout(QUIET_WAIT, changes.changed()).await.is_err() {
                        say(format!("waiting for {awaited}"));
                        let _ = changes.changed().await;
                    }
                    continue;
                }
            };
            // A call must not be dropped with its run, or it could overtake the one that undoes it.
            let making = tokio::spawn(self.clone().make(volume.clone(), attempt, plan));
            match making.await.map_err(|_| "its mount was cut short")? {
                Ok(()) => {}
                Err(Failure { message, is_transient: false }) => return Err(message),
                Err(Failure { message, .. }) => {
                    if failures == 0 {
                        say(format!("trying again: {message}"));
                    }
                    sleep(FIRST_RETRY.doubled(failures, MAX_RETRY).into()).await;
                    failures += 1;
                }
            }
        }
    }

    /// Or what it waits for.
    fn plan(&self, view: &View, attempt: AttemptId, wanted: &Wanted) -> Result<Plan, String> {
        let key = match wanted {
            Wanted::Nfs(export, read_only) => return Ok(Plan::Nfs(export.clone(), *read_only)),
            Wanted::Named(key) => key,
        };
        let name = format!("volume {}", key.name);
        let duties = view.duties.get(&key.id()).ok_or(&name)?;
        let (_, held, blocker) = duties.uses.iter().find(|it| it.0 == attempt).ok_or(&name)?;
        match (held.stage, blocker, &duties.status.problem) {
            (UseStage::Granted, ..) => {}
            (.., Some(problem)) => return Err(format!("{name}: {problem}")),
            (_, Some(blocker), _) => return Err(format!("{name}, for {blocker}")),
            (UseStage::Attaching, ..) => {
                return Err(format!("{name}, for its controller to attach it"));
            }
            _ => return Err(name),
        }
        // One that was fenced while the host was lost would get its way to the storage back.
        let mut mounted = view.notes.get(&key.id()).into_iter().flat_map(BTreeMap::keys);
        if let Some(stale) = mounted.find(|id| !duties.uses.iter().any(|it| it.0 == **id)) {
            return Err(format!("{name}, for attempt {stale} to let go of it"));
        }
        Ok(match &duties.spec.storage {
            Kind::Folder { path, .. } => Plan::Folder(folders::path(&self.dir, key, path.as_ref())),
            Kind::Nfs(export) => {
                let own = held.file_system.mount_flags.iter().cloned();
                let mount_flags = export.mount_flags.iter().cloned().chain(own).collect();
                Plan::Nfs(NfsExport { mount_flags, ..export.clone() }, !held.writes)
            }
            Kind::Csi(csi) => {
                duties.secrets.as_ref().map_err(|why| format!("{name}: {why}"))?;
                let plugin = view.plugin(&csi.plugin, |it| it.node.is_some());
                let plugin =
                    plugin.ok_or_else(|| format!("{name}, for the plugin {}", csi.plugin))?;
                Plan::Csi(plugin, duties.clone(), Box::new(held.clone()))
            }
        })
    }

    fn path_of(&self, note: &Note) -> PathBuf {
        match &note.how {
            How::Folder(path) => path.clone(),
            How::Nfs => self.dir.join("nfs").join(note.name()),
            How::Csi { plugin, .. } => self.mounts_dir(plugin).join(note.published()),
        }
    }

    async fn make(
        self: Arc<Self>,
        volume: String,
        attempt: AttemptId,
        plan: Plan,
    ) -> Result<(), Failure> {
        let _turn = self.turn(&volume).await;
        if !self.is_present(attempt) {
            return Err("its attempt is over".to_owned().into());
        }
        let how = match &plan {
            Plan::Folder(path) => How::Folder(path.clone()),
            Plan::Nfs(..) => How::Nfs,
            Plan::Csi(plugin, duties, _) => {
                let made = duties.status.provisioned.as_ref();
                let external_id = made.map(|it| it.external_id.clone()).unwrap_or_default();
                How::Csi { plugin: plugin.id.clone(), external_id, is_staged: plugin.stages }
            }
        };
        let note = Note { volume, attempt, how, is_done: false };
        self.write_note(note.clone()).await?;
        let path = self.path_of(&note);
        match &plan {
            Plan::Folder(_) => {}
            Plan::Nfs(..) if is_mounted(&path).await => {}
            Plan::Nfs(export, read_only) => {
                make_private(&path)?;
                nfs::mount(export, *read_only, &path).await?;
            }
            Plan::Csi(plugin, duties, held) => self.publish(plugin, duties, held, &note).await?,
        }
        let (is_mount, seen) = (!matches!(plan, Plan::Folder(_)), path.clone());
        if !blocking(move || Ok(is_there(&seen, is_mount))).await? {
            // The task would write to an empty folder, and its data would be lost.
            let why = if is_mount { "nothing was mounted at" } else { "its data is missing from" };
            return Err(format!("{why} {}", path.display()).into());
        }
        self.write_note(Note { is_done: true, ..note }).await
    }

    async fn publish(
        &self,
        plugin: &Plugin,
        duties: &VolumeDuties,
        held: &VolumeUse,
        note: &Note,
    ) -> Result<(), Failure> {
        let (Some(csi), Ok(hidden)) = (duties.spec.csi(), &duties.secrets) else { return Ok(()) };
        let (top, staged) = (self.mounts_dir(&plugin.id), plugin.stages.then(|| note.staged()));
        staged
            .iter()
            .map(String::as_str)
            .chain(["publish"])
            .try_for_each(|it| fs::create_dir_all(top.join(it)))?;
        let subject = Subject { csi, made: duties.status.provisioned.as_deref(), hidden };
        let published =
            plugin.publish(&subject, held, (staged.as_deref(), &note.published())).await;
        published.map_err(|it| Failure { message: subject.scrub(&it.message), ..it })
    }

    async fn write_note(&self, note: Note) -> Result<(), Failure> {
        let (folder, name) = (self.dir.join(NOTES), note.name());
        let content = serde_json::to_vec(&note).map_err(io::Error::from)?;
        let write = move || {
            make_private(&folder)?;
            Dir::open(&folder, None)?.write(&name, &content[..], 0o600)?;
            [folder.join(name), folder].iter().try_for_each(|it| File::open(it)?.sync_all())
        };
        blocking(move || write().map_err(|error| format!("cannot note its mount: {error}")))
            .await?;
        self.view.send_modify(|view| {
            view.notes.entry(note.volume.clone()).or_default().insert(note.attempt, note);
        });
        Ok(())
    }

    /// In the volume's turn. False if that has to wait for its plugin.
    pub(super) async fn undo(&self, note: &Note) -> Result<bool, Failure> {
        let path = self.path_of(note);
        match &note.how {
            How::Folder(_) => {}
            How::Nfs => {
                if is_mounted(&path).await {
                    nfs::unmount(&path).await?;
                }
                clear(&path).await?;
            }
            How::Csi { plugin: id, external_id, is_staged } => {
                let Some(plugin) = self.view.borrow().plugin(id, |it| it.node.is_some()) else {
                    return Ok(false);
                };
                plugin.undo("Node/NodeUnpublishVolume", external_id, &note.published()).await?;
                clear(&path).await?;
                if *is_staged
                    && self.view.borrow().notes.get(&note.volume).is_none_or(|all| all.len() == 1)
                {
                    plugin.undo("Node/NodeUnstageVolume", external_id, &note.staged()).await?;
                    clear(&self.mounts_dir(id).join(note.staged())).await?;
                }
            }
        }
        let _ = fs::remove_file(self.dir.join(NOTES).join(note.name()));
        self.view.send_modify(|view| {
            view.notes.entry(note.volume.clone()).or_default().remove(&note.attempt);
            view.notes.retain(|_, all| !all.is_empty());
        });
        Ok(true)
    }
}

/// Blocks.
fn is_there(path: &Path, is_mount: bool) -> bool {
    let is_device = || path.metadata().is_ok_and(|it| it.file_type().is_block_device());
    match is_mount {
        true => has_mount(path) || (path.is_symlink() && path.exists()) || is_device(),
        false => path.is_dir(),
    }
}

/// It does not look into the mount, whose server may be away. Blocks.
fn has_mount(path: &Path) -> bool {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return false };
    mounts_in(parent).iter().any(|point| point.starts_with(name))
}

async fn is_mounted(path: &Path) -> bool {
    let path = path.to_owned();
    blocking(move || Ok(has_mount(&path))).await.unwrap_or(true)
}

/// Removes a mount point, and never anything in it.
async fn clear(path: &Path) -> Result<(), Failure> {
    if is_mounted(path).await {
        return Err(format!("{} is still mounted", path.display()).into());
    }
    let _ = fs::remove_dir(path).or_else(|_| fs::remove_file(path));
    Ok(())
}
