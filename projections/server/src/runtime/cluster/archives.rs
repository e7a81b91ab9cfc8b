//! What keeps the stream short: the leader trims it to what a majority of the servers has archived,
//! and a server that lacks what is gone from it asks the others.

use std::{convert::Infallible, fs::File, os::unix::fs::FileExt, time::Duration};

use bytes::Bytes;
use orch_log::{JetStreamLog, RocksLog, decode_snapshot};
use orch_record::{Fold, LogError, StoredRecord};
use tokio::time::{sleep, timeout};

use crate::runtime::{
    node::{LEADER_PATIENCE, Node},
    peers::{
        Peer, Peers,
        wire::{Answer, Call},
    },
    refusals::{stopping, storage},
};

const TRIM_EVERY: Duration = Duration::from_secs(1);
/// Under NATS's limit on a message. A larger record travels alone.
const ANSWER_BYTES: usize = 512 << 10;

/// How the history goes on, as another server has it.
pub(super) enum Continuation {
    Records(Vec<StoredRecord>),
    /// The next records are past every server's retention, or in a gap.
    Snapshot(Box<Fold>),
}

pub(super) async fn trim(node: &Node, peers: &Peers, stream: &JetStreamLog) -> Infallible {
    let mut trimmed = 0;
    loop {
        sleep(TRIM_EVERY).await;
        let archived = peers.all().into_iter().map(|peer| peer.pulse.archived).collect();
        let safe = held_by_majority(archived, node.committed().state.servers().count());
        if safe > trimmed {
            match stream.trim_before(safe).await {
                Ok(()) => trimmed = safe,
                Err(error) => tracing::debug!("cannot trim the stream yet: {error}"),
            }
        }
    }
}

/// Servers that the log knows and that are silent count as having nothing.
fn held_by_majority(mut archived: Vec<u64>, logged_servers: usize) -> u64 {
    archived.resize(archived.len().max(logged_servers).max(1), 0);
    archived.sort_unstable();
    archived[(archived.len() - 1) / 2]
}

/// None if no server in reach has more than `from` records to give.
pub(super) async fn ask_others(peers: &Peers, from: u64) -> Option<Continuation> {
    let without = match ask_for_records(peers, from).await {
        Ok(records) => return Some(Continuation::Records(records)),
        Err(without) => without,
    };
    let (peer, mut snapshot) = (without.first()?, Vec::new());
    loop {
        match call(peers, peer, Call::Base { offset: snapshot.len() as u64, past: from }).await? {
            Answer::Bytes(part) if part.is_empty() => break,
            Answer::Bytes(part) => snapshot.extend(part),
            _ => return None,
        }
    }
    // If retention replaced it meanwhile, the checksum fails, and the next try gets the new one.
    let fold = tokio::task::spawn_blocking(move || decode_snapshot(&snapshot)).await;
    Some(Continuation::Snapshot(Box::new(fold.ok()?.ok()?)))
}

/// Fails with the servers that have only later ones.
pub(super) async fn ask_for_records(
    peers: &Peers,
    from: u64,
) -> Result<Vec<StoredRecord>, Vec<Peer>> {
    let mut without = Vec::new();
    for peer in peers.all().into_iter().filter(|peer| peer.pulse.records > from) {
        match call(peers, &peer, Call::Records { from }).await {
            Some(Answer::Bytes(frames)) if !frames.is_empty() => {
                return StoredRecord::unframed(frames).map_err(|_| Vec::new());
            }
            Some(Answer::Gone) => without.push(peer),
            _ => {}
        }
    }
    Err(without)
}

async fn call(peers: &Peers, peer: &Peer, call: Call) -> Option<Answer> {
    timeout(LEADER_PATIENCE, peers.call(peer, &call)).await.ok()?.ok()
}

pub(super) async fn give_records(store: RocksLog, from: u64) -> Answer {
    answer(move || {
        let mut records = store.read_blocking(from, ANSWER_BYTES)?;
        if records.len() > 1 {
            records.pop_if(|last| last.bytes().len() > ANSWER_BYTES / 2);
        }
        Ok(StoredRecord::framed(&records))
    })
    .await
}

pub(super) async fn give_base(store: RocksLog, offset: u64, past: u64) -> Answer {
    answer(move || {
        let path = match store.read_blocking(past, 0) {
            Err(LogError::Gap(gap)) => Some(store.snapshot_path(gap.resumes.record)),
            _ => store.base_path()?,
        };
        let Some(path) = path else { return Ok(Vec::new()) };
        let mut part = vec![0; ANSWER_BYTES];
        let read = File::open(&path).and_then(|file| file.read_at(&mut part, offset));
        part.truncate(read.map_err(|error| LogError::Io { path, problem: error.to_string() })?);
        Ok(part)
    })
    .await
}

async fn answer(read: impl FnOnce() -> Result<Vec<u8>, LogError> + Send + 'static) -> Answer {
    match tokio::task::spawn_blocking(read).await {
        Ok(Ok(bytes)) => Answer::Bytes(Bytes::from(bytes)),
        Ok(Err(LogError::Gone { .. } | LogError::Gap(_))) => Answer::Gone,
        Ok(Err(error)) => Answer::Refused(storage(error)),
        Err(_) => Answer::Refused(stopping()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_more_than_half_have_archived_is_trimmed() {
        assert_eq!(held_by_majority(vec![9], 1), 9);
        assert_eq!(held_by_majority(vec![9, 5], 2), 5);
        assert_eq!(held_by_majority(vec![9, 0, 5], 3), 5);
        assert_eq!(held_by_majority(vec![9], 3), 0);
        assert_eq!(held_by_majority(vec![9, 9, 0, 0], 1), 0);
    }
}
