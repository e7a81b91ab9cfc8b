//! The `job` block.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    model::limits::{MAX_GROUPS_PER_JOB, MAX_SPEC_BYTES},
    spec::{GroupSpec, JobKind, JobSpec, Overlap, Parameters, Schedule, Scheduling},
};

use super::{
    foreign::INSTEAD_OF_SECRET,
    group,
    hcl::value::{flag, text},
    owners::Job,
    placement,
    policies::Policies,
    section::{Section, name, whole, word},
};

pub(super) fn read(mut section: Section) -> JobSpec {
    let label = section.label_as_name();
    let id = section.get("id", name).unwrap_or(label.clone());
    let title = section.text("name").filter(|name| *name != *id);
    if title.is_some() {
        section
            .warn("name", format!("`name` only sets NOMAD_JOB_NAME: the job goes by its ID, {id}"));
    }
    let (kind, every_host) = kind(&mut section);
    let meta = section.map("meta", text);
    let parameters = section.section("parameterized").map(|it| parameters(it, &meta));
    let per_dispatch = parameters.is_some();
    let schedule = section.section("periodic").map(schedule);
    let schedule = schedule.map(|it| Box::new(Schedule { per_dispatch, ..it }));
    let has_runs = schedule.is_some() || parameters.is_some();
    let job = Job {
        title: title
            .or((!section.had("name") && label != id).then(|| label.to_string()))
            .filter(|_| !has_runs),
        has_runs,
        vault: super::vault::block(&mut section),
        vault_namespace: section.text("vault_namespace"),
        name: id,
        namespace: section.get("namespace", name).unwrap_or(Name::DEFAULT),
        kind,
        region: section.text("region").unwrap_or("global".into()),
        meta,
        parameters: parameters.iter().flat_map(Parameters::keys).cloned().collect(),
        rules: placement::of_job(&mut section),
        policies: Policies::defaults(kind, every_host).with_those_of(&mut section, kind),
    };
    if job.region != "global" {
        section.warn("region", "`region` only sets NOMAD_REGION: the job runs where it is sent");
    }
    let groups = groups(&mut section, &job);
    let mut spec = JobSpec {
        namespace: job.namespace,
        scheduling: Scheduling {
            preempt: kind == JobKind::System,
            every_host,
            ..Scheduling::default()
        },
        schedule,
        parameters: parameters.map(Box::new),
        groups,
        ..JobSpec::of_one_task(job.name, kind, Vec::new())
    };
    section.set("priority", &mut spec.scheduling.priority, whole);
    section.without_effect(
        &["all_at_once"],
        "it is for Nomad's schedulers that race, and makes no gang",
    );
    section.unsupported(&["secret"], INSTEAD_OF_SECRET);
    section.unsupported(&["multiregion"], "run the job on each cluster");
    section.unsupported(&["stop", "payload"], "use `orch stop` or `orch job dispatch`");
    section.without_effect(&["ui"], "it is for Nomad's web page");
    let tokens = ["consul_token", "vault_token", "consul_namespace"];
    section
        .without_effect(&tokens, "orch contacts no Consul, and a task logs in to Vault by itself");
    spec
}

/// With whether it is a batch job on every host.
fn kind(section: &mut Section) -> (JobKind, bool) {
    match section.choice("type", &["service", "batch", "system", "sysbatch"]) {
        "service" => (JobKind::Service, false),
        "system" => (JobKind::System, false),
        other => (JobKind::Batch, other == "sysbatch"),
    }
}

fn groups(section: &mut Section, job: &Job) -> BTreeMap<Name, GroupSpec> {
    let (named, lone_tasks) = (section.sections("group"), section.sections("task"));
    let named = named.into_iter().map(|it| (it, false));
    let mut groups = BTreeMap::new();
    for (mut block, is_task) in named.chain(lone_tasks.into_iter().map(|it| (it, true))) {
        let name = block.label_as_name();
        if groups.contains_key(&name) {
            block.fault("", format!("the job has two groups named {name}"));
            block.abandon();
        } else if groups.len() == MAX_GROUPS_PER_JOB {
            section.fault("", format!("there can be at most {MAX_GROUPS_PER_JOB} groups in a job"));
            block.abandon();
        } else if env_bytes(&groups) > MAX_SPEC_BYTES {
            // The spec is refused for its size, and each task would copy the job's `meta` again.
            block.abandon();
        } else {
            block.becomes(&[], &["groups", &name]);
            let read = if is_task { group::of_lone_task } else { group::read };
            groups.insert(name.clone(), read(block, &name, job));
        }
    }
    groups
}

fn env_bytes(groups: &BTreeMap<Name, GroupSpec>) -> usize {
    let variables = groups.values().flat_map(|it| it.tasks.values()).flat_map(|task| &task.env);
    variables.map(|(name, value)| name.len() + value.len()).sum()
}

fn schedule(mut section: Section) -> Schedule {
    section.becomes(&[], &["schedule"]);
    let mut cron = Vec::new();
    for (field, lines) in
        [("cron", Vec::from_iter(section.text("cron"))), ("crons", section.texts("crons"))]
    {
        for respelled in lines.iter().map(|line| crate::cron::from_nomad(line)) {
            respelled.warnings.iter().for_each(|warning| section.warn(field, warning));
            cron.push(respelled.line);
        }
    }
    let schedule = Schedule {
        cron,
        time_zone: section.text("time_zone").filter(|zone| zone != "UTC"),
        overlap: if section.flag("prohibit_overlap") { Overlap::Skip } else { Overlap::Allow },
        disabled: section.get("enabled", flag) == Some(false),
        ..Schedule::default()
    };
    if crate::cron::ticks_in_a_gap(&schedule) {
        section.warn("time_zone", crate::cron::IN_A_GAP);
    }
    schedule
}

fn parameters(mut section: Section, meta: &BTreeMap<String, String>) -> Parameters {
    section.becomes(&[], &["parameters"]);
    let with_default = |key: String| (key.clone(), meta.get(&key).cloned().unwrap_or_default());
    Parameters {
        required: section.texts("meta_required").into_iter().collect(),
        optional: section.texts("meta_optional").into_iter().map(with_default).collect(),
        payload: section.get("payload", word).unwrap_or_default(),
        max_concurrent: None,
    }
}
