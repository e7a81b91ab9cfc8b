use anyhow::Result;
use clap::Subcommand;
use orch_core::Name;
use serde_json::json;

use crate::{args::Globals, exit::Exit, terminal::views};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch host list                           Every host, with what it runs and has room for
  orch host cordon node7                   Place nothing new there; what runs there stays
  orch host uncordon node7                 Place work there again";

#[derive(Debug, Subcommand)]
pub(crate) enum Host {
    /// List hosts
    #[command(after_help = EXAMPLES)]
    List,
    /// Place nothing new on a host
    #[command(after_help = EXAMPLES)]
    Cordon {
        /// The host's name
        host: Name,
    },
    /// Let a cordoned host take work again
    #[command(after_help = EXAMPLES)]
    Uncordon {
        /// The host's name
        host: Name,
    },
}

impl Host {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let (host, cordoned) = match self {
            Host::List => {
                let hosts = client.hosts().await?;
                return globals.print(&json!({"hosts": hosts}), || views::hosts(&hosts));
            }
            Host::Cordon { host } => (host, true),
            Host::Uncordon { host } => (host, false),
        };
        let seq = client.cordon(&host, cordoned).await?.seq;
        globals.print(&json!({"name": host, "cordoned": cordoned, "seq": seq}), || {
            let now =
                if cordoned { "is cordoned; its tasks keep running" } else { "is not cordoned" };
            format!("Host {host} {now}.\n")
        })
    }
}
