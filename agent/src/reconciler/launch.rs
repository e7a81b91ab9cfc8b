//! A task's command and environment, as its process gets them.

use std::collections::BTreeMap;

use orch_core::{DeviceGrant, spec::variables};

use super::{Claim, Settings, Variables};
use crate::process::{ContainerLaunch, Launch, RunId, surplus};

/// The kinds of device that CUDA is told of.
const CUDA_KINDS: [&str; 2] = ["gpu", "nvidia.com/gpu"];

/// The variables that every task also has in its environment.
const IN_ENV: [(&str, &str); 7] = [
    ("job.name", "ORCH_JOB"),
    ("job.namespace", "ORCH_NAMESPACE"),
    ("group.name", "ORCH_GROUP"),
    ("instance.index", "ORCH_INDEX"),
    ("host.name", "ORCH_HOST"),
    ("task.name", "ORCH_TASK"),
    ("task.dir", "ORCH_TASK_DIR"),
];
/// And those of the folders that only a prepared task has.
const FOLDERS_IN_ENV: [(&str, &str); 2] =
    [("task.secrets_dir", "ORCH_SECRETS_DIR"), ("instance.dir", "ORCH_INSTANCE_DIR")];

/// Without secrets, which only the stage that prepares a run has.
pub(super) fn launch(id: RunId, claim: &Claim, settings: &Settings, task_dir: &str) -> Launch {
    launch_with(id, claim, settings, &Variables::of(id, claim, settings, task_dir.as_ref()))
}

pub(super) fn launch_with(
    id: RunId,
    claim: &Claim,
    settings: &Settings,
    values: &Variables,
) -> Launch {
    let (placement, task) = (&claim.progress.placement, claim.task(id.task as usize));
    let mut container = ContainerLaunch::of(&claim.spec, placement, id.task);
    let expand = |text: &String| values.expand(text);
    let value = |name: &str| values.get(name).unwrap_or_default();
    container.iter_mut().flat_map(|it| it.texts_mut()).for_each(|text| *text = expand(text));
    let mut env = if container.is_some() { BTreeMap::new() } else { settings.base_env.clone() };
    if task.user.is_some() {
        env.remove("HOME");
    }
    if claim.spec.unprivileged || task.isolated {
        env.insert("HOME".into(), value("task.dir"));
    }
    let own = task.env.iter().map(|(name, value)| (name.clone(), values.expand_in(&env, value)));
    env.extend(own.collect::<Vec<_>>());
    let folders = claim.needs_preparing().then_some(FOLDERS_IN_ENV).into_iter().flatten();
    env.extend(IN_ENV.into_iter().chain(folders).map(|(name, to)| (to.to_owned(), value(name))));
    env.extend(claim.meta().map(|(key, value)| (variables::meta_env_name(key), value.clone())));
    for (label, port) in &placement.ports {
        env.insert(variables::port_env_name(label), value(&format!("port.{label}")));
        env.insert(variables::host_port_env_name(label), port.to_string());
    }
    env.extend(device_variables(&placement.devices, id.task));
    Launch {
        id,
        command: task.command.iter().map(|text| values.expand_in(&env, text)).collect(),
        env,
        stop_signal: task.stop_signal,
        kill_timeout: task.kill_timeout_ms,
        output: surplus::limits_of(claim.spec.kind, task),
        leased: claim.is_leased(),
        time_limit: None,
        unprivileged: claim.spec.unprivileged,
        user: task.user.clone(),
        workdir: task.workdir.as_ref().map(expand),
        limits: task.limits,
        isolated: task.isolated,
        unit: task.unit.as_ref().map(|unit| Box::new(unit.of_instance(placement.index))),
        held: claim.group().hold,
        mounts: Vec::new(),
        container,
    }
}

fn device_variables(grants: &[DeviceGrant], task: u32) -> impl Iterator<Item = (String, String)> {
    let mut ids: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for grant in grants.iter().filter(|grant| grant.task == task) {
        let cuda = CUDA_KINDS.contains(&grant.kind.as_str()).then(|| "CUDA_VISIBLE_DEVICES".into());
        for name in cuda.into_iter().chain([variables::device_env_name(&grant.kind)]) {
            ids.entry(name).or_default().push(&grant.id);
        }
    }
    ids.into_iter().map(|(name, ids)| (name, ids.join(",")))
}
