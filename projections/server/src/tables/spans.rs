//! When each attempt ran, with what it reserved and used. Those that end in one transaction are
//! packed into one row, so that a report reads millions in a moment and cuts each at its own edges.

use std::borrow::Cow;

use orch_core::{Seq, Timestamp};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::Failure;

/// What attempts have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Owner<'a> {
    #[serde(borrow)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub job: Cow<'a, str>,
    /// Empty unless the job is a run of one.
    #[serde(borrow)]
    pub template: Cow<'a, str>,
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub queue: Cow<'a, str>,
    /// Empty if it is not known.
    #[serde(borrow)]
    pub user: Cow<'a, str>,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub gpu_millis: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Span {
    pub started: Timestamp,
    pub ended: Timestamp,
    pub cpu_ms: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// It may have ended before it needed all that it would.
    pub has_failed: bool,
}

/// `closed` is the last event that any of them comes from.
pub(super) fn append(
    db: &Connection,
    closed: Seq,
    series: &[(Owner, Vec<Span>)],
) -> rusqlite::Result<()> {
    let spans = || series.iter().flat_map(|(_, spans)| spans);
    let first = spans().map(|it| it.started.0).min();
    let Some(last) = spans().map(|it| it.ended.0).max() else { return Ok(()) };
    let packed = rmp_serde::to_vec(series).expect("spans always encode");
    let mut insert = db.prepare_cached("INSERT INTO orch$spans VALUES (?, ?, ?, ?)")?;
    insert.execute(params![closed, first, last, packed]).map(drop)
}

/// Shows at least those that touch the period.
pub(super) fn each(
    db: &Connection,
    (since, until): (Timestamp, Timestamp),
    mut see: impl FnMut(&Owner, &[Span]),
) -> Result<(), Failure> {
    let mut select = db.prepare("SELECT series FROM orch$spans WHERE last >= ? AND first <= ?")?;
    let mut rows = select.query([since.0, until.0])?;
    while let Some(row) = rows.next()? {
        let packed = row.get_ref(0)?.as_blob().unwrap_or_default();
        let series: Vec<(Owner, Vec<Span>)> =
            rmp_serde::from_slice(packed).map_err(|error| Failure::Damaged(error.to_string()))?;
        series.iter().for_each(|(owner, spans)| see(owner, spans));
    }
    Ok(())
}
