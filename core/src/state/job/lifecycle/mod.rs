pub(crate) mod apply;

use std::{collections::BTreeMap, sync::Arc};

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{
    DelayedAction, InstanceState, MoveStage, Name, RetiredResults, Rollout, RolloutState, Seq,
    Timestamp,
    spec::{GroupSpec, JobKind, WhenCutOff},
    state::{Attempt, Bookmarks, Job, JobVersion},
};

/// Where a job stands with its policies, dependencies and rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    /// Restarts by policy.
    pub retries: u32,
    /// It is stopping in order to fail.
    pub failing: bool,
    /// The jobs that it depends on were ready.
    pub released: bool,
    /// Those of them that its current version was submitted with.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub after: Vec<Name>,
    /// The groups whose count comes from `orch job scale`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub scaled: Vec<Name>,
    /// Of the groups that have a scaling policy.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub scaling: BTreeMap<Name, super::scaling::ScalingRecord>,
    /// They count as instances that have succeeded, until a restart covers them.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub retired_results: Option<Arc<RetiredResults>>,
    /// See [`Job::run_seq`]. It is 0 in a snapshot of format 1, and no decision rests on it.
    #[serde(default)]
    pub(crate) run_seq: Seq,
    /// When it last became active again. No policy acts on what happened before.
    pub resumed_seq: Seq,
    #[serde(default)]
    pub(crate) resumed_time: Timestamp,
    /// By group, and instance if it is about one.
    pub delayed: OrdMap<(Name, Option<u32>), DelayedAction>,
    /// When each of its blocked groups became so.
    pub blocked_since: BTreeMap<Name, Timestamp>,
    /// The last one.
    pub rollout: Option<Arc<RolloutRecord>>,
    /// Its orders, its restarts by policy, and its rollouts that failed.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub bookmarks: Bookmarks,
    /// By group: restarts in place, and attempts after a failed one. They only rise. No decision
    /// rests on them, and the digest leaves them out.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub restarts: BTreeMap<Name, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutRecord {
    pub rollout: Rollout,
    /// Of its last change.
    pub seq: Seq,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub seq: Seq,
    pub deadline: Timestamp,
}

/// One group's attempts in the state, without those that a restart has discarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupTally {
    pub attempts: u32,
    pub healthy: u32,
    pub succeeded: u32,
    /// In place and on other hosts, of attempts that were not evicted.
    pub restarts: u64,
    /// The last event about one of them.
    pub changed_seq: Seq,
}

impl Job {
    pub fn group_tally(&self, group: &Name) -> GroupTally {
        self.group_tallies
            .iter()
            .find(|(name, _)| name == group)
            .map(|(_, tally)| *tally)
            .unwrap_or_default()
    }

    /// How many of its instances are healthy.
    pub fn healthy(&self) -> u32 {
        self.group_tallies.iter().map(|(_, tally)| tally.healthy).sum()
    }

    /// The rollout of its current version.
    pub fn rollout(&self) -> Option<&Rollout> {
        self.life
            .rollout
            .as_ref()
            .map(|record| &record.rollout)
            .filter(|rollout| rollout.version == self.current().number)
    }

    /// A group's count, with its canaries.
    pub fn count_of(&self, group: &Name) -> u32 {
        let canaries = self
            .rollout()
            .filter(|rollout| rollout.state.is_under_way() && rollout.awaits.is_empty())
            .filter(|_| !self.spec().is_per_host())
            .and_then(|rollout| rollout.canaries.get(group));
        self.spec().groups.get(group).map_or(0, |spec| spec.count + canaries.copied().unwrap_or(0))
    }

    /// The instances of a system job that get the new version before it is promoted, in order.
    pub fn canaries_in_place(&self, group: &Name) -> &[u32] {
        let rollout = self.rollout().filter(|it| it.state.is_unpromoted() && it.awaits.is_empty());
        rollout.and_then(|it| it.canary_indexes.get(group)).map_or(&[], Vec::as_slice)
    }

    pub fn is_canary_in_place(&self, attempt: &Attempt) -> bool {
        self.canaries_in_place(&attempt.group).binary_search(&attempt.index).is_ok()
    }

    /// Whether the current version would run something else. A new count alone restarts nothing,
    /// and in a batch job nor does any change that alters no result.
    pub fn is_outdated(&self, attempt: &Attempt) -> bool {
        attempt.version != self.current().number
            && self.then_and_now(attempt.version, &attempt.group).is_none_or(
                |(old, new)| match self.spec().kind {
                    JobKind::Batch => self.outdates_batch(attempt, old, new),
                    JobKind::Service | JobKind::System => !old.runs_like(new),
                },
            )
    }

    /// Whether a group of that version runs something else than it does now.
    pub fn differs_from(&self, version: u32, group: &Name) -> bool {
        self.then_and_now(version, group).is_none_or(|(old, new)| !old.runs_like(new))
    }

    /// None if the two cannot be compared.
    fn then_and_now(&self, version: u32, group: &Name) -> Option<(&GroupSpec, &GroupSpec)> {
        let (old, new) = (&self.version(version)?.spec, self.spec());
        let is_alike = (old.unprivileged, old.kind, old.is_per_host())
            == (new.unprivileged, new.kind, new.is_per_host());
        old.groups.get(group).zip(new.groups.get(group)).filter(|_| is_alike)
    }

    /// Whether the job no longer has the attempt's instance.
    pub fn is_surplus(&self, attempt: &Attempt) -> bool {
        let Some(group) = self.spec().groups.get(&attempt.group) else { return true };
        let is_canary =
            || attempt.index < self.count_of(&attempt.group) && !self.is_outdated(attempt);
        !self.spec().is_per_host() && attempt.index >= group.count && !is_canary()
    }

    /// Whether its outdated attempts stay until a rollout comes to them.
    pub fn is_paced(&self) -> bool {
        self.rollout().is_some_and(|rollout| {
            rollout.state.is_under_way() || rollout.state == RolloutState::Failed
        })
    }

    /// The last healthy version, while the current one may not spread: while its rollout waits for
    /// other jobs, before its canaries are promoted, and after the rollout has failed. It never
    /// brings back privileges.
    pub fn standby(&self) -> Option<&JobVersion> {
        let rollout = self.rollout()?;
        let is_halted = !rollout.awaits.is_empty()
            || rollout.state.is_unpromoted()
            || rollout.state == RolloutState::Failed;
        // A job that was started afresh since then was asked for as it is.
        let is_recent = self.life.rollout.as_ref()?.seq > self.life.resumed_seq;
        let version = self.version(rollout.fallback.filter(|_| is_halted && is_recent)?)?;
        let (old, new) = (&version.spec, self.spec());
        (old.kind == new.kind && (old.unprivileged || !new.unprivileged)).then_some(version)
    }

    /// The version that the attempt's replacement would run.
    pub fn successor_of(&self, attempt: &Attempt) -> &JobVersion {
        let stays_behind = || self.is_outdated(attempt) && !self.is_canary_in_place(attempt);
        self.standby().filter(|_| stays_behind()).unwrap_or(self.current())
    }

    /// Whether, in a move at this stage, the replacement is placed while the attempt runs.
    pub fn starts_first(&self, attempt: &Attempt, stage: MoveStage) -> bool {
        let versions = [Some(self.current()), self.standby(), self.version(attempt.version)];
        let mut groups =
            versions.into_iter().flatten().filter_map(|it| it.spec.groups.get(&attempt.group));
        let next = self.successor_of(attempt).spec.groups.get(&attempt.group);
        self.spec().kind == JobKind::Service
            && match stage {
                MoveStage::Requested | MoveStage::RestartRequested => false,
                MoveStage::Updating | MoveStage::Restarting => {
                    next.is_some_and(GroupSpec::starts_first)
                        && !groups.any(GroupSpec::is_exclusive)
                }
                // On another host, it shares nothing.
                MoveStage::Rebalancing | MoveStage::Draining | MoveStage::Relocating => {
                    groups.all(|it| it.when_cut_off != WhenCutOff::Stop && !it.hands_over_data())
                }
            }
    }

    pub(crate) fn count_restarts(&mut self, group: &Name, more: u64) {
        if more > 0 {
            *self.life.restarts.entry(group.clone()).or_default() += more;
        }
    }

    /// Adds an attempt to the tallies, or takes it out of them.
    pub(crate) fn count(&mut self, attempt: &Attempt, is_added: bool) {
        if is_added {
            self.tally.add(attempt.status.state)
        } else {
            self.tally.remove(attempt.status.state)
        }
        if attempt.discarded {
            return;
        }
        let position =
            self.group_tallies.iter().position(|(name, _)| *name == attempt.group).unwrap_or_else(
                || {
                    self.group_tallies.reserve_exact(1);
                    self.group_tallies.push((attempt.group.clone(), GroupTally::default()));
                    self.group_tallies.len() - 1
                },
            );
        let tally = &mut self.group_tallies[position].1;
        let healthy = u32::from(attempt.is_healthy());
        let succeeded = u32::from(attempt.status.state == InstanceState::Succeeded);
        let restarts = if attempt.eviction.is_none() {
            attempt.restarts() + u64::from(attempt.failures)
        } else {
            0
        };
        if is_added {
            (tally.attempts, tally.healthy) = (tally.attempts + 1, tally.healthy + healthy);
            (tally.succeeded, tally.restarts) =
                (tally.succeeded + succeeded, tally.restarts + restarts);
            tally.changed_seq = attempt.updated_seq;
        } else {
            (tally.attempts, tally.healthy) = (tally.attempts - 1, tally.healthy - healthy);
            (tally.succeeded, tally.restarts) =
                (tally.succeeded - succeeded, tally.restarts - restarts);
        }
    }
}
