//! `orch import`: from a running Nomad to files.

mod api;
mod folder;
mod report;
mod survey;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use self::{api::Connection, folder::Folder};
use crate::{exit::Exit, input::args::Globals, render};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch import nomad moving --address http://10.0.0.1:4646     Write it all into the folder moving
  NOMAD_TOKEN=... orch import nomad shop --namespace shop     One namespace, from $NOMAD_ADDR
  sh moving/load.sh && orch run moving/jobs/default/web.json  Load the variables, and move one job";

#[derive(Debug, Subcommand)]
pub(crate) enum Import {
    /// Write a running Nomad's jobs, namespaces and variables as files, and say which jobs would run
    #[command(after_help = EXAMPLES)]
    Nomad {
        /// The folder to make; only you can read it
        #[arg(value_name = "DIR", default_value = "nomad-import")]
        folder: PathBuf,
        /// Only this namespace of Nomad's [default: all]
        #[arg(long, short, value_name = "NAME")]
        namespace: Option<String>,
        /// Name the variables, and do not read their values
        #[arg(long)]
        skip_values: bool,
        #[command(flatten)]
        connection: Connection,
    },
}

impl Import {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let Import::Nomad { folder, namespace, skip_values, connection } = self;
        let nomad = connection.open().await?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let folder = Folder::begin(&folder)?;
        // A folder that is not finished goes, with the secrets in it.
        let report = tokio::select! {
            report = survey::take(&nomad, &folder, namespace.as_deref(), skip_values) => report?,
            _ = interrupt.recv() => bail!("interrupted; nothing was written"),
            _ = terminate.recv() => bail!("terminated; nothing was written"),
        };
        folder.write("report.json", serde_json::to_string_pretty(&report)? + "\n")?;
        folder.write("load.sh", report.load_script())?;
        folder.finish()?;
        globals.print(&report, || report.text())?;
        report.unread.iter().for_each(render::error);
        Ok(if report.unread.is_empty() { Exit::DONE } else { Exit::FAILED })
    }
}
