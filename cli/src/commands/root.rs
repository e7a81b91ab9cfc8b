//! The command line's outline: the global options, and the list of commands.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::*;

const EXAMPLES: &str = "\
Examples:
  orch up &                      Start a server and an agent on this machine
  orch run -- echo hello         Run a command and show its output
  orch run web.yaml              Run a job file
  orch status                    See jobs and hosts

Exit codes: 0 done, 1 the job or request failed, 2 bad usage or a bad file, 124 wait timed out.";

/// A cluster orchestrator that never forgets
#[derive(Debug, Parser)]
#[command(name = "orch", version, after_help = EXAMPLES, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The data folder [default: /var/lib/orch for root, else $XDG_DATA_HOME/orch]
    #[arg(long, global = true, env = "ORCH_DATA_DIR", value_name = "DIR", display_order = 100)]
    pub data_dir: Option<PathBuf>,
    /// Use these servers over TLS, instead of the data folder's
    #[arg(long, global = true, env = "ORCH_SERVER", value_name = "URL[,URL]", display_order = 100)]
    pub server: Option<String>,
    /// The token for them, from `orch token create`
    #[arg(long, global = true, env = "ORCH_TOKEN", hide_env_values = true, display_order = 100)]
    pub token: Option<String>,
    /// Use this cluster from `orch context`, or `local` [default: $ORCH_CONTEXT, or the current one]
    // Not global: `orch volume create` has a `--context` of its own.
    #[arg(long, value_name = "NAME", display_order = 100)]
    pub context: Option<String>,
    /// Print JSON, and nothing else, on standard output
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Up(Box<up::Up>),
    Server(Box<server::Server>),
    Agent(agent::Agent),
    Keygen(keygen::Keygen),
    /// Show, remove and recover the cluster's servers
    #[command(subcommand, after_help = cluster::EXAMPLES)]
    Cluster(cluster::Cluster),
    /// Make, list and revoke tokens
    #[command(subcommand, after_help = token::EXAMPLES)]
    Token(token::Token),
    /// Remember clusters and their tokens by name
    #[command(subcommand, after_help = context::EXAMPLES)]
    Context(context::Context),
    Run(Box<run::Run>),
    Validate(validate::Validate),
    Convert(convert::Convert),
    /// Turn what another orchestrator runs into files
    #[command(subcommand, after_help = import::EXAMPLES)]
    Import(import::Import),
    Schema(schema::Schema),
    Plan(plan::Plan),
    Status(status::Status),
    Why(why::Why),
    Logs(logs::Logs),
    Exec(exec::Exec),
    Stop(stop::Stop),
    Wait(wait::Wait),
    /// Act on a job that has been submitted
    #[command(subcommand, after_help = job::EXAMPLES)]
    Job(job::Job),
    /// Inside a gang's tasks: start processes in each other, for mpirun
    #[command(subcommand, after_help = gang::EXAMPLES)]
    Gang(gang::Gang),
    /// Show hosts, keep work off them, and remove them
    #[command(subcommand, after_help = host::EXAMPLES)]
    Host(host::Host),
    /// Choose the cluster's members from a machine inventory
    #[command(subcommand, after_help = inventory::EXAMPLES)]
    Inventory(inventory::Inventory),
    Rebalance(rebalance::Rebalance),
    /// Share the cluster between teams
    #[command(subcommand, after_help = queue::EXAMPLES)]
    Queue(queue::Queue),
    /// Grant a team queues, priorities, host volumes and tolerations
    #[command(subcommand, after_help = namespace::EXAMPLES)]
    Namespace(namespace::Namespace),
    /// See where services' healthy instances are
    #[command(subcommand, after_help = service::EXAMPLES)]
    Service(service::Service),
    /// Set, list and delete secrets
    #[command(subcommand, after_help = secret::EXAMPLES)]
    Secret(secret::Secret),
    Volume(volume::Volume),
    /// Act when an event happens, or fails to
    #[command(subcommand, after_help = watch::EXAMPLES)]
    Watch(watch::Watch),
    /// Print what happens, as it happens
    #[command(subcommand, after_help = tail::EXAMPLES)]
    Tail(tail::Tail),
    Replay(replay::Replay),
    Sql(sql::Sql),
    Usage(usage::Usage),
    Ui(ui::Ui),
    Diff(diff::Diff),
    Whatif(whatif::Whatif),
    Simulate(simulate::Simulate),
    /// Look after the stored log
    #[command(subcommand, after_help = store::EXAMPLES)]
    Store(store::Store),
    Completions(manual::Completions),
    Manual(manual::Manual),
}

impl Command {
    /// A daemon, or what works on this machine's files, must not be sent to a remembered cluster.
    pub(crate) fn takes_a_context(&self) -> bool {
        use {Command::*, store::Store as Of};
        if let Cluster(cluster) = self {
            return !cluster.is_local();
        }
        !matches!(
            self,
            Up(_)
                | Server(_)
                | Agent(_)
                | Keygen(_)
                | Context(_)
                | Validate(_)
                | Convert(_)
                | Schema(_)
                | Completions(_)
                | Manual(_)
                | Store(Of::Repair(_) | Of::Restore(_) | Of::Migrate(_) | Of::Reset(_))
        )
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_a_summary_and_examples() {
        fn check(command: &clap::Command) {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(examples.starts_with("Examples:"), "{}", command.get_name());
            assert!(command.get_about().is_some(), "{}", command.get_name());
            command.get_subcommands().for_each(check);
        }
        Cli::command().debug_assert();
        check(&Cli::command());
    }

    #[test]
    fn run_takes_files_or_a_command_with_its_options_but_not_both() {
        let parses = |line: &str| Cli::try_parse_from(line.split(' ')).is_ok();
        assert!(parses("orch run a.yaml - --detach"));
        assert!(parses("orch run --count 2 --env A=b -- ls --detach"));
        assert!(!parses("orch run"));
        assert!(!parses("orch run --count 2"));
        assert!(!parses("orch run a.yaml --count 2"));
        assert!(!parses("orch run a.yaml -- ls"));
    }
}
