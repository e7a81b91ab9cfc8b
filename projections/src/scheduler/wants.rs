//! How much of a job is to be placed, and how much of that must be placed together.

use std::{collections::BTreeMap, sync::LazyLock};

use orch_core::{
    Load, Name, State,
    spec::GroupSpec,
    state::{Host, Job},
};
use rangemap::RangeSet;

use super::{
    gangs::{self, Lack},
    trial::{Need, Trial},
};
use crate::scheduler::demand::{Wanted, how_many};

#[derive(Clone)]
pub(super) struct Want<'a> {
    pub group: &'a Name,
    pub indexes: &'a RangeSet<u32>,
    pub each: Load,
    /// Waiting, and in no open offer.
    pub count: u32,
    /// How many of those the group lacks for its own minimum.
    pub required: u32,
    /// Its group waits for others of the gang, so it needs room and no offer.
    pub is_held: bool,
}

#[derive(Clone)]
pub(super) struct Wants<'a> {
    /// Largest instances first: they have the fewest places to go.
    pub groups: Vec<Want<'a>>,
    /// How many the gang lacks. Instances that run, have finished or are on offer count towards it.
    pub required: u32,
    /// False if the gang also lacks instances that are to run another version.
    pub can_be_met: bool,
}

impl Want<'_> {
    /// A system job has one instance for each host.
    pub(super) fn may_go_on(&self, trial: &Trial, need: &Need, host: &Host) -> bool {
        !trial.job.spec().is_per_host()
            || (self.indexes.contains(&host.ordinal) && trial.neighbours(need, host) == 0)
    }
}

impl<'a> Wants<'a> {
    pub(super) fn of(state: &State, job: &Job, wanted: &'a Wanted, lack: &Lack) -> Self {
        let mut offered: BTreeMap<&Name, u32> = BTreeMap::new();
        for invitation in job
            .offers
            .iter()
            .filter_map(|id| state.offer(*id))
            .flat_map(|offer| offer.first_choices())
        {
            *offered.entry(&invitation.group).or_default() += invitation.count;
        }
        let want = |(name, indexes): (&'a Name, &'a RangeSet<u32>)| {
            let each = job.spec().groups.get(name)?.load();
            let on_offer = offered.get(name).copied().unwrap_or(0);
            let count = how_many(indexes).checked_sub(on_offer).filter(|count| *count > 0)?;
            let required = lack.groups.get(name).map_or(0, |it| it.saturating_sub(on_offer));
            Some(Want {
                group: name,
                indexes,
                each,
                count,
                required: required.min(count),
                is_held: false,
            })
        };
        let mut groups: Vec<Want> = wanted.iter().filter_map(want).collect();
        if let most @ 1.. = job.spec().scheduling.max_parallel {
            let mut left = most.saturating_sub(job.tally.live() + offered.values().sum::<u32>());
            groups.retain_mut(|want| {
                want.count = want.count.min(left);
                left -= want.count;
                want.count > 0
            });
        }
        groups.sort_by(|a, b| b.each.cmp(&a.each));
        let of_groups = groups.iter().map(|want| want.required).sum();
        let required = lack.total.saturating_sub(offered.values().sum()).max(of_groups);
        Wants { groups, required, can_be_met: lack.is_covered_by(wanted) }
    }

    /// A gang starts only if the members that start later have room too.
    pub(super) fn with_held(mut self, state: &State, job: &'a Job) -> Self {
        static NONE: LazyLock<RangeSet<u32>> = LazyLock::new(RangeSet::new);
        if job.spec().gang_size() == 0 || !job.load.is_zero() || self.groups.is_empty() {
            return self;
        }
        for (group, count) in gangs::held_members(state, job) {
            let each = job.spec().groups[group].load();
            self.groups.push(Want {
                group,
                indexes: &NONE,
                each,
                count,
                required: count,
                is_held: true,
            });
            self.required = self.required.max(1) + count;
        }
        self.groups.sort_by(|a, b| b.each.cmp(&a.each));
        self
    }

    /// One group, with as many as the gang cannot do without.
    pub(super) fn only(&self, want: &Want<'a>) -> Self {
        let others: u32 =
            self.groups.iter().filter(|it| it.group != want.group).map(|it| it.count).sum();
        let required = want.required.max(self.required.saturating_sub(others));
        Wants { groups: vec![Want { required, ..want.clone() }], required, ..*self }
    }

    /// As if no instance needed another.
    pub(super) fn without_gang(&self) -> Self {
        Wants { required: 0, ..self.clone() }
    }

    pub(super) fn indexes(&self) -> impl Iterator<Item = (&'a Name, &'a RangeSet<u32>)> {
        self.groups.iter().map(|want| (want.group, want.indexes))
    }

    pub(super) fn load(&self) -> Load {
        let mut load = Load::default();
        self.groups.iter().for_each(|want| load.add(&want.each, want.count));
        load
    }

    /// The least that is of use: what the gang lacks, or one instance.
    pub(super) fn least_load(&self) -> Load {
        let of_groups: u32 = self.groups.iter().map(|want| want.required).sum();
        let (mut load, mut left) = (Load::default(), self.required.max(1) - of_groups);
        for want in self.groups.iter().rev() {
            let more = left.min(want.count.saturating_sub(want.required));
            load.add(&want.each, want.required + more);
            left -= more;
        }
        load
    }

    /// Whether this many of each group make up what the gang lacks.
    pub(super) fn is_met_by(&self, placed: impl Fn(&Name) -> u32) -> bool {
        self.can_be_met
            && self.groups.iter().all(|want| placed(want.group) >= want.required)
            && self.groups.iter().map(|want| placed(want.group)).sum::<u32>() >= self.required
    }

    /// Places up to `most` instances, or what the gang lacks if that is more, through `place`, which
    /// is given how many to try. True if that gives something that can be used.
    pub(super) fn fill(
        &self,
        trial: &mut Trial<'a>,
        most: u32,
        mut place: impl FnMut(&mut Trial<'a>, &mut Need<'a>, &Want<'a>, u32),
    ) -> bool {
        let most = most.max(self.required);
        for minimums in [true, false] {
            for want in &self.groups {
                let count = match minimums {
                    true => want.required,
                    false => (want.count - trial.picks_of(want.group))
                        .min(most - trial.picks.len() as u32),
                };
                if let Some(mut need) = (count > 0).then(|| trial.need(want.group)).flatten() {
                    place(trial, &mut need, want, count);
                }
            }
        }
        !trial.picks.is_empty() && self.is_met_by(|group| trial.picks_of(group))
    }

    /// Whether where one member of the gang goes can decide if the rest fit.
    pub(super) fn order_matters(&self, job: &Job) -> bool {
        let is_tangled = |group: &GroupSpec| group.rules.distinct.len() > 1;
        self.can_be_met
            && self.required > 1
            && (self.groups.len() > 1 || job.spec().groups.values().any(is_tangled))
    }

    /// More of a gang may fit if the small ones go first.
    pub(super) fn smallest_first(&self) -> Self {
        Wants { groups: self.groups.iter().rev().cloned().collect(), ..*self }
    }
}
