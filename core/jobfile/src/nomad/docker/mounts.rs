//! A container's `volumes` and `mount` blocks.

use orch_core::spec::{Container, ContainerMount, EngineVolume, MountOptions, Propagation};

use super::between_colons;
use crate::{
    nomad::{
        files,
        hcl::{clean_path, value::text},
        owners::Task,
        section::{Section, whole},
    },
    problem::quoted,
};

/// Linux's mounts are always consistent, and the others are how a bind is made anyway.
const WITHOUT_EFFECT: [&str; 6] = ["rw", "rbind", "bind", "cached", "delegated", "consistent"];

pub(super) fn read(config: &mut Section, task: &Task, container: &mut Container) {
    let driver = task.scope.text(config, "volume_driver");
    for volume in task.scope.texts(config, "volumes") {
        let (source, target, words) = match between_colons(&volume)[..] {
            [source, target] => (source, target, ""),
            [source, target, words] => (source, target, words),
            _ => {
                config.fault("volumes", format!("{} is not SOURCE:TARGET", quoted(&volume)));
                continue;
            }
        };
        let (mut read_only, mut no_copy, mut options) = (false, false, MountOptions::default());
        for word in words.split(',').filter(|it| !it.is_empty() && !WITHOUT_EFFECT.contains(it)) {
            match (word, propagation(word), word.parse()) {
                ("ro", ..) => read_only = true,
                ("nocopy", ..) => no_copy = true,
                (_, Some(propagation), _) => options.propagation = propagation,
                (_, _, Ok(relabel)) => options.relabel = Some(relabel),
                _ => {
                    let what = format!("the mount option {}", quoted(word));
                    config.refuse("volumes", &what, "use ro, rw, z, Z or a propagation");
                }
            }
        }
        if driver.is_some() && !source.starts_with(['/', '.']) && !is_own_folder(source) {
            let (name, target, driver) = (source.into(), target.into(), driver.clone());
            let volume =
                EngineVolume { name, target, read_only, no_copy, driver, ..Default::default() };
            container.engine.volumes.push(volume);
        } else {
            // Docker makes what is missing of these, and Podman does not.
            let create = task.scope.driver == "docker";
            container
                .mounts
                .push(ContainerMount { create, ..bind(source, target, read_only, options) });
        }
    }
    for mount in config.sections("mount").into_iter().chain(config.sections("mounts")) {
        read_block(mount, task, container);
    }
}

fn is_own_folder(source: &str) -> bool {
    ["${task.", "${instance.dir}"].iter().any(|start| source.starts_with(start))
}

fn propagation(word: &str) -> Option<Propagation> {
    if word == "private" { Some(Propagation::Private) } else { word.parse().ok() }
}

fn bind(source: &str, target: &str, read_only: bool, options: MountOptions) -> ContainerMount {
    // What the host or a template fills in is most likely a whole path.
    let source =
        match source.starts_with('/') || (source.starts_with("${") && !is_own_folder(source)) {
            true => clean_path(source),
            false => files::place(source),
        };
    let source = if source.is_empty() { ".".into() } else { source };
    ContainerMount { source, target: target.into(), read_only, create: false, options }
}

fn read_block(mut mount: Section, task: &Task, container: &mut Container) {
    let scope = &task.scope;
    let kind = mount.choice("type", &["volume", "bind", "tmpfs"]);
    let target = mount.require("target", text).map(|it| scope.translate(&mount, &it));
    let (target, read_only) = (target.unwrap_or_default(), mount.flag("readonly"));
    let source = scope.text(&mut mount, "source");
    let blocks =
        [("bind", "bind_options"), ("tmpfs", "tmpfs_options"), ("volume", "volume_options")];
    let mut options = None;
    for (of_kind, block) in blocks {
        match of_kind == kind {
            true => options = mount.section(block),
            false => mount.without_effect(&[block], "the mount is of another type"),
        }
    }
    match (kind, source) {
        ("bind", None) => mount.fault("", "a bind needs `source`"),
        ("bind", Some(source)) => {
            let word = options.as_mut().and_then(|it| it.text("propagation"));
            let chosen = word.as_deref().map_or(Some(Propagation::Private), propagation);
            if chosen.is_none() {
                mount.fault(
                    "bind_options",
                    format!("`propagation` is one of {}", Propagation::WORDS.join(", ")),
                );
            }
            let options = MountOptions { propagation: chosen.unwrap_or_default(), relabel: None };
            container.mounts.push(bind(&source, &target, read_only, options));
        }
        ("tmpfs", Some(_)) => mount.fault("source", "a tmpfs has no `source`"),
        ("tmpfs", None) => {
            let size = options.as_mut().and_then(|it| it.get("size", whole));
            let mode = options.as_mut().and_then(|it| it.positive("mode"));
            let words = mode.map(|mode| format!("mode={mode:o}")).into_iter();
            let words = Vec::from_iter(words.chain(read_only.then(|| "ro".into())));
            if !words.is_empty() {
                container.engine.tmpfs_options.insert(target.clone(), words.join(","));
            }
            container.tmpfs.insert(target, size.unwrap_or(0));
        }
        (_, name) => {
            let name = name.unwrap_or_default();
            let mut volume = EngineVolume { name, target, read_only, ..EngineVolume::default() };
            if let Some(mut options) = options {
                volume.no_copy = options.flag("no_copy");
                volume.labels = scope.map(&mut options, "labels");
                if let Some(mut driver) = options.section("driver_config") {
                    volume.driver = scope.text(&mut driver, "name");
                    volume.options = scope.map(&mut driver, "options");
                }
            }
            container.engine.volumes.push(volume);
        }
    }
}

/// Of a `volume_mount` block.
pub(in crate::nomad) fn of_volume(mount: &mut Section) -> MountOptions {
    let modes = ["", "private", "host-to-task", "bidirectional"];
    let propagation = match mount.choice("propagation_mode", &modes) {
        "host-to-task" => Propagation::RecursiveSlave,
        "bidirectional" => Propagation::RecursiveShared,
        _ => Propagation::Private,
    };
    MountOptions {
        propagation,
        relabel: mount.choice("selinux_label", &["", "z", "Z"]).parse().ok(),
    }
}
