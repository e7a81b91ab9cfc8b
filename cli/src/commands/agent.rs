use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;
use orch_agent::AgentConfig;
use orch_agent::{Connector, Session};
use orch_client::joining::{JoinError, Joiner};
use orch_core::{
    Dimension, Name, format_bytes, format_cores,
    model::limits::{MAX_CPU_MILLIS, MAX_SIZE_BYTES},
    spec::Taint,
};
use orch_core::{Refusal, RefusalKind};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    exit::usage,
    input::args::{Globals, key_value},
};

/// Below the data folder.
pub(super) const AGENT_FOLDER: &str = "agent";

const DOCKER_SOCKET: &str = "/var/run/docker.sock";

/// Of one kind, on one host.
const MAX_DEVICES: u32 = 1024;

const METRICS_TASKS: usize = 1000;

const EXAMPLES: &str = "\
Examples:
  orch agent --server 10.0.0.1:7400 --token \"$TOKEN\"
                                           Join with a token from `orch token create --role agent`
  ORCH_TOKEN=$TOKEN orch agent --server s1,s2,s3 --label rack=4
                                           Use whichever server works; keep the token out of `ps`

The token is needed once: the host then has a credential of its own in the data folder.
SIGTERM or Ctrl-C stops the agent and leaves its tasks running; the next `orch agent` adopts them.";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, about = "Join a cluster, and run its tasks on this machine")]
pub(crate) struct Agent {
    /// This host's name in orch [default: the one it had, or else its host name]
    #[arg(long)]
    name: Option<Name>,
    /// Join even a cluster that does not know this host's running tasks, and stop those
    #[arg(long)]
    stop_unknown_tasks: bool,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(Debug, Args)]
pub(super) struct HostArgs {
    /// The IP address at which others reach this host's tasks [default: that of the default route]
    #[arg(long, value_name = "IP")]
    address: Option<std::net::IpAddr>,
    /// A label for this host; may be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = key_value)]
    labels: Vec<(String, String)>,
    /// Keep work that does not tolerate this off the host; may be repeated
    #[arg(long = "taint", value_name = "KEY[=VALUE][:EFFECT]")]
    taints: Vec<Taint>,
    /// Devices to hand out, as in gpu=2 (numbered from 0) or gpu=1,3; may be repeated
    #[arg(long = "device", value_name = "KIND=COUNT|ID,ID", value_parser = devices)]
    devices: Vec<(Name, BTreeSet<Name>)>,
    /// A network to which jobs may keep a port: an interface, a range or an address; may be repeated
    #[arg(long = "network", value_name = "NAME=INTERFACE|CIDR")]
    networks: Vec<orch_agent::HostNetwork>,
    /// A folder that jobs may mount by this name; may be repeated
    #[arg(long = "volume", value_name = "NAME=PATH[:ro]")]
    volumes: Vec<orch_agent::HostVolume>,
    /// The cores that jobs may use [default: all]
    #[arg(long, value_name = "CORES", value_parser = host_cores)]
    cpu: Option<u64>,
    /// The memory that jobs may use [default: all]
    #[arg(long, value_name = "SIZE", value_parser = host_memory)]
    memory: Option<u64>,
    /// How long the folders and output of ended tasks are kept
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = orch_jobfile::parse_duration)]
    keep_output: orch_core::Millis,
    /// The socket of the Docker engine that runs containers
    #[arg(long, value_name = "PATH", env = "ORCH_DOCKER_SOCKET", default_value = DOCKER_SOCKET)]
    docker_socket: PathBuf,
    /// Take no containers, and leave the Docker engine alone
    #[arg(long)]
    no_docker: bool,
    /// Do not look for NVIDIA GPUs; offer only those that --device names
    #[arg(long)]
    no_gpus: bool,
    /// Serve this host's metrics and health over plain HTTP at this address, for anyone who asks
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<std::net::SocketAddr>,
    /// How many running tasks get metrics there, which name their jobs [default: 1000 on a loopback address, else 0]
    #[arg(long, value_name = "N", requires = "metrics_listen")]
    metrics_tasks: Option<usize>,
}

impl Agent {
    pub(crate) async fn run(self, globals: &Globals, shutdown: CancellationToken) -> Result<()> {
        let (servers, token) = (globals.servers()?, globals.token()?);
        if servers.is_empty() {
            return Err(usage("give --server, the address that a server has as --listen"));
        }
        let dir = globals.data_dir()?.join(AGENT_FOLDER);
        let name = orch_agent::name_for(&dir, self.name)?;
        let mut agent = orch_agent::Agent::open(self.host.config(dir.clone(), name.clone()))?;
        if self.stop_unknown_tasks {
            agent.stop_unknown_tasks();
        }
        let (fatal, mut failure) = mpsc::channel(1);
        let joiner = Joiner::new(&dir, name, &servers, token);
        let joiner = joiner.inspect_err(|_| orch_agent::forget_unused_name(&dir))?;
        let connector = Remote { joiner, dir: dir.clone(), fatal };
        let mut running = std::pin::pin!(agent.run(connector, shutdown.clone()));
        tokio::select! {
            ended = &mut running => Ok(ended?),
            Some(error) = failure.recv() => {
                shutdown.cancel();
                running.await?;
                orch_agent::forget_unused_name(&dir);
                Err(error)
            }
        }
    }
}

impl HostArgs {
    pub(super) fn config(self, dir: PathBuf, name: Name) -> AgentConfig {
        let labels = self.labels.into_iter().collect();
        let taints = self.taints.into_iter().collect();
        let mut devices: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (kind, ids) in self.devices {
            devices.entry(kind).or_default().extend(ids);
        }
        // The address takes no token, so the names of jobs leave the host only by choice.
        let is_local = self.metrics_listen.is_some_and(|at| at.ip().is_loopback());
        AgentConfig {
            private: dir.parent().into_iter().map(Into::into).collect(),
            address: self.address,
            dir,
            name,
            labels,
            taints,
            devices,
            finds_gpus: !self.no_gpus,
            networks: self.networks,
            volumes: self.volumes,
            cpu_millis: self.cpu,
            memory_bytes: self.memory,
            keep_output: self.keep_output.into(),
            metrics: self.metrics_listen,
            metrics_tasks: self.metrics_tasks.unwrap_or(if is_local { METRICS_TASKS } else { 0 }),
            docker: (!self.no_docker).then(|| orch_agent::DockerSettings::at(self.docker_socket)),
        }
    }
}

/// A lone number is a count, so a lone ID that is a number takes a comma after it.
fn devices(text: &str) -> Result<(Name, BTreeSet<Name>), String> {
    let (kind, list) = key_value(text).map_err(|_| "write it as KIND=COUNT or KIND=ID,ID")?;
    let name = |text: &str| Name::new(text.trim()).map_err(|error| error.to_string());
    let Dimension::Device(kind) = name(&kind)?.into() else {
        return Err(format!("{kind} is a resource, and no kind of device"));
    };
    let ids: Vec<String> = match list.parse::<i128>() {
        Ok(count) if count < 0 || count > MAX_DEVICES.into() => {
            return Err(format!("a count of devices goes from 0 to {MAX_DEVICES}"));
        }
        Ok(count) => (0..count).map(|id| id.to_string()).collect(),
        Err(_) => list.strip_suffix(',').unwrap_or(&list).split(',').map(Into::into).collect(),
    };
    let distinct = ids.iter().map(|id| name(id)).collect::<Result<BTreeSet<_>, _>>()?;
    if distinct.len() < ids.len() {
        Err("an ID is given twice".into())
    } else {
        Ok((kind, distinct))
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

pub(super) struct Remote {
    pub joiner: Joiner,
    pub dir: PathBuf,
    /// For a failure that waiting cannot cure.
    pub fatal: mpsc::Sender<anyhow::Error>,
}

impl Connector for Remote {
    fn learn_servers(&mut self, addresses: Vec<String>) {
        self.joiner.learn_servers(addresses);
    }

    fn learn_pin(&mut self, pin: orch_core::Hash) {
        self.joiner.learn_pin(orch_api::Pin::new(pin.0));
    }

    async fn connect(&mut self) -> Result<Session, Refusal> {
        match self.joiner.open_session(orch_agent::last_receipt(&self.dir)).await {
            Ok((to_server, from_server)) => Ok(Session { to_server, from_server }),
            Err(JoinError::Passing(why)) => Err(Refusal::new(RefusalKind::Unavailable, why)),
            Err(error) => {
                let _ = self.fatal.send(error.into()).await;
                std::future::pending().await
            }
        }
    }
}
