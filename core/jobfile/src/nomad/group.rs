//! The `group` block.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Millis, Name,
    model::limits::MAX_TASKS_PER_GROUP,
    spec::{GroupLife, GroupSpec, JobKind},
};

use super::{
    foreign::{INSTEAD_OF_SECRET, no_consul},
    hcl::{Block, value::text},
    network::GroupNetwork,
    owners::{Group, Job},
    placement, policies,
    section::{Section, duration, whole},
    services, task,
};

pub(super) fn read(mut section: Section, name: &Name, job: &Job) -> GroupSpec {
    let tasks =
        section.sections("task").into_iter().map(|mut it| (it.label_as_name(), it)).collect();
    with_tasks(section, tasks, name, job)
}

/// A task that stands directly in the job is a group of its own.
pub(super) fn of_lone_task(task: Section, name: &Name, job: &Job) -> GroupSpec {
    let block = Block::new(task.position(), "group", Vec::new());
    let section = Section::new(block, task.path().to_vec(), task.findings);
    with_tasks(section, vec![(name.clone(), task)], name, job)
}

fn with_tasks(
    mut section: Section,
    mut tasks: Vec<(Name, Section)>,
    name: &Name,
    job: &Job,
) -> GroupSpec {
    if tasks.len() > MAX_TASKS_PER_GROUP {
        section.fault("", format!("there can be at most {MAX_TASKS_PER_GROUP} tasks in a group"));
        tasks.drain(..).for_each(|(_, task)| task.abandon());
    }
    let mut group = Group {
        job,
        name: name.clone(),
        path: section.path().to_vec(),
        spec: own_fields(&mut section, name, job),
        network: GroupNetwork::default(),
        scopes: BTreeMap::new(),
        vault: super::vault::block(&mut section).or_else(|| job.vault.clone()),
        meta: section.map("meta", text),
        refused_volumes: BTreeSet::new(),
    };
    section.sections("volume").into_iter().for_each(|volume| group.add_volume(volume));
    let before_ports = group.scope(&section, None, &BTreeMap::new());
    group.network.read(&mut section, None, &before_ports);
    // Each task is told of the others' ports, so all are needed first.
    let mut demands = Vec::new();
    for (name, task) in &mut tasks {
        task.becomes(&group.path, &["tasks", name]);
        demands.push(task::resources(
            task,
            name,
            &mut group.network,
            &mut group.spec.rules,
            &before_ports,
        ));
    }
    let longest_delay = longest_delay(&mut tasks);
    for ((name, task), demand) in tasks.into_iter().zip(demands) {
        task::add(task, &name, demand, &mut group);
    }
    let scope = group.scope(&section, None, &BTreeMap::new());
    services::add(&mut section, None, &scope, &mut group);
    let Group { mut spec, network, .. } = group;
    if spec.services.len() > 1 && !spec.checks.is_empty() {
        section
            .warn("service", "one check that fails makes all of this group's services unhealthy");
    }
    spec.shutdown_delay_ms.0 = spec.shutdown_delay_ms.0.saturating_add(longest_delay.0);
    let (disk_bytes, sticky_disk) = super::volumes::ephemeral_disk(&mut section);
    spec.sticky_disk = sticky_disk;
    spec.tasks.values_mut().take(1).for_each(|first| first.resources.disk_bytes = disk_bytes);
    let host_networks = network.host_networks();
    network.finish(&section, &mut spec);
    host_networks.apply(&mut spec);
    spec
}

/// All of an instance's tasks wait for one delay.
fn longest_delay(tasks: &mut [(Name, Section)]) -> Millis {
    let delay =
        |(_, task): &mut (_, Section)| task.get("shutdown_delay", duration).unwrap_or_default();
    let delays: Vec<Millis> = tasks.iter_mut().map(delay).collect();
    let longest = delays.iter().copied().max().unwrap_or_default();
    let slowest = tasks.iter().zip(&delays).find(|(_, own)| **own == longest);
    if let Some(((_, task), _)) = slowest.filter(|_| delays.iter().any(|own| *own < longest)) {
        task.warn("shutdown_delay", "the group's other tasks wait this long too");
    }
    longest
}

fn own_fields(section: &mut Section, name: &Name, job: &Job) -> GroupSpec {
    let policies = job.policies.with_those_of(section, job.kind);
    let (update, reschedule) = (policies.update(job.kind), policies.reschedule());
    let count = section.get("count", whole);
    let scaling = super::scaling::read(section, job.kind, count);
    if count.is_none() {
        let key = orch_core::JobKey { namespace: job.namespace.clone(), name: job.name.clone() };
        section.findings.borrow_mut().remarks.uncounted.push((key, name.clone()));
    }
    let mut spec = GroupSpec {
        count: count.or(scaling.as_ref().map(|it| it.min)).unwrap_or(1),
        rules: job.rules.clone(),
        life: GroupLife { update, reschedule, scaling, ..GroupLife::default() },
        restart: policies::restart(section, policies::default_restart(job.kind)),
        when_cut_off: policies::when_cut_off(section),
        shutdown_delay_ms: section.get("shutdown_delay", duration).unwrap_or_default(),
        ..GroupSpec::default()
    };
    if job.kind == JobKind::Batch {
        spec.time_limit_ms = section.get("max_run_duration", duration).filter(|it| it.0 > 0);
    }
    if job.kind == JobKind::Service {
        policies.mind_drains(section, spec.count);
    }
    placement::add(section, &mut spec.rules, false);
    section.unsupported(&["secret"], INSTEAD_OF_SECRET);
    no_consul(section);
    spec
}
