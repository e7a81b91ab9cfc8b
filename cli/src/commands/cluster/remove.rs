use std::time::Duration;

use anyhow::Result;
use clap::Args;
use orch_api::{ClusterStatus, LogHolding};
use orch_client::{Client, ClientError};
use orch_core::Name;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    exit::Exit,
    input::args::Globals,
    render::{escape, shell_word, warn},
};

const PATIENCE: Duration = Duration::from_secs(40);
const LOOK_EVERY: Duration = Duration::from_millis(200);

const EXAMPLES: &str = "\
Examples:
  orch cluster remove m3                   Take m3 out, alive or dead

It refuses what would leave the cluster without a majority. A running `orch up` goes on as an agent,
with its tasks.";

/// Take a server out of the cluster
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Remove {
    /// The server's name
    name: Name,
}

impl Remove {
    pub(super) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let accepted = client.remove_server(&self.name).await?;
        if timeout(PATIENCE, until_not_needed(&client)).await.is_err() {
            warn(
                "leave that machine on until `orch cluster status` shows a leader that keeps the log",
            );
        }
        globals.print(&json!({"seq": accepted.seq, "name": self.name}), || {
            format!(
                "Removed server {}. Its disk has the cluster key, which `orch cluster rotate-key` \
                 replaces.\nIf it runs tasks, `orch host drain {}` moves them away.\n",
                escape(&self.name),
                shell_word(&self.name)
            )
        })
    }
}

/// The last server needs the other's NATS node until it has moved the log to its own.
async fn until_not_needed(client: &Client) {
    loop {
        match client.cluster_status().await {
            Ok(ClusterStatus { servers, available, .. }) => match &servers[..] {
                [last]
                    if last.address.is_some() && !(available && last.log == LogHolding::Sole) => {}
                _ => return,
            },
            // This was the server that has left, which it does only then.
            Err(ClientError::NoServer { .. }) => return,
            Err(_) => {}
        }
        sleep(LOOK_EVERY).await;
    }
}
