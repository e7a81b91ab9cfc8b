use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, JobKey, JobScheduled, Name, State};

/// A job's volumes. They outlast its attempts and its retirement, and go when it is purged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeClaim {
    /// The first attempt that had any.
    pub id: AttemptId,
    /// The host of each group's instances.
    homes: OrdMap<(Name, u32), Name>,
}

impl State {
    pub fn volume_claim(&self, job: &JobKey) -> Option<&VolumeClaim> {
        self.claims.get(job)
    }

    /// The host that has an instance's volumes.
    pub fn home_of(&self, job: &JobKey, group: &Name, index: u32) -> Option<&Name> {
        self.claims.get(job)?.homes.get(&(group.clone(), index))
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
