use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use orch_core::Seq;
use orch_log::RocksLog;
use orch_server::{ClusterKey, Folder};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::key_file;
use crate::{
    exit::usage,
    input::{args::Globals, nats::NatsArgs},
    render::{self, counted, progress::Progress},
};

const EXAMPLES: &str = "\
Examples:
  orch store migrate --nats nats://n1,nats://n2,nats://n3     Grow from one machine to a cluster
  orch store migrate --nats nats://n1 --cluster-key key       Refill a stream from a server's copy";

const KEEP_ARCHIVES: &str =
    "The archived records are not in JetStream: keep this folder, and start its server first.\n";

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
    #[serde(flatten)]
    log: orch_server::Migrated,
    cluster_key: PathBuf,
}

impl Migrate {
    pub(crate) async fn run(self, globals: &Globals, stop: CancellationToken) -> Result<()> {
        let nats = self.nats.config().ok_or_else(|| usage("say where NATS is with --nats URL"))?;
        let data_dir = globals.data_dir()?;
        let state = RocksLog::open_read_only(&data_dir)?.fold_to(Seq::MAX)?.state;
        let (key, cluster_key) = self.key(&data_dir)?;
        Folder { data_dir: &data_dir, key_file: Some(&cluster_key) }.check_key(&key, &state)?;
        let mut progress = Progress::of("records");
        let copying =
            orch_server::migrate(&data_dir, &nats, &key, |done, all| progress.step(done, all));
        let Some(log) = stop.run_until_cancelled(copying).await.transpose()? else {
            bail!("interrupted; run the same command again to go on");
        };
        drop(progress);
        for secret in &log.missing_secrets {
            render::warn(format!(
                "secret {secret} has no sound value here or in NATS; set it again"
            ));
        }
        let migrated = Migrated { log, cluster_key };
        globals.print(&migrated, || describe(&migrated)).map(drop)
    }

    /// The CA is derived from the key, so another key would lock out every host and token.
    fn key(&self, data_dir: &Path) -> Result<(ClusterKey, PathBuf)> {
        let own = ClusterKey::path_in(data_dir);
        let path = key_file(self.cluster_key.as_deref(), data_dir)?;
        let key = ClusterKey::read_latest(&path, data_dir)?;
        if own.exists() && !key.includes(&ClusterKey::read(&own)?) {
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

fn describe(migrated: &Migrated) -> String {
    let (holder, archives) = match migrated.log.archives_left_out {
        true => ("JetStream and this folder's archives hold", KEEP_ARCHIVES),
        false => ("JetStream holds", ""),
    };
    format!(
        "{holder} the log's {} in {}, on {}; this run copied {}.\n{archives}\
         Start each server with --nats and a copy of this key: --cluster-key {}\n",
        counted(migrated.log.events, "event"),
        counted(migrated.log.records, "record"),
        counted(migrated.log.replicas as u64, "replica"),
        counted(migrated.log.copied, "record"),
        migrated.cluster_key.display()
    )
}
