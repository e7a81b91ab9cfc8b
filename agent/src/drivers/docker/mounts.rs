//! A container's binds, volumes and folders in memory, in the engine's words.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use orch_core::spec::{ContainerMount, EngineVolume};
use orch_reconciler::run::{
    INSTANCE_DIR_INSIDE, LINKED_FILES, Mount, SECRETS_DIR_INSIDE, TASK_DIR_INSIDE,
};
use serde_json::{Map, Value, json};

use super::{
    config::Config,
    engine::{EngineError, Reply},
};

impl Config<'_> {
    /// For its `HostConfig`.
    pub(super) fn mounts(&self, task_dir: &Path) -> Reply<Value> {
        let (container, mut lines) = (self.container, Vec::new());
        let mut mounts = Vec::from_iter(container.engine.volumes.iter().map(volume));
        for (Mount { source, target, read_only, options }, create) in self.binds(task_dir)? {
            let is_missing = create && !source.exists();
            let [source, target] = [source, target].map(|it| it.to_string_lossy().into_owned());
            if !is_missing && options.relabel.is_none() {
                let mut bind = json!({"Type": "bind", "Source": source, "Target": target});
                bind["ReadOnly"] = read_only.into();
                // Unless it is told, the engine picks what a source with its own folder in it needs.
                if options.propagation != Default::default() {
                    bind["BindOptions"] = json!({"Propagation": options.propagation});
                }
                mounts.push(bind);
            } else if source.contains(':') || target.contains(':') {
                let why = "a path with a colon cannot be made or relabelled";
                return Err(EngineError::refused(format!("cannot mount {source}: {why}")));
            } else {
                // Only in this form does the engine make a source, or relabel it.
                let propagation = Some(options.propagation).filter(|it| *it != Default::default());
                let words = [
                    Some(if read_only { "ro" } else { "rw" }),
                    propagation.map(|it| it.as_str()),
                    options.relabel.map(|it| it.as_str()),
                ];
                let words = Vec::from_iter(words.into_iter().flatten()).join(",");
                lines.push(format!("{source}:{target}:{words}"));
            }
        }
        let mut in_memory = Map::new();
        for (path, bytes) in &container.tmpfs {
            let own = container.engine.tmpfs_options.get(path);
            let mode = own.is_none_or(|it| !it.contains("mode=")).then(|| "mode=1777".to_owned());
            let size = (*bytes > 0).then(|| format!("size={bytes}"));
            let words = Vec::from_iter([mode, size, own.cloned()].into_iter().flatten());
            in_memory.insert(path.clone(), words.join(",").into());
        }
        Ok(json!({"Mounts": mounts, "Binds": lines, "Tmpfs": in_memory}))
    }

    /// Each with whether a missing source is to be made.
    fn binds(&self, task_dir: &Path) -> Reply<Vec<(Mount, bool)>> {
        let asked = self.container.mounts.iter().map(|mount| {
            let found = self.on_host(mount, task_dir)?;
            Ok((Mount { options: mount.options, ..found }, mount.create))
        });
        self.given(task_dir).into_iter().map(|it| Ok((it, false))).chain(asked).collect()
    }

    /// Where the host has the archive that holds the image, if there is to be one.
    pub(super) fn archive(&self, task_dir: &Path) -> Option<Reply<PathBuf>> {
        let source = self.container.engine.load.clone()?;
        let found = self.on_host(&ContainerMount { source, ..ContainerMount::default() }, task_dir);
        Some(found.map(|it| it.source))
    }

    fn given(&self, task_dir: &Path) -> Vec<Mount> {
        let mut given = self.launch.mounts.clone();
        if !given.iter().any(|mount| mount.target == Path::new(TASK_DIR_INSIDE)) {
            given.push(Mount::new(task_dir, TASK_DIR_INSIDE, false));
        }
        given
    }

    fn on_host(&self, mount: &ContainerMount, task_dir: &Path) -> Reply<Mount> {
        let whole =
            self.placed.task.files.local_folder.then(|| Mount::new(task_dir, task_dir, false));
        resolve(mount, &self.given(task_dir), whole.as_ref())
    }
}

fn volume(it: &EngineVolume) -> Value {
    let driver = (it.driver.is_some() || !it.options.is_empty())
        .then(|| json!({"Name": it.driver.as_deref().unwrap_or("local"), "Options": it.options}));
    json!({
        "Type": "volume",
        "Source": it.name,
        "Target": it.target,
        "ReadOnly": it.read_only,
        "VolumeOptions": {"NoCopy": it.no_copy, "Labels": it.labels, "DriverConfig": driver},
    })
}

/// A source in /local, /secrets or /alloc means the folder of the host that appears there. `whole`
/// is the task's folder at its own path, if /local is only a part of it.
fn resolve(mount: &ContainerMount, given: &[Mount], whole: Option<&Mount>) -> Reply<Mount> {
    let (target, read_only) = (PathBuf::from(&mount.target), mount.read_only);
    let task_dir = whole.map_or(Path::new(TASK_DIR_INSIDE), |it| it.target.as_path());
    let is_local = whole.is_some() && Path::new(&mount.source).starts_with(TASK_DIR_INSIDE);
    let source = task_dir.join(&mount.source[usize::from(is_local)..]);
    let own = [TASK_DIR_INSIDE, SECRETS_DIR_INSIDE, INSTANCE_DIR_INSIDE];
    let own = given.iter().filter(|it| own.iter().any(|path| it.target == Path::new(path)));
    let mut own = whole.into_iter().chain(own);
    let Some((folder, rest)) = own.find_map(|it| Some((it, source.strip_prefix(&it.target).ok()?)))
    else {
        return Ok(Mount::new(source, target, read_only));
    };
    let refused = |cause| EngineError::refused(format!("cannot use {}: {cause}", mount.source));
    let real = |path: &Path| path.canonicalize().map_err(|error| refused(error.to_string()));
    let top = real(&folder.source)?;
    let linked = Path::new(SECRETS_DIR_INSIDE).join(LINKED_FILES).join(rest);
    if folder.target == task_dir && fs::read_link(top.join(rest)).is_ok_and(|it| it == linked) {
        let source = linked.to_string_lossy().into_owned();
        return resolve(&ContainerMount { source, ..mount.clone() }, given, whole);
    }
    let mut source = top.clone();
    for step in rest {
        source.push(step);
        // What is made here is for whichever users the images choose.
        let is_made = mount.create || folder.target == Path::new(INSTANCE_DIR_INSIDE);
        if is_made && fs::create_dir(&source).is_ok() {
            let opened = fs::set_permissions(&source, Permissions::from_mode(0o777));
            opened.map_err(|error| refused(error.to_string()))?;
        }
        source = real(&source)?;
        if !source.starts_with(&top) {
            return Err(refused("it leads out of the task's folders".into()));
        }
    }
    Ok(Mount::new(source, target, read_only || folder.read_only))
}
