//! Finding records among the stream's messages.

use futures_util::{StreamExt, stream};
use orch_record::{Head, LogError, StoredRecord};

use super::{JetStreamLog, Position, RECORD_HEADER, STREAM};
use crate::nats::{NatsMessage, StreamInfo};

/// Each answer can take more than a megabyte, and NATS drops a client with 64 waiting.
const MAX_READS_IN_FLIGHT: usize = 16;

/// The end of the stream, as its leader told it.
pub(super) struct Tail {
    pub(super) end: Position,
    info: StreamInfo,
}

/// Records that continue each other.
pub(super) struct Page {
    pub(super) records: Vec<StoredRecord>,
    pub(super) end: Position,
}

impl JetStreamLog {
    pub(super) async fn tail(&self) -> Result<Tail, LogError> {
        let info = self.stream.info().await?;
        let sequence = info.last_sequence();
        let last = self.record_back_from(sequence, &info).await?;
        let head = last.map(|(_, record)| record.head()).unwrap_or_default();
        Ok(Tail { end: Position { sequence, head }, info })
    }

    /// The stream sequence and the record with this number, which must be before the tail.
    pub(super) async fn locate(
        &self,
        number: u64,
        tail: &Tail,
    ) -> Result<(u64, StoredRecord), LogError> {
        // Each record takes a sequence, so the wanted one lies at least this far back.
        let (mut latest, mut later) = (tail.end.sequence, tail.end.head.records - 1 - number);
        loop {
            match self.record_back_from(latest.saturating_sub(later), &tail.info).await? {
                Some((sequence, record)) if record.number() == number => {
                    return Ok((sequence, record));
                }
                Some((sequence, record)) if record.number() > number => {
                    (latest, later) = (sequence, record.number() - number);
                }
                _ => return Err(LogError::Missing { number }),
            }
        }
    }

    /// From a record's number on. It has no records if that is not before the tail.
    pub(super) async fn page(
        &self,
        from: u64,
        tail: &Tail,
        max_bytes: usize,
    ) -> Result<Page, LogError> {
        if from >= tail.end.head.records {
            return Ok(Page { records: Vec::new(), end: tail.end });
        }
        let (sequence, first) = self.locate(from, tail).await?;
        let room = max_bytes.saturating_sub(first.bytes().len());
        let end = Position { sequence, head: first.head() };
        // A page stops short of a fault, and the next one reports it.
        let mut page = match self.page_after(end, tail.end.sequence, room).await {
            Ok(page) => page,
            Err(_) => Page { records: Vec::new(), end },
        };
        page.records.insert(0, first);
        Ok(page)
    }

    /// The records after `start`, up to a stream sequence. An error is about the first of them.
    pub(super) async fn page_after(
        &self,
        start: Position,
        last_sequence: u64,
        max_bytes: usize,
    ) -> Result<Page, LogError> {
        let (mut page, mut bytes) = (Page { records: Vec::new(), end: start }, 0);
        let mut messages = stream::iter(start.sequence + 1..=last_sequence)
            .map(|sequence| self.stream.message(sequence))
            .buffered(MAX_READS_IN_FLIGHT);
        while bytes < max_bytes
            && let Some(message) = messages.next().await
        {
            match message.and_then(|message| page.push(message)) {
                Ok(added) => bytes += added,
                Err(error) if page.records.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(page)
    }

    async fn record_back_from(
        &self,
        sequence: u64,
        info: &StreamInfo,
    ) -> Result<Option<(u64, StoredRecord)>, LogError> {
        let message = self.stream.last_with_header(RECORD_HEADER, info, sequence).await?;
        message.map(|message| Ok((message.sequence, record_in(message)?))).transpose()
    }
}

impl Page {
    /// Returns how many bytes that added.
    fn push(&mut self, message: Option<NatsMessage>) -> Result<usize, LogError> {
        let Head { records, .. } = self.end.head;
        let message = message.ok_or(LogError::Missing { number: records })?;
        let sequence = message.sequence;
        let mut bytes = 0;
        if message.header(RECORD_HEADER).is_some() {
            let record = record_in(message)?;
            record.follows(&self.end.head)?;
            (self.end.head, bytes) = (record.head(), record.bytes().len());
            self.records.push(record);
        } else {
            tracing::warn!(
                "passing over message {sequence} of stream {STREAM}, which orch did not write; \
                 let only orch's servers publish there"
            );
        }
        self.end.sequence = sequence;
        Ok(bytes)
    }
}

fn record_in(message: NatsMessage) -> Result<StoredRecord, LogError> {
    StoredRecord::from_bytes(message.payload).map_err(|error| match error {
        LogError::NotARecord { problem } => LogError::NotARecord {
            problem: format!("message {} of stream {STREAM}: {problem}", message.sequence),
        },
        other => other,
    })
}
