use anyhow::Result;
use clap::Args;
use orch_api::RotatedKey;
use orch_core::Name;

use crate::{
    exit::Exit,
    input::args::Globals,
    render::{escape, job_words},
};

const EXAMPLES: &str = "\
Examples:
  orch cluster rotate-key                  Servers and hosts follow, and tasks keep running

Tokens stay valid. Keep a copy of the new key, which later backups need.";

/// Replace the cluster key, the CA and the secrets' encryption
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct RotateKey {}

impl RotateKey {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let rotated = globals.client()?.rotate_key().await?;
        globals.print(&rotated, || describe(&rotated))
    }
}

fn describe(rotated: &RotatedKey) -> String {
    let RotatedKey { server, key_file, servers, waiting, left_out, jobs_to_restart, .. } = rotated;
    let listed = |names: &[Name]| Vec::from_iter(names.iter().map(Name::as_str)).join(", ");
    let mut lines = vec![
        format!("The cluster key is replaced on {}.", listed(servers)),
        format!("Keep a copy of {key_file} from {server}: backups from now on need it."),
    ];
    if !waiting.is_empty() {
        lines.push(format!(
            "Yet to follow: {}. If one is gone for good, it can read the new key: run `orch cluster \
             remove`, and rotate again.",
            listed(waiting)
        ));
    }
    if !left_out.is_empty() {
        lines.push(format!("Copy that file to {}, which cannot follow.", listed(left_out)));
    }
    lines.extend(jobs_to_restart.iter().map(|job| {
        format!("An identity in a variable has ended; run `orch job restart {}`.", job_words(job))
    }));
    lines.push("Clients other than orch's need the new CA, from `orch token ca`.".into());
    lines.iter().map(|line| format!("{}\n", escape(line))).collect()
}
