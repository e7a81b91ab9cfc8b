use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use orch_log::{Head, JetStreamLog, Log, LogError, NatsConfig, RocksLog};
use orch_server::ClusterKey;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{
    args::Globals,
    exit::usage,
    nats::NatsArgs,
    terminal::{counted, progress::Progress},
};

const PAGE_BYTES: usize = 1 << 20;

const EXAMPLES: &str = "\
Examples:
  orch store migrate --nats nats://n1,nats://n2,nats://n3     Grow from one machine to a cluster
  orch store migrate --nats nats://n1 --cluster-key key       Refill a stream from a server's copy";

/// Copy a stopped server's log into NATS JetStream; tasks keep running
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Migrate {
    /// The cluster's key [default: cluster.key in the data folder]
    #[arg(long, value_name = "FILE")]
    cluster_key: Option<PathBuf>,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Serialize)]
struct Migrated {
    /// In the folder, and now in the stream.
    records: u64,
    events: u64,
    /// How many of the records the stream lacked.
    copied: u64,
    replicas: usize,
    cluster_key: PathBuf,
}

impl Migrate {
    pub(crate) async fn run(self, globals: &Globals, stop: CancellationToken) -> Result<()> {
        let nats = self.nats.config().ok_or_else(|| usage("say where NATS is with --nats URL"))?;
        let data_dir = globals.data_dir()?;
        // Opening for writing keeps servers out, but would create a log where there is none.
        drop(RocksLog::open_read_only(&data_dir)?);
        let store = RocksLog::open(&data_dir)?;
        let (key, cluster_key) = self.key(&data_dir)?;
        let Some(outcome) = stop.run_until_cancelled(copy(&store, &data_dir, &nats, &key)).await
        else {
            bail!("interrupted; run the same command again to go on");
        };
        let (copied, replicas) = outcome?;
        // Until now the stream held only a beginning of this log, which could go on alone.
        store.mark_as_copy()?;
        let Head { records, next_seq: events, .. } = store.last();
        let migrated = Migrated { records, events, copied, replicas, cluster_key };
        globals.print(&migrated, || describe(&migrated)).map(drop)
    }

    /// The CA is derived from the key, so another key would lock out every host and token.
    fn key(&self, data_dir: &Path) -> Result<(ClusterKey, PathBuf)> {
        let own = ClusterKey::path_in(data_dir);
        let path = match &self.cluster_key {
            Some(given) => given.clone(),
            None if own.exists() => own.clone(),
            None => return Err(usage("this folder has no key of its own; add --cluster-key FILE")),
        };
        let key = ClusterKey::read(&path)?;
        if own.exists() && ClusterKey::read(&own)? != key {
            return Err(usage(format!(
                "{} is not the key that this log's tokens and CA were made with; use \
                 --cluster-key {}, and give that file to the other servers",
                path.display(),
                own.display()
            )));
        }
        Ok((key, path))
    }
}

/// Returns how many records it copied, and to how many replicas.
async fn copy(
    store: &RocksLog,
    data_dir: &Path,
    nats: &NatsConfig,
    key: &ClusterKey,
) -> Result<(u64, usize)> {
    let client = nats.connect().await?;
    let stream = JetStreamLog::open(client.clone(), key.id()).await?;
    let (start, end) = (stream.head().await?.records, store.last().records);
    // Equal records have equal histories before them.
    if let Some(last_shared) = start.min(end).checked_sub(1) {
        ensure!(
            stream.read(last_shared, 0).await? == store.read(last_shared, 0).await?,
            "the stream in NATS holds another history than this folder, so nothing was copied; \
             see docs/log.md"
        );
    }
    orch_server::migrate_secrets(data_dir, client, stream.replicas()).await?;
    let (mut next, mut progress) = (start, Progress::of("records"));
    while next < end {
        for record in store.read(next, PAGE_BYTES).await? {
            match stream.append(&record).await {
                Err(LogError::Conflict { number, .. }) => bail!(
                    "record {number} does not continue the stream: either a server is writing to \
                     it, or this folder is damaged, which `orch store verify` would show"
                ),
                other => other?,
            }
            next += 1;
            progress.step(next, end);
        }
    }
    Ok((next - start, stream.replicas()))
}

fn describe(migrated: &Migrated) -> String {
    format!(
        "JetStream holds the log's {} in {}, on {}; this run copied {}.\n\
         Start each server with --nats and a copy of this key: --cluster-key {}\n",
        counted(migrated.events, "event"),
        counted(migrated.records, "record"),
        counted(migrated.replicas as u64, "replica"),
        counted(migrated.copied, "record"),
        migrated.cluster_key.display()
    )
}
