//! A group's volumes, and a task that serves a CSI plugin.

use orch_core::{
    Name,
    spec::{AccessMode, CsiPlugin, NfsExport, PluginRole, Volume, VolumeRequest},
};
use serde_json::json;

use crate::{
    native::{
        form::Form,
        kinds::*,
        record::{either, record},
    },
    problem::Fault,
    read::scalars::{self, is_word},
};

const WANTED: &str =
    "`instance`, `job`, `host`, `named`, or a map with one of `host`, `path`, `named` and `nfs`";
const OF_NAMED: [&str; 5] = ["per_instance", "or_host", "access", "block", "fs_type"];

pub(super) fn volume(own_name: &Name) -> impl Kind<Volume> + use<> {
    let words = [
        ("instance", Volume::Instance),
        ("job", Volume::Job),
        ("host", Volume::Host { name: own_name.clone(), read_only: false }),
        ("named", Volume::Named(Box::new(VolumeRequest::of(own_name.clone())))),
    ];
    let (read, written) = (words.clone(), words);
    let short = kind(
        move |_, node| {
            let found = read.iter().find(|(word, _)| is_word(node, word));
            found.map(|(_, it)| it.clone()).ok_or_else(|| node.expected(WANTED))
        },
        move |volume| json!(written.iter().find(|(_, it)| it == volume).map(|(word, _)| word)),
        || json!({"enum": ["instance", "job", "host", "named"]}),
    );
    either(short, record(Volume::Instance, long_volume))
}

fn long_volume(form: &mut Form, it: &mut Volume) {
    let (mut host, mut path, mut named, mut nfs) = (None, None, None, None);
    let (mut request, mut read_only) = (VolumeRequest::of(Name::DEFAULT), it.is_read_only());
    match it.clone() {
        Volume::Host { name, .. } => host = Some(name),
        Volume::Path(own) => path = Some(own),
        Volume::Named(own) => (named, request) = (Some(own.name.clone()), *own),
        Volume::Nfs { export, .. } => {
            request.file_system.mount_flags.clone_from(&export.mount_flags);
            nfs = Some(*export);
        }
        Volume::Instance | Volume::Job => {}
    }
    form.optional("host", name(), &mut host, "A volume that the host declares");
    form.optional("path", text(), &mut path, "Any path on the host");
    form.optional("named", name(), &mut named, "A volume that `orch volume create` has made");
    form.optional("nfs", export(), &mut nfs, "An NFS export, as SERVER:/PATH");
    form.plain("read_only", flag(), &mut read_only, "No task can write to it");
    form.plain("per_instance", flag(), &mut request.per_instance, "Each instance has NAME[INDEX]");
    form.plain(
        "or_host",
        flag(),
        &mut request.or_declared,
        "A host's volume of the name serves too",
    );
    form.optional(
        "access",
        word("access mode", AccessMode::WORDS),
        &mut request.access,
        "Who may share it",
    );
    form.plain("block", flag(), &mut request.block, "As a block device");
    form.optional("fs_type", text(), &mut request.file_system.fs_type, "In place of the volume's");
    form.plain("mount_flags", texts(), &mut request.file_system.mount_flags, "Such as noatime");
    let (has_named, has_flags) = (OF_NAMED.iter().any(|it| form.has(it)), form.has("mount_flags"));
    *it = match (host, path, named, nfs) {
        (None, None, Some(name), None) => {
            Volume::Named(Box::new(VolumeRequest { name, read_only, ..request }))
        }
        (None, None, None, Some(export)) if !has_named => {
            let export = NfsExport { mount_flags: request.file_system.mount_flags, ..export };
            Volume::Nfs { export: Box::new(export), read_only }
        }
        (Some(name), None, None, None) if !(has_named || has_flags) => {
            Volume::Host { name, read_only }
        }
        (None, Some(path), None, None) if !(has_named || has_flags || form.has("read_only")) => {
            Volume::Path(path)
        }
        _ => return form.fail(format!("expected {WANTED} and only that kind's options"), None),
    };
}

fn export() -> impl Kind<NfsExport> {
    kind(
        |_, node| NfsExport::parse(scalars::text(node)?).map_err(|why| Fault::new(node.at, why)),
        |it: &NfsExport| it.source().into(),
        any_text,
    )
}

pub(super) fn csi_plugin() -> impl Kind<Box<CsiPlugin>> {
    let blank = || CsiPlugin::new(Name::DEFAULT, PluginRole::Monolith);
    record(Box::new(blank()), move |form, it| {
        let usual = blank();
        form.always("id", name(), &mut it.id, "The name by which volumes know the plugin");
        form.field(
            "role",
            word("role", PluginRole::WORDS),
            &mut it.role,
            usual.role,
            "The services that it serves",
        );
        form.field(
            "socket_dir",
            text(),
            &mut it.socket_dir,
            usual.socket_dir,
            "Where a container makes csi.sock",
        );
        form.field(
            "mounts_dir",
            text(),
            &mut it.mounts_dir,
            usual.mounts_dir,
            "Where a container mounts volumes",
        );
        form.field(
            "health_timeout",
            duration(),
            &mut it.health_timeout_ms,
            usual.health_timeout_ms,
            "To become ready",
        );
        if !form.has("id") {
            form.fail("a CSI plugin needs an `id`", None);
        }
    })
}
