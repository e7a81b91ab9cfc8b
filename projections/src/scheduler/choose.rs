//! Picks the best hosts for a group's instances, one instance at a time.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use orch_core::{InstanceState, JobKey, Name, Score, state::Host};

use super::{
    gpus::ranking::Estimator,
    hosts::HostIndex,
    policy::Placement,
    pool::Traits,
    score,
    trial::{Need, Pick, Trial},
};
use crate::scheduler::filter::replaces;

/// How many of a bucket's tightest hosts are compared, not counting those with a mark against them.
const COMPARED: usize = 16;
/// Hosts with GPUs come in the order of an estimate of their score, so fewer will do.
const COMPARED_WITH_GPUS: usize = 3;
/// Buckets that are searched that far. More than these share the effort.
const FULL_LANES: usize = 4;
/// Buckets that are compared before the first pick. Each pick opens one more.
const OPEN_LANES: usize = 16;
/// How many with a mark against them are passed in search of those.
const PASSED: usize = 1024;
/// Waiting instances whose last host is looked up, to avoid it if they failed there.
pub(super) const RECALLED_INSTANCES: usize = 16;

/// The hosts of one bucket that have been scored, best last, and the source of more.
struct Lane<'a> {
    traits: &'a Traits,
    source: Box<dyn Iterator<Item = &'a Host> + 'a>,
    scored: BTreeMap<(i16, Reverse<&'a Name>), (&'a Host, Score)>,
    unmarked: usize,
}

pub(super) struct Chooser<'a> {
    lanes: Vec<Lane<'a>>,
    /// The most promising first.
    unopened: Box<dyn Iterator<Item = Lane<'a>> + 'a>,
    /// In each lane.
    compared: usize,
    failed_on: BTreeSet<&'a Name>,
}

impl<'a> Chooser<'a> {
    /// `indexes` are the first of the waiting instances.
    pub(super) fn new(
        trial: &Trial<'a>,
        need: &Need<'a>,
        hosts: &'a HostIndex,
        indexes: &[u32],
    ) -> Self {
        let Some(target) = trial.job.spec().scheduling.run_with.first() else {
            if let Some(domain) = &trial.domain {
                return Chooser::among(trial, need, hosts, domain.hosts.clone(), indexes);
            }
            let resources = need.load.resources;
            let buckets = hosts.pool(&need.group.rules).buckets();
            let kinds: Vec<&Traits> = buckets.iter().map(|bucket| &bucket.traits).collect();
            let mut ranked: Vec<_> = buckets.iter().zip(score::spreads(need, &kinds)).collect();
            ranked.sort_by_key(|(bucket, spread)| Reverse(score::promise(&bucket.traits, *spread)));
            ranked.retain(|(bucket, _)| bucket.traits.has_gpus || need.gpus.is_empty());
            let estimator = Estimator::new(trial, need);
            let placement = trial.barriers.policy.placement;
            let lanes = ranked.into_iter().map(move |(bucket, _)| {
                let roomy: Box<dyn Iterator<Item = u32>> = match placement {
                    Placement::Pack if bucket.traits.has_gpus => {
                        Box::new(hosts.gpus.rank(&estimator, bucket))
                    }
                    Placement::Pack => Box::new(bucket.with_room_for(resources)),
                    Placement::Spread => Box::new(bucket.roomiest_for(resources)),
                };
                Lane::new(&bucket.traits, roomy.filter_map(|ordinal| hosts.get(ordinal)))
            });
            let mut chooser = Chooser::of_lanes(trial, need, Vec::new(), indexes);
            chooser.compared = (COMPARED * FULL_LANES / buckets.len().max(1)).clamp(1, COMPARED);
            chooser.unopened = Box::new(lanes);
            return chooser;
        };
        let target = JobKey { namespace: trial.job.key.namespace.clone(), name: target.clone() };
        let present =
            trial.state.job(&target).into_iter().flat_map(|target| trial.state.presences(target));
        Chooser::among(trial, need, hosts, present.map(|(_, host, _)| host).collect(), indexes)
    }

    /// Only the hosts of the jobs that this one replaces.
    pub(super) fn among_replaced(
        trial: &Trial<'a>,
        need: &Need<'a>,
        hosts: &'a HostIndex,
        indexes: &[u32],
    ) -> Self {
        let replaced = trial.state.jobs().filter(|other| replaces(trial.job, other));
        let names =
            replaced.flat_map(|other| trial.state.presences(other)).map(|(_, host, _)| host);
        Chooser::among(trial, need, hosts, names.collect(), indexes)
    }

    fn among(
        trial: &Trial<'a>,
        need: &Need<'a>,
        hosts: &'a HostIndex,
        names: BTreeSet<&Name>,
        indexes: &[u32],
    ) -> Self {
        let pool = hosts.pool(&need.group.rules);
        let hosts = names.into_iter().filter_map(|name| trial.state.host(name));
        let lanes = hosts.filter_map(|host| {
            Some(Lane::new(pool.traits_of(host)?, std::iter::once(host.as_ref())))
        });
        Chooser::of_lanes(trial, need, lanes.collect(), indexes)
    }

    fn of_lanes(trial: &Trial<'a>, need: &Need<'a>, lanes: Vec<Lane<'a>>, indexes: &[u32]) -> Self {
        let last = indexes.iter().filter_map(|index| {
            trial.state.attempts_of_instance(trial.job, need.name, *index).last()
        });
        let failed = last.filter(|attempt| attempt.status.state == InstanceState::Failed);
        let failed_on = failed.map(|attempt| &attempt.host).collect();
        Chooser { lanes, unopened: Box::new(std::iter::empty()), compared: COMPARED, failed_on }
    }

    /// Places one instance on the best host, if any fits.
    pub(super) fn place(&mut self, trial: &mut Trial<'a>, need: &mut Need<'a>) -> bool {
        let Some((lane, pick)) = self.take_best(trial, need) else { return false };
        trial.place(need, pick.host, pick.score);
        self.lanes[lane].consider(trial, need, pick.host, &self.failed_on);
        true
    }

    /// The next best host, which is not given again.
    pub(super) fn runner_up(&mut self, trial: &Trial<'a>, need: &Need<'a>) -> Option<Pick<'a>> {
        self.take_best(trial, need).map(|(_, pick)| pick)
    }

    fn take_best(&mut self, trial: &Trial<'a>, need: &Need<'a>) -> Option<(usize, Pick<'a>)> {
        let refill = |lane: &mut Lane<'a>| lane.refill(trial, need, self.compared, &self.failed_on);
        self.lanes.retain_mut(refill);
        let opened =
            self.unopened.by_ref().filter_map(|mut lane| refill(&mut lane).then_some(lane));
        let more = OPEN_LANES.saturating_sub(self.lanes.len()).max(1);
        self.lanes.extend(opened.take(more));
        let kinds: Vec<&Traits> = self.lanes.iter().map(|lane| lane.traits).collect();
        let heads = self.lanes.iter().zip(score::spreads(need, &kinds)).enumerate().filter_map(
            |(position, (lane, spread))| {
                let (host, score) = lane.scored.values().next_back()?;
                Some((
                    position,
                    Pick {
                        group: need.name,
                        host,
                        score: score::with_spread(need, *score, spread),
                    },
                ))
            },
        );
        let (position, pick) =
            heads.max_by_key(|(_, pick)| (pick.score.total, Reverse(&pick.host.name)))?;
        self.lanes[position].pop();
        Some((position, pick))
    }
}

fn is_unmarked(score: &Score) -> bool {
    score.crowding == 0 && score.aversion == 0
}

impl<'a> Lane<'a> {
    fn new(traits: &'a Traits, source: impl Iterator<Item = &'a Host> + 'a) -> Self {
        Lane { traits, source: Box::new(source.fuse()), scored: BTreeMap::new(), unmarked: 0 }
    }

    /// Leaves a host that fits at the top. False once there is none.
    fn refill(
        &mut self,
        trial: &Trial<'a>,
        need: &Need<'a>,
        compared: usize,
        failed_on: &BTreeSet<&Name>,
    ) -> bool {
        let compared =
            if self.traits.has_gpus { compared.min(COMPARED_WITH_GPUS) } else { compared };
        loop {
            while self.unmarked < compared && self.scored.len() < COMPARED + PASSED {
                let Some(host) = self.source.next() else { break };
                self.consider(trial, need, host, failed_on);
            }
            match self.scored.values().next_back() {
                None => return false,
                // A pick on another host can use up the limit for a value that they share.
                Some((host, _))
                    if (!need.group.rules.distinct.is_empty() || need.domain.is_some())
                        && trial.check(need, host).is_err() =>
                {
                    self.pop()
                }
                Some(_) => return true,
            }
        }
    }

    fn consider(
        &mut self,
        trial: &Trial<'a>,
        need: &Need<'a>,
        host: &'a Host,
        failed_on: &BTreeSet<&Name>,
    ) {
        if trial.check(need, host).is_ok() {
            let score =
                score::of_host(trial, need, host, self.traits, failed_on.contains(&host.name));
            self.unmarked += usize::from(is_unmarked(&score));
            self.scored.insert((score.total, Reverse(&host.name)), (host, score));
        }
    }

    fn pop(&mut self) {
        if let Some((_, (_, score))) = self.scored.pop_last() {
            self.unmarked -= usize::from(is_unmarked(&score));
        }
    }
}
