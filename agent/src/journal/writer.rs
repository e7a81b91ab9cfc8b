//! Writes the journal on a thread of its own, so that a slow disk delays neither bids nor
//! heartbeats.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use orch_reconciler::Batch;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Journal;

/// A batch that no launch waits on is synced with a later one, or after this long a lull.
const SYNC_AFTER_LULL: Duration = Duration::from_millis(200);

/// The reconciler has one batch out at a time, which bounds both channels.
pub(crate) struct Writer {
    batches: mpsc::Sender<Batch>,
    results: UnboundedReceiver<bool>,
    thread: JoinHandle<()>,
}

impl Writer {
    pub(crate) fn start(journal: Journal) -> io::Result<Writer> {
        let (batches, inbox) = mpsc::channel();
        let (outbox, results) = unbounded_channel();
        let thread = thread::Builder::new()
            .name("journal".into())
            .spawn(move || write_batches(journal, &inbox, &outbox))?;
        Ok(Writer { batches, results, thread })
    }

    pub(crate) fn write(&self, batch: Batch) {
        // If the thread is gone, `finished` says so.
        let _ = self.batches.send(batch);
    }

    /// Whether the last batch was written; none if the thread is gone.
    pub(crate) async fn finished(&mut self) -> Option<bool> {
        self.results.recv().await
    }

    /// Returns once all is synced and the folder is unlocked.
    pub(crate) async fn close(self) {
        drop(self.batches);
        let _ = tokio::task::spawn_blocking(move || self.thread.join()).await;
    }
}

fn write_batches(
    mut journal: Journal,
    batches: &mpsc::Receiver<Batch>,
    results: &UnboundedSender<bool>,
) {
    let (mut unsynced, mut failing) = (false, false);
    loop {
        let next = if unsynced {
            batches.recv_timeout(SYNC_AFTER_LULL)
        } else {
            batches.recv().map_err(RecvTimeoutError::from)
        };
        let result = match next {
            Ok(batch) => {
                unsynced = !batch.sync;
                let result = journal.write(batch);
                let _ = results.send(result.is_ok());
                result
            }
            Err(_) if unsynced => {
                unsynced = false;
                journal.sync()
            }
            Err(_) => return,
        };
        if let (Err(error), false) = (&result, failing) {
            let dir = journal.dir.display();
            tracing::error!("cannot write the claims in {dir}, so no task can start: {error}");
        }
        failing = result.is_err();
    }
}
