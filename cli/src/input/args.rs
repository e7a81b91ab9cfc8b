//! The options that several commands share.

use std::{env, path::PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use orch_client::{Address, Client, Token};
use orch_core::{JobKey, Name};
use serde::Serialize;

use crate::{
    exit::{Exit, ROOT_DATA_DIR, usage},
    render,
};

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
            crate::follow::server_start::await_server(&self.data_dir()?);
        }
        self.client_now()
    }

    pub(crate) fn client_now(&self) -> Result<Client> {
        let servers = self.servers()?;
        read_namespace().map_err(|why| usage(format!("ORCH_NAMESPACE: {why}")))?;
        match self.token()? {
            None if servers.is_empty() => Ok(Client::local(self.data_dir()?)),
            Some(token) if servers.is_empty() => {
                Ok(Client::local(self.data_dir()?).with_token(&token))
            }
            Some(token) => {
                Ok(Client::remote(&servers, &token).learning_servers(known_servers(&token)))
            }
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
        match if self.json { render::print_json(json) } else { render::print(&text()) } {
            Err(error) if !error.is::<render::PipeClosed>() => Err(error),
            // The command may still have work to do, or a failure to report.
            _ => Ok(Exit::DONE),
        }
    }
}

/// Where the addresses of a token's cluster are kept between commands.
fn known_servers(token: &Token) -> Option<PathBuf> {
    let xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = xdg.or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(cache.join("orch/servers").join(orch_core::Hash(*token.pin().public_key()).to_string()))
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
    pub job: Name,
    /// The job's namespace [default: $ORCH_NAMESPACE, the token's, or else default]
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<Name>,
}

impl JobArg {
    /// The server to ask, and the job to ask it about.
    pub(crate) async fn resolve(&self, globals: &Globals) -> Result<(Client, JobKey)> {
        let client = globals.client()?;
        let namespace = namespace_or_own(self.namespace.clone(), &client).await;
        Ok((client, JobKey { namespace, name: self.job.clone() }))
    }
}

/// `ORCH_NAMESPACE` is only a default, so unlike `--namespace` it leaves a job file its own.
/// [`Globals::client`] refuses one that is no name.
pub(crate) fn namespace_or_env(given: Option<Name>) -> Option<Name> {
    given.or_else(|| read_namespace().ok()?)
}

fn read_namespace() -> Result<Option<Name>, String> {
    let Some(text) = env::var_os("ORCH_NAMESPACE").filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    Name::new(text.to_str().ok_or("it is not UTF-8")?).map(Some).map_err(|why| why.to_string())
}

/// If the server does not tell, the request that follows reports why, or tries again.
pub(crate) async fn namespace_or_own(given: Option<Name>, client: &Client) -> Name {
    match namespace_or_env(given) {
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
    use super::*;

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
