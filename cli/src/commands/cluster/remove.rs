use anyhow::Result;
use clap::Args;
use orch_core::Name;
use serde_json::json;

use crate::{
    exit::Exit,
    input::args::Globals,
    render::{escape, shell_word},
};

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
        let accepted = globals.client()?.remove_server(&self.name).await?;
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
