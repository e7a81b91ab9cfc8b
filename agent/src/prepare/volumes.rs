//! Volumes: those that the operator declares, and those that jobs claim.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    str::FromStr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use orch_core::{
    Name,
    gotemplate::Halt,
    model::volume::{VolumeFolder, VolumeLabel, VolumeName},
    spec::{Place, Volume, VolumeMount, VolumeRequest},
};
use orch_reconciler::{
    Recipe,
    run::Mount,
    volumes::{Marking, OnDisk, may_have},
};
use tokio::sync::watch;

use super::{
    claimed::Folders,
    known::{Reader, Whereabouts},
    layout::Layout,
    storage::Storage,
    volume_reports::Situation,
};

/// A folder of the host that jobs may mount by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostVolume {
    pub name: Name,
    pub path: PathBuf,
    pub read_only: bool,
}

impl FromStr for HostVolume {
    type Err = String;

    /// `NAME=PATH[:ro]`, of a folder that exists.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once('=').ok_or("write it as NAME=PATH or NAME=PATH:ro")?;
        let (path, read_only) = rest.strip_suffix(":ro").map_or((rest, false), |path| (path, true));
        let name = Name::new(name).map_err(|error| error.to_string())?;
        let path = fs::canonicalize(path).map_err(|error| format!("cannot use {path}: {error}"))?;
        Ok(HostVolume { name, path, read_only })
    }
}

impl HostVolume {
    pub(crate) fn attribute(&self) -> (String, String) {
        (Volume::attribute(&self.name), if self.read_only { "ro" } else { "rw" }.into())
    }
}

pub(super) struct Volumes {
    declared: Vec<HostVolume>,
    pub(super) folders: Folders,
    pub(super) storage: Arc<Storage>,
    pub(super) situation: watch::Sender<Situation>,
    /// None until it is next scanned. It is held while a volume is made or discarded.
    on_disk: Mutex<Option<OnDisk>>,
}

impl Volumes {
    pub(super) fn new(root: PathBuf, declared: Vec<HostVolume>, storage: Arc<Storage>) -> Self {
        let (situation, on_disk) = Default::default();
        Volumes { declared, folders: Folders(root), storage, situation, on_disk }
    }

    pub(super) fn on_disk(&self) -> MutexGuard<'_, Option<OnDisk>> {
        self.on_disk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn forget_disk(&self) {
        *self.on_disk() = None;
    }

    /// Has the disk compared with the log again.
    pub(super) fn nudge(&self) {
        self.situation.send_modify(|_| {});
    }

    pub(super) fn declared_for(
        &self,
        request: &VolumeRequest,
        recipe: &Recipe,
    ) -> Option<&HostVolume> {
        let name = request.name_for(recipe.claim.progress.placement.index);
        self.declared.iter().rfind(|it| request.or_declared && it.name == name)
    }

    /// Makes the volume if it is new. A plain process also gets its link. Blocks.
    pub(super) fn mount(
        &self,
        (mount, stored): (&VolumeMount, &BTreeMap<Name, PathBuf>),
        (recipe, layout): (&Recipe, &Layout),
        reader: &mut Reader,
    ) -> Result<Mount, Halt> {
        let lacking = |what: &str| Halt::Failed(format!("this host has no {what}"));
        let (source, read_only) = match recipe.claim.group().volumes.get(&mount.volume) {
            Some(Volume::Path(path)) => (path.into(), false),
            Some(volume @ (Volume::Host { .. } | Volume::Named(_) | Volume::Nfs { .. })) => {
                let declared = volume.request().and_then(|it| self.declared_for(&it, recipe));
                let path = declared.map(|it| &it.path).or(stored.get(&mount.volume));
                let path = path.ok_or_else(|| lacking("such volume"))?;
                (path.clone(), volume.is_read_only() || declared.is_some_and(|it| it.read_only))
            }
            Some(Volume::Instance | Volume::Job) | None => {
                let group = &recipe.claim.progress.placement.group;
                let name = VolumeName::of(&recipe.claim.spec, group, &mount.volume);
                let name = name.ok_or_else(|| lacking("such volume"))?;
                (self.claimed(name, (recipe, layout), reader)?, false)
            }
        };
        source.metadata().map_err(|_| lacking(&source.to_string_lossy()))?;
        let read_only = read_only || mount.read_only;
        let Place { folder, path } = mount.place().map_err(Halt::Failed)?;
        let target = match recipe.task().is_enclosed() {
            true if mount.destination.starts_with('/') => Path::new("/").join(path),
            true => recipe.sees(folder).join(path),
            false if read_only => {
                return Err("read-only takes a container or `isolated: true`".into());
            }
            false => {
                layout.open(folder).and_then(|top| top.relink(&path, &source)).map_err(failed)?;
                source.clone()
            }
        };
        Ok(Mount { source, target, read_only, options: mount.options })
    }

    fn claimed(
        &self,
        name: VolumeName,
        (recipe, layout): (&Recipe, &Layout),
        reader: &mut Reader,
    ) -> Result<PathBuf, Halt> {
        let index = name.group.as_ref().map_or(0, |_| recipe.claim.progress.placement.index);
        let predecessor = self.situation.borrow().predecessor_of(recipe.id.attempt);
        if let Some(earlier) = predecessor.filter(|_| name.group.is_some()) {
            return Err(Halt::Waiting(format!("attempt {earlier}, which has its volumes, to end")));
        }
        let folder = match reader.volume(&name.volume)? {
            Whereabouts::At(folder) => folder,
            Whereabouts::NotMade => {
                self.make(VolumeLabel { name, index, renames: 0 }, (recipe, layout))?;
                return Err(Halt::Waiting("the log to list its volumes".into()));
            }
            Whereabouts::Claim(id, generation) => {
                let (folder, claim) =
                    (VolumeFolder::new(id, &name, index), (name.job.clone(), generation));
                self.folders.make_unlabelled(&folder, claim, layout.owner).map_err(failed)?;
                folder
            }
        };
        let path = self.folders.path(&folder);
        if !self.folders.has(&folder) {
            self.forget_disk();
            self.nudge();
            return Err(Halt::Failed(format!(
                "its data is missing from {}; bring it back, or give it up with `orch volume \
                 delete{} {}`",
                path.display(),
                name.namespace_option(),
                folder.id_on(recipe.host()),
            )));
        }
        if let Some(user) = recipe.claim.namespace_user().filter(|_| layout.owner.is_some()) {
            self.folders.hand_over(&folder, user, || self.on_disk()).map_err(failed)?;
        }
        Ok(path)
    }

    /// Unless the disk may have it already.
    fn make(&self, label: VolumeLabel, (recipe, layout): (&Recipe, &Layout)) -> Result<(), Halt> {
        let mut on_disk = self.on_disk();
        let Some((logged, _)) = self.situation.borrow().session.clone() else { return Ok(()) };
        let on_disk = on_disk.get_or_insert_with(|| self.folders.scan());
        let (maker, is_system) = (recipe.id.attempt, recipe.claim.spec.is_per_host());
        if !may_have((&logged, on_disk), &label, maker, is_system) {
            let folder = VolumeFolder::new(maker, &label.name, label.index);
            self.folders.make(&folder, label.clone(), layout.owner).map_err(failed)?;
            on_disk.insert(folder, Marking::Label(label));
            self.nudge();
        }
        Ok(())
    }
}

fn failed(error: std::io::Error) -> Halt {
    Halt::Failed(error.to_string())
}
