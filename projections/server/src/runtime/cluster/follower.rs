//! This server's verified copy of the stream.
//!
//! A record is shown only after its chain is checked and it is in the copy. The copy is also the
//! witness against a stream that has lost or changed records: while they disagree, this server
//! neither leads nor passes commands on.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use async_nats::jetstream::{self, ErrorCode, context::GetStreamErrorKind};
use futures_util::StreamExt;
use orch_core::{Refusal, RefusalKind};
use orch_log::JetStreamLog;
use orch_record::{Fold, Head, Log, LogError, StoredRecord};
use tokio::time::{sleep, timeout};

use super::{
    Cluster,
    archives::{self, Continuation},
    mend,
};
use crate::runtime::{node::Node, refusals::unavailable, witnesses};

const STREAM: &str = "ORCH_LOG";
const COMPARE_EVERY: Duration = Duration::from_secs(1);
/// Around its own elections, NATS may tell of an old head for a moment.
const BEHIND_AFTER: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 4 << 20;
const RECORDS_A_WRITE: usize = 64;

const HOW_TO_RESTORE: &str = "stop the server with the longest copy, and run `orch store migrate \
    --nats URL --cluster-key FILE` on its data folder, or if orch runs NATS, run `orch cluster \
    recover` there (see docs/guides/cluster.md)";

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(
        "the log in NATS is behind: it holds {stream} records, and {witness} holds {copy}. Writes \
         are refused, and running tasks are left alone. To refill it, {HOW_TO_RESTORE}"
    )]
    Behind { stream: u64, witness: String, copy: u64 },
    #[error(
        "the log in NATS differs from this server's copy, at or before record {0}. This server \
         refuses writes, and running tasks are left alone. If NATS is right, move `log` out of \
         this server's data folder and start it again. If not, delete the stream {STREAM}, {HOW_TO_RESTORE}"
    )]
    Differs(u64),
    #[error(
        "NATS holds no log, or one that was begun on an empty disk, but this cluster has had one: \
         {0}. Writes are refused, and running tasks are left alone. To bring it back, \
         {HOW_TO_RESTORE}, or restore a backup with `orch store restore`. To begin anew on purpose, \
         see docs/guides/data-folder.md"
    )]
    HasPast(String),
    #[error(transparent)]
    Log(#[from] LogError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Agrees,
    Unknown,
    Faulty,
}

pub(super) struct Follower {
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    stream: JetStreamLog,
    jetstream: jetstream::Context,
    /// Held while records are shown, which goes on even if the future that began it is dropped.
    absorbing: Arc<Mutex<()>>,
    behind_since: Mutex<Option<Instant>>,
}

impl Follower {
    pub(super) fn new(
        node: Arc<Node>,
        cluster: Arc<Cluster>,
        client: async_nats::Client,
        stream: JetStreamLog,
    ) -> Self {
        Follower {
            node,
            cluster,
            stream,
            jetstream: jetstream::new(client),
            absorbing: Arc::default(),
            behind_since: Mutex::default(),
        }
    }

    pub(super) async fn follow(&self) -> Infallible {
        loop {
            if self.catch_up().await == Verdict::Agrees {
                tokio::select! {
                    () = self.take_deliveries() => {}
                    () = self.poll() => {}
                }
            }
            sleep(COMPARE_EVERY / 2).await;
        }
    }

    /// Ends at any trouble, and leaves it to the next comparison to name it.
    async fn take_deliveries(&self) {
        let deliveries = self.stream.follow(self.node.committed().head.records);
        let mut deliveries = pin!(deliveries.ready_chunks(RECORDS_A_WRITE));
        while let Some(records) = deliveries.next().await {
            let Ok(records) = records.into_iter().collect() else { return };
            if self.absorb(records).await.is_err() {
                return;
            }
        }
    }

    /// Deliveries stall for a while when the NATS node that makes them dies, and say nothing of a
    /// stream that has shrunk.
    async fn poll(&self) {
        loop {
            let _ = timeout(COMPARE_EVERY, self.cluster.is_lagging.notified()).await;
            if self.catch_up().await == Verdict::Faulty {
                return;
            }
        }
    }

    /// For a leader, which brings the copy up to date by its own appends. Returns at a fault.
    pub(super) async fn audit(&self) {
        loop {
            sleep(COMPARE_EVERY).await;
            if self.judge(self.compare().await.map(drop)) == Verdict::Faulty {
                return;
            }
        }
    }

    /// For a leader: to the stream, and then to the copy.
    pub(super) async fn append(&self, record: StoredRecord) -> Result<(), LogError> {
        self.stream.append(&record).await?;
        let store = self.node.store.clone();
        finished(tokio::task::spawn_blocking(move || store.append_copies(&[record]))).await
    }

    pub(super) async fn trim(&self) -> Infallible {
        archives::trim(&self.node, &self.cluster.peers, &self.stream).await
    }

    pub(super) async fn rebuild(&self, reason: mend::Reason) {
        let rebuild = move |node: &Node| {
            mend::rebuild(node, reason);
            Ok(())
        };
        drop(self.change_copy(rebuild).await);
    }

    pub(super) async fn catch_up(&self) -> Verdict {
        let caught_up = async {
            let head = self.compare().await?;
            while self.node.committed().head.records < head.records {
                let copy = self.node.committed().head.records;
                let records = match self.stream.read(copy, READ_BYTES).await {
                    Err(missing @ LogError::Missing { .. }) => {
                        match archives::ask_others(&self.cluster.peers, copy)
                            .await
                            .ok_or(missing)?
                        {
                            Continuation::Records(records) => records,
                            Continuation::Snapshot(fold) => {
                                self.change_copy(move |node| leap(node, *fold)).await?;
                                continue;
                            }
                        }
                    }
                    records => records?,
                };
                if records.is_empty() {
                    return Err(LogError::Behind { records: copy, expected: head.records }.into());
                }
                self.absorb(records).await?;
            }
            // Only now: a folder given --nats by mistake can still be used alone.
            self.node.store.mark_as_copy()?;
            self.node.has_caught_up.send_if_modified(|has| !std::mem::replace(has, true));
            Ok(())
        };
        self.judge(caught_up.await)
    }

    /// The stream's head. Where that is past the copy's, the chain will tell if they differ.
    async fn compare(&self) -> Result<Head, Trouble> {
        // Taken first, as the stream can only have grown since.
        let (own, peer) = (self.node.store.last(), self.cluster.peers.furthest());
        let head = match self.stream.head().await {
            Err(LogError::Unavailable { .. }) if own.records > 0 && self.is_deleted().await => {
                Head::default()
            }
            head => head?,
        };
        if (1..=own.records).contains(&head.records) {
            let store = self.node.store.clone();
            match finished(tokio::task::spawn_blocking(move || store.head_at(head.records))).await {
                // The stream is then behind, whatever else it is.
                Err(error) if error.is_absent() => {}
                Ok(same_place) if same_place == head => {}
                Ok(_) => return Err(Trouble::Differs(head.records - 1)),
                Err(error) => return Err(error.into()),
            }
        }
        let (witness, copy) = match peer {
            Some(peer) if peer.records > own.records => {
                (format!("the copy on server {}", peer.name), peer.records)
            }
            _ => ("this server's copy".into(), own.records),
        };
        if head.records < copy {
            return Err(Trouble::Behind { stream: head.records, witness, copy });
        }
        match witnesses::against_a_new_history(&self.node, head.records) {
            Some(who) => Err(Trouble::HasPast(who)),
            None => Ok(head),
        }
    }

    async fn is_deleted(&self) -> bool {
        let found = timeout(COMPARE_EVERY, self.jetstream.get_stream(STREAM)).await;
        matches!(
            found.map(|found| found.map_err(|error| error.kind())),
            Ok(Err(GetStreamErrorKind::JetStream(cause)))
                if cause.error_code() == ErrorCode::STREAM_NOT_FOUND
        )
    }

    fn judge(&self, found: Result<(), Trouble>) -> Verdict {
        let mut behind_since = self.behind_since.lock().unwrap_or_else(PoisonError::into_inner);
        let since = behind_since.take().unwrap_or_else(Instant::now);
        if !matches!(found, Err(Trouble::Log(_))) {
            self.cluster.shares_history.send_replace(!matches!(found, Err(Trouble::Differs(_))));
        }
        if let Err(Trouble::Log(error)) = &found {
            self.node.upkeep.scrub.suspect(error);
        }
        let fault = match &found {
            Ok(()) => None,
            Err(Trouble::Log(away @ LogError::Unavailable { .. })) => {
                if self.cluster.fault.borrow().is_none() {
                    self.node.set_problem(Some(away.to_string()));
                }
                return Verdict::Unknown;
            }
            Err(behind @ (Trouble::Behind { .. } | Trouble::HasPast(_))) => {
                *behind_since = Some(since);
                if since.elapsed() < BEHIND_AFTER {
                    return Verdict::Unknown;
                }
                Some(Refusal::new(RefusalKind::Storage, behind.to_string()))
            }
            // A server that has just started has yet to hear of those who have it.
            Err(Trouble::Log(LogError::Missing { .. })) if since.elapsed() < BEHIND_AFTER => {
                *behind_since = Some(since);
                return Verdict::Unknown;
            }
            Err(missing @ Trouble::Log(LogError::Missing { .. })) => {
                *behind_since = Some(since);
                Some(unavailable(missing.to_string()))
            }
            // Another server may well do better.
            Err(trouble) => Some(unavailable(trouble.to_string())),
        };
        let lack_of_room = || {
            let mut others = self.cluster.peers.all().into_iter();
            self.cluster.room.lack().or_else(|| others.find_map(|it| it.pulse.lacks_room))
        };
        self.node.set_problem(fault.as_ref().map(|it| it.message.clone()).or_else(lack_of_room));
        self.cluster.fault.send_replace(fault);
        if found.is_ok() { Verdict::Agrees } else { Verdict::Faulty }
    }

    async fn absorb(&self, records: Vec<StoredRecord>) -> Result<(), Trouble> {
        self.change_copy(move |node| absorb(node, &records)).await
    }

    async fn change_copy(
        &self,
        change: impl FnOnce(&Node) -> Result<(), Trouble> + Send + 'static,
    ) -> Result<(), Trouble> {
        let (node, absorbing) = (self.node.clone(), self.absorbing.clone());
        let absorbed = tokio::task::spawn_blocking(move || {
            let _alone = absorbing.lock().unwrap_or_else(PoisonError::into_inner);
            change(&node)
        });
        finished(absorbed).await
    }
}

/// A record that cannot be folded stays out of the copy, so that the server can still start.
fn absorb(node: &Node, records: &[StoredRecord]) -> Result<(), Trouble> {
    let mut fold = Fold::clone(&node.committed());
    let known = fold.head.records;
    for record in records.iter().filter(|record| record.number() >= known) {
        let differs = || Trouble::Differs(record.number());
        record.follows(&fold.head).map_err(|_| differs())?;
        let events = fold.push(record)?.events;
        match node.store.append_copies(std::slice::from_ref(record)) {
            Err(LogError::Conflict { .. }) => return Err(differs()),
            written => written?,
        }
        node.publish(&events, fold.clone());
    }
    Ok(())
}

fn leap(node: &Node, fold: Fold) -> Result<(), Trouble> {
    node.store.skip_to(&fold)?;
    tracing::info!("going on from another server's snapshot, at seq {}", fold.head.next_seq);
    node.leap_to(fold);
    Ok(())
}

async fn finished<T>(work: tokio::task::JoinHandle<T>) -> T {
    match work.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
