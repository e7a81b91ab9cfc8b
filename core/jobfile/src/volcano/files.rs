//! The files that ConfigMaps, Secrets and plugins put into a container.

use orch_core::{
    Name,
    spec::{ContainerMount, OnChange, TaskSpec, Template},
};

use super::{
    catalog::{Catalog, Item, Reference, Store},
    object::Object,
};
use crate::{
    problem::Fault,
    read::{scalars, yaml::Node},
};

#[derive(Clone)]
pub(super) struct File {
    pub(super) path: String,
    pub(super) item: Item,
    pub(super) mode: Option<u32>,
}

pub(super) fn projected(spec: &Object, namespace: &Name, catalog: &Catalog) -> Vec<File> {
    let (default_mode, mut all) = (spec.read("defaultMode", mode), Vec::new());
    for source in spec.objects("sources") {
        source.unsupported(
            &["downwardAPI", "serviceAccountToken", "clusterTrustBundle", "podCertificate"],
            "project only ConfigMaps and Secrets",
        );
        for (field, store) in [("configMap", Store::ConfigMap), ("secret", Store::Secret)] {
            let files = source
                .present(field)
                .map(|it| files(&it, store, "name", default_mode, namespace, catalog));
            all.extend(files.into_iter().flatten());
        }
    }
    all
}

pub(super) fn files(
    spec: &Object,
    store: Store,
    field: &'static str,
    default_mode: Option<u32>,
    namespace: &Name,
    catalog: &Catalog,
) -> Vec<File> {
    let is_whole = spec.items("items").is_empty();
    let Some(named) = Reference::read(store, spec, field) else { return Vec::new() };
    if is_whole {
        let items = catalog.items(namespace, &named).into_iter();
        return items.map(|(path, item)| File { path, item, mode: default_mode }).collect();
    }
    let chosen = |choice: Object| {
        let (mode, path) = (choice.read("mode", mode), choice.required("path", inner_path));
        let item = catalog.item(namespace, &named, choice.required("key", scalars::text)?)?;
        Some(File { path: path?.into(), item, mode: mode.or(default_mode) })
    };
    spec.objects("items").filter_map(chosen).collect()
}

pub(super) fn mount_files(
    mount: &Object,
    files: &[File],
    name: &str,
    part: Option<&str>,
    target: String,
    task: &mut TaskSpec,
) {
    let is_inside = |file: &&File| {
        let rest = part.map_or(Some(""), |part| file.path.strip_prefix(part));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    if !mount.notes.has_room(mount.at, files.len()) {
        return;
    }
    let files: Vec<&File> = files.iter().filter(is_inside).collect();
    if files.is_empty() && part.is_some() {
        return mount.fault("subPath", "the volume has no such file");
    }
    let folder = put_files(mount, &files, &format!("volumes/{name}"), task);
    bind(task, part.map_or(folder.clone(), |part| format!("{folder}/{part}")), target, true);
}

/// Has the files written below one of the task's folders, and returns where.
pub(super) fn put_files(
    owner: &Object,
    files: &[&File],
    below: &str,
    task: &mut TaskSpec,
) -> String {
    const FILE_BYTES: usize = 256;
    let is_secret = files.iter().any(|file| matches!(file.item, Item::Secret(_)));
    let folder = format!("${{task.{}}}/{below}", if is_secret { "secrets_dir" } else { "dir" });
    for File { path, item, mode } in files {
        let bytes = if let Item::Text(text) = item { text.len() } else { 0 };
        if !owner.notes.has_room(owner.at, FILE_BYTES + path.len() + bytes) {
            break;
        }
        let (text, delimiters) = match (item, mode) {
            // Unlike a template, this can be binary.
            (Item::Secret(name), None) => {
                task.files.secrets.insert(format!("{below}/{path}"), name.clone());
                continue;
            }
            (Item::Secret(name), _) => (format!("{{{{ key {} }}}}", serde_json::json!(name)), None),
            (Item::Text(text), _) => (text.clone(), unused_delimiters(text)),
        };
        let template = Template {
            text,
            delimiters,
            destination: format!("{folder}/{path}"),
            permissions: *mode,
            on_change: OnChange::Nothing,
            ..Template::default()
        };
        if !task.files.templates.contains(&template) {
            task.files.templates.push(template);
        }
    }
    folder
}

pub(super) fn bind(task: &mut TaskSpec, source: String, target: String, read_only: bool) {
    task.container.get_or_insert_default().mounts.push(ContainerMount {
        source,
        target,
        read_only,
        ..ContainerMount::default()
    });
}

/// With these, a template gives its text as it is.
fn unused_delimiters(text: &str) -> Option<(String, String)> {
    let mark = text.contains("{{").then(|| orch_core::Hash::of(text.as_bytes()))?;
    Some((format!("<{mark:.16}"), ">".into()))
}

/// In octal after a 0, as YAML 1.1 has it, and otherwise in decimal.
pub(super) fn mode(node: &Node) -> Result<u32, Fault> {
    let text = scalars::text(node)?;
    let octal = text.strip_prefix("0o").or_else(|| text.strip_prefix('0').map(|_| text));
    let mode = octal.map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 8));
    mode.ok().filter(|mode| *mode <= 0o777).ok_or_else(|| node.expected("a mode from 0 to 0777"))
}

pub(super) fn inner_path(node: &Node) -> Result<&str, Fault> {
    let path = scalars::text(node)?;
    if path.starts_with('/') || path.split('/').any(|step| step == "..") {
        return Err(node.expected("a relative path without `..`"));
    }
    Ok(path.trim_start_matches("./").trim_end_matches('/'))
}
