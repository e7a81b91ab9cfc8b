//! Which host an instance goes back to, for the sake of its volumes.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::Named;
use crate::{
    AttemptId, FormatVersion, JobKey, JobScheduled, Name, Seq, State,
    model::volume::{ClaimedVolume, VolumeLabel, VolumeName, VolumeStage},
    state::Job,
};

/// Where a job that claims volumes has run. It lasts as long as the job or any of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeClaim {
    /// The first attempt that had any.
    pub id: AttemptId,
    /// The host of each group's instances.
    homes: OrdMap<(Name, u32), Name>,
}

/// Finds the homes of one group's instances.
pub struct GroupHomes<'a> {
    state: &'a State,
    job: JobKey,
    claim: Option<&'a VolumeClaim>,
    group: Name,
    /// The instances' own volumes.
    own: Vec<&'a Named>,
    /// Whether the group claims any for each instance.
    has_own: bool,
    /// The hosts that have a volume of the whole job that the group mounts.
    shared: BTreeSet<&'a Name>,
    /// Groups that have run, and that the job has no more.
    former: Vec<&'a Name>,
}

impl VolumeClaim {
    /// Each group, index and host.
    pub fn places(&self) -> impl Iterator<Item = (&Name, u32, &Name)> {
        self.homes.iter().map(|((group, index), host)| (group, *index, host))
    }

    pub fn groups(&self) -> impl Iterator<Item = &Name> {
        let first = self.homes.get_min().map(|((group, _), _)| group);
        std::iter::successors(first, |group| {
            self.homes.get_next(&((*group).clone(), u32::MAX)).map(|((next, _), _)| next)
        })
    }
}

impl<'a> GroupHomes<'a> {
    /// The host that has an instance's volumes.
    pub fn of(&self, index: u32) -> Option<&'a Name> {
        let last_of = |group: &Name| self.claim?.homes.get(&(group.clone(), index));
        let last = last_of(&self.group);
        let own = self.own.iter().flat_map(|named| named.range((index, 0)..=(index, Seq::MAX)));
        if let Some((_, own)) = own.min_by_key(|(_, it)| (Some(&it.host) != last, it.seq)) {
            return Some(&own.host);
        }
        // Its host is about to make them, and to tell of that.
        let job = self.state.job(&self.job).filter(|_| self.has_own);
        let mut attempts =
            job.into_iter().flat_map(|it| self.state.attempts_of_instance(it, &self.group, index));
        if let Some(live) = attempts.find(|it| it.is_live()) {
            return Some(&live.host);
        }
        let inherited = || self.former.iter().filter_map(|it| last_of(it));
        last.filter(|host| self.shared.contains(host) || self.may_be_unlisted(host, index))
            .or_else(|| inherited().find(|host| self.shared.contains(host)))
    }

    /// Whether the host may have data of the instance that it cannot tell of, and that nobody has
    /// given up.
    fn may_be_unlisted(&self, host: &Name, index: u32) -> bool {
        let is_given_up = |volume: &Arc<ClaimedVolume>| {
            let VolumeLabel { name, index: own, .. } = &volume.label;
            (volume.stage, &name.job) == (VolumeStage::Deleting, &self.job)
                && (name.group.is_none() || *own == index)
        };
        let listed = || self.state.volumes.on_hosts.get(host).into_iter().flat_map(OrdMap::values);
        !self.state.lists_volumes_of(host) && !listed().any(is_given_up)
    }

    /// Hosts that have the job's data, and where the log has never seen it run.
    pub fn vacant(&self) -> BTreeSet<&'a Name> {
        let mut vacant = self.shared.clone();
        let mut places = self.claim.into_iter().flat_map(VolumeClaim::places);
        while let Some((_, _, host)) = places.next().filter(|_| !vacant.is_empty()) {
            vacant.remove(host);
        }
        vacant
    }
}

impl State {
    pub fn volume_claim(&self, job: &JobKey) -> Option<&VolumeClaim> {
        self.claims.get(job)
    }

    pub fn homes(&self, job: &Job, group: &Name) -> GroupHomes<'_> {
        let (claim, spec) = (self.claims.get(&job.key), job.spec());
        let (mut own, mut shared) = (Vec::new(), BTreeSet::new());
        let names = VolumeName::of_group(spec, group);
        let has_own = names.iter().any(|name| name.group.is_some());
        for name in names {
            match name.group {
                Some(_) => own.extend(self.volumes.maps_of(&name)),
                None => shared.extend(self.volumes.named(&name).map(|it| &it.host)),
            }
        }
        let groups = claim.into_iter().flat_map(VolumeClaim::groups);
        let former = groups.filter(|it| !spec.groups.contains_key(*it)).collect();
        GroupHomes {
            state: self,
            job: job.key.clone(),
            claim,
            group: group.clone(),
            own,
            has_own,
            shared,
            former,
        }
    }

    /// False while the log, or the host's agent, is of format 1.
    fn lists_volumes_of(&self, host: &Name) -> bool {
        let host = self.host(host);
        host.is_some_and(|host| host.info.understands.min(self.format) >= FormatVersion::SECOND)
    }

    pub(crate) fn note_claim(&mut self, fact: &JobScheduled) {
        let version = self.jobs.get(&fact.job).and_then(|job| job.version(fact.version));
        let group = version.and_then(|version| version.spec.groups.get(&fact.group));
        if group.is_some_and(|group| group.claims_volumes()) {
            let new = || VolumeClaim { id: fact.attempt, homes: OrdMap::new() };
            let claim = self.claims.entry(fact.job.clone()).or_insert_with(new);
            claim.homes.insert((fact.group.clone(), fact.index), fact.host.clone());
        }
    }
}
