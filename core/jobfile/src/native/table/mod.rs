//! Every field of the native job file, once. A field of a group or a task works in the short forms
//! too. Fields are written in this order, and a default can depend on the fields before it.

mod artifact;
mod checks;
mod container;
mod devices;
mod engine;
mod files;
mod group;
mod lifecycle;
mod periodic;
mod rules;
mod scaling;
mod storage;
mod task;

use orch_core::{
    Name,
    spec::{GroupSpec, JobKind, JobSpec, Scheduling},
};

use super::{
    form::Form,
    kinds::*,
    record::{Record, record},
};

/// With whether it has a valid name of its own.
pub(super) fn job() -> Record<'static, (JobSpec, bool)> {
    let blank = JobSpec::of_one_task(Name::DEFAULT, JobKind::Service, Vec::new());
    record((JobSpec { groups: Default::default(), ..blank }, false), |form, (job, is_named)| {
        let mut own = is_named.then(|| job.name.clone());
        form.optional("name", name(), &mut own, "The job's name");
        (*is_named, job.name) = (own.is_some(), own.unwrap_or(Name::DEFAULT));
        form.field("namespace", name(), &mut job.namespace, Name::DEFAULT, "The job's namespace");
        form.field(
            "kind",
            word("kind", JobKind::WORDS),
            &mut job.kind,
            JobKind::Service,
            "A service by default",
        );
        scheduling(form, &mut job.scheduling);
        form.plain(
            "job_labels",
            text_map(),
            &mut job.labels,
            "For `--label`, such as `{study: a}`",
        );
        form.plain("schedule", periodic::schedule(), &mut job.schedule, "When a batch job runs");
        form.optional(
            "parameters",
            periodic::parameters(),
            &mut job.parameters,
            "What a dispatch gives a batch job",
        );
        lifecycle::of_job(form, &mut job.life);
        groups(form, job);
        lifecycle::of_gang(form, job);
        form.while_reading(|fields| {
            // A place for anchors, as in Compose files.
            fields.allow_prefix("x-");
            fields.require("name", "a job needs a name", "add a line such as `name: web`");
        });
    })
}

fn scheduling(form: &mut Form, it: &mut Scheduling) {
    let usual = Scheduling::default();
    form.field("queue", name(), &mut it.queue, usual.queue, "The queue whose share it uses");
    form.field(
        "priority",
        number("a priority from 1 to 100"),
        &mut it.priority,
        usual.priority,
        "From 1 to 100; 50 by default",
    );
    form.field(
        "preempt",
        flag(),
        &mut it.preempt,
        usual.preempt,
        "Whether it may evict other jobs",
    );
    form.plain(
        "min_available",
        whole(),
        &mut it.min_available,
        "Instances that are placed together or not at all",
    );
    form.plain(
        "max_parallel",
        whole(),
        &mut it.max_parallel,
        "The most instances that run at once",
    );
    form.plain("every_host", flag(), &mut it.every_host, "Run a batch job once on each host");
    form.section("topology", "Keep its instances in one rack, switch or the like", |form| {
        let topology = &mut it.topology;
        form.optional(
            "require",
            text(),
            &mut topology.require,
            "A label whose value they all share",
        );
        form.plain("prefer", texts(), &mut topology.prefer, "Labels to try, the narrowest first");
    });
    form.plain("run_with", list(name()), &mut it.run_with, "Jobs that must run on the same host");
    form.plain("conflicts", texts(), &mut it.conflicts, "Globs of jobs that share no host with it");
    form.plain(
        "replaces",
        texts(),
        &mut it.replaces,
        "Globs of jobs that leave a host when it arrives",
    );
}

fn groups(form: &mut Form, JobSpec { name, kind, groups, .. }: &mut JobSpec) {
    let (kind, blank) = (*kind, GroupSpec::default);
    let is_short = groups.get(name).filter(|_| groups.len() == 1).is_some_and(|only| {
        Form::write(|form| group::when_named(form, &mut only.clone(), kind)).is_empty()
    });
    let long = named("a map of groups by name", |name| {
        let name = name.clone();
        record(blank(), move |form, it| {
            group::when_named(form, it, kind);
            group::group(form, it, &name, kind);
        })
    });
    form.written_if(!is_short, |form| {
        form.plain("groups", long, groups, "The long form: groups by name")
    });
    if !form.has("groups") {
        return form.inline(("groups", name), groups, blank(), |form, it| {
            group::group(form, it, name, kind)
        });
    }
    let shared = Form::names_in(|form| rules::of_all_groups(form, &mut Default::default()));
    let own = Form::names_in(|form| group::group(form, &mut blank(), name, kind));
    let misplaced = own.into_iter().filter(|it| !shared.contains(it));
    form.refuse(misplaced, "cannot stand beside `groups`", "move it into a group");
    form.written_if(false, |form| rules::of_all_groups(form, groups));
}
