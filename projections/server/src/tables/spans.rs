//! When each attempt ran, with what it reserved and used. Those that end in one transaction are
//! packed into one row, so that a report reads millions in a moment and cuts each at its own edges.

use std::borrow::Cow;

use bytes::Bytes;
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

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub started: Timestamp,
    pub ended: Timestamp,
    pub cpu_ms: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// It may have ended before it needed all that it would.
    pub has_failed: bool,
}

const NOT_MEASURED: u64 = u64::MAX;
const SPAN_BYTES: usize = 4 * 8 + 1;

/// Of a fixed width, which reads many times as fast as MessagePack.
impl Span {
    fn pack(&self) -> impl Iterator<Item = u8> {
        let used = [self.cpu_ms, self.peak_bytes].map(|it| it.unwrap_or(NOT_MEASURED));
        let numbers = [self.started.0, self.ended.0].into_iter().chain(used);
        numbers.flat_map(u64::to_le_bytes).chain([self.has_failed.into()])
    }

    fn unpack(bytes: &[u8; SPAN_BYTES]) -> Self {
        let (numbers, rest) = bytes.as_chunks::<8>();
        let number = |place: usize| u64::from_le_bytes(numbers[place]);
        let used = |place| Some(number(place)).filter(|it| *it != NOT_MEASURED);
        let (started, ended) = (Timestamp(number(0)), Timestamp(number(1)));
        Span { started, ended, cpu_ms: used(2), peak_bytes: used(3), has_failed: rest[0] != 0 }
    }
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
    let pack = |spans: &[Span]| Bytes::from_iter(spans.iter().flat_map(Span::pack));
    let series = Vec::from_iter(series.iter().map(|(owner, spans)| (owner, pack(spans))));
    let packed = rmp_serde::to_vec(&series).expect("spans always encode");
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
    let (mut rows, mut spans) = (select.query([since.0, until.0])?, Vec::new());
    while let Some(row) = rows.next()? {
        let packed = row.get_ref(0)?.as_blob().unwrap_or_default();
        let series: Vec<(Owner, &[u8])> =
            rmp_serde::from_slice(packed).map_err(|error| Failure::Damaged(error.to_string()))?;
        for (owner, packed) in &series {
            spans.clear();
            spans.extend(packed.as_chunks().0.iter().map(Span::unpack));
            see(owner, &spans);
        }
    }
    Ok(())
}
