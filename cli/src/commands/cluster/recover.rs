use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use orch_api::Recovered;
use orch_client::{Client, ClientError};
use orch_core::Name;
use orch_server::Folder;
use tokio::time::{sleep, timeout};

use crate::{
    exit::{Exit, usage},
    input::args::Globals,
    render::escape,
};

/// For the server to start again, with a new NATS.
const PATIENCE: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(200);

const EXAMPLES: &str = "\
Examples:
  orch cluster recover                     On a server that is left, running or stopped

Servers that do not answer are removed, so be sure that they are gone: a majority of them that still
ran would go on as a second cluster. Tasks keep running. The last commands before the loss may be
missing from this server's copy.";

/// Go on from this server's copy of the log, after losing the majority for good
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Recover {
    /// The key of a stopped server that is given one [default: cluster.key in the data folder]
    #[arg(long, value_name = "FILE")]
    cluster_key: Option<PathBuf>,
}

impl Recover {
    pub(super) async fn run(self, globals: &Globals) -> Result<Exit> {
        if !globals.is_local() {
            return Err(usage("run this on the server that is to go on, without --server"));
        }
        let client = globals.client()?;
        let (recovered, next) = match client.recover_cluster().await {
            Err(ClientError::NoServer { .. }) => {
                let data_dir = globals.data_dir()?;
                let folder = Folder { data_dir: &data_dir, key_file: self.cluster_key.as_deref() };
                (orch_server::recover_folder(folder).await?, "Start this server, and then see")
            }
            begun => {
                let recovered = begun?;
                if timeout(PATIENCE, until_led(&client, &recovered)).await.is_err() {
                    bail!("the cluster has no leader yet; see `orch cluster status`");
                }
                (recovered, "The cluster takes commands again; see")
            }
        };
        globals.print(&recovered, || describe(&recovered, next))
    }
}

async fn until_led(client: &Client, recovered: &Recovered) {
    let is_done =
        |it: orch_api::ClusterStatus| it.available && it.servers.len() == recovered.kept.len();
    while !client.cluster_status().await.is_ok_and(is_done) {
        sleep(LOOK_EVERY).await;
    }
}

fn describe(Recovered { kept, removed }: &Recovered, next: &str) -> String {
    let list = |names: &[Name]| Vec::from_iter(names.iter().map(|it| escape(it))).join(", ");
    let gone =
        if removed.is_empty() { String::new() } else { format!(" Removed: {}.", list(removed)) };
    format!(
        "Recovered from this server's copy of the log. Servers: {}.{gone}\n{next} `orch cluster status`.\n",
        list(kept)
    )
}
