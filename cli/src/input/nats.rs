use std::path::PathBuf;

use clap::Args;
use orch_log::NatsConfig;

/// How to reach NATS.
#[derive(Args)]
#[command(next_help_heading = "NATS")]
pub(crate) struct NatsArgs {
    /// The NATS nodes that keep the log: nats://[USER:PASSWORD@]HOST[:PORT] or tls://...
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',')]
    #[arg(env = "ORCH_NATS", hide_env_values = true)]
    nats: Vec<String>,
    /// A NATS credentials file, with a user's JWT and seed
    #[arg(long, value_name = "FILE", conflicts_with = "nats_nkey")]
    nats_creds: Option<PathBuf>,
    /// A file with a NATS user's nkey seed
    #[arg(long, value_name = "FILE")]
    nats_nkey: Option<PathBuf>,
    /// The CA of NATS's certificates, if the system does not trust it; makes TLS compulsory
    #[arg(long, value_name = "FILE", env = "ORCH_NATS_CA")]
    nats_ca: Option<PathBuf>,
    /// A client certificate for NATS
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

impl NatsArgs {
    /// None without `--nats`.
    pub(crate) fn config(&self) -> Option<NatsConfig> {
        self.config_for(&self.nats)
    }

    /// The same credentials and certificates for other URLs. None if there are no URLs.
    pub(crate) fn config_for(&self, urls: &[String]) -> Option<NatsConfig> {
        (!urls.is_empty()).then(|| NatsConfig {
            urls: urls.to_vec(),
            credentials: self.nats_creds.clone(),
            nkey: self.nats_nkey.clone(),
            ca: self.nats_ca.clone(),
            cert: self.nats_cert.clone(),
            key: self.nats_key.clone(),
        })
    }
}

/// Shows no password.
impl std::fmt::Debug for NatsArgs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.config().fmt(f)
    }
}
