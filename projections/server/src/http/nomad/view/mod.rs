//! orch's state in the shapes of Nomad's API. Nothing here is stored.
//!
//! | Nomad | orch |
//! |---|---|
//! | An index | The number of events up to and with the one in question |
//! | A job's version | One less than orch's |
//! | An allocation | An attempt |
//! | An evaluation | An event about a job, with what has come of it |
//! | A deployment | A version's rollout, or else how its instances came up |

pub(super) mod allocation;
pub(super) mod deployment;
pub(super) mod evaluation;
pub(super) mod job;
pub(super) mod node;
mod startup;
mod task;

use std::sync::Arc;

use orch_core::{
    JobKey, Name, Refusal, Seq, State, Timestamp,
    model::uuid,
    state::{Job, TokenAction},
};

use super::{call::not_found, form::NANOS_PER_MILLI};
use crate::{
    http::access::{Callers, Identity, Needs, Scope},
    runtime::{clock, node::Node},
};

/// Go's zero time.
const NEVER: &str = "0001-01-01T00:00:00Z";

/// Who looks, and where.
pub(crate) struct Viewer {
    pub node: Arc<Node>,
    pub identity: Identity,
    /// Of lists. None for all.
    pub namespace: Option<Name>,
    /// It looks at a state of the past, as of that state's own time.
    pub is_replaying: bool,
    reaches: Box<dyn Fn(&JobKey) -> bool + Send + Sync>,
}

impl Viewer {
    pub(super) fn new(node: Arc<Node>, identity: Identity, namespace: Option<Name>) -> Self {
        let reaches = Box::new(identity.sight(identity.namespace().cloned()));
        Viewer { node, identity, namespace, is_replaying: false, reaches }
    }

    /// An ID leads to its job in any namespace that the token reaches.
    pub(super) fn reaches(&self, job: &JobKey) -> bool {
        (self.reaches)(job)
    }

    pub(super) fn lists(&self, job: &JobKey) -> bool {
        self.reaches(job) && self.namespace.as_ref().is_none_or(|only| *only == job.namespace)
    }

    /// With those that are being purged.
    pub(super) fn jobs<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Job> {
        let all = state.jobs_in(self.namespace.as_ref());
        all.map(AsRef::as_ref).filter(|job| self.reaches(&job.key))
    }

    /// To Nomad's clients, a job is gone as soon as it is purged.
    pub(super) fn job<'a>(&self, state: &'a State, key: &JobKey) -> Result<&'a Job, Refusal> {
        let found = state.job(key).filter(|job| !job.purge && self.reaches(key));
        found.map(AsRef::as_ref).ok_or_else(|| not_found("job"))
    }

    /// Whoever may submit a job could have it print its values.
    pub(super) fn sees_sources(&self) -> bool {
        self.identity.is_among(Callers::Deployers)
            && self.may(Some(TokenAction::Submit), Scope::OwnJobs)
    }

    /// Whether the token's narrowing leaves it this.
    pub(super) fn may(&self, action: Option<TokenAction>, scope: Scope) -> bool {
        self.identity.check_needs(Needs { action, scope }, None).is_ok()
    }

    fn now(&self, state: &State) -> Timestamp {
        if self.is_replaying { state.time() } else { clock::now_in(state) }
    }
}

pub(super) fn index(seq: Seq) -> u64 {
    seq + 1
}

pub(super) fn nanos(time: Timestamp) -> u64 {
    time.0.saturating_mul(NANOS_PER_MILLI).min(i64::MAX as u64)
}

pub(super) fn date(time: Option<Timestamp>) -> String {
    time.map_or(NEVER.into(), |it| it.to_string())
}

/// What an event can stand for, beside an allocation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Derived {
    Evaluation = 1,
    /// The evaluation of a request that changed nothing.
    Recheck,
    /// The evaluation that waits for room.
    Blocked,
    Deployment,
}

impl Derived {
    /// Keeps apart the starts of the IDs that one event has.
    fn offset(self) -> Seq {
        self as Seq * (1 << 29)
    }

    pub(super) fn id(self, seq: Seq) -> String {
        uuid::of_event(seq + self.offset(), self as u32)
    }

    pub(super) fn of(id: &str) -> Option<(Derived, Seq)> {
        use Derived::*;
        let (seq, tag) = uuid::event_of(id)?;
        let all = [Evaluation, Recheck, Blocked, Deployment];
        let kind = all.into_iter().find(|it| *it as u32 == tag)?;
        Some((kind, seq.checked_sub(kind.offset())?))
    }
}
