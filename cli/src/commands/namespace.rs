use anyhow::Result;
use clap::Subcommand;
use orch_core::{GrantChange, Name};
use serde_json::json;

use crate::{
    exit::Exit,
    input::args::Globals,
    render::{self, escape},
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch namespace list                      Each namespace, with what it is granted
  orch namespace set lab --queue research --max-priority 70
  orch namespace set lab --host-volume datasets --tolerate gpu --user alice
  orch namespace set lab --reset           Take all its grants away; jobs that run carry on";

#[derive(Debug, Subcommand)]
pub(crate) enum Namespace {
    /// List the namespaces that have jobs, tokens or grants
    #[command(after_help = EXAMPLES)]
    List,
    /// Add to what a namespace's deploy tokens may ask for
    #[command(after_help = EXAMPLES)]
    Set {
        name: Name,
        /// A queue beside the default one
        #[arg(long = "queue", value_name = "QUEUE")]
        queues: Vec<Name>,
        /// The highest priority; 50 without a grant
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
        max_priority: Option<u8>,
        /// A volume that hosts declare
        #[arg(long = "host-volume", value_name = "VOLUME")]
        host_volumes: Vec<Name>,
        /// The key of a taint that its jobs may tolerate, or * for any
        #[arg(long = "tolerate", value_name = "KEY")]
        tolerations: Vec<String>,
        /// A user of the hosts that its tasks may run as, written as in a task's `user`
        #[arg(long = "user", value_name = "NAME")]
        users: Vec<String>,
        /// Let its scaling rules query the servers' Prometheus, with all that it holds
        #[arg(long)]
        prometheus: bool,
        /// Take all its grants away first
        #[arg(long)]
        reset: bool,
    },
}

impl Namespace {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let Namespace::Set {
            name,
            queues,
            max_priority,
            host_volumes,
            tolerations,
            users,
            prometheus,
            reset,
        } = self
        else {
            let namespaces = client.namespaces().await?;
            return globals.print(&json!({"namespaces": namespaces}), || {
                render::namespaces::list(&namespaces)
            });
        };
        let change = GrantChange {
            about: None,
            reset,
            queues: queues.into_iter().collect(),
            max_priority,
            host_volumes: host_volumes.into_iter().collect(),
            tolerations: tolerations.into_iter().collect(),
            users: users.into_iter().collect(),
            prometheus,
        };
        let seq = client.change_namespace(&name, &change).await?.seq;
        let said = if seq.is_some() { "are set" } else { "were so already" };
        let json = json!({"name": name, "seq": seq});
        globals.print(&json, || format!("The grants of namespace {} {said}.\n", escape(&name)))
    }
}
