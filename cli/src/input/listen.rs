//! The flags that open a server to the network.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{ArgGroup, Args};
use orch_client::Address;
use orch_server::{ListenConfig, OwnCertificate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const NOMAD_PORT: u16 = 4646;
const CONSUL_PORT: u16 = 8500;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("ports").multiple(true))]
pub(crate) struct ListenArgs {
    /// Serve TLS at this address, such as 0.0.0.0:7400, for agents and remote commands
    #[arg(long, value_name = "ADDR", value_parser = listen_address, group = "ports")]
    listen: Option<Address>,
    /// Answer Nomad's API at this address, such as 127.0.0.1:4646; with TLS unless it is loopback
    #[arg(long, value_name = "ADDR", group = "ports")]
    #[arg(value_parser = |text: &str| address_or_port(text, NOMAD_PORT))]
    nomad_listen: Option<Address>,
    /// Answer Consul's API at this address, such as 127.0.0.1:8500; with TLS unless it is loopback
    #[arg(long, value_name = "ADDR", group = "ports")]
    #[arg(value_parser = |text: &str| address_or_port(text, CONSUL_PORT))]
    consul_listen: Option<Address>,
    /// Your own certificate chain (PEM), for clients other than orch
    #[arg(long, value_name = "FILE", requires_all = ["ports", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Connections from one IP address; raise it behind a proxy [default: 2048]
    #[arg(long, value_name = "N", requires = "ports")]
    max_peer_connections: Option<NonZeroUsize>,
}

impl ListenArgs {
    pub(crate) fn config(self) -> ListenConfig {
        let files = self.tls_cert.zip(self.tls_key);
        let certificate = files.map(|(chain, key)| OwnCertificate { chain, key });
        let max_peer_connections = self.max_peer_connections.map(Into::into);
        let (address, nomad, consul) = (self.listen, self.nomad_listen, self.consul_listen);
        ListenConfig { address, nomad, consul, certificate, max_peer_connections }
    }
}

fn listen_address(text: &str) -> Result<Address, String> {
    match text.strip_prefix(':') {
        Some(port) if port.parse::<u16>().is_ok() => format!("0.0.0.0:{port}").parse(),
        _ => text.parse(),
    }
}

fn address_or_port(text: &str, default_port: u16) -> Result<Address, String> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        _ if text.contains("://") => Err(format!("write it as 127.0.0.1:{default_port}")),
        Some(_) => listen_address(text),
        None => listen_address(&format!("{text}:{default_port}")),
    }
}

/// Each agent takes a file. Not for a process that starts tasks, which would inherit the limit.
pub(crate) fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
