//! `orch host drain`, and what other commands say of drains.

use anyhow::{Result, bail};
use clap::Args;
use orch_api::{DrainStatus, HostSummary};
use orch_client::Client;
use orch_core::{Millis, Name};

use crate::{
    commands::run::Printed,
    exit::{self, Exit},
    follow::LeaverWatch,
    input::{args::Globals, position::now},
    render::{self, escape, lifecycle, progress::Progress, shell_word},
};

/// Of the draining hosts in a listing, how many have their blockers named.
const EXPLAINED_DRAINS: usize = 10;

const EXAMPLES: &str = "\
Examples:
  orch host drain node7                    Move its work away, and wait until nothing runs there
  orch host drain node7 --deadline 10m     Evict what is left after 10 minutes
  orch host drain node7 --deadline 0       Evict everything now
  orch host uncordon node7                 Call the drain off, or take work again after it";

/// Cordon a host and move its work away, with each replacement healthy first
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Drain {
    /// The host's name
    host: Name,
    /// Evict what is left after this long
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    #[arg(value_parser = orch_jobfile::parse_duration)]
    deadline: Millis,
    /// Return once the request is in the log
    #[arg(long, short)]
    detach: bool,
}

impl Drain {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let (client, host) = (globals.client()?, &self.host);
        let seq = client.drain(host, self.deadline).await?.seq;
        let mut status = client.drain_status(host).await?;
        if !self.detach {
            let word = shell_word(host);
            exit::on_interrupt(format!(
                "The drain goes on. End it with: orch host uncordon {word}"
            ))?;
            status = follow(&client, status).await?;
        }
        let news = match status.deadline {
            Some(_) => format!("is draining, with a deadline in {}", self.deadline),
            None if status.cordoned && status.instances == 0 => "is drained, and cordoned".into(),
            None => bail!("the drain of {host} was called off"),
        };
        let text = format!("Host {host} {news}.");
        globals.print(&Printed { seq, job: status }, || format!("{}\n", escape(&text)))
    }
}

async fn follow(client: &Client, mut status: DrainStatus) -> Result<DrainStatus> {
    let (mut watch, mut progress) = (LeaverWatch::default(), Progress::of("instances gone"));
    let (host, at_first) = (status.name.clone(), status.instances);
    while let Some(deadline) = status.deadline {
        progress.show(at_first.saturating_sub(status.instances) as u64, at_first as u64, "".into());
        watch.name_blockers(&status.remaining);
        let next = watch.next(async || client.drain_status(&host).await).await?;
        let is_forced = next.cordoned && next.deadline.unwrap_or(deadline) <= now();
        if is_forced && !next.remaining.iter().any(|leaver| leaver.blocks) {
            for leaver in status.remaining.iter().filter(|leaver| leaver.blocks) {
                render::warn(format!("the deadline evicted {}", lifecycle::leaver(leaver)));
            }
        }
        status = next;
    }
    Ok(status)
}

/// Lines to go under a table of hosts. Those that cannot be had are left out.
pub(crate) async fn blockers(client: &Client, hosts: &[HostSummary], globals: &Globals) -> String {
    let mut text = String::new();
    let draining = hosts.iter().filter(|host| host.drain_deadline.is_some() && !globals.json);
    for host in draining.take(EXPLAINED_DRAINS) {
        text.extend(client.drain_status(&host.name).await.as_ref().map(lifecycle::drain));
    }
    text
}
