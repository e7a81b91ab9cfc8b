//! Retired jobs, by name. The table is derived from the log, and folding from 0 rebuilds it.

use std::sync::atomic::{AtomicBool, Ordering};

use orch_client::api::JobDetail;
use orch_core::{Event, Fact, JobKey, State};
use orch_log::{LogError, RocksLog};

pub(crate) struct History {
    store: RocksLog,
    complete: AtomicBool,
}

impl History {
    pub(crate) fn new(store: RocksLog) -> Self {
        History { store, complete: AtomicBool::new(true) }
    }

    /// Brings the table up to date with a record. `before` is the state before it.
    pub(crate) fn note(&self, before: &State, events: &[Event]) {
        for event in events {
            let (job, detail) = match &event.fact {
                Fact::JobRetired(retired) => (&retired.job, before.job(&retired.job)),
                Fact::JobPurged(purged) => (&purged.job, None),
                _ => continue,
            };
            let json =
                detail.and_then(|job| serde_json::to_vec(&JobDetail::of_placed(before, job)).ok());
            if let Err(error) = self.store.put_derived(&key_of(job), json.as_deref()) {
                tracing::warn!("history is out of date for {job} until the next start: {error}");
                self.complete.store(false, Ordering::Relaxed);
            }
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.complete.load(Ordering::Relaxed)
    }

    pub(crate) fn find(&self, job: &JobKey) -> Result<Option<JobDetail>, LogError> {
        Ok(self.store.derived(&key_of(job))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }
}

fn key_of(job: &JobKey) -> Vec<u8> {
    // No name holds a line break.
    format!("retired\n{}\n{}", job.namespace, job.name).into_bytes()
}
