use anyhow::Result;
use clap::Subcommand;
use orch_api::{HostQuery, MarkHost, Position};
use orch_core::{HostMarks, Name, spec::Taint};
use serde_json::json;

use super::drain;
use crate::{
    exit::Exit,
    input::{
        args::{Globals, key_value},
        position,
    },
    render,
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch host list                           Every host, with what it runs and has room for
  orch host show node7                     One host, with each instance on it
  orch host cordon node7                   Place nothing new there; what runs there stays
  orch host drain node7                    And move what runs there away
  orch host uncordon node7                 Place work there again
  orch host label node7 rack=r2 --remove ssd
  orch host taint node7 dedicated=db:NoExecute
                                           Move away all that does not tolerate it
  orch host untaint node7 dedicated
  orch host remove node7                   Take it off the lists, once it is lost";

#[derive(Debug, Subcommand)]
pub(crate) enum Host {
    /// List hosts
    #[command(after_help = EXAMPLES)]
    List,
    /// Show a host, and what runs on it
    #[command(after_help = EXAMPLES)]
    Show {
        /// The host's name
        host: Name,
        /// As it was just after this event's seq, or at a time or an age such as '10m ago'
        #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse)]
        at: Option<Position>,
    },
    /// Take a lost host off the lists, with its credential, labels and taints
    #[command(after_help = EXAMPLES)]
    Remove {
        /// The host's name
        host: Name,
    },
    /// Place nothing new on a host
    #[command(after_help = EXAMPLES)]
    Cordon {
        /// The host's name
        host: Name,
    },
    Drain(drain::Drain),
    /// Let a cordoned host take work again, and call off its drain
    #[command(after_help = EXAMPLES)]
    Uncordon {
        /// The host's name
        host: Name,
    },
    /// Set or remove labels; work that stops qualifying is moved
    #[command(after_help = EXAMPLES)]
    Label {
        /// The host's name
        host: Name,
        /// Labels to set
        #[arg(value_name = "K=V", value_parser = key_value, required_unless_present = "remove")]
        labels: Vec<(String, String)>,
        /// A label to remove; may be repeated
        #[arg(long, value_name = "KEY")]
        remove: Vec<String>,
    },
    /// Keep work that does not tolerate it off a host
    #[command(after_help = EXAMPLES)]
    Taint {
        /// The host's name
        host: Name,
        /// The effect is NoSchedule (the default), PreferNoSchedule or NoExecute
        #[arg(value_name = "KEY[=VALUE][:EFFECT]", required = true)]
        taints: Vec<Taint>,
    },
    /// Remove a host's taints
    #[command(after_help = EXAMPLES)]
    Untaint {
        /// The host's name
        host: Name,
        /// Every taint with one of these keys goes
        #[arg(value_name = "KEY", required = true, value_parser = taint_key)]
        keys: Vec<Name>,
    },
}

/// A whole taint, as `host list` shows it, stands for its key.
fn taint_key(text: &str) -> Result<Name, String> {
    text.parse().map(|taint: Taint| taint.key)
}

async fn mark(globals: &Globals, host: Name, marks: MarkHost) -> Result<Exit> {
    let seq = globals.client()?.mark_host(&host, &marks).await?.seq;
    let news = if seq.is_some() { "is changed" } else { "was so already" };
    globals.print(&json!({"name": host, "seq": seq}), || format!("Host {host} {news}.\n"))
}

impl Host {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let (host, cordoned) = match self {
            Host::List => {
                let hosts = client.hosts().await?;
                let blockers = drain::blockers(&client, &hosts, globals).await;
                let text = || render::hosts::in_full(&hosts) + &blockers;
                return globals.print(&json!({"hosts": hosts}), text);
            }
            Host::Show { host, at } => {
                let host =
                    client.host(&host, &HostQuery { at, namespace: None, usage: true }).await?;
                let then = position::time_of(at, &client).await?;
                return globals.print(&host, || render::hosts::detail(&host, then));
            }
            Host::Remove { host } => {
                let seq = client.remove_host(&host).await?.seq;
                let text = || format!("Removed host {}.\n", render::escape(&host));
                return globals.print(&json!({"name": host, "seq": seq}), text);
            }
            Host::Drain(drain) => return drain.run(globals).await,
            Host::Label { host, labels, remove } => {
                let add = HostMarks { labels: labels.into_iter().collect(), ..Default::default() };
                return mark(
                    globals,
                    host,
                    MarkHost { add, remove_labels: remove, ..Default::default() },
                )
                .await;
            }
            Host::Taint { host, taints } => {
                let add = HostMarks { taints: taints.into_iter().collect(), ..Default::default() };
                return mark(globals, host, MarkHost { add, ..Default::default() }).await;
            }
            Host::Untaint { host, keys } => {
                return mark(globals, host, MarkHost { remove_taints: keys, ..Default::default() })
                    .await;
            }
            Host::Cordon { host } => (host, true),
            Host::Uncordon { host } => (host, false),
        };
        let seq = client.cordon(&host, cordoned).await?.seq;
        globals.print(&json!({"name": host, "cordoned": cordoned, "seq": seq}), || {
            match (cordoned, seq) {
                (true, _) => format!("Host {host} is cordoned; its tasks keep running.\n"),
                (false, Some(_)) => format!("Uncordoned host {host}.\n"),
                (false, None) => format!("Host {host} was not cordoned; nothing changed.\n"),
            }
        })
    }
}
