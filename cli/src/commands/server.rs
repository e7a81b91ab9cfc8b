use anyhow::Result;
use clap::Args;
use orch_core::Name;
use orch_server::ServerConfig;
use tokio_util::sync::CancellationToken;

use crate::args::Globals;

const EXAMPLES: &str = "\
Examples:
  orch server                              Keep the log and schedule, but run no tasks here
  orch server --data-dir /srv/orch         Keep the log in that folder";

/// Start a server without an agent
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Server {
    /// This machine's name in orch [default: its host name; an agent keeps the one it had]
    #[arg(long)]
    pub(super) name: Option<Name>,
}

impl Server {
    pub(crate) async fn run(self, globals: &Globals, shutdown: CancellationToken) -> Result<()> {
        let server = orch_server::Server::start(self.config(globals)?).await?;
        Ok(server.run(shutdown).await?)
    }

    pub(super) fn config(self, globals: &Globals) -> Result<ServerConfig> {
        let name = self.name.unwrap_or_else(orch_agent::host_name);
        Ok(ServerConfig { data_dir: globals.data_dir()?, name })
    }
}
