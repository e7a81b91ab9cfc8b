//! A task's fields.

use orch_core::{
    Millis,
    spec::{Artifact, Container, Hook, OnChange, TaskFiles, TaskSpec, Template, Ulimit},
};
use serde_json::{Value, json};

use super::tree::{Tree, by_name, command, cores, duration, or_only, size, tree};
use crate::native::SCRIPT_TIMEOUT;

pub(super) fn write(fields: &mut Tree, task: &TaskSpec) {
    let usual = TaskSpec::native(Vec::new());
    fields.unless("hook", task.role.hook, task.role.sidecar.then_some(Hook::Prestart));
    fields.some("sidecar", task.role.sidecar);
    fields.some("order", task.role.order);
    fields.some("leader", task.role.leader);
    task.container.iter().for_each(|it| container(fields, it));
    fields.some("command", command(&task.command));
    fields.given("unit", task.unit.as_ref());
    fields.given("user", task.user.as_ref());
    fields.given("workdir", task.workdir.as_ref());
    fields.some("isolated", task.isolated);
    fields.some("env", &task.env);
    fields.section("resources", |fields| resources(fields, task, &usual));
    files(fields, &task.files);
    fields.given("payload_file", task.payload_file.as_ref());
    fields.unless("stop_signal", task.stop_signal, usual.stop_signal);
    fields.span("kill_timeout", task.kill_timeout_ms, usual.kill_timeout_ms);
    fields.section("output", |fields| {
        fields.unless(
            "max_file_size",
            size(task.output.max_file_bytes),
            size(usual.output.max_file_bytes),
        );
        fields.unless("max_files", task.output.max_files, usual.output.max_files);
    });
}

fn resources(fields: &mut Tree, task: &TaskSpec, usual: &TaskSpec) {
    let TaskSpec { resources, limits, .. } = task;
    fields.unless("cpu", cores(resources.cpu_millis), cores(usual.resources.cpu_millis));
    fields.given("cpu_max", limits.cpu_millis.map(cores));
    // Memory that is written is a limit too.
    let memory = Some(resources.memory_bytes);
    let memory =
        memory.filter(|it| *it != usual.resources.memory_bytes || memory == limits.memory_bytes);
    fields.given("memory", memory.map(size));
    let limit = |bytes: Option<u64>| bytes.map_or("unlimited".into(), size);
    fields.unless("memory_max", limit(limits.memory_bytes), limit(memory));
    fields.unless("disk", size(resources.disk_bytes), size(0));
    let disk = Some(resources.disk_bytes).filter(|bytes| *bytes > 0);
    fields.unless("disk_max", limit(limits.disk_bytes), limit(disk));
    fields.given("pids", limits.pids);
    fields.some("devices", &task.devices);
}

fn container(fields: &mut Tree, container: &Container) {
    fields.put("image", &container.image);
    fields.given("entrypoint", container.entrypoint.as_ref());
    fields.unless("pull", container.pull, Default::default());
    fields.given("pull_timeout", container.pull_timeout_ms.map(duration));
    fields.given("login", container.login.as_ref());
    fields.list("binds", &container.mounts, |it| {
        pair(&it.source, &it.target, it.read_only).unwrap_or(json!(it))
    });
    fields.some("tmpfs", by_name(&container.tmpfs, |_, bytes| size(*bytes).into()));
    fields.given("shm_size", container.shm_bytes.map(size));
    let ulimit = |Ulimit { soft, hard }| {
        if soft == hard { json!(soft) } else { json!(format!("{soft}:{hard}")) }
    };
    fields.some("ulimits", by_name(&container.ulimits, |_, it| ulimit(*it)));
    fields.some("sysctls", &container.sysctls);
    fields.some("cap_add", &container.cap_add);
    fields.some("cap_drop", &container.cap_drop);
    fields.list("host_devices", &container.host_devices, |device| {
        let whole = tree(|fields| {
            fields.put("source", &device.source);
            fields.unless("target", &device.target, &device.source);
            fields.unless("permissions", device.permissions.as_str(), "rwm");
        });
        or_only("source", whole)
    });
    fields.some("container_labels", &container.labels);
    fields.some("privileged", container.privileged);
    fields.some("host_pid", container.host_pid);
    fields.some("read_only", container.read_only);
    fields.some("init", container.init);
}

/// `FROM:TO[:ro]`, unless a part holds a colon.
fn pair(from: &str, to: &str, read_only: bool) -> Option<Value> {
    let mode = if read_only { ":ro" } else { "" };
    (!from.contains(':') && !to.contains(':')).then(|| format!("{from}:{to}{mode}").into())
}

fn files(fields: &mut Tree, files: &TaskFiles) {
    match files.secrets.iter().all(|(file, secret)| file == secret.as_str()) {
        true => fields.some("secrets", Vec::from_iter(files.secrets.keys())),
        false => fields.put("secrets", &files.secrets),
    }
    fields.given("on_secret_change", on_change(&files.on_secret_change));
    fields.list("mounts", &files.mounts, |it| {
        pair(&it.volume, &it.destination, it.read_only).unwrap_or(json!(it))
    });
    fields.some("nomad_folders", files.nomad_folders);
    fields.list("artifacts", &files.artifacts, artifact);
    fields.list("templates", &files.templates, template);
}

fn on_change(on_change: &OnChange) -> Option<Value> {
    match on_change {
        OnChange::Restart => None,
        OnChange::Nothing => Some(json!("nothing")),
        OnChange::Signal(signal) => Some(json!(signal)),
        OnChange::Script { command: words, timeout_ms, restart_on_error } => Some(tree(|fields| {
            fields.put("script", command(words));
            fields.span("timeout", *timeout_ms, SCRIPT_TIMEOUT);
            fields.some("restart_on_error", restart_on_error);
        })),
    }
}

fn artifact(artifact: &Artifact) -> Value {
    let whole = tree(|fields| {
        fields.put("url", &artifact.url);
        fields.some("destination", &artifact.destination);
        fields.some("as_file", artifact.as_file);
        fields.given("checksum", artifact.checksum.as_ref());
        fields.unless("unpack", artifact.unpack, Default::default());
        fields.some("headers", &artifact.headers);
    });
    or_only("url", whole)
}

fn template(template: &Template) -> Value {
    tree(|fields| {
        fields.put("destination", &template.destination);
        fields.given("source", template.source.as_ref());
        fields.given("delimiters", template.delimiters.as_ref());
        fields.some("env", template.env);
        fields.given("permissions", template.permissions.map(|mode| format!("{mode:o}")));
        fields.given("on_change", on_change(&template.on_change));
        fields.span("splay", template.splay_ms, Millis(0));
        fields.some("secrets", &template.secrets);
        fields.some("text", &template.text);
    })
}
