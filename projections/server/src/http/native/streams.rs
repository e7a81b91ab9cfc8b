//! Responses that go on. Each reads only as fast as its client does, so a stalled client holds one
//! chunk and nothing more, until it is dropped.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use orch_api::{ErrorBody, EventsQuery, JobQuery, Position, RecordsQuery, SEQ_HEADER};
use orch_core::{Fact, JobKey, Refusal, Seq};
use orch_log::RocksLog;
use orch_record::{LogError, StoredRecord};
use serde::Serialize;

use super::lookup;
use crate::{
    http::{
        Shared,
        access::Identity,
        extract::{Answer, Named, Params, invalid},
        off_thread,
    },
    runtime::{node::Node, refusals::storage},
};

const CHUNK_BYTES: usize = 256 * 1024;
pub(crate) const LINES: &str = "application/x-ndjson";

fn push_line(lines: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *lines, value).expect("API types always encode");
    lines.push(b'\n');
}

pub(crate) async fn watch_job(
    node: Shared,
    Named(name): Named,
    Params(query): Params<JobQuery>,
) -> Answer<Response> {
    let key = JobKey { namespace: query.namespace, name };
    let commits = node.commits();
    lookup::summary(&node, &key)?;
    let lines =
        stream::unfold((node, key, commits, None), |(node, key, mut commits, last)| async move {
            loop {
                commits.mark_unchanged();
                let summary = Some(lookup::summary(&node, &key).ok()?);
                if summary != last {
                    let mut line = Vec::new();
                    push_line(&mut line, &summary);
                    return Some((Ok::<_, Infallible>(line), (node, key, commits, summary)));
                }
                commits.changed().await.ok()?;
            }
        });
    Ok(([(CONTENT_TYPE, LINES)], Body::from_stream(lines)).into_response())
}

/// Committed records from number `from`, a chunk at a time: up to `end`, or for ever. Ends after an error.
fn chunks<T: Send + 'static>(
    node: Arc<Node>,
    from: u64,
    end: Option<u64>,
    skips_gaps: bool,
    convert: impl Fn(&[StoredRecord]) -> Result<T, Refusal> + Clone + Send + 'static,
) -> impl Stream<Item = Result<T, Refusal>> {
    stream::unfold(Some(from), move |next| {
        let (node, convert) = (node.clone(), convert.clone());
        async move {
            let next = next.filter(|next| end.is_none_or(|end| *next < end))?;
            let committed =
                node.commits().wait_for(|fold| fold.head.records > next).await.ok()?.head.records;
            let read = off_thread(move || {
                let read = node.store.read_blocking(next, CHUNK_BYTES);
                let mut records = match read.inspect_err(|error| node.upkeep.scrub.suspect(error)) {
                    Err(LogError::Gap(gap)) if skips_gaps => {
                        return Ok((convert(&[])?, gap.next.record));
                    }
                    read => read.map_err(storage)?,
                };
                records.truncate((end.unwrap_or(committed) - next) as usize);
                Ok((convert(&records)?, next + records.len() as u64))
            });
            Some(match read.await {
                Ok((chunk, next)) => (Ok(chunk), Some(next)),
                Err(error) => (Err(error.0), None),
            })
        }
    })
}

pub(crate) async fn events(
    node: Shared,
    identity: Identity,
    Params(query): Params<EventsQuery>,
) -> Answer<Response> {
    let mut kinds = query.kind.iter().flat_map(|kinds| kinds.split(','));
    if let Some(kind) = kinds.find(|kind| !Fact::KINDS.contains(kind)) {
        return Err(invalid(format!(
            "{kind:?} is not a kind of event; there are {}",
            Fact::KINDS.join(", ")
        )));
    }
    if query.is_backwards() {
        return Err(invalid("`from` is after `to`"));
    }
    let head = node.committed().head;
    let oldest = || Ok::<_, Refusal>(Position::Seq(node.store.oldest().map_err(storage)?.next_seq));
    let (record, first_seq) = match query.from.map_or_else(oldest, Ok)? {
        Position::Seq(seq) if seq > head.next_seq => {
            return Err(invalid(format!(
                "the log has {} events, so it has no seq {seq}",
                head.next_seq
            )));
        }
        Position::Seq(seq) => (node.store.record_at_seq(seq), seq),
        Position::Time(time) => (node.store.record_at_time(time), 0),
    };
    let record = match record {
        Err(LogError::Gap(gap)) if query.skip_gaps => gap.next.record,
        record => record.map_err(storage)?,
    };
    let end = (!query.follow).then_some(head.records);
    let (limit, query) = (query.limit.unwrap_or(usize::MAX), Arc::new(query));
    let store = node.store.clone();
    let stretches = chunks(node.0, record, end, query.skip_gaps, move |records| {
        Stretch::of(&store, records, (&query, &identity), first_seq)
    });
    Ok(streamed(LINES, head.next_seq, Body::from_stream(lines_up_to(limit, stretches))))
}

/// The lines of the events that some records have for a query.
#[derive(Default)]
struct Stretch {
    lines: Vec<u8>,
    /// Where each line ends.
    ends: Vec<usize>,
    /// It reaches the query's `to`.
    is_last: bool,
}

impl Stretch {
    fn of(
        store: &RocksLog,
        records: &[StoredRecord],
        (query, identity): (&EventsQuery, &Identity),
        first_seq: Seq,
    ) -> Result<Self, Refusal> {
        let last_seq = if let Some(Position::Seq(to)) = query.to { to } else { Seq::MAX };
        let (mut stretch, sees) = (Stretch::default(), identity.event_filter());
        let is_shown = |fact: &Fact| query.matches(fact) && sees(fact);
        for record in records {
            let (next_seq, time) = (record.head().next_seq, store.date_of(&record.head()));
            let is_late = matches!(query.to, Some(Position::Time(to)) if time > to);
            let is_early = matches!(query.from, Some(Position::Time(from)) if time < from);
            if !is_late && !is_early {
                let record = record.decode().map_err(storage)?;
                for (seq, mut event) in (record.first_seq..).zip(record.events) {
                    if (first_seq..=last_seq).contains(&seq) && is_shown(&event.fact) {
                        identity.conceal_in(&mut event.fact);
                        push_line(&mut stretch.lines, &event.to_json(seq, time));
                        stretch.ends.push(stretch.lines.len());
                    }
                }
            }
            if is_late || next_seq > last_seq {
                return Ok(Stretch { is_last: true, ..stretch });
            }
        }
        Ok(stretch)
    }
}

/// Ends with its last line, without waiting for a further stretch.
fn lines_up_to(
    limit: usize,
    stretches: impl Stream<Item = Result<Stretch, Refusal>>,
) -> impl Stream<Item = Result<Vec<u8>, Infallible>> {
    stream::unfold((Box::pin(stretches), limit), |(mut stretches, left)| async move {
        let last = left.checked_sub(1)?;
        let (lines, left) = match stretches.next().await? {
            Ok(Stretch { mut lines, ends, is_last }) => {
                lines.truncate(ends.get(last).copied().unwrap_or(usize::MAX));
                (lines, if is_last { 0 } else { left.saturating_sub(ends.len()) })
            }
            Err(error) => {
                let mut line = Vec::new();
                push_line(&mut line, &ErrorBody { error });
                (line, 0)
            }
        };
        Some((Ok(lines), (stretches, left)))
    })
}

pub(crate) async fn records(node: Shared, Params(query): Params<RecordsQuery>) -> Answer<Response> {
    let head = node.committed().head;
    let end = query.to.map_or(head.records, |to| to.min(head.records));
    let framed =
        chunks(node.0, query.from, Some(end), false, |records| Ok(StoredRecord::framed(records)));
    // A failure midway can only cut the stream. The client asks again from there, and is told why.
    let mut framed = Box::pin(framed.fuse());
    let first = framed.next().await.transpose()?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(framed));
    Ok(streamed("application/octet-stream", head.next_seq, body))
}

fn streamed(content_type: &'static str, next_seq: Seq, body: Body) -> Response {
    let last_seq = next_seq.checked_sub(1).map(|seq| [(SEQ_HEADER, seq.to_string())]);
    ([(CONTENT_TYPE, content_type)], last_seq, body).into_response()
}
