//! Groups that wait for groups, and jobs that wait for jobs.

use orch_core::{
    JobKey, JobPhase, Name, State,
    spec::{JobKind, Until},
    state::Job,
};

/// Whether the group's instances may be placed. Once one has been, it stays so.
pub(super) fn may_start(job: &Job, group: &Name) -> bool {
    let spec = job.spec();
    if !job.phase.is_active() || spec.is_template() || awaits_jobs(job) {
        return false;
    }
    let Some(dependency) = spec.groups.get(group).and_then(|group| group.life.depends_on.as_ref())
    else {
        return true;
    };
    let is_ready = |other: &Name| {
        let tally = job.group_tally(other);
        let ready =
            tally.succeeded + if dependency.until == Until::Healthy { tally.healthy } else { 0 };
        spec.groups.get(other).is_some_and(|it| {
            ready >= if it.min_available > 0 { it.min_available } else { it.count }
        })
    };
    let mut others = dependency.groups.iter();
    job.group_tally(group).attempts > 0
        || if dependency.any { others.any(is_ready) } else { others.all(is_ready) }
}

pub(super) fn held_groups(job: &Job) -> impl Iterator<Item = &Name> {
    job.spec().groups.keys().filter(|group| !may_start(job, group))
}

pub(super) fn awaits_jobs(job: &Job) -> bool {
    !job.life.released && !job.spec().life.depends_on.is_empty() && !job.spec().is_template()
}

pub(super) fn dependencies(job: &Job) -> impl Iterator<Item = JobKey> + '_ {
    job.spec()
        .life
        .depends_on
        .iter()
        .map(|name| JobKey { namespace: job.key.namespace.clone(), name: name.clone() })
}

pub(super) enum Readiness {
    Ready,
    Waiting(String),
    Never(String),
}

/// Dependencies hold back a job's start. One that an update adds later stops nothing.
pub(super) fn readiness(state: &State, job: &Job) -> Readiness {
    let mut readiness = Readiness::Ready;
    if job.tally.total() > 0 || !job.offers.is_empty() {
        return readiness;
    }
    for key in dependencies(job) {
        let name = &key.name;
        let awaited = match state.job(&key) {
            None => "be submitted",
            Some(other) if other.phase == JobPhase::Completed => continue,
            Some(other) if other.phase.is_finished() => {
                let why = other.message.as_ref().map_or(String::new(), |why| format!(": {why}"));
                return Readiness::Never(crate::bounded(format!(
                    "it depends on {name}, which has {}{why}",
                    other.phase
                )));
            }
            Some(other) if other.spec().kind == JobKind::Batch => "complete",
            Some(other) if is_healthy(other) => continue,
            Some(_) => "be healthy",
        };
        if let Readiness::Ready = readiness {
            readiness = Readiness::Waiting(format!("it waits for {name} to {awaited}"));
        }
    }
    readiness
}

fn is_healthy(job: &Job) -> bool {
    let wanted = if job.spec().kind == JobKind::System {
        job.tally.live().into()
    } else {
        job.spec().instances()
    };
    job.phase == JobPhase::Running && u64::from(job.healthy()) >= wanted
}
