//! Each job's attempts that have ended, which the live state forgets once they are replaced. The
//! table is derived from the log, and a row lasts as long as the record that it comes from.
//!
//! A row has what ended in one record, and names the job's row before it. The job's own key names
//! its newest row.

use std::collections::BTreeMap;

use orch_api::AttemptSummary;
use orch_core::{Event, Fact, JobKey, JobStateUpdated, Seq, State};
use orch_log::RocksLog;
use orch_record::LogError;
use serde::{Deserialize, Serialize};

/// Stored without the names of fields, so a new field goes last and has a default.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    /// That of its last end. All its attempts were placed before.
    pub seq: Seq,
    older: Option<Seq>,
    pub attempts: Vec<AttemptSummary>,
}

/// Brings the table up to date with a record. `before` is the state before it.
pub(crate) fn note(store: &RocksLog, before: &State, events: &[Event]) -> Result<(), LogError> {
    let mut rows = BTreeMap::<&JobKey, Row>::new();
    let mut after = None;
    for (seq, event) in (before.next_seq()..).zip(events) {
        match &event.fact {
            Fact::JobStateUpdated(ended) if ended.status.state.has_ended() => {
                // Only after a restore does an attempt end in the record that places it.
                let summary = summary_in(before, ended).or_else(|| {
                    summary_in(after.get_or_insert_with(|| folded(before, events)), ended)
                });
                let new = || Row { seq, older: None, attempts: Vec::new() };
                let row = rows.entry(&ended.job).or_insert_with(new);
                row.seq = seq;
                row.attempts.extend(summary);
            }
            Fact::JobPurged(purged) => {
                rows.remove(&purged.job);
                store.put_derived(&key_of(&purged.job, None), None)?;
            }
            _ => {}
        }
    }
    for (job, mut row) in rows {
        row.older = newest(store, job)?;
        // A fold from a snapshot passes records again, and then links the later ones anew.
        while let Some(later) = row.older.filter(|seq| *seq >= before.next_seq()) {
            row.older = read(store, job, later)?.and_then(|it| it.older);
        }
        let bytes = rmp_serde::to_vec(&row).expect("a row always encodes");
        store.put_derived(&key_of(job, Some(row.seq)), Some(&bytes))?;
        store.put_derived(&key_of(job, None), Some(&row.seq.to_be_bytes()))?;
    }
    Ok(())
}

/// A job's rows, newest first.
pub(crate) fn rows(store: &RocksLog, job: &JobKey) -> impl Iterator<Item = Result<Row, LogError>> {
    let row_at = move |seq: Option<Seq>| read(store, job, seq?).transpose();
    let first = newest(store, job).map_or_else(|error| Some(Err(error)), row_at);
    std::iter::successors(first, move |row| row_at(row.as_ref().ok()?.older))
}

fn summary_in(state: &State, ended: &JobStateUpdated) -> Option<AttemptSummary> {
    Some(AttemptSummary::of(state.job(&ended.job)?, state.attempt(ended.attempt)?, &ended.status))
}

fn folded(before: &State, events: &[Event]) -> State {
    let mut state = before.clone();
    let _they_are_committed = events.iter().try_for_each(|it| state.apply(before.time(), it));
    state
}

fn newest(store: &RocksLog, job: &JobKey) -> Result<Option<Seq>, LogError> {
    let bytes = store.derived(&key_of(job, None))?;
    Ok(bytes.and_then(|it| it.try_into().ok()).map(Seq::from_be_bytes))
}

fn read(store: &RocksLog, job: &JobKey, seq: Seq) -> Result<Option<Row>, LogError> {
    Ok(store.derived(&key_of(job, Some(seq)))?.and_then(|it| rmp_serde::from_slice(&it).ok()))
}

fn key_of(job: &JobKey, row: Option<Seq>) -> Vec<u8> {
    // No name holds a line break.
    let row = row.map_or(String::new(), |seq| seq.to_string());
    format!("ended\n{}\n{}\n{row}", job.namespace, job.name).into_bytes()
}
