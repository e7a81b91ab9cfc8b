//! A job that did not come through Nomad's API, or whose source the caller may not see, in as many
//! of Nomad's words as fit it.

use orch_core::{
    Millis, Name, Resources,
    spec::{
        Constraint, DATACENTER, GroupSpec, JobKind, JobSpec, Operator, Overlap, Port,
        RestartPolicy, TaskSpec, nomad_host::ATTRIBUTES,
    },
};
use serde_json::{Value, json};

use super::{MHZ_PER_CORE, NANOS_PER_MILLI, defaults::completed};

/// In its `Meta`, so that it is known for what it is when a client sends it back.
pub(crate) const MARK: &str = "orch.view";

pub(crate) fn job(spec: &JobSpec) -> Value {
    let constraints = || spec.groups.values().flat_map(|group| &group.rules.constraints);
    let datacenters = constraints().find(|it| is_of_datacenter(it));
    let groups = spec.groups.iter().map(|(name, own)| group(name, own, spec));
    completed(json!({
        "ID": spec.name,
        "Namespace": spec.namespace,
        "Type": kind(spec),
        "Priority": spec.scheduling.priority,
        "Datacenters": datacenters.map(|it| Vec::from_iter(it.value.split(','))),
        "Meta": {MARK: "partial: it is not shown as it was submitted"},
        "TaskGroups": Vec::from_iter(groups),
        "Periodic": spec.schedule.as_ref().map(|it| json!({
            "Enabled": !it.disabled,
            "Specs": it.cron,
            "ProhibitOverlap": it.overlap != Overlap::Allow,
            "TimeZone": it.time_zone,
        })),
        "ParameterizedJob": spec.parameters.as_ref().map(|it| json!({
            "Payload": it.payload,
            "MetaRequired": it.required,
            "MetaOptional": Vec::from_iter(it.optional.keys()),
        })),
    }))
}

pub(crate) fn kind(spec: &JobSpec) -> &'static str {
    match spec.kind {
        JobKind::Batch if spec.is_per_host() => "sysbatch",
        kind => kind.as_str(),
    }
}

fn is_of_datacenter(constraint: &Constraint) -> bool {
    constraint.attribute == DATACENTER && constraint.operator == Operator::In
}

pub(crate) fn nanos(duration: Millis) -> u64 {
    duration.0.saturating_mul(NANOS_PER_MILLI).min(i64::MAX as u64)
}

pub(crate) fn mhz(cpu_millis: u64) -> u64 {
    cpu_millis.saturating_mul(MHZ_PER_CORE) / 1000
}

pub(crate) fn resources(own: Resources) -> Value {
    json!({
        "CPU": mhz(own.cpu_millis),
        "MemoryMB": own.memory_bytes >> 20,
        "DiskMB": own.disk_bytes >> 20,
    })
}

fn group(name: &Name, group: &GroupSpec, job: &JobSpec) -> Value {
    let port = |(label, port): (&Name, &Port)| {
        let number = if let Port::Static(number) = port { *number } else { 0 };
        json!({"Label": label, "Value": number, "To": group.network.port_maps.get(label)})
    };
    let (dynamic, reserved): (Vec<_>, Vec<_>) =
        group.ports.iter().map(port).partition(|it| it["Value"] == 0);
    let network = json!([{"DynamicPorts": dynamic, "ReservedPorts": reserved}]);
    let services = group.services.iter().map(
        |it| json!({"Name": it.name, "PortLabel": it.port, "Tags": it.tags, "Provider": "nomad"}),
    );
    let constraints = group.rules.constraints.iter().filter(|it| !is_of_datacenter(it));
    let update = group.life.update;
    json!({
        "Name": name,
        "Count": group.count,
        "Tasks": Vec::from_iter(group.tasks.iter().map(task)),
        "Constraints": Vec::from_iter(constraints.map(constraint)),
        "Networks": (!group.ports.is_empty()).then_some(network),
        "Services": Vec::from_iter(services),
        "RestartPolicy": restart(group.restart),
        "EphemeralDisk": {"SizeMB": group.resources().disk_bytes >> 20},
        "Scaling": group.life.scaling.as_ref().map(|it| {
            json!({"Min": it.min, "Max": it.max, "Enabled": !it.disabled})
        }),
        "Update": (job.kind != JobKind::Batch).then(|| json!({
            "MaxParallel": update.max_parallel,
            "MinHealthyTime": nanos(update.min_healthy_ms),
            "HealthyDeadline": nanos(update.healthy_deadline_ms),
            "ProgressDeadline": nanos(update.progress_deadline_ms),
            "Canary": update.canary,
            "AutoRevert": update.auto_revert,
            "AutoPromote": update.auto_promote,
        })),
    })
}

fn constraint(own: &Constraint) -> Value {
    let known = ATTRIBUTES.iter().rfind(|(_, attribute)| *attribute == own.attribute);
    let label = format!("meta.{}", own.attribute.trim_start_matches("label."));
    let attribute = known.map_or(label.as_str(), |(name, _)| name);
    json!({"LTarget": format!("${{{attribute}}}"), "Operand": own.operator, "RTarget": own.value})
}

fn restart(policy: RestartPolicy) -> Value {
    json!({
        "Attempts": policy.attempts,
        "Interval": nanos(policy.interval_ms),
        "Delay": nanos(policy.delay_ms),
        "Mode": if policy.unlimited { "delay" } else { policy.mode.as_str() },
    })
}

fn task((name, task): (&Name, &TaskSpec)) -> Value {
    let mut config = json!({});
    if let Some((program, arguments)) = task.command.split_first() {
        config = json!({"command": program, "args": arguments});
    }
    let driver = match (&task.container, &task.unit) {
        (Some(container), _) => {
            config["image"] = container.image.as_str().into();
            "docker"
        }
        (None, Some(_)) => "systemd",
        (None, None) if task.isolated => "exec",
        (None, None) => "raw_exec",
    };
    let templates =
        task.files.templates.iter().map(
            |it| json!({"DestPath": it.destination, "EmbeddedTmpl": it.text, "Envvars": it.env}),
        );
    let mut resources = resources(task.resources);
    let devices = task.devices.iter().map(|(kind, count)| json!({"Name": kind, "Count": count}));
    resources["Devices"] = devices.collect();
    json!({
        "Name": name,
        "Driver": driver,
        "User": task.user,
        "Config": config,
        "Env": task.env,
        "Resources": resources,
        "Templates": Vec::from_iter(templates),
        "Leader": task.role.leader,
        "Lifecycle": task.role.hook.map(|hook| json!({"Hook": hook, "Sidecar": task.role.sidecar})),
        "RestartPolicy": task.restart.map(restart),
        "KillTimeout": nanos(task.kill_timeout_ms),
        "KillSignal": task.stop_signal,
    })
}
