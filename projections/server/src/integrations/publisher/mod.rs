//! Publishes committed events for NATS subscribers.
//!
//! The stream's last event is the only cursor, and each write names the stream sequence that it must
//! follow, so a new leader or a rival can add neither a gap nor a duplicate. That check is of position
//! alone: of several writes in flight, the first could lose to a stranger's message and the rest get
//! in. So many events travel as one atomic batch, or singly to a NATS that has no batches.
//!
//! Events are read back from the store, so the log never waits for any of this.

mod message;

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_nats::{Client, header::NATS_EXPECTED_LAST_SEQUENCE};
use message::{
    GENERATION_HEADER, Message, RECORD_HASH_HEADER, SEQ_HEADER, Source, generation_text,
};
use orch_core::{
    Generation, Seq,
    state::{Holder, Token},
};
use orch_log::{NatsMessage, NatsStream, Published, RocksLog};
use orch_record::{Fold, LogError};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    http::access::Identity,
    runtime::{gauges::Gauges, node::Node, witnesses},
};

pub(crate) const STREAM: &str = "ORCH_EVENTS";
/// The oldest events make room. An operator may change it in NATS.
const MAX_STREAM_BYTES: u64 = 512 << 20;
/// The same for a token's own stream. NATS sets that much aside for each.
const MAX_TOKENS_STREAM_BYTES: u64 = 128 << 20;
/// NATS takes at most 1,000.
const MAX_BATCH_MESSAGES: usize = 500;
const PAGE_BYTES: usize = 128 << 10;
/// Each batch costs NATS a sync on every replica, which the log's own appends then wait behind.
const GATHER_FOR: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const FIRST_WARNING: Duration = Duration::from_secs(2);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Publishes while this server leads, and takes commands all along, until `stop`.
pub(crate) async fn publish_events(client: Client, node: &Arc<Node>, stop: CancellationToken) {
    stop.run_until_cancelled(publish_for(client, node, None)).await;
}

/// With a token, only what that may see.
pub(crate) async fn publish_for(client: Client, node: &Arc<Node>, token: Option<Arc<Token>>) {
    let reader = token.map(|token| Identity::Bearer(Holder::Token(token)));
    let gauges = if reader.is_some() { Arc::default() } else { node.gauges.clone() };
    let mut leading = node.tenure.elected.subscribe();
    let commands = super::nats_api::serve(node.clone(), client.clone());
    let stream = NatsStream::new(client, STREAM);
    let terms = async {
        while leading.wait_for(|leading| *leading).await.is_ok() {
            // Until the stream tells where it ends, this term's events at least are behind.
            gauges.publishing_from(node.committed().state.last_seq());
            let publisher = Publisher {
                stream: stream.clone(),
                store: node.store.clone(),
                commits: node.commits(),
                gauges: gauges.clone(),
                reader: reader.clone(),
                is_alone: node.cluster.is_none(),
                has_published: false,
                warn_at: None,
            };
            tokio::select! {
                () = async { drop(leading.wait_for(|leading| !leading).await) } => {}
                never = publisher.run(node) => match never {},
            }
            gauges.publishing_from(None);
        }
    };
    tokio::join!(terms, commands);
}

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("something else wrote to stream {STREAM}")]
    Overtaken,
    #[error("stream {STREAM} has reached seq {0}, and this server's log has not")]
    Ahead(Seq),
    #[error("stream {STREAM} has events that the log has lost")]
    WentBack(Generation),
    #[error("another orch publishes to stream {STREAM}; give each a NATS account of its own")]
    Shared,
    #[error(
        "stream {STREAM} must keep its last event: it needs retention by limits and no max_age"
    )]
    Forgetful,
    #[error("the server is stopping")]
    Stopping,
}

struct Publisher {
    stream: NatsStream,
    store: RocksLog,
    commits: watch::Receiver<Arc<Fold>>,
    gauges: Arc<Gauges>,
    reader: Option<Identity>,
    is_alone: bool,
    has_published: bool,
    /// None while all is well.
    warn_at: Option<Instant>,
}

struct Cursor {
    next_seq: Seq,
    last_sequence: u64,
    batch_limit: usize,
}

impl Publisher {
    async fn run(mut self, node: &Node) -> Infallible {
        loop {
            let Err(trouble) = self.keep_up().await;
            // What lies in a token's account is no witness against the log.
            if let (Trouble::WentBack(generation), None) = (&trouble, &self.reader) {
                // In the same generation, subscribers would take the new events for repeats.
                let _ = witnesses::begin_generation(node, *generation, STREAM).await;
            }
            let now = Instant::now();
            if now >= *self.warn_at.get_or_insert(now + FIRST_WARNING) {
                tracing::warn!("events wait to be published: {trouble}");
                self.warn_at = Some(now + BETWEEN_WARNINGS);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn keep_up(&mut self) -> Result<Infallible, Trouble> {
        // The generation is known from the first event on.
        self.committed(0).await?;
        let mut cursor = self.resume().await?;
        let mut gathered = 0;
        loop {
            self.gauges.publishing_from(Some(cursor.next_seq));
            let generation = self.committed(cursor.next_seq).await?;
            if cursor.next_seq >= gathered {
                sleep(GATHER_FOR).await;
                gathered = self.commits.borrow().head.next_seq;
            }
            let (mut messages, next_seq) =
                match self.messages_from(cursor.next_seq, generation).await {
                    Err(Trouble::Log(LogError::Gap(gap))) => {
                        tracing::warn!("some events cannot be published: {gap}");
                        cursor.next_seq = gap.next.seq;
                        continue;
                    }
                    messages => messages?,
                };
            while !messages.is_empty() {
                let count = messages.len().min(cursor.batch_limit);
                cursor.last_sequence = self.send(messages.drain(..count), &cursor).await?;
                (self.has_published, self.warn_at) = (true, None);
            }
            cursor.next_seq = next_seq;
        }
    }

    /// Waits for the event with this `seq`.
    async fn committed(&mut self, seq: Seq) -> Result<Generation, Trouble> {
        let fold = self.commits.wait_for(|fold| fold.head.next_seq > seq).await;
        fold.map(|fold| fold.state.generation()).map_err(|_| Trouble::Stopping)
    }

    async fn resume(&self) -> Result<Cursor, Trouble> {
        let mut config = json!({
            "description": "orch's events, as JSON",
            "subjects": ["orch.events.>"],
            "storage": "file",
            "retention": "limits",
            "discard": "old",
            "max_bytes": if self.reader.is_some() { MAX_TOKENS_STREAM_BYTES } else { MAX_STREAM_BYTES },
        });
        if self.stream.client().is_server_compatible(2, 12, 0) {
            config["allow_atomic"] = true.into();
        }
        if self.reader.is_some() {
            // So it can be made while a node is down. The leader adds replicas as nodes allow.
            config["num_replicas"] = 1.into();
        }
        let info = self.stream.ensure(config).await?;
        if info.config["retention"] != "limits" || info.config["max_age"] != 0 {
            return Err(Trouble::Forgetful);
        }
        let last_sequence = info.last_sequence();
        let next_seq = match self.stream.last_with_header(SEQ_HEADER, &info, last_sequence).await? {
            Some(last) => self.seq_after(&last).await?,
            None => 0,
        };
        let oldest = self.with_store(RocksLog::oldest).await?.next_seq;
        if (1..oldest).contains(&next_seq) && self.reader.is_none() {
            tracing::warn!(
                "events {next_seq} to {} expired before they were published",
                oldest - 1
            );
        }
        let next_seq = next_seq.max(oldest);
        let batch_limit = if info.config["allow_atomic"] == true { MAX_BATCH_MESSAGES } else { 1 };
        Ok(Cursor { next_seq, last_sequence, batch_limit })
    }

    /// Where to go on, given the stream's last event.
    async fn seq_after(&self, last: &NatsMessage) -> Result<Seq, Trouble> {
        let seq = last.header(SEQ_HEADER).and_then(|seq| seq.parse().ok()).unwrap_or(Seq::MAX);
        let holder =
            self.with_store(move |store| store.read_blocking(store.record_at_seq(seq)?, 0));
        let hash = match holder.await {
            Err(Trouble::Log(error)) if error.is_absent() => return Ok(seq + 1),
            holder => holder?.first().map(|record| record.head().hash.to_string()),
        };
        let generation = self.commits.borrow().state.generation();
        let is_own = last.header(GENERATION_HEADER) == Some(&generation_text(generation));
        match hash {
            Some(hash) if last.header(RECORD_HASH_HEADER) == Some(&hash) => Ok(seq + 1),
            // This server has been deposed, and does not know yet.
            None if is_own && !self.is_alone => Err(Trouble::Ahead(seq)),
            // Two logs would otherwise start over after each other for ever.
            _ if self.has_published => Err(Trouble::Shared),
            _ if is_own => Err(Trouble::WentBack(generation)),
            _ => {
                tracing::warn!("stream {STREAM} ends with another log's events; starting over");
                Ok(0)
            }
        }
    }

    /// A page of the log, and the `seq` after it.
    async fn messages_from(
        &self,
        from: Seq,
        generation: Generation,
    ) -> Result<(Vec<Message>, Seq), Trouble> {
        let max_payload = self.stream.client().max_payload();
        let reader = self.reader.clone();
        self.with_store(move |store| {
            let (mut messages, mut next_seq) = (Vec::new(), from);
            let sees = reader.as_ref().map(Identity::event_filter);
            for stored in store.read_blocking(store.record_at_seq(from)?, PAGE_BYTES)? {
                let (record, record_hash) = (stored.decode()?, stored.head().hash);
                let source = Source { generation, record_hash, time: record.time, max_payload };
                for (seq, mut event) in (record.first_seq..).zip(record.events) {
                    if seq >= from && sees.iter().all(|sees| sees(&event.fact)) {
                        reader.iter().for_each(|reader| reader.conceal_in(&mut event.fact));
                        messages.push(source.message(seq, &event));
                    }
                }
                next_seq = stored.head().next_seq;
            }
            Ok((messages, next_seq))
        })
        .await
    }

    /// Stores all of them or none, and returns the stream sequence of the last.
    async fn send(
        &self,
        batch: impl ExactSizeIterator<Item = Message>,
        cursor: &Cursor,
    ) -> Result<u64, Trouble> {
        let (client, count) = (self.stream.client(), batch.len());
        let inbox = client.new_inbox();
        let batch_id = inbox.rsplit('.').next().unwrap_or(&inbox);
        for (position, Message { subject, mut headers, payload }) in (1..).zip(batch) {
            if position == 1 {
                headers.insert(NATS_EXPECTED_LAST_SEQUENCE, cursor.last_sequence.to_string());
            }
            if count > 1 {
                headers.insert("Nats-Batch-Id", batch_id);
                headers.insert("Nats-Batch-Sequence", position.to_string());
            }
            if position < count {
                let sent = client.publish_with_headers(subject, headers, payload).await;
                sent.map_err(|error| LogError::Nats { problem: error.to_string() })?;
                continue;
            }
            if count > 1 {
                headers.insert("Nats-Batch-Commit", "1");
            }
            if let Published::At(sequence) = self.stream.publish(subject, headers, payload).await? {
                return Ok(sequence);
            }
        }
        Err(Trouble::Overtaken)
    }

    async fn with_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&RocksLog) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, Trouble> {
        let store = self.store.clone();
        Ok(tokio::task::spawn_blocking(move || read(&store))
            .await
            .map_err(|_| Trouble::Stopping)??)
    }
}
