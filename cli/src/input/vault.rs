//! The flags that name a Vault or OpenBao.

use std::{fs::File, io::Read, path::Path};

use clap::Args;
use orch_core::protocol::subscription::VaultServer;
use orch_server::VaultConfig;

/// It is sent with each task's login.
const MAX_AUTHORITIES_BYTES: u64 = 64 * 1024;

#[derive(Debug, Args)]
pub(crate) struct VaultArgs {
    /// The Vault or OpenBao at which tasks log in; give all servers the same
    #[arg(long, value_name = "URL", value_parser = url)]
    vault: Option<String>,
    /// The certificates (PEM) by which hosts trust it [default: each host's own]
    #[arg(long, value_name = "FILE", requires = "vault")]
    #[arg(value_parser = |path: &str| authorities(path.as_ref()))]
    vault_ca: Option<String>,
    /// Where its JWT method is mounted
    #[arg(long, value_name = "PATH", default_value = "jwt-nomad", requires = "vault", value_parser = line)]
    vault_auth_path: String,
    /// The role of a task that names none [default: the method's own default]
    #[arg(long, value_name = "ROLE", requires = "vault", value_parser = line)]
    vault_role: Option<String>,
    /// The Vault namespace of a task that names none
    #[arg(long, value_name = "NAME", requires = "vault", value_parser = line)]
    vault_namespace: Option<String>,
    /// The audience of the JWTs with which tasks log in
    #[arg(long, value_name = "NAME", default_value = "vault.io", requires = "vault", value_parser = line)]
    vault_audience: Vec<String>,
}

impl VaultArgs {
    pub(crate) fn config(self) -> Option<VaultConfig> {
        let server = VaultServer {
            url: self.vault?,
            authorities: self.vault_ca,
            auth_path: self.vault_auth_path.trim_matches('/').into(),
            role: self.vault_role,
            namespace: self.vault_namespace,
        };
        Some(VaultConfig { server, audience: self.vault_audience })
    }
}

fn line(text: &str) -> Result<String, &'static str> {
    let is_line = !text.is_empty() && !text.contains(char::is_control);
    is_line.then(|| text.into()).ok_or("it must be one line of text")
}

fn url(text: &str) -> Result<String, &'static str> {
    VaultConfig::is_url(text)
        .then(|| text.into())
        .ok_or("write it as https://vault.example.com:8200")
}

/// Only the certificates are kept, since every host is sent them, and a file may hold a key too.
fn authorities(path: &Path) -> Result<String, String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let mut text = String::new();
    let read = File::open(path)
        .and_then(|it| it.take(MAX_AUTHORITIES_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|error| error.to_string())? as u64 > MAX_AUTHORITIES_BYTES {
        return Err("it can have at most 64 KiB".into());
    }
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    let certificates: String = bodies.map(|body| format!("{BEGIN}{body}{END}\n")).collect();
    Some(certificates).filter(|it| !it.is_empty()).ok_or("it holds no certificate in PEM".into())
}
