//! Places instances where they can have their named volumes, and where their sticky disks are.

use std::collections::BTreeMap;

use orch_core::{
    EndReason, Fact, JobKey, Name, State,
    model::named_volume::*,
    spec::{GroupSpec, StickyDisk, Volume, VolumeRequest},
    state::{Host, Job, NamedVolume},
};
use rangemap::RangeSet;

use super::{filter::Misfit, wave::MAX_WAVE};

type Booked<'a> = Vec<(&'a NamedVolume, VolumeUse)>;

/// The volumes that a job's instances are to have when they come back, by name.
#[derive(PartialEq, Eq)]
pub(super) struct KeptVolumes {
    /// It binds the jobs of this priority and below.
    pub binds_up_to: u8,
    pub uses: Vec<(Name, VolumeUse)>,
}

/// What a trial's picks would hold.
#[derive(Clone)]
pub(super) struct Bookings<'a> {
    /// The instances that are yet to be placed, of the groups to which it matters which is which.
    waiting: BTreeMap<&'a Name, (Seeker<'a>, Vec<u32>)>,
    booked: Booked<'a>,
}

/// One group of a job.
#[derive(Clone, Copy)]
pub(super) struct Seeker<'a> {
    state: &'a State,
    job: &'a Job,
    name: &'a Name,
    group: &'a GroupSpec,
}

impl<'a> Bookings<'a> {
    /// It starts with what is kept for other jobs.
    pub(super) fn new(state: &'a State, job: &Job, kept: &BTreeMap<JobKey, KeptVolumes>) -> Self {
        let (namespace, spec) = (&job.key.namespace, job.spec());
        let has_volumes = || spec.groups.values().any(|it| !it.volumes.is_empty());
        let binding = kept.iter().take_while(|_| has_volumes()).filter(|(holder, it)| {
            holder.namespace == *namespace
                && **holder != job.key
                && it.binds_up_to >= spec.scheduling.priority
        });
        let booked = binding.flat_map(|(_, it)| &it.uses).filter_map(|(name, held)| {
            Some((state.volumes().by_name(namespace, name)?.as_ref(), held.clone()))
        });
        Bookings { waiting: BTreeMap::new(), booked: booked.collect() }
    }

    /// What the job's picks would hold.
    pub(super) fn of<'b>(
        &'b self,
        job: &'b JobKey,
    ) -> impl Iterator<Item = (Name, VolumeUse)> + 'b {
        let own = self.booked.iter().filter(move |(_, held)| held.job == *job);
        own.map(|(volume, held)| (volume.key.name.clone(), held.clone()))
    }

    /// Those that the job's open offers are for count as placed.
    pub(super) fn wait_for(
        &mut self,
        state: &'a State,
        job: &'a Job,
        group: &Name,
        indexes: &RangeSet<u32>,
    ) {
        let Some(seeker) = Seeker::of(state, job, group) else { return };
        self.waiting.insert(
            seeker.name,
            (seeker, seeker.candidates(indexes.iter().flat_map(Clone::clone))),
        );
        let offers = job.offers.iter().filter_map(|id| state.offer(*id));
        for to in offers.flat_map(|offer| offer.first_choices()).filter(|to| to.group == *group) {
            let host = state.host(&to.host).into_iter();
            host.for_each(|host| (0..to.count).for_each(|_| self.place(group, host)));
        }
    }

    /// The next pick of the group is for this instance, or for one that is not known.
    pub(super) fn expect(
        &mut self,
        state: &'a State,
        job: &'a Job,
        group: &Name,
        index: Option<u32>,
    ) {
        let seeker = Seeker::of(state, job, group);
        self.waiting.extend(seeker.map(|it| (it.name, (it, Vec::from_iter(index)))));
    }

    /// It admits every host while it is not known which instances wait.
    pub(super) fn admit(&self, group: &Name, host: &Host) -> Result<(), Misfit> {
        let waiting = self.waiting.get(group).filter(|(_, indexes)| !indexes.is_empty());
        waiting.map_or(Ok(()), |(seeker, indexes)| {
            seeker.choose(indexes, host, &self.booked).map(drop)
        })
    }

    pub(super) fn place(&mut self, group: &Name, host: &Host) {
        if let Some((seeker, waiting)) = self.waiting.get_mut(group)
            && let Ok((index, uses)) = seeker.choose(waiting, host, &self.booked)
        {
            waiting.retain(|it| *it != index);
            self.booked.extend(uses);
        }
    }

    /// The host of each waiting instance's sticky disk.
    pub(super) fn disks(&self, group: &Name) -> Vec<&'a Host> {
        let Some((seeker, waiting)) = self.waiting.get(group) else { return Vec::new() };
        let hosts = waiting.iter().filter_map(|index| seeker.state.host(seeker.disk(*index)?));
        hosts.map(AsRef::as_ref).collect()
    }
}

impl<'a> Seeker<'a> {
    /// None for a group to which neither matters.
    pub(super) fn of(state: &'a State, job: &'a Job, group: &Name) -> Option<Self> {
        let (name, group) = job.spec().groups.get_key_value(group)?;
        Some(Seeker { state, job, name, group }).filter(|it| it.is_particular())
    }

    fn is_particular(self) -> bool {
        self.group.sticky_disk != StickyDisk::No
            || self.group.volumes.values().any(|volume| match volume {
                Volume::Host { name, .. } => self.volume(name).is_some(),
                other => matches!(other, Volume::Named(_)),
            })
    }

    /// The waiting instance that a place on `host` goes to.
    pub(super) fn instance_for(self, waiting: &RangeSet<u32>, host: &Host) -> Option<u32> {
        let candidates = self.candidates(waiting.iter().flat_map(Clone::clone));
        self.choose(&candidates, host, &Vec::new()).ok().map(|(index, _)| index)
    }

    fn volume(self, name: &Name) -> Option<&'a NamedVolume> {
        self.state.volumes().by_name(&self.job.key.namespace, name).map(AsRef::as_ref)
    }

    fn disk(self, index: u32) -> Option<&'a Name> {
        let holder = self.state.disk_of(&self.job.key, self.name, index);
        holder.filter(|_| self.group.sticky_disk != StickyDisk::No).map(|it| &it.host)
    }

    /// A wave of them. Those whose volumes do not exist must not keep the others out of it.
    fn candidates(self, indexes: impl Iterator<Item = u32>) -> Vec<u32> {
        let own: Vec<_> =
            self.group.volume_requests().filter(|it| it.per_instance && !it.or_declared).collect();
        let mut lacking = None;
        let exists = |index: &u32| {
            let exists = own.iter().all(|it| self.volume(&it.name_for(*index)).is_some());
            lacking = lacking.or((!exists).then_some(*index));
            exists
        };
        let mut chosen: Vec<u32> = indexes.filter(exists).take(MAX_WAVE as usize).collect();
        chosen.extend(lacking);
        chosen
    }

    fn choose(
        self,
        waiting: &[u32],
        host: &Host,
        booked: &Booked<'a>,
    ) -> Result<(u32, Booked<'a>), Misfit> {
        let requests: Vec<_> = self.group.volume_requests().collect();
        let mut order = waiting.to_vec();
        order.sort_by_key(|index| self.disk(*index).map_or(1, |at| 2 * u8::from(*at != host.name)));
        if !requests.iter().any(|it| it.per_instance) {
            order.truncate(1);
        }
        let mut first_misfit = None;
        for index in order {
            let uses = requests.iter().map(|request| {
                let found = self.book(request, index, host, booked);
                found.map_err(|why| Misfit::Volume(request.name_for(index), why))
            });
            match uses.collect::<Result<Vec<_>, _>>() {
                Ok(uses) => return Ok((index, uses.into_iter().flatten().collect())),
                Err(misfit) => drop(first_misfit.get_or_insert(misfit)),
            }
        }
        Err(first_misfit.unwrap_or(Misfit::Silent))
    }

    /// Gives the use if it could stand in another's way.
    fn book(
        self,
        request: &VolumeRequest,
        index: u32,
        host: &Host,
        booked: &Booked<'a>,
    ) -> Result<Option<(&'a NamedVolume, VolumeUse)>, String> {
        let name = request.name_for(index);
        if host.declares(request, index) {
            let is_writable = host.info.attributes[&Volume::attribute(&name)] == "rw";
            return if is_writable || request.read_only {
                Ok(None)
            } else {
                Err("it is read-only".into())
            };
        }
        let volume = self.volume(&name).ok_or("it does not exist; see `orch volume create`")?;
        if volume.status.stage != NamedStage::Ready {
            return Err(format!("it is still {}", volume.status.stage));
        }
        let wanted =
            volume.use_by(request, (self.job, self.name, self.group, index), &host.name)?;
        let is_limited = self.check_reach(volume, host, booked)?;
        if !volume.is_contested() {
            return Ok(is_limited.then_some((volume, wanted)));
        }
        for (id, held) in volume.uses().filter(|(_, held)| held.excludes(&wanted, &volume.spec)) {
            let is_live = self.state.attempt(id).is_some_and(|it| it.is_live());
            if is_live && !held.is_of(&self.job.key, self.name, index) {
                return Err(format!("{} has it on {}", held.job.name, held.host));
            } else if self.state.is_out_of_reach(held) && !volume.can_fence(held) {
                return Err(format!(
                    "the lost host {0} may still write to it; once that is off, run `orch volume \
                     detach {name} {0}`",
                    held.host
                ));
            }
        }
        match booked
            .iter()
            .find(|(it, held)| it.key == volume.key && held.excludes(&wanted, &volume.spec))
        {
            Some((_, held)) if held.job == self.job.key => {
                Err("another of the job's instances has it".into())
            }
            Some((_, held)) => Err(format!("{} has it on {}", held.job.name, held.host)),
            None => Ok(Some((volume, wanted))),
        }
    }

    /// Says whether the host can have only so many of the plugin's volumes.
    fn check_reach(
        self,
        volume: &NamedVolume,
        host: &Host,
        booked: &Booked,
    ) -> Result<bool, String> {
        let csi = match &volume.spec.storage {
            Storage::Folder { host: Some(home), .. } if *home != host.name => {
                return Err(format!("it is a folder on {home}"));
            }
            Storage::Nfs(_) if !host.info.attributes.contains_key(NFS_ATTRIBUTE) => {
                return Err("NFS takes an agent that is root, and mount.nfs".into());
            }
            Storage::Folder { .. } | Storage::Nfs(_) => return Ok(false),
            Storage::Csi(csi) => csi,
        };
        let says = |what| host.plugin_says(&csi.plugin, what);
        says(PluginAttribute::Node)
            .ok_or_else(|| format!("the node plugin {} is not ready", csi.plugin))?;
        let topology = volume.status.provisioned.as_ref().map_or(&[][..], |it| &it.topology);
        let is_in = |segments: &TextMap| {
            let says = |key| host.plugin_says(&csi.plugin, PluginAttribute::Topology(key));
            segments.iter().all(|(key, value)| says(key) == Some(value))
        };
        if !topology.is_empty() && !topology.iter().any(is_in) {
            return Err("it lies in another part of its plugin's topology".into());
        }
        let Some(most) = says(PluginAttribute::MaxVolumes).and_then(|it| it.parse::<usize>().ok())
        else {
            return Ok(false);
        };
        let is_there = |other: &NamedVolume| {
            other.key != volume.key
                && other.spec.csi().is_some_and(|it| it.plugin == csi.plugin)
                && (other.uses().any(|(_, held)| held.host == host.name)
                    || booked
                        .iter()
                        .any(|(it, held)| it.key == other.key && held.host == host.name))
        };
        match self.state.volumes().all_named().filter(|it| is_there(it)).count() < most {
            true => Ok(true),
            false => Err(format!("the plugin {} has its limit of {most} there", csi.plugin)),
        }
    }
}

/// Whether a job that waits for a named volume may now get it, or has another reason to wait.
pub(super) fn may_free_a_volume(state: &State, fact: &Fact) -> bool {
    let any = state.volumes().all_named().len() > 0;
    match fact {
        Fact::VolumeUseChanged(it) => !it.held.is_open(),
        Fact::JobStateUpdated(it) => any && it.status.reason == Some(EndReason::HostLost),
        Fact::HostJoined(_) => any,
        _ => fact.named_volume().is_some(),
    }
}

pub(super) fn has_volumes(state: &State, job: &JobKey) -> bool {
    state.job(job).is_some_and(|job| job.spec().groups.values().any(|it| !it.volumes.is_empty()))
}
