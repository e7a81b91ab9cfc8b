use anyhow::Result;
use clap::Args;
use orch_agent::{Agent, AgentConfig, Connector, Session};
use orch_core::{
    Refusal, format_bytes, format_cores,
    limits::{MAX_CPU_MILLIS, MAX_SIZE_BYTES},
};
use orch_server::LocalAgents;
use tokio_util::sync::CancellationToken;

use super::server::Server;
use crate::args::{Globals, key_value};

const AGENT_FOLDER: &str = "agent";

const EXAMPLES: &str = "\
Examples:
  orch up                                  Run jobs on this machine
  orch up --cpu 4 --memory 8GiB            Give jobs only this much of it
  orch up --data-dir ./orch-data           Keep everything in that folder

SIGTERM or Ctrl-C stops the daemon and leaves its tasks running; the next `orch up` adopts them.";

/// Start a server and an agent on this machine
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, about = "Start a server and an agent on this machine")]
pub(crate) struct Up {
    #[command(flatten)]
    server: Server,
    /// A label for this host; may be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = key_value)]
    labels: Vec<(String, String)>,
    /// The cores that jobs may use [default: all]
    #[arg(long, value_name = "CORES", value_parser = host_cores)]
    cpu: Option<u64>,
    /// The memory that jobs may use [default: all]
    #[arg(long, value_name = "SIZE", value_parser = host_memory)]
    memory: Option<u64>,
}

impl Up {
    pub(crate) async fn run(
        mut self,
        globals: &Globals,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let agent_dir = globals.data_dir()?.join(AGENT_FOLDER);
        self.server.name = Some(orch_agent::name_for(&agent_dir, self.server.name)?);
        let server_config = self.server.config(globals)?;
        let agent_config = AgentConfig {
            dir: agent_dir,
            name: server_config.name.clone(),
            labels: self.labels.into_iter().collect(),
            cpu_millis: self.cpu,
            memory_bytes: self.memory,
        };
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

fn host_cores(text: &str) -> Result<u64, String> {
    at_most(orch_jobfile::parse_cores(text)?, MAX_CPU_MILLIS, format_cores)
}

fn host_memory(text: &str) -> Result<u64, String> {
    at_most(orch_jobfile::parse_size(text)?, MAX_SIZE_BYTES, format_bytes)
}

fn at_most(amount: u64, limit: u64, format: fn(u64) -> String) -> Result<u64, String> {
    if amount <= limit { Ok(amount) } else { Err(format!("it can be at most {}", format(limit))) }
}
