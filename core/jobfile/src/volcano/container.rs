//! A container, as a task.

use orch_core::spec::{Container, GroupSpec, PullPolicy, RestartOn, TaskRole, TaskSpec, variables};

use super::{
    catalog::registry_of,
    env,
    identity::Identity,
    object::Object,
    probes, resources,
    scope::{Pod, RESTARTS},
};
use crate::{problem::quoted, read::scalars};

pub(super) fn add(spec: &Object, role: TaskRole, pod: &Pod, group: &mut GroupSpec) {
    // Volcano names a container that has no name, too.
    let name =
        spec.text("name").map_or_else(|| format!("default{}", group.tasks.len()), Into::into);
    let fields = ["command", "env", "image", "resources"].map(|field| (field, field));
    let path = ["groups", &pod.peer.name, "tasks", &name];
    pod.scope.places.note(&path, spec, &fields);
    pod.scope.places.note(&path, spec, &[("mounts", "volumeMounts"), ("workdir", "workingDir")]);
    spec.no_effect(&["terminationMessagePath", "terminationMessagePolicy"], "see `orch logs`");
    spec.no_effect(&["stdin", "stdinOnce", "tty"], "a task has no terminal; see `orch exec`");
    spec.no_effect(&["resizePolicy"], "new resources replace an instance");
    spec.unsupported(&["volumeDevices"], "mount the device as a `hostPath`, with `privileged`");
    spec.unsupported(&["restartPolicyRules"], "use a policy with an `exitCode`");

    let mut task =
        TaskSpec { role, kill_timeout_ms: pod.kill_timeout_ms, ..TaskSpec::native(Vec::new()) };
    read_restart_policy(spec, group, &mut task);
    task.workdir = spec.text("workingDir").map(variables::literal);
    read_lifecycle(&spec.object("lifecycle"), &mut task);
    resources::read(&spec.object("resources"), &mut task);
    let mut container = image(spec, pod);
    let security = spec.object("securityContext");
    task.user = Identity::read(&security, pod.identity).user(&security);
    read_privileges(&security, &mut container);
    env::read(spec, pod, &mut task);
    pod.scope.plugins.add_env(spec, pod.peer, &mut task);
    let expanded = |field| -> Vec<String> {
        let expand = |text| env::expand(spec.notes, spec.place(field), text, &task.env);
        spec.texts(field).into_iter().map(expand).collect()
    };
    let (command, arguments) = (expanded("command"), expanded("args"));
    let command = pod.scope.plugins.command(pod.peer, &name).unwrap_or(command);
    refuse_kubernetes_clients(spec, &command);
    container.entrypoint = Some(command).filter(|command| !command.is_empty());
    task.command = arguments;
    task.container = Some(Box::new(container));
    pod.volumes.mount(spec, group, &mut task);
    pod.scope
        .job_volumes
        .iter()
        .filter(|_| role.is_main())
        .for_each(|volume| volume.mount(group, &mut task));
    pod.scope.plugins.add_files(spec, &mut task);
    let name = spec.notes.name(spec.place("name"), &name);
    if spec.get("readinessProbe").is_some() && pod.scope.plugins.hides_unready_pods {
        let message = "the pod's name resolves before it is ready; use `dependsOn` to wait for it";
        spec.notes.warn(spec.place("readinessProbe"), message);
    }
    probes::read(spec, name.as_ref(), &task, group);
    if let Some(name) = name
        && group.tasks.insert(name.clone(), task).is_some()
    {
        spec.fault("name", format!("the pod has a container {} already", quoted(&name)));
    }
}

/// PaddlePaddle's launcher finds the job's pods through Kubernetes' API, and would wait for ever.
fn refuse_kubernetes_clients(spec: &Object, command: &[String]) {
    if command.first().is_some_and(|program| program.rsplit('/').next() == Some("paddle_k8s")) {
        spec.notes.unsupported(
            spec.place("command"),
            "`paddle_k8s`, which asks Kubernetes' API for the job's pods,",
            "add the svc plugin, and start the trainer with the hosts in /etc/volcano/TASK.host",
        );
    }
}

fn read_lifecycle(lifecycle: &Object, task: &mut TaskSpec) {
    lifecycle.unsupported(&["postStart"], "do it in the command");
    lifecycle.unsupported(&["stopSignal"], "give the image a `STOPSIGNAL`");
    let before_stop = lifecycle.object("preStop");
    before_stop.unsupported(&["httpGet", "tcpSocket", "sleep"], "use `exec`");
    let command = before_stop.object("exec").texts("command");
    task.pre_stop = command.into_iter().map(variables::literal).collect();
}

/// An init container that always restarts is a sidecar.
fn read_restart_policy(spec: &Object, group: &GroupSpec, task: &mut TaskSpec) {
    match spec.word("restartPolicy", &["Always", "OnFailure", "Never"]) {
        Some("Always") if !task.role.is_main() => {
            task.role.sidecar = true;
            task.restart = (group.restart.on == Some(RestartOn::Never)).then_some(RESTARTS);
        }
        _ => spec.unsupported(&["restartPolicy"], "set it on the pod"),
    }
}

fn image(spec: &Object, pod: &Pod) -> Container {
    let image = spec.required("image", scalars::text).unwrap_or_default();
    let last_part = image.rsplit('/').next().unwrap_or_default();
    let is_latest = !last_part.contains([':', '@']) || last_part.ends_with(":latest");
    Container {
        pull: match spec.word("imagePullPolicy", &["Always", "IfNotPresent", "Never"]) {
            Some("Never") => PullPolicy::Never,
            Some("Always") => PullPolicy::Always,
            None if is_latest => PullPolicy::Always,
            _ => PullPolicy::Missing,
        },
        login: pod.logins.iter().find_map(|logins| logins.get(registry_of(image))).cloned(),
        host_pid: pod.host_pid,
        engine: Box::new(pod.engine.clone()),
        sysctls: pod.sysctls.clone(),
        ..Container::of(image)
    }
}

fn read_privileges(security: &Object, container: &mut Container) {
    container.privileged = security.flag("privileged");
    container.read_only = security.flag("readOnlyRootFilesystem");
    let capabilities = security.object("capabilities");
    [container.cap_add, container.cap_drop] = ["add", "drop"]
        .map(|field| capabilities.texts(field).into_iter().map(Into::into).collect());
    if security.read("allowPrivilegeEscalation", scalars::flag) == Some(false) {
        container.engine.security_opt.push("no-new-privileges".into());
    }
    if security.text("procMount").is_some_and(|mount| mount != "Default") {
        security.unsupported(&["procMount"], "use `privileged`");
    }
}
