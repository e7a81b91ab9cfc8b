//! The log's records, from a server if one answers and from the data folder otherwise.
//!
//! Reading, hashing and decoding happen on a thread of their own, ahead of whoever folds.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver},
    thread, vec,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use orch_api::{BaseQuery, Position, RecordsQuery};
use orch_client::{Client, ClientError, Records};
use orch_core::{Gap, Seq, state::SetBacks};
use orch_log::{Piece, RocksLog, decode_snapshot};
use orch_record::{Fold, LogError, Record, StoredRecord};
use tokio::runtime::Runtime;

use crate::{exit::usage, input::args::Globals};

const BATCH_BYTES: usize = 256 * 1024;
const MAX_BATCHES_AHEAD: usize = 4;

type Batch = Vec<StoredRecord>;

pub(crate) struct History {
    /// How many events the log held when it was opened.
    pub events: Seq,
    /// The state before the first record that it reads. Retention moves that on from 0.
    pub start: Fold,
    /// The snapshot file that `start` was read from.
    pub base: Option<Bytes>,
    /// From the first record that it reads.
    pub gaps: Vec<Gap>,
    first: u64,
    source: Source,
}

enum Source {
    Server(Box<Server>),
    Folder(RocksLog),
}

struct Server {
    runtime: Runtime,
    client: Client,
    /// The stream in hand, and what is left of the range that it was asked for.
    stream: Option<(Records, u64, Option<u64>)>,
}

/// A piece that is not yet checked against the one before it.
pub(crate) struct Entry {
    pub piece: Piece,
    /// Of a record.
    pub decoded: Option<Result<Record, LogError>>,
}

impl History {
    /// All of the log that is kept.
    pub(crate) fn open(globals: &Globals) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = globals.client_now()?;
        match runtime.block_on(client.base(&BaseQuery::default())) {
            Ok(base) => {
                let start = base.as_deref().map(decode_snapshot).transpose();
                let start = start.map_err(|why| {
                    anyhow!("the server's oldest snapshot: {why}; run `orch store repair` there")
                })?;
                let (start, base) = (start.unwrap_or_default(), base.map(Bytes::from));
                let status = runtime.block_on(client.log_status())?;
                let (events, first) = (status.seq.map_or(0, |seq| seq + 1), start.head.records);
                let source = Source::Server(Server { runtime, client, stream: None }.into());
                Ok(History { events, start, base, gaps: from(first, status.gaps), first, source })
            }
            Err(error) if globals.is_local() && folder_may_do(&error) => {
                let log = RocksLog::open_read_only(&globals.data_dir()?)?;
                let (start, base) = (log.base()?, log.base_path()?.map(std::fs::read).transpose()?);
                let first = start.head.records;
                Ok(History {
                    start,
                    base: base.map(Bytes::from),
                    ..History::of_folder(log, first)?
                })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// From the record with the number `first`.
    pub(crate) fn of_folder(log: RocksLog, first: u64) -> Result<Self> {
        Ok(History {
            events: log.last().next_seq,
            start: Fold::default(),
            base: None,
            gaps: from(first, log.gaps()?),
            first,
            source: Source::Folder(log),
        })
    }

    pub(crate) fn check_range(&self, from: Position, to: Option<Position>) -> Result<()> {
        let last = self.events.checked_sub(1).context("the log has no events")?;
        for (option, position) in [("--from", Some(from)), ("--to", to)] {
            if let Some(Position::Seq(seq)) = position
                && seq > last
            {
                bail!("{option} {seq} is past the end of the log, whose last event is seq {last}");
            }
        }
        let is_backwards = match (from, to) {
            (Position::Seq(from), Some(Position::Seq(to))) => from > to,
            (Position::Time(from), Some(Position::Time(to))) => from > to,
            _ => false,
        };
        if is_backwards { Err(usage("--from is after --to")) } else { Ok(()) }
    }

    pub(crate) fn set_backs(&self) -> Result<SetBacks> {
        Ok(match &self.source {
            Source::Folder(log) => log.find_set_backs().unwrap_or_default(),
            Source::Server(server) => {
                server.runtime.block_on(server.client.log_status())?.clocks.set_backs
            }
        })
    }

    /// The stored log itself, if no server stands between.
    pub(crate) fn folder(&self) -> Option<&RocksLog> {
        match &self.source {
            Source::Folder(log) => Some(log),
            Source::Server(_) => None,
        }
    }

    pub(crate) fn entries(self) -> Entries {
        let (sender, batches) = mpsc::sync_channel(MAX_BATCHES_AHEAD);
        let History { events, source, gaps, first, .. } = self;
        let mut walk =
            Walk { source, next: first, next_seq: None, gaps: gaps.into(), resumes: None };
        let reader = thread::spawn(move || {
            loop {
                let mut pieces = Vec::new();
                let read = walk.read_into(&mut pieces);
                let at_end = pieces.is_empty() || read.is_err();
                let read = read.and_then(|()| {
                    let reached = walk.next_seq.unwrap_or(events);
                    ensure!(!at_end || reached >= events, "the log breaks off at seq {reached}");
                    Ok(())
                });
                let batch = pieces.into_iter().map(Entry::of).map(Ok).chain(read.err().map(Err));
                if sender.send(batch.collect()).is_err() || at_end {
                    return;
                }
            }
        });
        Entries { batch: Vec::new().into_iter(), batches: Some(batches), reader: Some(reader) }
    }
}

fn from(first: u64, mut gaps: Vec<Gap>) -> Vec<Gap> {
    gaps.retain(|gap| gap.first.record >= first);
    gaps
}

/// A sentence for each.
pub(crate) fn gap_lines(gaps: &[Gap]) -> String {
    gaps.iter().map(|gap| format!("T{}.\n", &gap.to_string()[1..])).collect()
}

/// Whether no server can be asked. A copy of a folder may be readable when its socket is not.
pub(crate) fn folder_may_do(error: &ClientError) -> bool {
    matches!(error, ClientError::Connect { .. }) || error.is_transient()
}

struct Walk {
    source: Source,
    /// The number of the next record.
    next: u64,
    next_seq: Option<Seq>,
    gaps: VecDeque<Gap>,
    /// Before which record the snapshot after a gap is due.
    resumes: Option<u64>,
}

impl Walk {
    /// What was read before an error stays in `batch`.
    fn read_into(&mut self, batch: &mut Vec<Piece>) -> Result<()> {
        if let Some(at) = self.resumes.take_if(|at| *at == self.next) {
            batch.push(Piece::Snapshot(self.source.snapshot(at)?));
        } else if let Some(gap) = self.gaps.pop_front_if(|gap| gap.first.record <= self.next) {
            if !gap.is_lost_end() {
                (self.next, self.next_seq) = (gap.next.record, Some(gap.next.seq));
                self.resumes = Some(gap.resumes.record);
            }
            batch.push(Piece::Gap(gap));
        } else {
            let end = self.gaps.front().map(|gap| gap.first.record).into_iter().chain(self.resumes);
            let mut records = Vec::new();
            let read = self.source.read_into(&mut records, self.next, end.min());
            self.next += records.len() as u64;
            self.next_seq = records.last().map(|last| last.head().next_seq).or(self.next_seq);
            batch.extend(records.into_iter().map(Piece::Record));
            return match self.next_seq.filter(|_| matches!(self.source, Source::Server(_))) {
                Some(seq) => read.with_context(|| format!("cannot read on from seq {seq}")),
                None => read,
            };
        }
        Ok(())
    }
}

impl Source {
    fn snapshot(&self, at: u64) -> Result<Bytes> {
        let bytes = match self {
            Source::Folder(log) => {
                let path = log.snapshot_path(at);
                let read = std::fs::read(&path);
                read.map_err(|error| LogError::Archive { path, problem: error.to_string() })?
            }
            Source::Server(server) => {
                let query = BaseQuery { at: Some(at) };
                server.runtime.block_on(server.client.base(&query))?.unwrap_or_default()
            }
        };
        Ok(bytes.into())
    }

    fn read_into(&mut self, batch: &mut Batch, from: u64, to: Option<u64>) -> Result<()> {
        match self {
            Source::Folder(log) => {
                *batch = log.read_blocking(from, BATCH_BYTES)?;
                batch.retain(|record| to.is_none_or(|to| record.number() < to));
                Ok(())
            }
            Source::Server(server) => server.read_into(batch, from, to),
        }
    }
}

impl Server {
    fn read_into(&mut self, batch: &mut Batch, from: u64, to: Option<u64>) -> Result<()> {
        match self.stream_into(batch, from, to) {
            // A server that meets damage can only cut the stream, and what came just before may be
            // lost with it. Asked for one record, it gives that or tells why not.
            Err(error) if matches!(error.downcast_ref(), Some(ClientError::Broken(_))) => {
                let next = from + batch.len() as u64;
                self.stream_into(batch, next, Some(to.unwrap_or(u64::MAX).min(next + 1)))
            }
            read => read,
        }
    }

    fn stream_into(&mut self, batch: &mut Batch, from: u64, to: Option<u64>) -> Result<()> {
        let Server { runtime, client, stream } = self;
        runtime.block_on(async {
            let mut records = match stream.take().filter(|it| (it.1, it.2) == (from, to)) {
                Some((records, ..)) => records,
                None => client.records(&RecordsQuery { from, to }).await?,
            };
            let (mut next, mut bytes_read) = (from, 0);
            while bytes_read < BATCH_BYTES {
                let Some(bytes) = records.next().await? else { break };
                (next, bytes_read) = (next + 1, bytes_read + bytes.len());
                batch.push(StoredRecord::from_bytes(bytes)?);
            }
            *stream = Some((records, next, to));
            Ok(())
        })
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
    fn of(piece: Piece) -> Self {
        let decoded = if let Piece::Record(record) = &piece { Some(record.decode()) } else { None };
        Entry { piece, decoded }
    }

    /// [`Fold::take`], with the decoding already done.
    pub(crate) fn fold_into(self, fold: &mut Fold) -> Result<(), LogError> {
        match (&self.piece, self.decoded) {
            (Piece::Record(stored), Some(decoded)) if fold.has_state() => {
                stored.follows(&fold.head)?;
                let record = decoded?;
                record.events.iter().try_for_each(|event| fold.apply(record.time, event))?;
                fold.head = stored.head();
                Ok(())
            }
            (piece, _) => piece.fold_into(fold),
        }
    }
}
