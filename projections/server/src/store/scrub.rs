//! Reads the whole stored log in the background, so that damage is found before the data is needed.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use orch_log::RocksLog;
use orch_record::LogError;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::runtime::node::Node;

const FIRST_AFTER: Duration = Duration::from_secs(2);
const BYTES_A_SECOND: u64 = 16 << 20;
/// The pause is so many times as long as the pass took, within these bounds.
const PAUSE_FACTOR: u32 = 200;
const MIN_PAUSE: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);
/// How long a pass may keep a server from stopping.
const LONGEST_NAP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Scrub {
    /// What the last pass found. It is sent after every pass.
    pub damage: watch::Sender<Vec<String>>,
    suspicion: Notify,
}

impl Scrub {
    /// Starts the next pass early, if this is damage and none is known.
    pub(crate) fn suspect(&self, error: &LogError) {
        if error.is_damage() && self.damage.borrow().is_empty() {
            self.suspicion.notify_one();
        }
    }
}

/// Runs until `stop`.
pub(crate) async fn run(node: Arc<Node>, data_dir: PathBuf, stop: CancellationToken) {
    let mut pause = Duration::ZERO;
    loop {
        let is_due = async {
            sleep(FIRST_AFTER).await;
            drop(timeout(pause, node.upkeep.scrub.suspicion.notified()).await);
        };
        if stop.run_until_cancelled(is_due).await.is_none() {
            return;
        }
        let (node, data_dir, stop) = (node.clone(), data_dir.clone(), stop.clone());
        let began = Instant::now();
        let _ = tokio::task::spawn_blocking(move || pass(&node, &data_dir, &stop)).await;
        pause = (began.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
    }
}

fn pass(node: &Node, data_dir: &Path, stop: &CancellationToken) {
    let (began, mut read) = (Instant::now(), 0);
    let found = RocksLog::find_damage(data_dir, &mut |bytes| {
        read += bytes as u64;
        let due = Duration::from_millis(read * 1000 / BYTES_A_SECOND);
        while !stop.is_cancelled() && due > began.elapsed() + LONGEST_NAP {
            thread::sleep(LONGEST_NAP);
        }
        !stop.is_cancelled()
    });
    let found: Vec<_> = match found {
        Ok(found) => found.iter().map(LogError::to_string).collect(),
        Err(LogError::Interrupted) => return,
        Err(error) => vec![format!("the log cannot be checked: {error}")],
    };
    let known = node.upkeep.scrub.damage.borrow().clone();
    if found != known {
        found.iter().for_each(|finding| tracing::error!("{finding}"));
        if found.is_empty() {
            tracing::info!("the log is sound again");
        } else {
            node.upkeep.rescue(&node.committed());
        }
    }
    node.upkeep.scrub.damage.send_replace(found);
}
