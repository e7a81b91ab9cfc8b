//! The jobs that have left the live state, by name. The table is derived from the log, and folding
//! from its oldest event rebuilds it.

use std::sync::atomic::{AtomicU64, Ordering};

use orch_api::JobDetail;
use orch_core::{Event, Fact, JobKey, Seq, State, spec::is_run_name};
use orch_log::RocksLog;
use orch_record::LogError;
use serde::{Deserialize, Serialize};

pub(crate) struct History {
    store: RocksLog,
    /// Rows that could not be written, and have not been made again.
    failures: AtomicU64,
}

/// The last job of its name to have left.
#[derive(Serialize, Deserialize)]
pub(crate) struct Departed {
    /// The state before this event is the last that has the job.
    pub left: Seq,
    pub purged: Option<Seq>,
    /// Until it is purged.
    detail: Option<JobDetail>,
}

impl History {
    pub(crate) fn new(store: RocksLog) -> Self {
        History { store, failures: 0.into() }
    }

    /// Brings the table up to date with a record. `before` is the state before it.
    pub(crate) fn note(&self, before: &State, events: &[Event]) {
        if let Err(error) = super::ended_attempts::note(&self.store, before, events) {
            tracing::warn!(
                "the list of ended attempts is out of date until the next snapshot: {error}"
            );
            self.failures.fetch_add(1, Ordering::Relaxed);
        }
        for (seq, event) in (before.next_seq()..).zip(events) {
            let (job, row) = match &event.fact {
                Fact::JobRetired(retired) => {
                    let detail =
                        before.job(&retired.job).map(|it| JobDetail::of_placed(before, it));
                    (&retired.job, Ok(Departed { left: seq, purged: None, detail }))
                }
                Fact::JobPurged(purged) => (&purged.job, self.purged(before, &purged.job, seq)),
                _ => continue,
            };
            let json = row.map(|row| serde_json::to_vec(&row).expect("a row always encodes"));
            if let Err(error) = json.and_then(|it| self.store.put_derived(&key_of(job), Some(&it)))
            {
                tracing::warn!("history is out of date for {job} until the next snapshot: {error}");
                self.failures.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    fn purged(&self, before: &State, job: &JobKey, seq: Seq) -> Result<Departed, LogError> {
        let retired = self.departed(job)?.map(|row| row.left).filter(|left| {
            *left < seq && (before.job(job).is_none() || *left >= before.next_seq())
        });
        Ok(Departed { left: retired.unwrap_or(seq), purged: Some(seq), detail: None })
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.failures() == 0
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    pub(crate) fn make_up_for(&self, failures: u64) {
        let less = |all: u64| Some(all.saturating_sub(failures));
        let _ = self.failures.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
    }

    pub(crate) fn departed(&self, job: &JobKey) -> Result<Option<Departed>, LogError> {
        Ok(self.store.derived(&key_of(job))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    /// A job that has retired, and is not purged.
    pub(crate) fn find(&self, job: &JobKey) -> Result<Option<JobDetail>, LogError> {
        Ok(self.departed(job)?.and_then(|row| row.detail))
    }

    /// The retired jobs that are due a record in the state, and have none. Once the state has had
    /// to forget some, it has no room for more.
    pub(crate) fn without_record(&self, state: &State) -> Result<Vec<JobKey>, LogError> {
        let mut jobs = Vec::new();
        if state.retired().forgotten_before == 0 {
            self.store.each_derived(|key, json| {
                let job = job_of(key).filter(|job| !state.knows(job) && !is_run_name(&job.name));
                let row = || serde_json::from_slice::<Departed>(json).ok();
                jobs.extend(job.filter(|_| row().is_some_and(|row| row.detail.is_some())));
            })?;
        }
        Ok(jobs)
    }

    /// Lets the rows of such jobs outlast the archives that are there now.
    pub(crate) fn spare_those_without_record(&self, state: &State) -> Result<(), LogError> {
        self.without_record(state)?.iter().map(key_of).try_for_each(|key| {
            let row = self.store.derived(&key)?;
            self.store.put_derived(&key, row.as_deref())
        })
    }
}

fn key_of(job: &JobKey) -> Vec<u8> {
    // No name holds a line break.
    format!("retired\n{}\n{}", job.namespace, job.name).into_bytes()
}

fn job_of(key: &[u8]) -> Option<JobKey> {
    let (namespace, name) =
        str::from_utf8(key).ok()?.strip_prefix("retired\n")?.split_once('\n')?;
    Some(JobKey { namespace: namespace.parse().ok()?, name: name.parse().ok()? })
}
