//! The log's records, from a server if one answers and from the data folder otherwise.
//!
//! Reading, hashing and decoding happen on a thread of their own, ahead of whoever folds.

use std::{
    sync::mpsc::{self, Receiver},
    thread, vec,
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use orch_client::{Client, ClientError, Records, api::RecordsQuery};
use orch_core::{Seq, state::SetBacks};
use orch_log::{Fold, Head, LogError, Record, RocksLog, StoredRecord};
use tokio::runtime::Runtime;

use crate::args::Globals;

const BATCH_BYTES: usize = 256 * 1024;
const MAX_BATCHES_AHEAD: usize = 4;

pub(crate) struct History {
    /// How many events the log held when it was opened.
    pub events: Seq,
    /// The state before the first record that it reads. Retention moves that on from 0.
    pub start: Fold,
    /// The snapshot file that `start` was read from.
    pub base: Option<Bytes>,
    source: Source,
}

enum Source {
    Server { runtime: Box<Runtime>, stream: Box<RecordStream> },
    Folder { log: RocksLog, next: u64 },
}

/// A record that is not yet checked against the one before it.
pub(crate) struct Entry {
    pub stored: StoredRecord,
    pub decoded: Result<Record, LogError>,
}

impl History {
    /// All of the log that is kept.
    pub(crate) fn open(globals: &Globals) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = globals.client_now()?;
        match runtime.block_on(client.base()) {
            Ok(base) => {
                let start = base.as_deref().map(Fold::from_snapshot).transpose();
                let start = start.map_err(|why| anyhow!("the server's oldest snapshot: {why}"))?;
                let (start, base) = (start.unwrap_or_default(), base.map(Bytes::from));
                let from = RecordsQuery { from: start.head.records };
                let records = runtime.block_on(client.records(&from))?;
                let events = records.head_seq().map_or(0, |seq| seq + 1);
                let stream = RecordStream { client, records, head: start.head }.into();
                let source = Source::Server { runtime: runtime.into(), stream };
                Ok(History { events, start, base, source })
            }
            Err(error) if globals.is_local() && folder_may_do(&error) => {
                let log = RocksLog::open_read_only(&globals.data_dir()?)?;
                let (start, base) = (log.base()?, log.base_path()?.map(std::fs::read).transpose()?);
                let first = start.head.records;
                Ok(History { start, base: base.map(Bytes::from), ..History::of_folder(log, first) })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// From the record with the number `first`.
    pub(crate) fn of_folder(log: RocksLog, first: u64) -> Self {
        if let Some(seq) = log.cut_short() {
            crate::terminal::warn(format!(
                "the last acknowledged record, from seq {seq}, was cut short and is left out"
            ));
        }
        History {
            events: log.last().next_seq,
            start: Fold::default(),
            base: None,
            source: Source::Folder { log, next: first },
        }
    }

    pub(crate) fn set_backs(&self) -> Result<SetBacks> {
        Ok(match &self.source {
            Source::Folder { log, .. } => log.find_set_backs().unwrap_or_default(),
            Source::Server { runtime, stream } => {
                runtime.block_on(stream.client.status(&Default::default()))?.clocks.set_backs
            }
        })
    }

    /// The stored log itself, if no server stands between.
    pub(crate) fn folder(&self) -> Option<&RocksLog> {
        match &self.source {
            Source::Folder { log, .. } => Some(log),
            Source::Server { .. } => None,
        }
    }

    pub(crate) fn entries(self) -> Entries {
        let (sender, batches) = mpsc::sync_channel(MAX_BATCHES_AHEAD);
        let History { events, mut source, .. } = self;
        let reader = thread::spawn(move || {
            let mut next_seq = None;
            loop {
                let mut records = Vec::new();
                let read = source.read_into(&mut records);
                let at_end = records.is_empty() || read.is_err();
                next_seq = records.last().map(|last| last.head().next_seq).or(next_seq);
                let read = read.and_then(|()| {
                    let reached = next_seq.unwrap_or(events);
                    ensure!(!at_end || reached >= events, "the log breaks off at seq {reached}");
                    Ok(())
                });
                let entry = |stored: StoredRecord| Ok(Entry { decoded: stored.decode(), stored });
                let batch = records.into_iter().map(entry).chain(read.err().map(Err)).collect();
                if sender.send(batch).is_err() || at_end {
                    return;
                }
            }
        });
        Entries { batch: Vec::new().into_iter(), batches: Some(batches), reader: Some(reader) }
    }
}

/// Whether no server can be asked. A copy of a folder may be readable when its socket is not.
pub(crate) fn folder_may_do(error: &ClientError) -> bool {
    matches!(error, ClientError::Connect { .. }) || error.is_transient()
}

impl Source {
    /// What was read before an error stays in `batch`.
    fn read_into(&mut self, batch: &mut Vec<StoredRecord>) -> Result<()> {
        match self {
            Source::Folder { log, next } => {
                *batch = log.read_blocking(*next, BATCH_BYTES)?;
                *next += batch.len() as u64;
                Ok(())
            }
            Source::Server { runtime, stream } => runtime.block_on(async {
                let mut bytes_read = 0;
                while bytes_read < BATCH_BYTES {
                    let seq = stream.head.next_seq;
                    let record = stream.next().await;
                    let record =
                        record.with_context(|| format!("cannot read on from seq {seq}"))?;
                    let Some(record) = record else { break };
                    bytes_read += record.bytes().len();
                    batch.push(record);
                }
                Ok(())
            }),
        }
    }
}

struct RecordStream {
    client: Client,
    records: Records,
    head: Head,
}

impl RecordStream {
    async fn next(&mut self) -> Result<Option<StoredRecord>> {
        let bytes = match self.records.next().await {
            // A server that meets damage can only cut the stream. Asked again, it tells why.
            Err(ClientError::Broken(_)) => {
                self.records =
                    self.client.records(&RecordsQuery { from: self.head.records }).await?;
                self.records.next().await
            }
            bytes => bytes,
        };
        let record = bytes?.map(StoredRecord::from_bytes).transpose()?;
        self.head = record.as_ref().map_or(self.head, StoredRecord::head);
        Ok(record)
    }
}

pub(crate) struct Entries {
    batch: vec::IntoIter<Result<Entry>>,
    batches: Option<Receiver<Vec<Result<Entry>>>>,
    reader: Option<thread::JoinHandle<()>>,
}

impl Iterator for Entries {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        loop {
            if let Some(entry) = self.batch.next() {
                return Some(entry);
            }
            let Ok(batch) = self.batches.as_ref()?.recv() else {
                let ended_well = self.reader.take()?.join().is_ok();
                return (!ended_well).then(|| Err(anyhow!("reading the log failed")));
            };
            self.batch = batch.into_iter();
        }
    }
}

/// RocksDB must not be in use on another thread while the process exits.
impl Drop for Entries {
    fn drop(&mut self) {
        self.batches = None;
        self.reader.take().map(thread::JoinHandle::join);
    }
}

impl Entry {
    /// [`Fold::push`], with the decoding already done.
    pub(crate) fn fold_into(self, fold: &mut Fold) -> Result<(), LogError> {
        self.stored.follows(&fold.head)?;
        let record = self.decoded?;
        record.events.iter().try_for_each(|event| fold.state.apply(record.time, event))?;
        fold.head = self.stored.head();
        Ok(())
    }
}
