//! The log in a JetStream stream.
//!
//! An append names the stream sequence that it must follow. That checks position and not authorship,
//! so it is sent only for a record that continues the chain at that very position, and never
//! pipelined. It carries no message ID: NATS's checks on those have lost acknowledged messages.
//!
//! A record's number is not its stream sequence. A message without the record header is someone
//! else's, cannot be deleted, and is passed over; the chain shows that no record went with it.

mod follow;
mod reading;
mod settings;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::{Client, HeaderMap, header::NATS_EXPECTED_LAST_SEQUENCE};
use orch_core::Hash;
use orch_record::{Head, Log, LogError, StoredRecord};
use tokio::time::{Instant, sleep};

use crate::{
    nats::{NatsStream, Published, until_available},
    unpoisoned,
};

const STREAM: &str = "ORCH_LOG";
const SUBJECT: &str = "orch.log";
/// Where NATS announces each message that it has stored.
const COMMITTED_SUBJECT: &str = "orch.log.committed";
const RECORD_HEADER: &str = "Orch-Record";

/// How long `head` and `read` go on asking.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A log that several servers share. Clones share what is known of its end.
#[derive(Clone, Debug)]
pub struct JetStreamLog {
    stream: NatsStream,
    replicas: usize,
    /// Saves a look at the stream before each append. NATS refuses the append if it is stale.
    known: Arc<Mutex<Option<Position>>>,
}

/// Where the chain stands after the message with this stream sequence.
#[derive(Clone, Copy, Debug)]
struct Position {
    sequence: u64,
    head: Head,
}

impl JetStreamLog {
    /// Waits for JetStream, and creates the stream or checks that it is safe and this cluster's.
    pub async fn open(client: Client, cluster_id: Hash) -> Result<Self, LogError> {
        settings::check_max_payload(client.max_payload())?;
        let stream = NatsStream::new(client, STREAM);
        let info = until_available(|| stream.ensure(settings::for_cluster(cluster_id))).await?;
        settings::check(&info.config, cluster_id)?;
        let replicas = info.replicas();
        if replicas < 3 && stream.client().server_info().cluster.is_some() {
            tracing::warn!("stream {STREAM} will not survive losing a node; give it 3 replicas");
        }
        tokio::spawn(crate::nats::check_syncing(stream.client().clone()));
        Ok(JetStreamLog { stream, replicas, known: Arc::default() })
    }

    /// Makes it note there when JetStream has no room for a record.
    pub fn telling(mut self, room: crate::Room) -> Self {
        self.stream.room = room;
        self
    }

    /// How many NATS nodes kept the stream when it was opened.
    pub fn replicas(&self) -> usize {
        self.replicas
    }

    /// Removes the records before this number from the stream, but never its last.
    pub async fn trim_before(&self, number: u64) -> Result<(), LogError> {
        let tail = self.tail().await?;
        let Some(last) = tail.end.head.records.checked_sub(1) else { return Ok(()) };
        match self.locate(number.min(last), &tail).await {
            Ok((sequence, _)) => self.stream.purge_before(sequence).await,
            Err(LogError::Missing { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Removes every record.
    pub async fn clear(&self) -> Result<(), LogError> {
        let tail = patiently(|| self.tail()).await?;
        patiently(|| self.stream.purge_before(tail.end.sequence + 1)).await
    }

    /// Lets the first record of an empty stream be the one after this head.
    pub async fn begin_after(&self, head: Head) -> Result<(), LogError> {
        let end = patiently(|| self.tail()).await?.end;
        if end.head.records > 0 {
            return Err(LogError::Conflict { number: head.records, records: end.head.records });
        }
        *unpoisoned(self.known.lock()) = Some(Position { head, ..end });
        Ok(())
    }

    /// One try, which is safe to repeat whatever became of the one before.
    async fn try_append(&self, record: &StoredRecord) -> Result<Published, LogError> {
        let known = *unpoisoned(self.known.lock());
        let after = match known.filter(|known| record.follows(&known.head).is_ok()) {
            Some(known) => known,
            None => {
                let tail = self.tail().await?;
                let (number, records) = (record.number(), tail.end.head.records);
                if number < records {
                    let (sequence, found) = self.locate(number, &tail).await?;
                    if found == *record {
                        return Ok(Published::At(sequence));
                    }
                }
                record
                    .follows(&tail.end.head)
                    .map_err(|_| LogError::Conflict { number, records })?;
                tail.end
            }
        };
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, after.sequence.to_string());
        headers.insert(RECORD_HEADER, record.number().to_string());
        let published = self.stream.publish(SUBJECT.into(), headers, record.bytes().clone()).await;
        // Without a known position, the stream's leader has just answered a read.
        self.stream.room.note_write(&published, known.is_none());
        *unpoisoned(self.known.lock()) = match published {
            Ok(Published::At(sequence)) => Some(Position { sequence, head: record.head() }),
            _ => None,
        };
        published
    }
}

/// Repeats `attempt` while NATS is unavailable, for a few seconds.
async fn patiently<T, F: Future<Output = Result<T, LogError>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, LogError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(LogError::Unavailable { .. }) if Instant::now() < deadline => {}
            outcome => return outcome,
        }
        sleep(RETRY_PAUSE).await;
    }
}

impl Log for JetStreamLog {
    async fn head(&self) -> Result<Head, LogError> {
        Ok(patiently(|| self.tail()).await?.end.head)
    }

    /// Waits out any outage. If the future is dropped, the record may still get in.
    async fn append(&self, record: &StoredRecord) -> Result<(), LogError> {
        let mut pause = Duration::ZERO;
        while until_available(|| self.try_append(record)).await? == Published::Overtaken {
            // What overtook it may not be readable yet.
            sleep(pause).await;
            pause = RETRY_PAUSE.min(pause + Duration::from_millis(2));
        }
        Ok(())
    }

    async fn read(&self, from: u64, max_bytes: usize) -> Result<Vec<StoredRecord>, LogError> {
        patiently(|| async { Ok(self.page(from, &self.tail().await?, max_bytes).await?.records) })
            .await
    }
}
