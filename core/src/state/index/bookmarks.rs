//! Where a story is in the log. An event names one cause, so following causes alone would pass over
//! a restart before an eviction, or an order before the last one.
//!
//! No decision rests on bookmarks, and the digest leaves them out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Event, Fact, JobPhase, RolloutState, Seq, State, state::apply::job_mut};

const MAX_BOOKMARKS: usize = 64;

/// The latest of some events, oldest first. Most attempts and jobs have none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmarks(Option<Arc<[Seq]>>);

impl Bookmarks {
    pub fn all(&self) -> &[Seq] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(crate) fn add(&mut self, seqs: &[Seq]) {
        let mut all = [self.all(), seqs].concat();
        all.sort_unstable();
        all.dedup();
        self.0 = Some(all[all.len().saturating_sub(MAX_BOOKMARKS)..].into());
    }
}

impl State {
    /// Bookmarks a job's orders, its restarts by policy, and its rollouts that fail.
    pub(crate) fn track_turning_point(&mut self, Event { actor, fact, .. }: &Event) {
        let is_marked = match fact {
            Fact::JobPhaseChanged(it) => actor.is_client() || it.phase == JobPhase::Restarting,
            Fact::JobRolloutChanged(it) => {
                actor.is_client() || it.rollout.state == RolloutState::Failed
            }
            Fact::JobStopRequested(_) | Fact::JobPartRestarted(_) => true,
            _ => false,
        };
        if let Some(key) = fact.job().filter(|_| is_marked)
            && let Ok(job) = job_mut(&mut self.jobs, key)
        {
            job.life.bookmarks.add(&[self.next_seq]);
        }
    }
}
