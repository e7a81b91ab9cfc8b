//! The claimed volumes that hosts have told of, and which of them an attempt gets.

pub(crate) mod apply;
pub(crate) mod claims;
mod disks;
pub(crate) mod named;

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, ordmap::DiffItem};
use serde::{Deserialize, Serialize};

use super::{Attempt, Job};
use crate::{
    FormatVersion, InstanceState, JobKey, Name, Seq, State, Timestamp, VolumeFound,
    gotemplate::Halt,
    model::{named_volume::VolumeKey, volume::*},
    spec::JobSpec,
};

/// The volumes of one name, by index and age.
pub(crate) type Named = OrdMap<(u32, Seq), Arc<ClaimedVolume>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volumes {
    pub(crate) on_hosts: OrdMap<Name, OrdMap<VolumeFolder, Arc<ClaimedVolume>>>,
    /// An index of those that are not being deleted.
    pub(crate) of_jobs: OrdMap<JobKey, OrdMap<VolumeName, Named>>,
    /// Names that users have created, until a host has a volume of that name.
    pub(crate) created: OrdMap<VolumeName, Timestamp>,
    #[serde(default)]
    pub(crate) by_name: OrdMap<VolumeKey, Arc<named::NamedVolume>>,
    #[serde(default)]
    pub(crate) disks: OrdMap<JobKey, disks::Disks>,
}

impl Volumes {
    pub fn all(&self) -> impl Iterator<Item = &Arc<ClaimedVolume>> {
        self.on_hosts.values().flat_map(OrdMap::values)
    }

    pub fn get(&self, host: &Name, folder: &VolumeFolder) -> Option<&Arc<ClaimedVolume>> {
        self.on_hosts.get(host)?.get(folder)
    }

    pub fn created(&self) -> &OrdMap<VolumeName, Timestamp> {
        &self.created
    }

    pub fn has_room_on(&self, host: &Name) -> bool {
        self.on_hosts.get(host).is_none_or(|on_host| on_host.len() < MAX_VOLUMES_PER_HOST)
    }

    pub fn names_of(&self, job: &JobKey) -> impl Iterator<Item = &VolumeName> {
        self.of_jobs.get(job).into_iter().flat_map(OrdMap::keys)
    }

    /// Without those that are being deleted.
    pub fn named(&self, name: &VolumeName) -> impl Iterator<Item = &Arc<ClaimedVolume>> {
        self.maps_of(name).flat_map(OrdMap::values)
    }

    pub(crate) fn maps_of(&self, name: &VolumeName) -> impl Iterator<Item = &Named> {
        let of_job = self.of_jobs.get(&name.job).into_iter().flatten();
        of_job.filter(move |(own, _)| own.answers_to(name)).map(|(_, named)| named)
    }

    /// Those that could serve an instance. A system job's instance is whichever is on the host.
    fn for_instance<'a>(
        &'a self,
        name: &VolumeName,
        index: Option<u32>,
    ) -> impl Iterator<Item = &'a Arc<ClaimedVolume>> {
        let range = (index.unwrap_or(0), 0)..=(index.unwrap_or(u32::MAX), Seq::MAX);
        self.maps_of(name).flat_map(move |named| named.range(range.clone())).map(|(_, it)| it)
    }

    /// The one that an instance on this host mounts: the oldest, should there be several.
    fn mounted(
        &self,
        name: &VolumeName,
        index: Option<u32>,
        host: &Name,
    ) -> Option<&Arc<ClaimedVolume>> {
        self.for_instance(name, index).filter(|it| it.host == *host).min_by_key(|it| it.seq)
    }

    /// A quick way to tell that no host's volumes have changed from one state to another.
    pub fn is_shared_with(&self, other: &Volumes) -> bool {
        self.on_hosts.ptr_eq(&other.on_hosts) && self.by_name.ptr_eq(&other.by_name)
    }

    /// What has changed on a host since `earlier`. Quick while nothing has.
    pub fn update_for(&self, host: &Name, earlier: &Volumes) -> VolumeUpdate {
        let (mut update, none) = (VolumeUpdate::default(), OrdMap::new());
        let [before, now] = [earlier, self].map(|it| it.on_hosts.get(host).unwrap_or(&none));
        for change in before.diff(now) {
            match change {
                DiffItem::Add(_, new) | DiffItem::Update { new: (_, new), .. } => {
                    update.changed.push(new.clone());
                }
                DiffItem::Remove(folder, _) => update.gone.push(folder.clone()),
            }
        }
        update
    }
}

/// The index that a volume must have, if any.
fn index_for(spec: &JobSpec, name: &VolumeName, index: u32) -> Option<u32> {
    (name.group.is_some() && !spec.is_per_host()).then_some(index)
}

impl State {
    pub fn volumes(&self) -> &Volumes {
        &self.volumes
    }

    /// The folder of each claimed volume that an attempt mounts, or none where its host is to make
    /// one. An attempt that was placed away from its data fails, and is then placed anew.
    pub fn folders_for(
        &self,
        attempt: &Attempt,
    ) -> Result<Vec<(Name, Option<VolumeFolder>)>, Halt> {
        let Some(spec) = self.spec_of_attempt(attempt) else { return Ok(Vec::new()) };
        let folder = |name: VolumeName| {
            let index = index_for(spec, &name, attempt.index);
            if let Some(found) = self.volumes.mounted(&name, index, &attempt.host) {
                return Ok((name.volume, Some(found.folder.clone())));
            }
            if let Some(other) = index.and_then(|_| self.volumes.for_instance(&name, index).next())
            {
                return Err(Halt::Failed(format!("{name} is on host {}", other.host)));
            }
            if !self.volumes.has_room_on(&attempt.host) {
                return Err(Halt::Waiting(format!(
                    "the host has {MAX_VOLUMES_PER_HOST}; delete some"
                )));
            }
            // A submission was checked too, but against a log that may not have known all.
            let problem = self.displacement(spec, |new| *new == name);
            problem.map_or(Ok((name.volume, None)), |why| Err(Halt::Waiting(why)))
        };
        VolumeName::of_group(spec, &attempt.group).into_iter().map(folder).collect()
    }

    fn spec_of_attempt(&self, attempt: &Attempt) -> Option<&JobSpec> {
        Some(&self.job(&attempt.job)?.version(attempt.version)?.spec)
    }

    /// The names under which a job has data.
    pub fn volumes_with_data(&self, job: &JobKey) -> BTreeSet<VolumeName> {
        let implied = self.job(job).filter(|_| self.format < FormatVersion::SECOND);
        let implied = implied.into_iter().flat_map(|job| self.implied_volumes(job));
        self.volumes.names_of(job).cloned().chain(implied.map(|it| it.label().name)).collect()
    }

    /// Those that the spec mounts, that have no data, and that nobody has created.
    pub fn new_volumes(&self, spec: &JobSpec, with_data: &BTreeSet<VolumeName>) -> Vec<VolumeName> {
        let is_new = |name: &VolumeName| {
            !self.volumes.created.contains_key(name)
                && !with_data.iter().any(|own| own.answers_to(name))
        };
        VolumeName::of_job(spec).into_iter().filter(is_new).collect()
    }

    /// Says so if one of the `chosen` volumes would start empty while the job's data lies unused.
    pub fn displacement(
        &self,
        spec: &JobSpec,
        chosen: impl Fn(&VolumeName) -> bool,
    ) -> Option<String> {
        let (mut unused, mounted) = (self.volumes_with_data(&spec.key()), VolumeName::of_job(spec));
        let new = self.new_volumes(spec, &unused).into_iter().find(chosen)?;
        unused.retain(|own| !mounted.iter().any(|name| own.answers_to(name)));
        let old =
            unused.iter().min_by_key(|old| (old.volume != new.volume, old.group != new.group))?;
        let (from, to, within) = (old.argument(), new.argument(), new.namespace_option());
        Some(format!(
            "{new} would be a new, empty volume, while the data in {old} is left unused. To keep \
             the data, stop the job and run `orch volume rename{within} {from} {to}`. To start \
             empty, run `orch volume create{within} {to}`"
        ))
    }

    /// Whether an attempt that has not ended mounts it.
    pub fn is_mounted(&self, volume: &ClaimedVolume) -> bool {
        self.mounters(volume).next().is_some()
    }

    pub fn mounters(&self, volume: &ClaimedVolume) -> impl Iterator<Item = &Arc<Attempt>> {
        let job = &volume.label.name.job;
        let host = self.host(&volume.host).filter(|_| self.job(job).is_some());
        let on_host = host.into_iter().flat_map(|host| self.attempts_on(host));
        on_host.filter(move |attempt| attempt.job == *job).filter(move |attempt| {
            let spec = self.spec_of_attempt(attempt);
            spec.is_some_and(|spec| self.serves(volume, spec, &attempt.group, attempt.index))
        })
    }

    /// Whether a volume that the attempt may mount is to be deleted from its host.
    pub fn is_losing_a_volume(&self, attempt: &Attempt) -> bool {
        let Some(spec) = self.spec_of_attempt(attempt) else { return false };
        let on_host =
            || self.volumes.on_hosts.get(&attempt.host).into_iter().flat_map(OrdMap::values);
        VolumeName::of_group(spec, &attempt.group).iter().any(|name| {
            let index = index_for(spec, name, attempt.index);
            on_host().filter(|it| it.stage == VolumeStage::Deleting).any(|it| {
                it.label.name.answers_to(name) && index.is_none_or(|own| own == it.label.index)
            })
        })
    }

    /// Whether an instance of a job that has not finished would mount it when it next starts.
    pub fn is_wanted(&self, volume: &ClaimedVolume) -> bool {
        let job = self.job(&volume.label.name.job).filter(|job| !job.phase.is_finished());
        let Some(job) = job.filter(|job| !job.spec().is_template()) else { return false };
        let (spec, index) = (job.spec(), volume.label.index);
        spec.groups.iter().any(|(name, group)| {
            let is_its_instances = || match index_for(spec, &volume.label.name, index) {
                Some(_) => {
                    index < group.count && self.homes(job, name).of(index) == Some(&volume.host)
                }
                None => group.count > 0,
            };
            self.serves(volume, spec, name, index) && is_its_instances()
        })
    }

    fn serves(&self, volume: &ClaimedVolume, spec: &JobSpec, group: &Name, index: u32) -> bool {
        let own = &volume.label;
        index_for(spec, &own.name, index).is_none_or(|index| index == own.index)
            && VolumeName::of_group(spec, group).iter().any(|name| {
                let mounted =
                    || self.volumes.mounted(name, index_for(spec, name, index), &volume.host);
                own.name.answers_to(name) && mounted().is_some_and(|it| it.seq == volume.seq)
            })
    }

    /// The volumes that a job's latest attempts have run on, in a log of format 1, which lists none.
    pub fn implied_volumes(&self, job: &Job) -> Vec<VolumeFound> {
        let Some(claim) = self.volume_claim(&job.key) else { return Vec::new() };
        let (mut seen, mut implied) = (BTreeSet::new(), Vec::new());
        for attempt in self.attempts_of_job(job) {
            let Some(spec) = self.spec_of_attempt(attempt) else { continue };
            let tasks =
                spec.groups.get(&attempt.group).into_iter().flat_map(|it| it.tasks.values());
            let started = tasks.enumerate().filter(|(position, _)| has_run(attempt, *position));
            for mount in started.flat_map(|(_, task)| &task.files.mounts) {
                let Some(name) = VolumeName::of(spec, &attempt.group, &mount.volume) else {
                    continue;
                };
                let index = name.group.as_ref().map_or(0, |_| attempt.index);
                let folder = VolumeFolder::new(claim.id, &name, index);
                if seen.insert((&attempt.host, folder.clone())) {
                    let label = VolumeLabel { name, index, renames: 0 };
                    implied.push(VolumeFound::new(&attempt.host, &folder, label));
                }
            }
        }
        implied
    }
}

fn has_run(attempt: &Attempt, task: usize) -> bool {
    let status = &attempt.status;
    let of_task =
        status.tasks.get(task).map(|it| (it.state, it.pid.is_some() || it.exit_code.is_some()));
    let (state, has_traces) = of_task.unwrap_or((status.state, status.exit_code.is_some()));
    has_traces || matches!(state, InstanceState::Running | InstanceState::Succeeded)
}
