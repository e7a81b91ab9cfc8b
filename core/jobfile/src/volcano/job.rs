//! Volcano's Job and CronJob. Each of their tasks becomes a group.

use orch_core::{
    Name,
    model::limits::MAX_GROUPS_PER_JOB,
    spec::{GroupDependency, GroupSpec, JobKind, JobSpec, Overlap, Schedule, SpecProblem, Until},
};

use super::{
    Header,
    catalog::{Catalog, integer},
    object::{Object, skip_description},
    peers::Peer,
    plugins::Plugins,
    pod, policies, rank_table,
    scope::{Places, Scope},
    volumes,
};
use crate::{
    import::Contents,
    problem::{Fault, quoted},
    read::scalars,
};

const DEFAULT_MAX_RETRY: u32 = 3;

pub(super) fn read_job(header: &Header, object: &Object, catalog: &Catalog, all: &mut Contents) {
    add(header, object, None, catalog, &Places::default(), all);
}

pub(super) fn read_cron_job(
    header: &Header,
    object: &Object,
    catalog: &Catalog,
    all: &mut Contents,
) {
    let (spec, places) = (object.object("spec"), Places::default());
    let fields = [
        ("cron", "schedule"),
        ("time_zone", "timeZone"),
        ("start_deadline", "startingDeadlineSeconds"),
    ];
    places.note(&["schedule"], &spec, &fields);
    spec.no_effect(
        &["successfulJobsHistoryLimit", "failedJobsHistoryLimit"],
        "finished runs stay in the history",
    );
    let schedule = Schedule {
        cron: vec![crate::cron::from_volcano(
            spec.required("schedule", scalars::text).unwrap_or("@daily"),
        )],
        time_zone: spec.text("timeZone").map(Into::into),
        overlap: match spec.word("concurrencyPolicy", &["Allow", "Forbid", "Replace"]) {
            Some("Forbid") => Overlap::Skip,
            Some("Replace") => Overlap::Replace,
            _ => Overlap::Allow,
        },
        start_deadline_ms: spec.seconds("startingDeadlineSeconds"),
        disabled: spec.flag("suspend"),
        ..Schedule::default()
    };
    if crate::cron::ticks_in_a_gap(&schedule) {
        spec.notes.warn(spec.place("timeZone"), crate::cron::IN_A_GAP);
    }
    let template = spec.object("jobTemplate");
    skip_description(&template.object("metadata"));
    add(header, &template, Some(schedule), catalog, &places, all);
}

fn add(
    header: &Header,
    object: &Object,
    schedule: Option<Schedule>,
    catalog: &Catalog,
    places: &Places,
    all: &mut Contents,
) {
    let spec = object.object("spec");
    let (notes, faults_before) = (spec.notes, spec.notes.fault_count());
    let tasks = spec.items("tasks");
    if !(1..=MAX_GROUPS_PER_JOB).contains(&tasks.len()) {
        spec.fault("tasks", format!("a job needs from 1 to {MAX_GROUPS_PER_JOB} `tasks`"));
    }
    let tasks = &tasks[..tasks.len().min(MAX_GROUPS_PER_JOB)];
    let mut job = read_settings(header, &spec, places);
    job.schedule = schedule.map(Box::new);
    let peer = |(position, task)| Peer::of(header, &job.scheduling.queue, position, task);
    let peers: Vec<Peer> = tasks.iter().enumerate().map(peer).collect();
    let can_end = job.schedule.is_some() || job.life.min_success.is_some();
    if !can_end && peers.iter().all(|peer| peer.restarts_always) {
        job.kind = JobKind::Service;
    }
    let scope = Scope {
        namespace: &header.namespace,
        catalog,
        kind: job.kind,
        is_scheduled: job.schedule.is_some(),
        plugins: Plugins::read(header, &spec, &peers, job.schedule.as_deref(), all),
        job_volumes: volumes::of_job(&spec, header, catalog),
        peers: &peers,
        places,
    };
    let mut pod_priority = None;
    for (task, peer) in tasks.iter().zip(&peers) {
        let task = notes.object(task);
        let (group, priority) = read_task(&task, peer, &scope);
        pod_priority = pod_priority.max(priority);
        let Some(name) = notes.name(task.place("name"), &peer.name) else { continue };
        if job.groups.insert(name, group).is_some() {
            task.fault("name", format!("there is a task {} already", quoted(&peer.name)));
        }
    }
    if rank_table::is_asked_for(object) {
        let names: Vec<&str> = peers.iter().map(|peer| peer.name.as_str()).collect();
        rank_table::fill_in(&mut job, tasks, &names);
    }
    let priority = catalog.priority(&spec).or(pod_priority).or(catalog.default_priority());
    job.scheduling.priority = priority.unwrap_or(job.scheduling.priority);
    policies::limit_exit_codes(&mut job, spec.notes, places);
    set_gang(&mut job, spec.whole("minAvailable").unwrap_or(0));
    drop(spec);
    // After a fault the spec holds stand-ins, whose problems would only confuse.
    if notes.fault_count() == faults_before {
        for SpecProblem { path, message } in job.problems() {
            notes.fault(Fault::new(places.nearest(&path).unwrap_or(header.at), message));
        }
    }
    all.jobs.push(job);
}

fn read_settings(header: &Header, spec: &Object, places: &Places) -> JobSpec {
    let fields = [
        ("min_available", "minAvailable"),
        ("min_success", "minSuccess"),
        ("policies", "policies"),
        ("ttl", "ttlSecondsAfterFinished"),
    ];
    places.note(&[], spec, &fields);
    pod::read_scheduler_name(spec);
    spec.no_effect(&["runningEstimate"], "the scheduler uses no estimates");
    spec.unsupported(&["networkTopology"], "select a rack or zone with `nodeSelector`");
    let mut job = JobSpec::of_one_task(header.name.clone(), JobKind::Batch, Vec::new());
    job.groups.clear();
    job.namespace = header.namespace.clone();
    let queue = spec.text("queue").and_then(|it| spec.notes.name(spec.place("queue"), it));
    job.scheduling.queue = queue.unwrap_or(Name::DEFAULT);
    job.scheduling.preempt = false;
    job.life.policies = policies::read(spec);
    job.life.max_retry = spec.whole("maxRetry").filter(|it| *it > 0).unwrap_or(DEFAULT_MAX_RETRY);
    job.life.min_success = spec.whole("minSuccess");
    job.life.ttl_ms = spec.seconds("ttlSecondsAfterFinished");
    job
}

/// Volcano holds tasks to their own minimums only if the job's covers them all.
fn set_gang(job: &mut JobSpec, min_available: u32) {
    let of_tasks = job.gang_size();
    job.scheduling.min_available = if min_available == 0 { of_tasks } else { min_available };
    if job.scheduling.min_available < of_tasks {
        job.groups.values_mut().for_each(|group| group.min_available = 0);
    }
}

/// The group, and the priority of its pods.
fn read_task(task: &Object, peer: &Peer, scope: &Scope) -> (GroupSpec, Option<u8>) {
    let fields = [
        ("count", "replicas"),
        ("min_available", "minAvailable"),
        ("policies", "policies"),
        ("depends_on", "dependsOn"),
    ];
    scope.places.note(&["groups", &peer.name], task, &fields);
    task.text("name");
    if task.whole("replicas").is_none() {
        task.notes.warn(task.at, "without `replicas`, this task has no pods");
    }
    if task.text("topologyPolicy").is_some_and(|policy| policy != "none") {
        task.unsupported(&["topologyPolicy"], "pin the process with `numactl` in its command");
    }
    task.unsupported(&["partitionPolicy"], "write a task for each partition");
    let template = task.object("template");
    skip_description(&template.object("metadata"));
    let pod = template.object("spec");
    let mut group = pod::read(&pod, peer, scope);
    group.count = peer.replicas;
    group.min_available = task.whole("minAvailable").unwrap_or(peer.replicas);
    if group.min_available > group.count {
        task.fault("minAvailable", "a task's `minAvailable` cannot be above its `replicas`");
    }
    group.life.policies = policies::read(task);
    group.life.max_retry = match task.read("maxRetry", integer) {
        None | Some(0) => DEFAULT_MAX_RETRY,
        Some(count) => count.try_into().unwrap_or(0),
    };
    group.life.depends_on = dependency(&task.object("dependsOn"));
    (group, scope.catalog.priority(&pod))
}

fn dependency(depends_on: &Object) -> Option<GroupDependency> {
    let any = depends_on.word("iteration", &["any", "all"]) == Some("any");
    let names = depends_on.items("name").iter();
    let groups: Vec<Name> = names.filter_map(|it| depends_on.notes.ok(scalars::name(it))).collect();
    (!groups.is_empty()).then_some(GroupDependency { groups, any, until: Until::Healthy })
}
