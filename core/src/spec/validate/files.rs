//! Secrets, templates, artifacts and volumes that could not be put in place.

use std::collections::BTreeSet;

use super::{
    Findings, artifact::check_artifact, check_text, engine::check_mount_options, identity,
    refuse_secrets,
};
use crate::{
    gotemplate::Parsed,
    spec::{
        Folder, GroupSpec, JobSpec, OnChange, Place, TaskSpec, Template, Vault, Volume, rules::glob,
    },
};

/// Of each: volumes in a group; secret files, templates, artifacts and mounts in a task.
const MAX_OF_A_KIND: usize = 64;

pub(super) fn check_files(found: &mut Findings, spec: &JobSpec, group: &GroupSpec) {
    found.at_most(&["volumes"], "volumes in a group", group.volumes.len(), MAX_OF_A_KIND);
    for (name, volume) in &group.volumes {
        match volume {
            Volume::Path(_) if spec.unprivileged => found.add(
                &["volumes", name],
                "an unprivileged job cannot mount a host's path; use a host volume",
            ),
            Volume::Path(path) if !path.starts_with('/') || path.contains('\0') => {
                found.add(&["volumes", name], "a host's path must be absolute");
            }
            _ => {}
        }
    }
    for (name, task) in &group.tasks {
        found.inside(&["tasks", name], |found| check_task(found, spec, group, task));
        for (position, template) in task.files.templates.iter().enumerate() {
            if spec.unprivileged && template.uid.or(template.gid).is_some() {
                let at = ["tasks", name, "templates", &position.to_string()];
                found.add(&at, "an unprivileged job cannot give a file to another `uid` or `gid`");
            }
        }
    }
}

fn check_task(found: &mut Findings, spec: &JobSpec, group: &GroupSpec, task: &TaskSpec) {
    let files = &task.files;
    let counts = [
        ("secrets", files.secrets.len()),
        ("templates", files.templates.len()),
        ("artifacts", files.artifacts.len()),
        ("mounts", files.mounts.len()),
        ("identities", files.identities.len()),
    ];
    for (field, count) in counts {
        found.at_most(&[field], &format!("{field} in a task"), count, MAX_OF_A_KIND);
    }
    for (position, argument) in task.command.iter().enumerate() {
        refuse_secrets(found, &["command", &position.to_string()], argument);
    }
    check_on_change(found, "on_secret_change", group, &files.on_secret_change);
    let mut taken = BTreeSet::new();
    let mut take = |found: &mut Findings, at: &[&str], place: Result<Place, String>| match place {
        Err(why) => found.add(at, why),
        Ok(place) if place.path.is_empty() => found.add(at, "a destination needs a file's name"),
        Ok(place) if taken.contains(&place) => {
            found.add(at, format!("{:?} is the destination of something else too", place.path));
        }
        Ok(place) => drop(taken.insert(place)),
    };
    for file in files.secrets.keys() {
        let place = Place::parse(file).map(|place| Place { folder: Folder::Secrets, ..place });
        take(found, &["secrets", file], place);
    }
    if let Some(vault) = &files.vault {
        if !vault.without_file {
            take(
                found,
                &["vault"],
                Ok(Place { folder: Folder::Secrets, path: Vault::TOKEN_FILE.into() }),
            );
        }
        found.inside(&["vault"], |found| identity::check_vault(found, group, vault));
    }
    for (name, it) in &files.identities {
        found.inside(&["identities", name], |found| {
            it.file.iter().for_each(|file| take(found, &["file"], Place::parse(file)));
            identity::check_identity(found, group, it);
        });
    }
    for (position, template) in files.templates.iter().enumerate() {
        found.inside(&["templates", &position.to_string()], |found| {
            take(found, &["destination"], Place::parse(&template.destination));
            check_template(found, group, template, files.vault.is_some());
        });
    }
    for (position, artifact) in files.artifacts.iter().enumerate() {
        found.inside(&["artifacts", &position.to_string()], |found| {
            if artifact.as_file {
                take(found, &["destination"], Place::parse(&artifact.destination));
            } else if let Err(why) = Place::parse(&artifact.destination) {
                found.add(&["destination"], why);
            }
            check_artifact(found, spec, group, artifact);
        });
    }
    for (position, mount) in files.mounts.iter().enumerate() {
        let at = ["mounts", &position.to_string()];
        take(found, &at, mount.place());
        check_mount_options(found, &at, spec, task, mount.options);
        let volume = group.volumes.get(&mount.volume);
        let read_only = mount.read_only || volume.is_some_and(Volume::is_read_only);
        if read_only && !task.is_enclosed() {
            found.add(&at, "a read-only mount takes an `image` or `isolated: true`");
        }
        if volume.is_none() {
            let name = &mount.volume;
            found.add(&at, format!("the group has no volume {name}; add it under `volumes`"));
        }
    }
}

pub(super) fn check_on_change(
    found: &mut Findings,
    field: &str,
    group: &GroupSpec,
    on_change: &OnChange,
) {
    let OnChange::Script { command, timeout_ms, .. } = on_change else { return };
    if command.first().is_none_or(String::is_empty) {
        found.add(&[field], "a script needs a command");
    }
    for argument in command {
        check_text(found, &[field], group, argument, 0);
        refuse_secrets(found, &[field], argument);
    }
    found.duration(&[field, "timeout"], *timeout_ms);
}

fn check_template(found: &mut Findings, group: &GroupSpec, template: &Template, has_vault: bool) {
    let computes_names = |Parsed { reads, .. }: &Parsed| {
        reads.computes_secret_names || (reads.computes_vault_paths && !has_vault)
    };
    match (&template.source, Parsed::new(&template.text, template.delimiters())) {
        (Some(_), _) if !template.text.is_empty() => {
            found.add(&["source"], "a template has `text` or `source`, not both");
        }
        (_, Err(why)) => found.add(&["text"], format!("in the template, {why}")),
        (Some(source), _) => {
            Place::parse(source).err().into_iter().for_each(|why| found.add(&["source"], why));
        }
        (None, Ok(parsed)) if computes_names(&parsed) && template.secrets.is_empty() => {
            let fix = "list those that it may read under `secrets`";
            found.add(&["text"], format!("the template computes the name of a secret; {fix}"));
        }
        (None, Ok(_)) => {}
    }
    if template.permissions.is_some_and(|permissions| permissions > 0o777) {
        found.add(&["permissions"], "permissions go up to 777");
    }
    for pattern in template.secrets.iter().filter(|pattern| glob(pattern).is_err()) {
        found.add(&["secrets"], format!("{pattern:?} is not a glob"));
    }
    if let Some(wait) = template.wait {
        found.duration(&["wait"], wait.max_ms);
        if wait.min_ms > wait.max_ms {
            found.add(&["wait"], "`min` cannot be longer than `max`");
        }
    }
    for (field, number) in [("uid", template.uid), ("gid", template.gid)] {
        if number == Some(u32::MAX) {
            found.add(&[field], format!("`{field}` goes up to {}", u32::MAX - 1));
        }
    }
    found.duration(&["splay"], template.splay_ms);
    check_on_change(found, "on_change", group, &template.on_change);
}
