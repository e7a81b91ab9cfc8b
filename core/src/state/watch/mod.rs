pub(crate) mod apply;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::Attempt;
use crate::{
    EventFilter, InstanceState, Match, Name, Seq, State, Timestamp, WatchAction, WatchKey,
    WatchSpec, spec::Hook,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watches {
    pub(crate) by_id: OrdMap<Seq, Arc<Watch>>,
    /// The watch that each `job_scheduled` implies: attempts that have yet to run, by `seq`, with
    /// the time from which their launch deadline counts.
    pub(crate) launches: OrdMap<Seq, Timestamp>,
    /// The rest are indexes of `by_id`.
    pub(crate) ids: OrdMap<WatchKey, Seq>,
    pub(crate) listening: OrdSet<Listening>,
    pub(crate) for_leader: OrdSet<Seq>,
    pub(crate) for_delivery: OrdSet<Seq>,
}

/// An open watch, under what it listens to and one of its kinds (none for any).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Listening(pub Subject, pub Option<Name>, pub Seq);

/// The narrowest part of a filter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Subject {
    Job(Name, Name),
    Host(Name),
    Namespace(Name),
    Anything,
}

impl Subject {
    pub(crate) fn of(filter: &EventFilter) -> Self {
        match (filter.namespace.clone(), filter.job.clone(), filter.host.clone()) {
            (Some(namespace), Some(job), _) => Subject::Job(namespace, job),
            (_, _, Some(host)) => Subject::Host(host),
            (Some(namespace), ..) => Subject::Namespace(namespace),
            _ => Subject::Anything,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub id: Seq,
    pub key: WatchKey,
    pub spec: Arc<WatchSpec>,
    pub stage: WatchStage,
    pub deadline: Option<Timestamp>,
    /// What it has yet to act on, by `seq`.
    pub outbox: OrdMap<Seq, Match>,
    pub backlog: u32,
    /// Matches that found the outbox full, and are not yet logged.
    pub missed: u64,
    /// Of the last action.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WatchStage {
    Open,
    /// By this event. It can no longer expire, and `watch_done` is to follow.
    Matched(Seq),
    Done,
    /// With this event.
    Expired(Seq),
}

impl Watch {
    /// The oldest entry of the outbox, and what to do about it.
    pub fn next_action(&self) -> Option<(&Match, &WatchAction)> {
        let (seq, matched) = self.outbox.get_min()?;
        let is_expiry = self.stage == WatchStage::Expired(*seq);
        let action = if is_expiry { &self.spec.on_expiry } else { &self.spec.on_match };
        Some((matched, action.as_ref()?))
    }
}

impl Watches {
    pub fn get(&self, id: Seq) -> Option<&Arc<Watch>> {
        self.by_id.get(&id)
    }

    pub fn named(&self, key: &WatchKey) -> Option<&Arc<Watch>> {
        self.get(*self.ids.get(key)?)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Watch>> {
        self.by_id.values()
    }

    /// One that is to be logged as done, or has a job to dispatch.
    pub fn next_for_leader(&self) -> Option<&Arc<Watch>> {
        self.get(*self.for_leader.get_min()?)
    }

    /// Those whose next action is a webhook.
    pub fn for_delivery(&self) -> impl Iterator<Item = &Arc<Watch>> {
        self.for_delivery.iter().map(|id| &self.by_id[id])
    }

    /// The `seq` of each attempt that has yet to run.
    pub fn launches(&self) -> impl Iterator<Item = Seq> {
        self.launches.keys().copied()
    }
}

impl State {
    /// An attempt that has yet to run, and since when it has been expected to. None while it is
    /// held, or a prestart task of it is at work.
    pub fn awaited_launch(&self, attempt: Seq) -> Option<(&Arc<Attempt>, Timestamp)> {
        let (since, attempt) = (self.watches.launches.get(&attempt)?, self.attempts.get(&attempt)?);
        (!self.is_excused(attempt)).then_some((attempt, *since))
    }

    pub(crate) fn is_excused(&self, attempt: &Attempt) -> bool {
        let version = self.job(&attempt.job).and_then(|job| job.version(attempt.version));
        version.and_then(|version| version.spec.groups.get(&attempt.group)).is_some_and(|group| {
            group.hold
                || group.tasks.values().zip(&attempt.status.tasks).any(|(task, status)| {
                    task.role.hook == Some(Hook::Prestart)
                        && !task.role.sidecar
                        && status.state == InstanceState::Running
                })
        })
    }

    pub fn watches(&self) -> &Watches {
        &self.watches
    }

    pub fn runs(&self) -> &super::Runs {
        &self.runs
    }
}
