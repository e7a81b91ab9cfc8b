//! The flags that open a server to the network.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::Args;
use orch_client::Address;
use orch_server::{ListenConfig, OwnCertificate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Debug, Args)]
pub(crate) struct ListenArgs {
    /// Serve TLS at this address, such as 0.0.0.0:7400, for agents and remote commands
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<Address>,
    /// Your own certificate chain (PEM), for clients other than orch
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Connections from one IP address; raise it behind a proxy [default: 2048]
    #[arg(long, value_name = "N", requires = "listen")]
    max_peer_connections: Option<NonZeroUsize>,
}

impl ListenArgs {
    pub(crate) fn config(self) -> Option<ListenConfig> {
        let files = self.tls_cert.zip(self.tls_key);
        let certificate = files.map(|(chain, key)| OwnCertificate { chain, key });
        let max_peer_connections = self.max_peer_connections.map(Into::into);
        Some(ListenConfig { address: self.listen?, certificate, max_peer_connections })
    }
}

fn listen_address(text: &str) -> Result<Address, String> {
    match text.strip_prefix(':') {
        Some(port) if port.parse::<u16>().is_ok() => format!("0.0.0.0:{port}").parse(),
        _ => text.parse(),
    }
}

/// Each agent takes a file. Not for a process that starts tasks, which would inherit the limit.
pub(crate) fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
