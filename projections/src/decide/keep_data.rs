//! Refuses the changes to a job that would part it from the data in its volumes.

use std::collections::BTreeSet;

use orch_core::{
    Actor, FormatVersion, JobKey, Refusal, State,
    spec::{JobKind, JobSpec, Volume},
    state::Job,
    volume::VolumeName,
};

use super::conflict;

/// What a host brings back after a restore runs already, on the volumes that it has.
pub(super) fn check_submission(
    state: &State,
    actor: &Actor,
    spec: &JobSpec,
) -> Result<(), Refusal> {
    if actor.as_str().starts_with("host:") { Ok(()) } else { check_spec(state, spec) }
}

/// Refuses a spec that would start on a new, empty volume in place of its data.
pub(crate) fn check_spec(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
    if spec.is_template() || !spec.groups.values().any(|group| group.claims_volumes()) {
        return Ok(());
    }
    let job = state.job(&spec.key());
    let running = job.filter(|job| !job.phase.is_finished());
    let accepted = running.map(|job| VolumeName::of_job(job.spec())).unwrap_or_default();
    let is_change = |name: &VolumeName| !accepted.contains(name);
    let problem =
        state.displacement(spec, is_change).or_else(|| covered(state, job?, spec, is_change));
    problem.or_else(|| renumbered(state, job?, spec)).map_or(Ok(()), |it| Err(conflict(it)))
}

/// A system job's instances have their hosts' numbers, which those of another kind may not reach.
fn renumbered(state: &State, job: &Job, spec: &JobSpec) -> Option<String> {
    if job.spec().kind != JobKind::System || spec.kind == JobKind::System {
        return None;
    }
    VolumeName::of_job(spec).iter().find_map(|name| {
        let count = spec.groups.get(name.group.as_ref()?)?.count;
        let named = || state.volumes().named(name);
        let left = named().find(|it| it.label.index >= count)?;
        let taken: BTreeSet<u32> = named().map(|it| it.label.index).collect();
        let index = (0..count).find(|index| !taken.contains(index))?;
        Some(format!(
            "instance {index} would start on a new, empty {name}, while the one on {} is left \
             unused. To keep the data, run `orch volume rename{} {} {} --index {index}`. To start \
             empty, purge the job first",
            left.host,
            name.namespace_option(),
            left.id(),
            name.argument(),
        ))
    })
}

/// A new volume at a path where a task has had other data: a host's, or that of a volume which is
/// now mounted elsewhere, as when Volcano's unnamed claims change places.
fn covered(
    state: &State,
    job: &Job,
    spec: &JobSpec,
    is_change: impl Fn(&VolumeName) -> bool,
) -> Option<String> {
    let (before, with_data) = (job.spec(), state.volumes_with_data(&job.key));
    let mut new = state.new_volumes(spec, &with_data);
    new.retain(is_change);
    let tasks =
        spec.groups.iter().flat_map(|(group, it)| it.tasks.iter().map(move |it| (group, it)));
    let mut mounts = tasks.flat_map(|(group, (task, it))| {
        it.files.mounts.iter().map(move |mount| (group, task, mount))
    });
    mounts.find_map(|(group, task, mount)| {
        let name = VolumeName::of(spec, group, &mount.volume).filter(|name| new.contains(name))?;
        let had = before.groups.get(group)?;
        let mut olds = had.tasks.get(task)?.files.mounts.iter();
        let old = olds.find(|old| old.destination == mount.destination)?;
        let source = match had.volumes.get(&old.volume)? {
            Volume::Host { .. } | Volume::Path(_) if job.tally.total() == 0 => return None,
            Volume::Host { name, .. } => format!("the host volume {name}"),
            Volume::Path(path) => format!("the host's {path}"),
            Volume::Instance | Volume::Job => {
                let old = VolumeName::of(before, group, &old.volume)?;
                with_data.iter().find(|own| own.answers_to(&old))?.to_string()
            }
        };
        Some(format!(
            "{name} would be a new, empty volume at {}, where the task has had {source}. To start \
             empty, run `orch volume create{} {}`",
            mount.destination,
            name.namespace_option(),
            name.argument(),
        ))
    })
}

/// An agent of format 1 deletes the volumes of a job that is purged.
pub(super) fn check_purge(state: &State, job: &JobKey) -> Result<(), Refusal> {
    match state.volume_claim(job).filter(|_| state.format() < FormatVersion::SECOND) {
        Some(_) => Err(conflict(format!(
            "{job} has volumes, which a purge could delete until every server and host is \
             upgraded; stop it without --purge"
        ))),
        None => Ok(()),
    }
}
