pub(crate) mod apply;

use std::sync::Arc;

use imbl::OrdMap;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::{
    GroupRecord, InstanceState, JobKey, JobRecord, Name, Seq,
    event::how_many_below,
    state::{Job, State},
};

/// Of succeeded instances, in one record. That many fit in a decision beside a spec.
const MAX_RANGES: usize = 10_000;

/// The records of jobs that have retired. No live job has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retired {
    pub(crate) records: OrdMap<JobKey, Arc<JobRecord>>,
    /// A job that finished before this may have lost its record.
    pub forgotten_before: Seq,
    /// What a server knew of retired jobs up to this event may be out of date.
    pub last_purge: Seq,
}

impl Retired {
    pub fn get(&self, job: &JobKey) -> Option<&Arc<JobRecord>> {
        self.records.get(job)
    }

    pub fn records(&self) -> impl ExactSizeIterator<Item = &Arc<JobRecord>> {
        self.records.values()
    }
}

impl State {
    pub fn retired(&self) -> &Retired {
        &self.retired
    }

    /// Whether the name is that of a live job, or has a record.
    pub fn knows(&self, job: &JobKey) -> bool {
        self.jobs.contains_key(job) || self.retired.records.contains_key(job)
    }

    /// The version of a live or retired job; 0 if there is none.
    pub fn version_of(&self, job: &JobKey) -> u32 {
        let live = self.job(job).map(|job| job.current().number);
        live.or_else(|| Some(self.retired.get(job)?.version)).unwrap_or(0)
    }

    /// How a job stands, in the form that stays of a finished one.
    pub fn record_of(&self, job: &Job) -> JobRecord {
        let groups = job.spec().groups.iter().map(|(name, group)| {
            let (mut indexes, mut failed) =
                (job.retired_indexes(name).cloned().unwrap_or_default(), 0);
            let attempts = self.attempts_of_group_from(job, name, 0);
            for attempt in attempts.filter(|it| !it.discarded && !job.is_outdated(it)) {
                match attempt.status.state {
                    InstanceState::Succeeded => indexes.insert(attempt.index..attempt.index + 1),
                    InstanceState::Failed => failed += u32::from(attempt.index < group.count),
                    _ => {}
                }
            }
            let succeeded = how_many_below(&indexes, group.count);
            GroupRecord { count: group.count, succeeded, failed, indexes }
        });
        JobRecord {
            version: job.current().number,
            spec_hash: job.current().spec_hash,
            kind: job.spec().kind,
            phase: job.phase,
            phase_seq: job.phase_seq,
            phase_time: job.phase_time,
            begun_seq: self.begun_seq(job),
            work_hash: job.spec().work_hash(),
            enough: job.spec().enough_successes(),
            groups: groups.collect(),
        }
    }
}

impl JobRecord {
    /// Without the indexes of very scattered successes.
    pub fn bounded(mut self) -> Self {
        if self.groups.iter().map(|group| group.indexes.len()).sum::<usize>() > MAX_RANGES {
            self.groups.iter_mut().for_each(|group| group.indexes.clear());
        }
        self
    }
}

impl Job {
    /// The group's instances that succeeded before the job retired.
    pub fn retired_indexes(&self, group: &Name) -> Option<&RangeSet<u32>> {
        self.life.retired_results.as_ref()?.groups.get(group)
    }

    pub fn has_retired_result(&self, group: &Name, index: u32) -> bool {
        self.retired_indexes(group).is_some_and(|indexes| indexes.contains(&index))
    }

    /// How many of them the group still has.
    pub fn retired_successes_of(&self, group: &Name) -> u32 {
        let indexes = self.retired_indexes(group);
        indexes.map_or(0, |indexes| how_many_below(indexes, self.count_of(group)))
    }

    pub fn retired_successes(&self) -> u32 {
        let groups = self.life.retired_results.iter().flat_map(|results| results.groups.keys());
        groups.map(|group| self.retired_successes_of(group)).sum()
    }

    /// Of one instance, or else of the whole group.
    pub(crate) fn drop_retired_results(&mut self, group: &Name, index: Option<u32>) {
        if index.is_some_and(|index| !self.has_retired_result(group, index)) {
            return;
        }
        let Some(results) = self.life.retired_results.as_mut().map(Arc::make_mut) else { return };
        if let Some(indexes) = results.groups.get_mut(group) {
            indexes.remove(index.map_or(0..u32::MAX, |index| index..index + 1));
        }
        results.groups.retain(|_, indexes| !indexes.is_empty());
        self.life.retired_results.take_if(|results| results.groups.is_empty());
    }
}
