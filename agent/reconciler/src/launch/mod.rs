//! A task's command and environment, as its process gets them.

pub(crate) mod injection;
pub(crate) mod recipe;

use std::collections::BTreeMap;

use orch_core::{
    DeviceGrant, InstanceState,
    spec::{Container, Hook, Redirects, TaskSpec, variables},
};

use super::{Claim, Settings, Variables};
use crate::{
    claim::Phase,
    gpus::{CUDA_VARIABLE, is_gpu},
    run::{ContainerLaunch, Launch, OutputNames, RunId, output_limits},
};

/// The variables that every task also has in its environment.
const IN_ENV: [(&str, &str); 8] = [
    ("job.name", "ORCH_JOB"),
    ("job.namespace", "ORCH_NAMESPACE"),
    ("group.name", "ORCH_GROUP"),
    ("group.count", "ORCH_COUNT"),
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
    let value = |name: &str| values.get(name).unwrap_or_default();
    let mut env = if container.is_some() { BTreeMap::new() } else { settings.base_env.clone() };
    if task.user.is_some() {
        env.remove("HOME");
    }
    if claim.spec.unprivileged || task.isolated {
        env.insert("HOME".into(), value("task.dir"));
    }
    env.extend(values.tokens.clone());
    let cores = claim.progress.cores.get(id.task as usize).cloned().unwrap_or_default();
    env.extend(crate::run::core_list(&cores).map(|list| ("ORCH_CORES".into(), list)));
    let shares = placement.devices.iter().filter(|it| it.task == id.task && it.is_gpu());
    let share = shares.map(DeviceGrant::millis).min();
    env.extend(share.map(|it| ("ORCH_GPU_SHARE".into(), orch_core::format_cores(it.into()))));
    env.extend(claim.item_variables());
    let own = task.env.iter().map(|(name, value)| (name.clone(), values.expand_in(&env, value)));
    env.extend(own.collect::<Vec<_>>());
    let folders = claim.needs_preparing().then_some(FOLDERS_IN_ENV).into_iter().flatten();
    env.extend(IN_ENV.into_iter().chain(folders).map(|(name, to)| (to.to_owned(), value(name))));
    env.extend(claim.meta().map(|(key, value)| (variables::meta_env_name(key), value.clone())));
    for (label, port) in &placement.ports {
        env.insert(variables::port_env_name(label), value(&format!("port.{label}")));
        env.insert(variables::host_port_env_name(label), port.to_string());
    }
    if task.role.hook == Some(Hook::Poststop) {
        env.extend(outcome_variables(claim));
    }
    env.extend(device_variables(&placement.devices, id.task));
    if settings.gpus.is_some() {
        env.extend(gpu_variables(&placement.devices, id.task, task.container.as_deref()));
    }
    env.extend(values.templated.clone());
    let expand = |text: &String| values.expand_in(&env, text);
    container.iter_mut().flat_map(|it| it.texts_mut()).for_each(|text| *text = expand(text));
    let command = task.command.iter().map(expand).collect();
    let workdir = task.workdir.as_ref().map(expand);
    let Redirects { stdout, stderr } = &task.redirects;
    let redirects =
        Redirects { stdout: stdout.as_ref().map(expand), stderr: stderr.as_ref().map(expand) };
    let own_gpus = placement.devices.iter().filter(|it| it.task == id.task && is_gpu(&it.kind));
    let mut unit = task.unit.as_ref().map(|unit| Box::new(unit.of_instance(placement.index)));
    unit.iter_mut().flat_map(|it| it.texts_mut()).for_each(|text| values.restore(text));
    let is_confined = claim.spec.unprivileged;
    Launch {
        id,
        command,
        refusal: values.refusal(claim, id, &env),
        env,
        stop_signal: task.stop_signal,
        kill_timeout: task.kill_timeout_ms,
        output: output_limits::limits_of(claim.spec.kind, task),
        output_names: Some(Box::new(OutputNames {
            job: claim.spec.key(),
            group: placement.group.clone(),
            index: placement.index,
            task: claim.task_name(id.task as usize).clone(),
            is_shared: task.files.nomad_folders,
        })),
        leased: claim.is_leased(),
        time_limit: None,
        unprivileged: is_confined,
        user: claim.user_of(task),
        user_name: (is_confined && task.chosen_user().is_none())
            .then(|| user_name(&claim.spec.namespace)),
        private: if is_confined { settings.private.to_vec() } else { Vec::new() },
        cpu_millis: task.resources.cpu_millis,
        oom_score_adj: oom_score_adj(task, settings.memory_bytes),
        gpus: settings.gpus.as_ref().map(|gpus| gpus.access(own_gpus)).unwrap_or_default(),
        cores,
        workdir,
        redirects,
        limits: task.limits,
        isolated: task.isolated,
        unit,
        held: claim.group().hold,
        mounts: Vec::new(),
        container,
    }
}

/// How the work before a poststop task has ended.
fn outcome_variables(claim: &Claim) -> impl Iterator<Item = (String, String)> {
    let tasks = claim.group().tasks.values().zip(&claim.progress.tasks);
    let work =
        tasks.filter(|(task, _)| !task.role.sidecar && task.role.hook != Some(Hook::Poststop));
    let has_leader = work.clone().any(|(task, _)| task.role.leader);
    let mut deciding = work.filter(|(task, _)| task.role.leader || !has_leader).map(|(_, it)| it);
    let cut_short = deciding.find(|it| it.phase != Phase::Ended(InstanceState::Succeeded));
    let (outcome, code) = match (cut_short, &claim.progress.verdict) {
        (None, _) => ("succeeded", Some(0)),
        (Some(task), None) => ("stopped", task.exit_code),
        (Some(task), Some(verdict)) => (
            verdict.reason.map_or(verdict.state.as_str(), |it| it.as_str()),
            verdict.exit_code.or(task.exit_code),
        ),
    };
    let code = code.map(|code| ("ORCH_EXIT_CODE".into(), code.to_string()));
    [("ORCH_OUTCOME".into(), outcome.into())].into_iter().chain(code)
}

fn user_name(namespace: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    "orch-".chars().chain(namespace.chars().map(plain)).take(32).collect()
}

/// The kernel adds so many thousandths of all memory to what a process uses, and kills the one with
/// the most. So this makes it the one that is furthest over its request.
fn oom_score_adj(task: &TaskSpec, all_bytes: u64) -> u16 {
    let request = task.resources.memory_bytes;
    match task.limits.memory_bytes {
        Some(limit) if limit <= request => 0,
        _ => 1000_u64.saturating_sub((request * 1000).div_ceil(all_bytes.max(1))) as u16,
    }
}

fn device_variables(grants: &[DeviceGrant], task: u32) -> impl Iterator<Item = (String, String)> {
    let mut ids: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for grant in grants.iter().filter(|grant| grant.task == task) {
        ids.entry(variables::device_env_name(&grant.kind)).or_default().push(&grant.id);
    }
    ids.into_iter().map(|(name, ids)| (name, ids.join(",")))
}

/// CUDA takes an empty list for none, and no list for all.
fn gpu_variables(
    grants: &[DeviceGrant],
    task: u32,
    container: Option<&Container>,
) -> impl Iterator<Item = (String, String)> {
    let own = grants.iter().filter(|grant| grant.task == task && is_gpu(&grant.kind));
    // Only its own are passed into a container, where they count from 0.
    let is_renumbered = container.is_some_and(|it| !it.privileged);
    let seen_as = |(number, grant): (usize, &DeviceGrant)| match is_renumbered {
        true => number.to_string(),
        false => grant.id.to_string(),
    };
    let ids: Vec<_> = own.enumerate().map(seen_as).collect();
    // CUDA's images ask NVIDIA's runtime for all of them.
    let none = (container.is_some() && ids.is_empty())
        .then_some(("NVIDIA_VISIBLE_DEVICES", "void".into()));
    let all = [(CUDA_VARIABLE, ids.join(","))].into_iter().chain(none);
    all.map(|(name, value)| (name.to_owned(), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_gpus_count_from_zero() {
        let grant = |id: &str| DeviceGrant::whole(0, orch_core::Name::GPU, id.parse().unwrap());
        let seen = |task, container: Option<&Container>| {
            let all = gpu_variables(&[grant("2"), grant("5")], task, container).collect::<Vec<_>>();
            all.into_iter().map(|(_, value)| value).collect::<Vec<_>>()
        };
        let plain = Container::of("cuda");
        assert_eq!(seen(0, None), ["2,5"]);
        assert_eq!(seen(0, Some(&plain)), ["0,1"]);
        assert_eq!(seen(0, Some(&Container { privileged: true, ..plain.clone() })), ["2,5"]);
        assert_eq!(seen(1, Some(&plain)), ["", "void"]);
    }
}
