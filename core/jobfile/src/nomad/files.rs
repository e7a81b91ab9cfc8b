//! A task's folders, and the blocks that put files there.

use orch_core::spec::{VolumeMount, variables};

use super::{
    hcl::{clean_path, value::text},
    owners::{Group, Task},
    section::{Section, name},
};

/// Nomad's folders, and orch's.
const FOLDERS: [(&str, &str); 3] =
    [("", "${task.dir}"), ("secrets", "${task.secrets_dir}"), ("alloc", "${instance.dir}")];
/// An exec task has the host's own, where Nomad gives it copies.
const SYSTEM_FOLDERS: [&str; 7] = ["bin", "etc", "lib", "lib32", "lib64", "sbin", "usr"];

pub(super) fn read(owner: &mut Section, task: &mut Task, group: &Group, is_container: bool) {
    super::templates::read(owner, task);
    for mut section in owner.sections("artifact") {
        let position = task.spec.files.artifacts.len().to_string();
        section.becomes(owner.path(), &["artifacts", &position]);
        let artifact = super::artifact::read(section, task, group, &position);
        task.spec.files.artifacts.extend(artifact);
    }
    for mut section in owner.sections("volume_mount") {
        section.becomes(owner.path(), &["mounts", &task.spec.files.mounts.len().to_string()]);
        let volume =
            section.require("volume", name).filter(|it| !group.refused_volumes.contains(it));
        let written = section.require("destination", text).unwrap_or_default();
        let mut destination = task.scope.translate(&section, &written);
        for (nomads, own) in FOLDERS {
            destination = destination.replace(own, &format!("/{nomads}"));
        }
        if is_container || task.scope.driver == "exec" {
            destination = clean_path(&format!("/{destination}"));
        } else if task.scope.driver == "raw_exec" && destination.starts_with('/') {
            let instead = "Nomad mounts no volume for this driver; use exec, or a relative path";
            section.refuse("destination", "an absolute `volume_mount` under raw_exec", instead);
        }
        let read_only = section.flag("read_only");
        let options = super::docker::mounts::of_volume(&mut section);
        task.spec.files.mounts.extend(volume.map(|volume| VolumeMount {
            volume,
            destination,
            read_only,
            options,
        }));
    }
}

/// A path from the root of Nomad's task folder, as one of orch's places.
pub(super) fn place(path: &str) -> String {
    let path =
        FOLDERS.iter().fold(path.to_owned(), |path, (nomads, own)| path.replace(own, nomads));
    let path = clean_path(path.trim_start_matches('/'));
    let path = if path.starts_with("../alloc") { &path[3..] } else { &path };
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    match FOLDERS.iter().find(|(nomads, _)| *nomads == first) {
        _ if first.is_empty() || first == "." => rest.into(),
        Some((_, own)) => format!("{own}/{rest}").trim_end_matches('/').into(),
        None => path.into(),
    }
}

pub(super) fn fixed_place(section: &Section, field: &str, task: &Task, written: &str) -> String {
    let place = place(&task.scope.translate(section, written));
    let is_system = SYSTEM_FOLDERS.iter().any(|it| place.split('/').next() == Some(*it));
    if is_system && task.scope.driver == "exec" {
        section.warn(field, format!("the task finds this at {place}, and not at /{place}"));
    }
    let is_folder = |name: &String| FOLDERS.iter().any(|(_, own)| own.contains(name));
    if !variables::used_in(&place).iter().all(is_folder) {
        section.refuse(field, "a path that differs between instances", "use a fixed name");
    }
    place
}
