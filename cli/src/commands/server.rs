use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use orch_client::Address;
use orch_core::{Millis, Name, format_bytes, model::limits::MAX_SPEC_BYTES};
use orch_server::{Join, ServerConfig, Supervisor};
use tokio_util::sync::CancellationToken;

use crate::{
    exit::usage,
    input::{
        args::Globals,
        listen::{self, ListenArgs},
        nats::NatsArgs,
    },
};

/// A shorter timeout would not span a failover.
const MIN_HOST_TIMEOUT: Millis = Millis::seconds(3);
const MAX_HOST_TIMEOUT: Millis = Millis::seconds(3600);

const EXAMPLES: &str = "\
Examples:
  orch server                              Keep the log and schedule, but run no tasks here
  orch server --listen 0.0.0.0:7400        Let hosts join, and remote commands in
  orch server --listen m2:7400 --join m1 --token \"$TOKEN\"
                                           Join m1's cluster; `orch token create --role server`
  orch server --data-dir /srv/orch         Keep the log in that folder
  orch server --nats nats://n1,nats://n2,nats://n3 --cluster-key cluster.key
                                           Keep the log in a NATS of your own";

/// Start a server without an agent
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Server {
    /// This machine's name in orch [default: its host name; an agent keeps the one it had]
    #[arg(long)]
    pub(super) name: Option<Name>,
    #[command(flatten)]
    listen: ListenArgs,
    /// Join the cluster of the server at this address, with a --token of the role server
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',', requires = "listen")]
    #[arg(conflicts_with_all = ["nats", "cluster_key"])]
    join: Vec<Address>,
    /// Answer DNS questions about services at this address, over UDP and TCP, for anyone who asks
    #[arg(long, value_name = "IP:PORT")]
    dns: Option<std::net::SocketAddr>,
    /// The domain of those names, as in web.service.orch
    #[arg(long, value_name = "DOMAIN", default_value = "orch", requires = "dns")]
    dns_domain: orch_server::Domain,
    /// The Prometheus that scaling rules query; give all servers the same
    #[arg(long, value_name = "URL", env = "ORCH_PROMETHEUS", hide_env_values = true)]
    prometheus: Option<orch_server::Prometheus>,
    /// The key that all servers of a cluster share; `orch keygen` prints one
    #[arg(long, value_name = "FILE")]
    cluster_key: Option<PathBuf>,
    /// A host that is silent for this long is lost; give all servers the same [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = host_timeout)]
    host_timeout: Option<Millis>,
    /// Refuse new jobs while this many are unfinished; give all servers the same [default: 250000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_jobs: Option<u32>,
    /// Refuse new jobs while the specs of unfinished ones take this much [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = max_jobs_size)]
    max_jobs_size: Option<u64>,
    /// Publish events to this NATS, or as this user of it [default: where --nats says, if given]
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',')]
    #[arg(env = "ORCH_PUBLISH_TO", hide_env_values = true)]
    publish_to: Vec<String>,
    #[command(flatten)]
    retention: super::store::compact::RetentionArgs,
    #[command(flatten)]
    nats: NatsArgs,
    #[command(flatten)]
    vault: crate::input::vault::VaultArgs,
}

impl Server {
    pub(crate) async fn run(self, globals: &Globals, shutdown: CancellationToken) -> Result<()> {
        listen::allow_many_connections();
        let join = self.join(globals)?;
        Ok(Supervisor::start(self.config(globals)?, join, false, shutdown).await?.ended().await?)
    }

    pub(super) fn join(&self, globals: &Globals) -> Result<Option<Join>> {
        let join = || Ok(Join { servers: self.join.clone(), token: globals.token()? });
        (!self.join.is_empty()).then(join).transpose()
    }

    pub(super) fn config(self, globals: &Globals) -> Result<ServerConfig> {
        let name = self.name.unwrap_or_else(orch_agent::host_name);
        let nats = self.nats.config();
        if nats.is_some() && self.cluster_key.is_none() {
            return Err(usage(orch_server::ServerError::NoClusterKey.to_string()));
        }
        Ok(ServerConfig {
            data_dir: globals.data_dir()?,
            name,
            nats,
            cluster_key: self.cluster_key,
            agent_has_past: false,
            publish_to: self.nats.config_for(&self.publish_to),
            host_timeout: self.host_timeout,
            max_jobs: self.max_jobs.map(|count| count as usize),
            max_jobs_bytes: self.max_jobs_size,
            retention: self.retention.limits(),
            listen: self.listen.config(),
            vault: self.vault.config(),
            prometheus: self.prometheus,
            dns: self
                .dns
                .map(|address| orch_server::DnsConfig { address, domain: self.dns_domain }),
        })
    }
}

fn host_timeout(text: &str) -> Result<Millis, String> {
    match orch_jobfile::parse_duration(text)? {
        timeout if (MIN_HOST_TIMEOUT..=MAX_HOST_TIMEOUT).contains(&timeout) => Ok(timeout),
        _ => Err(format!("it must be from {MIN_HOST_TIMEOUT} to {MAX_HOST_TIMEOUT}")),
    }
}

fn max_jobs_size(text: &str) -> Result<u64, String> {
    match (orch_jobfile::parse_size(text)?, MAX_SPEC_BYTES as u64) {
        (size, least) if size >= least => Ok(size),
        (_, least) => {
            Err(format!("it must be at least {}, which one job can take", format_bytes(least)))
        }
    }
}
