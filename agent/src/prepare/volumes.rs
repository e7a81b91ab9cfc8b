//! Volumes: those that the operator declares, and those that jobs claim.
//!
//! A claim's folder is removed only when a server of the generation that last confirmed the claim
//! says that it is gone. A restored log or another cluster therefore deletes no data.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use orch_core::{
    AttemptId, Generation, Hash, JobKey, Name,
    spec::{Place, Volume, VolumeMount},
};

use super::{
    folder::Dir,
    layout::{Layout, SHARED_MODE},
};
use crate::{
    process::{Mount, remove_folder},
    reconciler::Recipe,
};

const CLAIM_FILE: &str = "claim";
/// The extension of a folder that is being removed.
const GONE: &str = "gone";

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
    pub(super) root: PathBuf,
    pub(super) declared: Vec<HostVolume>,
}

impl Volumes {
    /// Makes the volume if need be. A plain process also gets its link. Blocks.
    pub(super) fn mount(
        &self,
        mount: &VolumeMount,
        (recipe, layout): (&Recipe, &Layout),
        claim: Option<(AttemptId, Generation)>,
    ) -> io::Result<Mount> {
        let lacking = |what: &str| io::Error::other(format!("this host has no {what}"));
        let placement = &recipe.claim.progress.placement;
        let claimed = |scope: String| {
            let (id, generation) = claim.ok_or_else(|| lacking("claim for it"))?;
            self.note(id, &recipe.claim.spec.key(), generation)?;
            let name = format!("{scope}-{}", folder_name(&mount.volume));
            let folder = self.root.join(id.to_string());
            Dir::open(&folder, layout.owner)?.make(&name, SHARED_MODE)?;
            io::Result::Ok((folder.join(name), false))
        };
        let (source, read_only) = match recipe.claim.group().volumes.get(&mount.volume) {
            Some(Volume::Instance) => {
                claimed(format!("{}-{}", folder_name(&placement.group), placement.index))?
            }
            Some(Volume::Job) => claimed("job".into())?,
            Some(Volume::Path(path)) => (path.into(), false),
            Some(Volume::Host { name, read_only }) => {
                let declared = self.declared.iter().rfind(|it| it.name == *name);
                let declared = declared.ok_or_else(|| lacking(&format!("volume {name}")))?;
                (declared.path.clone(), *read_only || declared.read_only)
            }
            None => return Err(lacking("such volume")),
        };
        source.metadata().map_err(|_| lacking(&source.to_string_lossy()))?;
        let read_only = read_only || mount.read_only;
        let Place { folder, path } = mount.place().map_err(io::Error::other)?;
        let target = match recipe.task().is_enclosed() {
            true if mount.destination.starts_with('/') => Path::new("/").join(path),
            true => recipe.sees(folder).join(path),
            false if read_only => {
                return Err(io::Error::other("read-only takes a container or `isolated: true`"));
            }
            false => layout.open(folder)?.link(&path, &source).map(|()| source.clone())?,
        };
        Ok(Mount { source, target, read_only })
    }

    /// Makes a claim's folder, with a note of whose it is.
    pub(super) fn note(&self, id: AttemptId, job: &JobKey, of: Generation) -> io::Result<()> {
        let folder = self.root.join(id.to_string());
        if owner_of(&folder) == Some((job.clone(), of)) {
            return Ok(());
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let note = serde_json::to_vec(&(job, of))?;
        Dir::open(&folder, None)?.write(CLAIM_FILE, &note[..], 0o600)?;
        folder.join(CLAIM_FILE).ancestors().take(3).try_for_each(|it| File::open(it)?.sync_all())
    }

    /// Each claim's job, and the generation that last confirmed it.
    pub(super) fn claims(&self) -> BTreeMap<AttemptId, (JobKey, Generation)> {
        let claim =
            |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, owner_of(&path)?));
        self.folders().filter_map(claim).collect()
    }

    /// Quick. [`Volumes::empty_bin`] frees the room.
    pub(super) fn discard(&self, id: AttemptId) {
        let folder = self.root.join(id.to_string());
        match fs::rename(&folder, folder.with_extension(GONE)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot remove {}: {error}", folder.display());
            }
            _ => {}
        }
    }

    pub(super) fn empty_bin(&self) {
        for folder in self.folders().filter(|it| it.extension().is_some_and(|end| end == GONE)) {
            if let Err(error) = remove_folder(&folder) {
                tracing::warn!("cannot remove {}: {error}", folder.display());
            }
        }
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.root).into_iter().flatten().flatten().map(|entry| entry.path())
    }
}

fn owner_of(folder: &Path) -> Option<(JobKey, Generation)> {
    serde_json::from_slice(&fs::read(folder.join(CLAIM_FILE)).ok()?).ok()
}

/// Readable, safe in a path, and different for each name.
fn folder_name(name: &Name) -> String {
    let readable: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    format!("{readable}.{:.12}", Hash::of(name.as_bytes()))
}
