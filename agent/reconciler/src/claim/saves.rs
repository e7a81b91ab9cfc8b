//! Group commit: one batch is with the journal at a time, and what changes meanwhile forms the next.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{AttemptId, Millis, Timestamp};

use crate::{
    Batch,
    attempt::{Attempt, Saving},
};

const RETRY_AFTER: Millis = Millis(500);

type Attempts = BTreeMap<AttemptId, Attempt>;

#[derive(Default)]
pub(crate) struct Saves {
    pub(crate) changed: BTreeSet<AttemptId>,
    pub(crate) released: Vec<AttemptId>,
    writing: Option<Vec<AttemptId>>,
    failed: BTreeSet<AttemptId>,
    /// Set from a failed write until one succeeds.
    retry_at: Option<Timestamp>,
}

impl Saves {
    pub(crate) fn is_failing(&self) -> bool {
        self.retry_at.is_some()
    }

    pub(crate) fn next_retry(&self) -> Option<Timestamp> {
        self.retry_at.filter(|_| self.writing.is_none())
    }

    pub(crate) fn next_batch(&mut self, attempts: &mut Attempts, now: Timestamp) -> Option<Batch> {
        let retry = self.retry_at.is_some_and(|at| at <= now);
        if self.writing.is_some() || (self.changed.is_empty() && self.released.is_empty() && !retry)
        {
            return None;
        }
        self.changed.append(&mut self.failed);
        let released = std::mem::take(&mut self.released);
        let mut batch = Batch { saved: Vec::new(), released, sync: self.is_failing() };
        for id in std::mem::take(&mut self.changed) {
            if let Some(attempt) = attempts.get_mut(&id) {
                attempt.saving = Saving::Writing;
                batch.sync |= attempt.unlaunched().next().is_some();
                batch.saved.push(attempt.claim.clone());
            }
        }
        self.writing = Some(batch.saved.iter().map(|claim| claim.id()).collect());
        Some(batch)
    }

    /// Gives the attempts that the batch held.
    pub(crate) fn finish(
        &mut self,
        written: bool,
        attempts: &mut Attempts,
        now: Timestamp,
    ) -> Vec<AttemptId> {
        self.retry_at = (!written).then_some(now + RETRY_AFTER);
        let ids = self.writing.take().unwrap_or_default();
        for id in &ids {
            match attempts.get_mut(id).filter(|attempt| attempt.saving == Saving::Writing) {
                Some(attempt) if written => attempt.saving = Saving::Saved,
                Some(attempt) => {
                    attempt.save_failed();
                    self.failed.insert(*id);
                }
                None => {}
            }
        }
        ids
    }
}
