use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use orch_core::{Name, format_bytes, protocol::subscription::Plaintext};
use serde_json::json;

use crate::{
    exit::{Exit, usage},
    input::{self, args::Globals, position::now},
    render::{self, access},
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch secret set tls-key < key.pem        Set a secret, or rotate it
  echo hunter2 | orch secret set db        One line is stored without its line break
  orch secret list                         Names and versions; no command shows a value
  orch secret delete db";

#[derive(Debug, Subcommand)]
pub(crate) enum Secret {
    /// Set a secret to what standard input holds
    #[command(after_help = EXAMPLES)]
    Set {
        name: Name,
        /// Keep the line break at the end of a single line
        #[arg(long)]
        exact: bool,
        #[command(flatten)]
        within: Within,
    },
    /// List a namespace's secrets, without their values
    #[command(after_help = EXAMPLES)]
    List(Within),
    /// Delete a secret; running tasks keep the value that they have
    #[command(after_help = EXAMPLES)]
    Delete {
        name: Name,
        /// Delete it even if a job that has not finished uses it
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        within: Within,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Within {
    /// The namespace, whose jobs can all use the secret [default: $ORCH_NAMESPACE, the token's, or else default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
}

impl Secret {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let (Secret::Set { within, .. } | Secret::Delete { within, .. } | Secret::List(within)) =
            &self;
        let namespace =
            crate::input::args::namespace_or_own(within.namespace.clone(), &client).await;
        match self {
            Secret::Set { name, exact, .. } => {
                let value = read_value()?;
                let value = if exact { &value } else { without_line_break(&value) };
                if value.is_empty() {
                    let why = "standard input is an empty line; give the secret's value there";
                    return Err(usage(why));
                }
                let seq = client.set_secret(&namespace, &name, value).await?.seq;
                globals.print(&json!({"seq": seq, "namespace": namespace, "name": name}), || {
                    match seq {
                        Some(_) => format!("Set the secret {name}.\n"),
                        None => format!("The secret {name} has this value already.\n"),
                    }
                })
            }
            Secret::Delete { name, force, .. } => {
                let seq = client.delete_secret(&namespace, &name, force).await?.seq;
                globals.print(&json!({"seq": seq, "namespace": namespace, "name": name}), || {
                    format!("Deleted the secret {name}.\n")
                })
            }
            Secret::List(_) => {
                let secrets = client.secrets(&namespace).await?;
                globals.print(&json!({"secrets": secrets}), || access::secrets(&secrets, now()))
            }
        }
    }
}

fn read_value() -> Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        render::note("Type the value, then Enter and Ctrl-D.");
    }
    let most = Plaintext::MAX_BYTES;
    let value = input::up_to(most, io::stdin()).context("cannot read standard input")?;
    match value.len() {
        0 => Err(usage("standard input is empty; give the secret's value there")),
        bytes if bytes > most => {
            Err(usage(format!("a secret can have at most {}", format_bytes(most as u64))))
        }
        _ => Ok(value),
    }
}

/// Only a single line of text loses it: a key file or binary data stays as it is.
fn without_line_break(value: &[u8]) -> &[u8] {
    let is_text =
        |line: &&[u8]| str::from_utf8(line).is_ok_and(|it| !it.contains(char::is_control));
    value.strip_suffix(b"\n").filter(is_text).unwrap_or(value)
}
