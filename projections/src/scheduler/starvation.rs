//! Keeps a stream of small jobs from starving a large one.
//!
//! The first job in line that would fit once batch work has ended gets a reservation on the hosts
//! closest to that. Only one job has one at a time, so two gangs cannot each hold half. Small jobs
//! backfill whatever is not reserved.

use std::{cmp::Reverse, collections::BTreeMap};

use orch_core::{JobKey, Millis, Score, Seq, Timestamp, spec::JobKind, state::Job};

use super::{
    hosts::HostIndex,
    planned::Planned,
    shares::{Allowance, dominant_share},
    trial::Trial,
    wants::Wants,
};

/// After this long without a placement, a job's reservation binds jobs of lower priority.
const BINDS_LOWER_AFTER: Millis = Millis::seconds(5);
/// And after this long, those of its own.
const BINDS_EQUAL_AFTER: Millis = Millis::seconds(30);

type Place = (Reverse<u8>, Seq);

/// The jobs that wait for room, by priority and age, each with the time it was last served.
#[derive(Default)]
pub(super) struct Starving {
    line: BTreeMap<Place, (JobKey, Timestamp)>,
    places: BTreeMap<JobKey, Place>,
}

impl Starving {
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub(super) fn add(&mut self, job: &Job, now: Timestamp) {
        let since = self.remove(&job.key).unwrap_or(now);
        let place = (Reverse(job.spec().scheduling.priority), job.id);
        self.line.insert(place, (job.key.clone(), since));
        self.places.insert(job.key.clone(), place);
    }

    pub(super) fn remove(&mut self, job: &JobKey) -> Option<Timestamp> {
        self.line.remove(&self.places.remove(job)?).map(|(_, since)| since)
    }

    /// Those that have waited long enough, each with the highest priority that it binds.
    pub(super) fn overdue(&self, now: Timestamp) -> impl Iterator<Item = (&JobKey, u8)> {
        self.line.iter().filter_map(move |((Reverse(priority), _), (job, since))| {
            match now.since(*since) {
                waited if waited >= BINDS_EQUAL_AFTER => Some((job, *priority)),
                waited if waited >= BINDS_LOWER_AFTER => Some((job, priority - 1)),
                _ => None,
            }
        })
    }
}

/// Where one instance, or what the gang lacks, would go if the batch work there had ended.
pub(super) fn room_to_reserve<'a>(
    mut trial: Trial<'a>,
    hosts: &'a HostIndex,
    wants: &Wants<'a>,
    allowance: &Allowance,
) -> Option<BTreeMap<u32, Planned>> {
    let is_system = trial.job.spec().kind == JobKind::System;
    let is_usable = wants.fill(&mut trial, 1, |trial, need, want, count| {
        let goal = trial.picks.len()
            + count.min(allowance.instances_after(&trial.taken, &need.load)) as usize;
        let members = hosts
            .pool(&need.group.rules)
            .members()
            .filter(|ordinal| !is_system || want.indexes.contains(ordinal));
        let mut members: Vec<_> = members.filter_map(|ordinal| hosts.get(ordinal)).collect();
        members.sort_by_cached_key(|host| {
            let mut lacking = need.load.clone();
            lacking.remove(&host.free(), 1);
            (dominant_share(&lacking, &need.load), &host.name)
        });
        for host in members {
            if trial.picks.len() == goal {
                break;
            }
            let planned = trial.planned.entry(host.ordinal).or_default();
            planned.freed = host.promised.clone();
            planned.freed.remove(&host.lasting, 1);
            while trial.picks.len() < goal && trial.check(need, host).is_ok() {
                trial.place(need, host, Score::default());
            }
        }
    });
    is_usable.then_some(trial.planned)
}
