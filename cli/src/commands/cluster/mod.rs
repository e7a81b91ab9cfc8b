//! `orch cluster`: the servers of a cluster.

mod recover;
mod remove;
mod rotate_key;

use anyhow::Result;
use clap::Subcommand;

use crate::{exit::Exit, input::args::Globals, render};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch cluster status                      The servers, and how many machines can be lost
  orch cluster remove m3                   Take a server out, alive or dead
  orch cluster rotate-key                  Replace the cluster key while work runs
  orch cluster recover                     Go on from this server, after losing most for good";

#[derive(Debug, Subcommand)]
pub(crate) enum Cluster {
    /// Show the servers, and how many machines can be lost now
    #[command(after_help = EXAMPLES)]
    Status,
    Remove(remove::Remove),
    Recover(recover::Recover),
    RotateKey(rotate_key::RotateKey),
}

impl Cluster {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        match self {
            Cluster::Status => {
                let status = globals.client()?.cluster_status().await?;
                globals.print(&status, || render::cluster::status(&status))
            }
            Cluster::Remove(remove) => remove.run(globals).await,
            Cluster::Recover(recover) => recover.run(globals).await,
            Cluster::RotateKey(rotate) => rotate.run(globals).await,
        }
    }

    /// Whether it acts on this machine's server alone.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Cluster::Recover(_))
    }
}
