//! The command line's outline, and the options that several commands share.

use std::{env, path::PathBuf};

use anyhow::{Context as _, Result};
use clap::{Args, Parser, Subcommand};
use orch_client::{Address, Client, Token};
use orch_core::{JobKey, Name};
use serde::Serialize;

use crate::{
    commands::*,
    exit::{Exit, usage},
    terminal,
};

const ROOT_DATA_DIR: &str = "/var/lib/orch";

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
    /// Print JSON, and nothing else, on standard output
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Up(Box<up::Up>),
    Server(server::Server),
    Agent(agent::Agent),
    Keygen(keygen::Keygen),
    /// Make, list and revoke tokens
    #[command(subcommand, after_help = token::EXAMPLES)]
    Token(token::Token),
    Run(run::Run),
    Validate(validate::Validate),
    Convert(convert::Convert),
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
    /// List hosts, and keep work off them
    #[command(subcommand, after_help = host::EXAMPLES)]
    Host(host::Host),
    /// Choose the cluster's members from a machine inventory
    #[command(subcommand, after_help = inventory::EXAMPLES)]
    Inventory(inventory::Inventory),
    Rebalance(rebalance::Rebalance),
    /// Share the cluster between teams
    #[command(subcommand, after_help = queue::EXAMPLES)]
    Queue(queue::Queue),
    /// See where services' healthy instances are
    #[command(subcommand, after_help = service::EXAMPLES)]
    Service(service::Service),
    /// Set, list and delete secrets
    #[command(subcommand, after_help = secret::EXAMPLES)]
    Secret(secret::Secret),
    /// Act when an event happens, or fails to
    #[command(subcommand, after_help = watch::EXAMPLES)]
    Watch(watch::Watch),
    /// Print what happens, as it happens
    #[command(subcommand, after_help = tail::EXAMPLES)]
    Tail(tail::Tail),
    Replay(replay::Replay),
    Ui(ui::Ui),
    Diff(diff::Diff),
    Whatif(whatif::Whatif),
    /// Look after the stored log
    #[command(subcommand, after_help = store::EXAMPLES)]
    Store(store::Store),
    Completions(manual::Completions),
    Manual(manual::Manual),
}

/// The options that every command takes.
pub(crate) struct Globals {
    pub data_dir: Option<PathBuf>,
    pub server: Option<String>,
    pub token: Option<String>,
    pub json: bool,
}

impl Globals {
    pub(crate) fn data_dir(&self) -> Result<PathBuf> {
        let chosen = self.data_dir.clone().or_else(|| {
            let xdg = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
            default_data_dir(rustix::process::geteuid().is_root(), xdg, env::home_dir())
        });
        let chosen = chosen.ok_or_else(|| usage("there is no home folder; give --data-dir"))?;
        std::path::absolute(&chosen).with_context(|| format!("cannot find {}", chosen.display()))
    }

    /// Whether the server to use is the data folder's.
    pub(crate) fn is_local(&self) -> bool {
        given(&self.server).is_none()
    }

    pub(crate) fn servers(&self) -> Result<Vec<Address>> {
        let addresses = given(&self.server).into_iter().flat_map(|list| list.split(','));
        addresses
            .map(|text| text.parse().map_err(|why| usage(format!("--server: {why}"))))
            .collect()
    }

    /// Not parsed by clap, whose error would quote it.
    pub(crate) fn token(&self) -> Result<Option<Token>> {
        given(&self.token).map(str::parse).transpose().map_err(|why| usage(format!("{why}")))
    }

    /// Gives a server that is just starting the time to listen.
    pub(crate) fn client(&self) -> Result<Client> {
        if self.is_local() {
            crate::starting::await_server(&self.data_dir()?);
        }
        self.client_now()
    }

    pub(crate) fn client_now(&self) -> Result<Client> {
        let servers = self.servers()?;
        match self.token()? {
            None if servers.is_empty() => Ok(Client::local(self.data_dir()?)),
            Some(token) if servers.is_empty() => {
                Ok(Client::local(self.data_dir()?).with_token(&token))
            }
            Some(token) => Ok(Client::remote(&servers, &token)),
            None => {
                Err(usage("--server needs --token or ORCH_TOKEN; `orch token create` makes one"))
            }
        }
    }

    /// Ends a command by printing its result in the form that was asked for.
    pub(crate) fn print(
        &self,
        json: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<Exit> {
        if self.json { terminal::print_json(json) } else { terminal::print(&text()) }?;
        Ok(Exit::DONE)
    }
}

/// An empty variable counts as unset.
fn given(option: &Option<String>) -> Option<&str> {
    option.as_deref().filter(|text| !text.is_empty())
}

fn default_data_dir(root: bool, xdg: Option<PathBuf>, home: Option<PathBuf>) -> Option<PathBuf> {
    if root {
        return Some(ROOT_DATA_DIR.into());
    }
    // The XDG specification says to ignore a relative path.
    let base = xdg.filter(|xdg| xdg.is_absolute()).or_else(|| Some(home?.join(".local/share")));
    Some(base?.join("orch"))
}

#[derive(Debug, Args)]
pub(crate) struct JobArg {
    /// The job's name
    job: Name,
    /// The job's namespace [default: the token's, or else default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
}

impl JobArg {
    /// The server to ask, and the job to ask it about.
    pub(crate) async fn resolve(&self, globals: &Globals) -> Result<(Client, JobKey)> {
        let client = globals.client()?;
        let namespace = namespace_or_own(self.namespace.clone(), &client).await;
        Ok((client, JobKey { namespace, name: self.job.clone() }))
    }
}

/// If the server does not tell, the request that follows reports why, or tries again.
pub(crate) async fn namespace_or_own(given: Option<Name>, client: &Client) -> Name {
    match given {
        Some(namespace) => namespace,
        None => client.namespace().await.unwrap_or(Name::DEFAULT),
    }
}

pub(crate) fn key_value(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write it as KEY=VALUE".into()),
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
    fn the_default_data_folder_follows_the_user() {
        let choose = |root, xdg: Option<&str>| {
            default_data_dir(root, xdg.map(PathBuf::from), Some("/home/u".into())).unwrap()
        };
        assert_eq!(choose(true, Some("/x")), *"/var/lib/orch");
        assert_eq!(choose(false, Some("/x")), *"/x/orch");
        assert_eq!(choose(false, Some("relative")), *"/home/u/.local/share/orch");
        assert_eq!(default_data_dir(false, None, None), None);
    }

    #[test]
    fn a_value_may_hold_equals_signs_but_a_key_cannot_be_empty() {
        assert_eq!(key_value("A=b=c"), Ok(("A".into(), "b=c".into())));
        assert!(key_value("=b").is_err() && key_value("A").is_err());
    }
}
