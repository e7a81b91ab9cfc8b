use std::{path::PathBuf, pin::pin};

use anyhow::{Result, anyhow};
use clap::Args;
use orch_agent::{Agent, Connector, Session};
use orch_client::joining::{JoinError, Joiner};
use orch_core::{Hash, Name, Refusal, RefusalKind};
use orch_server::{AgentsWay, ServerError, Supervisor};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{
    agent::{AGENT_FOLDER, HostArgs, Remote},
    server::Server,
};
use crate::input::args::Globals;

const EXAMPLES: &str = "\
Examples:
  orch up                                  Run jobs on this machine
  orch up --cpu 4 --memory 8GiB            Give jobs only this much of it
  orch up --listen 0.0.0.0:7400            Let other hosts join, and remote commands in
  orch up --listen m2:7400 --join m1 --token \"$TOKEN\"
                                           Join m1's cluster; `orch token create --role server`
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
        let join = self.server.join(globals)?;
        let mut server_config = self.server.config(globals)?;
        server_config.agent_has_past = orch_agent::has_past(&agent_dir);
        let mut agent_config = self.host.config(agent_dir, server_config.name.clone());
        agent_config.private.extend(server_config.key_files().cloned());
        // The server outlasts the agent, which so never finds it gone.
        let agent_ended = CancellationToken::new();
        let _stops_the_server = agent_ended.clone().drop_guard();
        // The server comes first: it is the one that refuses a folder in use.
        let mut starting = pin!(Supervisor::start(server_config, join, true, agent_ended.clone()));
        let Some(server) = shutdown.run_until_cancelled(&mut starting).await.transpose()? else {
            agent_ended.cancel();
            return Ok(starting.await?.ended().await?);
        };
        let (fatal, mut failure) = mpsc::channel(1);
        let (way, name) = (server.agents_way(), agent_config.name.clone());
        let connector = Beside { way, dir: agent_config.dir.clone(), name, fatal, remote: None };
        let agent = Agent::open(agent_config)?;

        let agent = tokio::spawn(then_cancel(agent.run(connector, shutdown.clone()), agent_ended));
        // A server that has been removed ends well, and leaves its agent running.
        let server = async { server.ended().await.inspect_err(|_| shutdown.cancel()) };
        let agent = async {
            let mut agent = pin!(agent);
            tokio::select! {
                ended = &mut agent => Ok(ended??),
                Some(error) = failure.recv() => {
                    shutdown.cancel();
                    agent.await??;
                    Err(error)
                }
            }
        };
        let (server, agent): (_, Result<()>) = tokio::join!(server, agent);
        server?;
        agent
    }
}

/// Cancels `other` however `work` ends, even by a panic.
async fn then_cancel<T>(work: impl Future<Output = T>, other: CancellationToken) -> T {
    let _guard = other.drop_guard();
    work.await
}

/// Reaches the server in this process, or the others once that one has been removed.
struct Beside {
    way: watch::Receiver<AgentsWay>,
    dir: PathBuf,
    name: Name,
    fatal: mpsc::Sender<anyhow::Error>,
    remote: Option<Remote>,
}

impl Connector for Beside {
    fn learn_servers(&mut self, addresses: Vec<String>) {
        self.remote.iter_mut().for_each(|remote| remote.learn_servers(addresses.clone()));
    }

    fn learn_pin(&mut self, pin: Hash) {
        self.remote.iter_mut().for_each(|remote| remote.learn_pin(pin));
    }

    async fn connect(&mut self) -> Result<Session, Refusal> {
        loop {
            if let Some(remote) = &mut self.remote {
                return remote.connect().await;
            }
            let way = self
                .way
                .wait_for(|way| !matches!(way, AgentsWay::Wait))
                .await
                .map(|way| way.clone());
            let problem = match way {
                Ok(AgentsWay::Local(server)) => {
                    let (to_server, from_server) = server.open_session();
                    return Ok(Session { to_server, from_server });
                }
                Ok(AgentsWay::Remote { servers, token }) => {
                    match Joiner::new(&self.dir, self.name.clone(), &servers, token) {
                        Ok(joiner) => {
                            tracing::info!(
                                "this machine is no longer a server, and goes on as an agent"
                            );
                            let (dir, fatal) = (self.dir.clone(), self.fatal.clone());
                            self.remote = Some(Remote { joiner, dir, fatal });
                            continue;
                        }
                        Err(JoinError::NoToken) => anyhow!(
                            "{}. Or run `orch agent` here, which adopts its tasks",
                            ServerError::Removed
                        ),
                        Err(error) => error.into(),
                    }
                }
                _ => return Err(Refusal::new(RefusalKind::Unavailable, "the server has stopped")),
            };
            let _ = self.fatal.send(problem).await;
            return std::future::pending().await;
        }
    }
}
