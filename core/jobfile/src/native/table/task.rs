//! A task, its resources and its systemd unit.

use orch_core::spec::{Hook, TaskRole, TaskSpec, Unit};

use super::{container, files};
use crate::native::{form::Form, kinds::*, record::record};

pub(super) fn task(form: &mut Form, it: &mut TaskSpec) {
    let usual = TaskSpec::native(Vec::new());
    role(form, &mut it.role);
    container::container(form, &mut it.container);
    form.plain(
        "command",
        command(),
        &mut it.command,
        "A list of arguments, or a line for the shell",
    );
    it.command.extend(form.alias("args", texts(), "Added to the command").unwrap_or_default());
    form.optional("unit", record(Unit::default(), unit), &mut it.unit, "Run it as a systemd unit");
    form.optional("user", text(), &mut it.user, "USER or USER:GROUP");
    form.optional("workdir", text(), &mut it.workdir, "Where it starts");
    form.optional("stdout", text(), &mut it.redirects.stdout, "A file for its standard output");
    form.optional("stderr", text(), &mut it.redirects.stderr, "A file for its standard error");
    form.plain("isolated", flag(), &mut it.isolated, "In namespaces of its own");
    form.plain(
        "env",
        map("a map of variables, such as `{MODE: production}`", text()),
        &mut it.env,
        "Environment variables",
    );
    form.section("resources", "What it needs, and its limits", |form| resources(form, it, &usual));
    files::task_files(form, &mut it.files);
    form.optional("payload_file", text(), &mut it.payload_file, "Where a dispatch's payload goes");
    form.plain(
        "pre_stop",
        command(),
        &mut it.pre_stop,
        "A command that runs before the stop signal",
    );
    let insists = it.container.as_ref().is_some_and(|it| it.ignores_image_signal);
    let mut named = Some(it.stop_signal).filter(|it| insists || *it != usual.stop_signal);
    form.optional("stop_signal", signal(), &mut named, "The image's, or else SIGTERM");
    it.stop_signal = named.unwrap_or(usual.stop_signal);
    if let Some(container) = &mut it.container {
        container.ignores_image_signal = named == Some(usual.stop_signal);
    }
    form.field(
        "kill_timeout",
        duration(),
        &mut it.kill_timeout_ms,
        usual.kill_timeout_ms,
        "Between the stop signal and the kill",
    );
    form.section("output", "Rotation of its output", |form| {
        let (it, usual) = (&mut it.output, usual.output);
        form.field(
            "max_file_size",
            size(),
            &mut it.max_file_bytes,
            usual.max_file_bytes,
            "At which a file is rotated",
        );
        form.field(
            "max_files",
            number("a whole number from 1 to 1000"),
            &mut it.max_files,
            usual.max_files,
            "Files kept of each stream",
        );
    });
    for field in ["cpu", "memory", "disk"] {
        form.refuse([field], "is a resource", &format!("write `resources: {{{field}: ...}}`"));
    }
}

fn role(form: &mut Form, it: &mut TaskRole) {
    form.plain("sidecar", flag(), &mut it.sidecar, "It runs for as long as the main tasks do");
    form.field(
        "hook",
        some(word("hook", Hook::WORDS)),
        &mut it.hook,
        it.sidecar.then_some(Hook::Prestart),
        "When it runs, if it is no main task",
    );
    form.plain(
        "order",
        whole(),
        &mut it.order,
        "A prestart task waits for those with a lower number",
    );
    form.plain(
        "wait_for_checks",
        flag(),
        &mut it.wait_for_checks,
        "Later tasks wait until this sidecar's checks pass",
    );
    form.plain("leader", flag(), &mut it.leader, "Its end ends the other tasks");
}

fn resources(form: &mut Form, it: &mut TaskSpec, usual: &TaskSpec) {
    let TaskSpec { resources, limits, .. } = it;
    let (usual, limit) = (usual.resources, || or_none("unlimited", size()));
    form.field("cpu", cores(), &mut resources.cpu_millis, usual.cpu_millis, "Cores set aside");
    form.optional("cpu_max", cores(), &mut limits.cpu_millis, "Cores at which it is throttled");
    // Memory that is written is a limit too, and memory that was not asked for is none.
    let mut memory = Some(resources.memory_bytes)
        .filter(|it| *it != usual.memory_bytes || limits.memory_bytes == Some(*it));
    form.optional(
        "memory",
        size(),
        &mut memory,
        "Set aside, and the limit unless there is memory_max",
    );
    form.field("memory_max", limit(), &mut limits.memory_bytes, memory, "Above this it is killed");
    resources.memory_bytes =
        memory.unwrap_or(usual.memory_bytes.min(limits.memory_bytes.unwrap_or(u64::MAX)));
    form.plain(
        "disk",
        size(),
        &mut resources.disk_bytes,
        "Set aside, and the limit unless there is disk_max",
    );
    let disk = Some(resources.disk_bytes).filter(|bytes| *bytes > 0);
    form.field(
        "disk_max",
        limit(),
        &mut limits.disk_bytes,
        disk,
        "With more in its folders it is killed",
    );
    form.optional("pids", whole(), &mut limits.pids, "Processes and threads together");
    form.plain(
        "pin_cores",
        flag(),
        &mut limits.pins_cores,
        "Keep it to cores of its own, near its GPUs",
    );
    super::devices::devices(form, it);
}

fn unit(form: &mut Form, it: &mut Unit) {
    form.always("name", text(), &mut it.name, "Such as web.service");
    form.always("text", text(), &mut it.text, "The unit file");
    form.plain(
        "companions",
        map("a map of unit files by name", text()),
        &mut it.companions,
        "Unit files that are installed with it, by name",
    );
}
