//! Saves the state now and then, so that a restart folds only what came after.

use std::sync::Arc;

use orch_core::Seq;
use orch_log::{Fold, LogError};
use tokio_util::sync::CancellationToken;

use crate::{history::History, node::Node};

/// A larger state waits for as many events as it has entries, so that saving costs each event the same.
const MIN_EVENTS_BETWEEN: u64 = 20_000;
const READ_BYTES: usize = 4 << 20;

/// The newest snapshot plus the records after it, and the `seq` that the snapshot reached.
pub(crate) fn recover(
    store: &orch_log::RocksLog,
    history: &History,
) -> Result<(Fold, Seq), LogError> {
    let mut fold = store.load_snapshot()?.unwrap_or_default();
    let saved = fold.head.next_seq;
    loop {
        let records = store.read_blocking(fold.head.records, READ_BYTES)?;
        if records.is_empty() {
            return Ok((fold, saved));
        }
        for record in &records {
            let before = fold.state.clone();
            history.note(&before, &fold.push(record)?.events);
        }
    }
}

/// Runs until `stop`, and then saves once more.
pub(crate) async fn keep(node: Arc<Node>, mut saved: Seq, stop: CancellationToken) {
    let mut commits = node.commits();
    loop {
        let is_due = |fold: &Arc<Fold>| {
            let entries =
                fold.state.attempts().len() + fold.state.jobs().len() + fold.state.requests().len();
            fold.head.next_seq - saved >= MIN_EVENTS_BETWEEN.max(entries as u64)
        };
        let stopping = stop
            .run_until_cancelled(async { drop(commits.wait_for(is_due).await) })
            .await
            .is_none();
        let fold = node.committed();
        // The next start mends the history by folding from the last snapshot, so that must stay the last.
        if fold.head.next_seq > saved && node.history.is_complete() {
            let (store, fold) = (node.store.clone(), fold.clone());
            if let Ok(Err(error)) =
                tokio::task::spawn_blocking(move || store.save_snapshot(&fold.head, &fold.state))
                    .await
            {
                tracing::warn!("cannot save a snapshot, so the next start will be slower: {error}");
            }
        }
        saved = fold.head.next_seq;
        if stopping {
            return;
        }
    }
}
