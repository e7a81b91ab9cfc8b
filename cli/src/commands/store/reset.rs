use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use orch_server::Folder;
use serde_json::json;

use crate::{exit::Exit, input::args::Globals};

const EXAMPLES: &str = "\
Examples:
  orch store reset log                     Begin a new history in a folder that has lost its log
  orch store reset key                     Make a new cluster key in a folder that has lost its own

Stop the server first. Both are last resorts: put the missing part back, or restore a backup, if you can.";

/// Go on without a log or a key that is lost for good
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Reset {
    /// The part that is lost
    part: Part,
    /// The key to go on with [default: cluster.key in the data folder]
    #[arg(long, value_name = "FILE")]
    cluster_key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    Log,
    Key,
}

impl Reset {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let data_dir = globals.data_dir()?;
        let folder = Folder { data_dir: &data_dir, key_file: self.cluster_key.as_deref() };
        let (replaced, said) = match self.part {
            Part::Log => (
                folder.reset_log().map(|()| None)?,
                "Began a new history, without tokens or secrets. Jobs that hosts still run are \
                 taken in when they join.\n",
            ),
            Part::Key => (
                folder.reset_key()?,
                "The log now goes by this key. What was made under another no longer works: make \
                 those tokens, join those hosts, and set those secrets and webhooks again.\n",
            ),
        };
        let aside = replaced.as_ref().map(|it| format!("The damaged key is {}.\n", it.display()));
        let done = json!({"cluster_key": folder.key_path(), "replaced": replaced});
        globals.print(&done, || said.to_owned() + &aside.unwrap_or_default())
    }
}
