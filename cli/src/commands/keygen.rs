use anyhow::Result;
use clap::Args;
use orch_server::ClusterKey;
use serde_json::json;

use crate::{exit::Exit, input::args::Globals};

const EXAMPLES: &str = "\
Examples:
  (set -C; umask 077; orch keygen > cluster.key)
                                           Make the file that --cluster-key names, and replace none

Every server of a cluster needs the same key. Whoever has it can pose as any of them.";

/// Print a new cluster key
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Keygen {}

impl Keygen {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let key = ClusterKey::generate().to_string();
        globals.print(&json!({"key": key}), || format!("{key}\n"))
    }
}
