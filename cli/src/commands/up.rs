use anyhow::Result;
use clap::Args;
use orch_agent::{Agent, Connector, Session};
use orch_core::Refusal;
use orch_server::LocalAgents;
use tokio_util::sync::CancellationToken;

use super::{
    agent::{AGENT_FOLDER, HostArgs},
    server::Server,
};
use crate::input::args::Globals;

const EXAMPLES: &str = "\
Examples:
  orch up                                  Run jobs on this machine
  orch up --cpu 4 --memory 8GiB            Give jobs only this much of it
  orch up --listen 0.0.0.0:7400            Let other hosts join, and remote commands in
  orch up --data-dir ./orch-data           Keep everything in that folder

SIGTERM or Ctrl-C stops the daemon and leaves its tasks running; the next `orch up` adopts them.";

/// Start a server and an agent on this machine
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, about = "Start a server and an agent on this machine")]
pub(crate) struct Up {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    host: HostArgs,
}

impl Up {
    pub(crate) async fn run(
        mut self,
        globals: &Globals,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let agent_dir = globals.data_dir()?.join(AGENT_FOLDER);
        self.server.name = Some(orch_agent::name_for(&agent_dir, self.server.name)?);
        let mut server_config = self.server.config(globals)?;
        server_config.agent_has_past = orch_agent::has_past(&agent_dir);
        let mut agent_config = self.host.config(agent_dir, server_config.name.clone());
        agent_config.private.extend(server_config.key_files().cloned());
        // The server comes first: it is the one that refuses a folder in use.
        let server = orch_server::Server::start(server_config).await?;
        let agent = Agent::open(agent_config)?;
        let connector = InProcess(server.local_agents());

        // The server outlasts the agent, which so never finds it gone.
        let agent_ended = CancellationToken::new();
        let server = tokio::spawn(then_cancel(server.run(agent_ended.clone()), shutdown.clone()));
        let agent = tokio::spawn(then_cancel(agent.run(connector, shutdown), agent_ended));
        let (server, agent) = tokio::join!(server, agent);
        server??;
        Ok(agent??)
    }
}

/// Cancels `other` however `work` ends, even by a panic.
async fn then_cancel<T>(work: impl Future<Output = T>, other: CancellationToken) -> T {
    let _guard = other.drop_guard();
    work.await
}

struct InProcess(LocalAgents);

impl Connector for InProcess {
    async fn connect(&mut self) -> Result<Session, Refusal> {
        let (to_server, from_server) = self.0.open_session();
        Ok(Session { to_server, from_server })
    }
}
