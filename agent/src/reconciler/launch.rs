//! A task's command and environment, as its process gets them.

use orch_core::DeviceGrant;
use std::collections::BTreeMap;

use orch_core::{Ports, spec::variables};

use super::{Claim, Settings};
use crate::{
    drivers::{ContainerLaunch, TASK_DIR_INSIDE},
    process::{Launch, RunId},
};

/// The kinds of device that CUDA is told of.
const CUDA_KINDS: [&str; 2] = ["gpu", "nvidia.com/gpu"];

pub(super) fn launch(id: RunId, claim: &Claim, settings: &Settings, task_dir: &str) -> Launch {
    let placement = &claim.progress.placement;
    let (task_name, task) =
        claim.group().tasks.iter().nth(id.task as usize).expect("a run belongs to a task");
    let task_dir = if task.container.is_some() { TASK_DIR_INSIDE } else { task_dir };
    let index = placement.index.to_string();
    let fixed = [
        ("job.name", "ORCH_JOB", claim.spec.name.as_str()),
        ("job.namespace", "ORCH_NAMESPACE", &claim.spec.namespace),
        ("group.name", "ORCH_GROUP", &placement.group),
        ("instance.index", "ORCH_INDEX", &index),
        ("host.name", "ORCH_HOST", &settings.host),
        ("task.name", "ORCH_TASK", task_name),
        ("task.dir", "ORCH_TASK_DIR", task_dir),
    ];
    let mut container = ContainerLaunch::of(&claim.spec, placement, id.task);
    let listen_on = |port: &u16| {
        *container.as_ref().and_then(|container| container.published.get(port)).unwrap_or(port)
    };
    let ports: Ports =
        placement.ports.iter().map(|(label, port)| (label.clone(), listen_on(port))).collect();
    let expand = |text: &String| {
        variables::expand(text, |name| match name.strip_prefix("port.") {
            Some(label) => ports.get(label).map(u16::to_string),
            None => {
                fixed.iter().find(|(known, ..)| *known == name).map(|(.., value)| (*value).into())
            }
        })
    };
    container.iter_mut().flat_map(|it| it.texts_mut()).for_each(|text| *text = expand(text));
    let mut env = if container.is_some() { BTreeMap::new() } else { settings.base_env.clone() };
    if claim.spec.unprivileged {
        env.insert("HOME".into(), task_dir.into());
    }
    env.extend(task.env.iter().map(|(name, value)| (name.clone(), expand(value))));
    env.extend(fixed.map(|(_, name, value)| (name.to_owned(), value.to_owned())));
    for (label, port) in &placement.ports {
        env.insert(variables::port_env_name(label), ports[label].to_string());
        env.insert(variables::host_port_env_name(label), port.to_string());
    }
    env.extend(device_variables(&placement.devices, id.task));
    Launch {
        id,
        command: task.command.iter().map(expand).collect(),
        env,
        stop_signal: task.stop_signal,
        kill_timeout: task.kill_timeout_ms,
        output: task.output,
        leased: claim.is_leased(),
        time_limit: None,
        unprivileged: claim.spec.unprivileged,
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
