//! Refuses the changes to a job that would part it from the data in its volumes.

use std::collections::BTreeSet;

use orch_core::{
    Actor, FormatVersion, JobKey, Name, Refusal, State,
    model::volume::VolumeName,
    spec::{JobSpec, Volume, VolumeMount},
    state::Job,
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
    if !job.spec().is_per_host() || spec.is_per_host() {
        return None;
    }
    VolumeName::of_job(spec).iter().find_map(|name| {
        let count = spec.groups.get(name.group.as_ref()?)?.count;
        let named = || state.volumes().named(name);
        let mut taken = BTreeSet::new();
        if let Some(twin) =
            named().find(|it| !taken.insert(it.label.index) && it.label.index < count)
        {
            let index = twin.label.index;
            let all = named().filter(|it| it.label.index == index);
            let all: Vec<_> = all.map(|it| format!("{} on {}", it.id(), it.host)).collect();
            return Some(format!(
                "instance {index} could start on any of {name}'s volumes {}. Keep one, and move \
                 the others with `orch volume rename{} ID NAME`, or delete them",
                all.join(", "),
                name.namespace_option(),
            ));
        }
        let left = named().find(|it| it.label.index >= count)?;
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
    mounts_of(spec).find_map(|(group, task, mount)| {
        let name = VolumeName::of(spec, group, &mount.volume).filter(|name| new.contains(name))?;
        // The same task, or one that the spec has no more, and so may have renamed.
        let (group, _, old) = mounts_of(before).find(|(old_group, old_task, old)| {
            let stays =
                spec.groups.get(*old_group).is_some_and(|it| it.tasks.contains_key(*old_task));
            ((*old_group, *old_task) == (group, task) || !stays)
                && old.place().ok().zip(mount.place().ok()).is_some_and(|(old, new)| old == new)
        })?;
        let source = match before.groups[group].volumes.get(&old.volume)? {
            Volume::Host { .. } | Volume::Path(_) if job.tally.total() == 0 => return None,
            Volume::Host { name, .. } => format!("the host volume {name}"),
            Volume::Path(path) => format!("the host's {path}"),
            Volume::Named(request) => format!("the volume {}", request.name),
            Volume::Nfs { export, .. } => export.source(),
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

/// Each with its group and its task.
fn mounts_of(spec: &JobSpec) -> impl Iterator<Item = (&Name, &Name, &VolumeMount)> {
    let tasks =
        spec.groups.iter().flat_map(|(group, it)| it.tasks.iter().map(move |it| (group, it)));
    tasks.flat_map(|(group, (task, it))| it.files.mounts.iter().map(move |it| (group, task, it)))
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
