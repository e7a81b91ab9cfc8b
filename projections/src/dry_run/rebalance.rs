//! Finds the moves that would spread services more evenly.
//!
//! Each is tried on a fork, so the scheduler itself says where the instance would land. One counts
//! only if its group is then less uneven and nothing was preempted for it, so rebalancing again and
//! again comes to rest.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    Actor, Command, EvictionReason, Fact, HostState, JobKey, Name, Request, State,
    spec::{GroupSpec, JobKind, Spread},
    state::{Attempt, Host, Job},
};

use crate::{Settings, dry_run::fork::Fork, scheduler::filter::Filter};

/// Trials that come to nothing. Each costs a new fork, and so a pass over the state.
const MAX_SETBACKS: usize = 100;

#[derive(Clone, Debug)]
pub struct Move {
    pub attempt: Arc<Attempt>,
    pub to: Name,
}

#[derive(Clone, Debug)]
pub struct Rebalance {
    pub moves: Vec<Move>,
    /// False if a limit ended the search.
    pub is_complete: bool,
}

impl Rebalance {
    /// Leaves alone the jobs that are rolling out or moving, and instances that have volumes.
    pub fn of(
        state: &State,
        settings: &Settings,
        is_chosen: impl Fn(&JobKey) -> bool,
        limit: usize,
    ) -> Self {
        let jobs = state.jobs().filter(|job| is_chosen(&job.key) && is_at_rest(state, job));
        let groups = jobs.flat_map(|job| {
            let movable = job.spec().groups.iter().filter(|(_, group)| group.is_free_to_move());
            movable.map(move |(name, group)| (&job.key, name, group))
        });
        let (mut moves, mut setbacks) = (Vec::new(), 0);
        let (mut reached, mut fork) = (state.clone(), None);
        for (key, name, group) in groups {
            while let Some(attempt) = next_to_move(state, &reached, key, name, group) {
                if moves.len() >= limit || setbacks >= MAX_SETBACKS {
                    return Rebalance { moves, is_complete: false };
                }
                let mut trial = fork.take().unwrap_or_else(|| settled(&reached, settings));
                let Some(to) = try_move(&mut trial, &attempt, group) else {
                    setbacks += 1;
                    break;
                };
                moves.push(Move { attempt, to });
                reached = trial.state().clone();
                fork = Some(trial);
            }
        }
        Rebalance { moves, is_complete: true }
    }
}

fn is_at_rest(state: &State, job: &Job) -> bool {
    job.spec().kind == JobKind::Service
        && job.phase.is_active()
        && !job.is_paced()
        && !state.attempts_of_job(job).any(|it| it.is_live() && it.moving.is_some())
}

fn settled(state: &State, settings: &Settings) -> Fork {
    let mut fork = Fork::of(state, settings, state.time());
    fork.settle(drop);
    fork
}

/// The attempt whose leaving evens its group out most, if some host would then be a better place.
/// It must be one of the `real` state, and not a replacement that only a fork has.
fn next_to_move(
    real: &State,
    state: &State,
    key: &JobKey,
    name: &Name,
    group: &GroupSpec,
) -> Option<Arc<Attempt>> {
    let job = state.job(key).filter(|_| group.is_free_to_move())?;
    let mut layout = Layout::of(state, job, name, group);
    let movable = state.attempts_of_job(job).filter(|attempt| {
        attempt.group == *name && attempt.is_healthy() && attempt.id.seq < real.next_seq()
    });
    let (_, attempt, from) = movable
        .filter_map(|attempt| {
            let host = state.host(&attempt.host)?;
            Some((layout.change(host, -1), attempt, host))
        })
        .min_by_key(|(change, attempt, _)| (*change, attempt.index))?;
    layout.count(from, -1);
    let (filter, to_return) = (Filter::of(state, job, group), layout.change(from, 1));
    let is_better = |host: &Arc<Host>| {
        host.state == HostState::Ready
            && layout.change(host, 1) < to_return
            && filter.admits(host).is_ok()
            && attempt.load().fits_in(&host.free())
    };
    state.hosts().any(is_better).then(|| attempt.clone())
}

/// Where the instance lands, if that is a gain.
fn try_move(fork: &mut Fork, attempt: &Attempt, group: &GroupSpec) -> Option<Name> {
    let command = Command::MoveAttempts { attempts: vec![attempt.id] };
    fork.decide(Request::new(Actor::LEADER, command)).ok()?;
    let mut has_preempted = false;
    let mut see = |fact| {
        use EvictionReason::{Preempted, Reclaimed, Replaced};
        has_preempted |= matches!(fact, Fact::JobEvicted(it)
            if matches!(it.reason, Preempted | Reclaimed | Replaced));
    };
    while fork.settle(&mut see)
        && let Some(time) = fork.next_proof(&attempt.job)
    {
        fork.skip_to(time);
    }
    let state = fork.state();
    let job = state.job(&attempt.job)?;
    let new = state.attempts_of_instance(job, &attempt.group, attempt.index).last()?;
    if has_preempted || new.id == attempt.id || !new.is_healthy() {
        return None;
    }
    let (from, to) = (state.host(&attempt.host)?, state.host(&new.host)?);
    let mut layout = Layout::of(state, job, &attempt.group, group);
    layout.count(to, -1);
    (layout.change(to, 1) < layout.change(from, 1)).then(|| to.name.clone())
}

/// A group's instances, counted by the values of each spread rule and by host. Its unevenness is
/// the sum of the squared distances from the targets.
struct Layout<'a> {
    group: &'a GroupSpec,
    by_value: Vec<BTreeMap<Share<'a>, i64>>,
    by_host: BTreeMap<&'a Name, i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Share<'a> {
    Value(&'a str),
    /// All values that a rule with targets does not name.
    Others,
    /// The host lacks the attribute.
    Missing,
}

impl<'a> Share<'a> {
    fn of(spread: &Spread, host: &'a Host) -> Self {
        match host.attribute(&spread.attribute) {
            None => Share::Missing,
            Some(value) if spread.targets.is_empty() || spread.targets.contains_key(value) => {
                Share::Value(value)
            }
            Some(_) => Share::Others,
        }
    }

    /// Of the group's count. It is below 0 where even one instance is worse than any crowding.
    fn target_percent(self, spread: &Spread) -> i64 {
        match self {
            Share::Value(value) => spread.targets.get(value).map_or(0, |it| i64::from(*it)),
            Share::Others => 100 - spread.targets.values().map(|it| i64::from(*it)).sum::<i64>(),
            Share::Missing => -100,
        }
    }
}

impl<'a> Layout<'a> {
    fn of(state: &'a State, job: &Job, name: &Name, group: &'a GroupSpec) -> Self {
        let by_value = vec![BTreeMap::new(); group.rules.spreads.len()];
        let mut layout = Layout { group, by_value, by_host: BTreeMap::new() };
        let attempts = state.attempts_of_job(job).filter(|attempt| {
            attempt.group == *name && attempt.is_staying() && !attempt.superseded
        });
        attempts.filter_map(|attempt| state.host(&attempt.host)).for_each(|it| layout.count(it, 1));
        layout
    }

    fn count(&mut self, host: &'a Host, step: i64) {
        for (spread, counts) in self.group.rules.spreads.iter().zip(&mut self.by_value) {
            *counts.entry(Share::of(spread, host)).or_default() += step;
        }
        *self.by_host.entry(&host.name).or_default() += step;
    }

    /// What one instance more or less on a host adds to the unevenness: by the spread rules, which
    /// come first, and by host.
    fn change(&self, host: &'a Host, step: i64) -> (i64, i64) {
        let growth = |distance: i64, step: i64| (2 * distance + step) * step;
        let by_rule =
            self.group.rules.spreads.iter().zip(&self.by_value).map(|(spread, counts)| {
                let share = Share::of(spread, host);
                let target = share.target_percent(spread) * i64::from(self.group.count);
                let present = 100 * counts.get(&share).copied().unwrap_or(0);
                i64::from(spread.weight) * growth(present - target, 100 * step)
            });
        (by_rule.sum(), growth(self.by_host.get(&host.name).copied().unwrap_or(0), step))
    }
}
