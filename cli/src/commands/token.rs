use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use orch_client::Client;
use orch_core::{
    Millis, Name, NewToken,
    state::{Grant, TokenAction, TokenRole},
};
use serde_json::json;

use super::subscriber_files::SubscriberFiles;
use crate::{
    exit::{Exit, usage},
    input::{args::Globals, position::now},
    render::access,
};

/// Whoever has one can get the cluster key, and a server needs it only to join.
const SERVER_TOKEN_LASTS: Millis = Millis::seconds(24 * 3600);

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch token create --role agent --ttl 1h  For hosts to join with
  orch token create --role server          For servers to join with; it gives out the cluster key
  orch token create --role deploy --name ci --namespace shop
  orch token create --role deploy --namespace shop --job 'web*' --allow order,logs
  orch token create --role read --allow metrics
  orch token create --role read --namespace shop --nats-dir feed
                                           For a program that reads the shop's events from NATS
  orch token list                          Tokens and hosts' credentials, without their secrets
  orch token revoke ci                     End a token, and all that it has open
  orch token revoke --host node7           End a host's credential, and free its name
  orch token ca > ca.pem                   For curl --cacert, or Prometheus";

#[derive(Debug, Subcommand)]
pub(crate) enum Token {
    /// Make a token, and print it this once
    #[command(after_help = EXAMPLES)]
    Create(Create),
    /// List tokens and hosts' credentials
    #[command(after_help = EXAMPLES)]
    List,
    /// End a token or a host's credential
    #[command(after_help = EXAMPLES)]
    Revoke(Revoke),
    /// Print the cluster's CA certificate as PEM
    #[command(after_help = EXAMPLES)]
    Ca,
    /// Print the token in use, made to trust only the CA that `orch cluster rotate-key` brought
    #[command(after_help = EXAMPLES)]
    Refresh,
}

#[derive(Debug, Args)]
pub(crate) struct Create {
    /// What it may do: admin, deploy, read, agent or server
    #[arg(long)]
    role: TokenRole,
    /// Its name in lists and events [default: its role and a number]
    #[arg(long)]
    name: Option<Name>,
    /// The only namespace that a deploy or read token reaches [default for deploy: default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// How long it lasts, such as 90m or 30d [default: until it is revoked; for a server, 1d]
    #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
    ttl: Option<Millis>,
    /// Let a deploy token's tasks run with their agent's rights, which may be root's
    #[arg(long)]
    privileged: bool,
    /// The only jobs that it reaches, by name or glob; may be repeated [default: all]
    #[arg(long = "job", value_name = "JOB")]
    jobs: Vec<String>,
    /// All that it may do: submit, order, logs, exec, secrets, metrics, discovery [default: all
    /// that its role may]
    #[arg(long = "allow", value_name = "ACTION[,ACTION]", value_delimiter = ',')]
    actions: Vec<TokenAction>,
    /// Let a token that may not submit see env values, template text and raw records
    #[arg(long)]
    show_env: bool,
    /// Let it read secrets' values back through Nomad's and Consul's APIs
    #[arg(long)]
    show_secrets: bool,
    /// Give it an account in orch's NATS, and write nats.env and ca.pem for that to this folder
    #[arg(long, value_name = "DIR")]
    nats_dir: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Revoke {
    /// The token's name, or the token itself
    name: String,
    /// The name is a host's
    #[arg(long)]
    host: bool,
}

impl Token {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        match self {
            Token::Create(create) => create.run(&client, globals).await,
            Token::Revoke(revoke) => revoke.run(&client, globals).await,
            Token::List => {
                let tokens = client.tokens().await?;
                globals.print(&tokens, || access::tokens(&tokens, now()))
            }
            Token::Refresh => {
                let token = globals.token()?.ok_or_else(|| usage("give a token in ORCH_TOKEN"))?;
                let token = token.with_pin(client.authority().await?.pin);
                globals.print(&json!({"token": token}), || format!("{token}\n"))
            }
            Token::Ca => {
                let authority = client.authority().await?;
                globals.print(&authority, || authority.pem.clone())
            }
        }
    }
}

impl Create {
    async fn run(self, client: &Client, globals: &Globals) -> Result<Exit> {
        let Create {
            role,
            name,
            namespace,
            ttl,
            privileged,
            jobs,
            actions,
            show_env,
            show_secrets,
            nats_dir,
        } = self;
        let token = orch_client::Token::generate(client.authority().await?.pin);
        let (jobs, actions) = (jobs.into_iter().collect(), actions.into_iter().collect());
        let namespace = match role {
            TokenRole::Deploy | TokenRole::Read => crate::input::args::namespace_or_env(namespace),
            TokenRole::Admin | TokenRole::Agent | TokenRole::Server => namespace,
        };
        let grant = Grant {
            role,
            namespace,
            privileged,
            jobs,
            actions,
            show_env,
            show_secrets,
            nats_password_hash: nats_dir.is_some().then(|| token.nats_password_hash()),
        };
        let ttl = ttl.or((role == TokenRole::Server).then_some(SERVER_TOKEN_LASTS));
        let new = NewToken { name, secret_hash: token.secret_hash(), grant, ttl_ms: ttl };
        let files = match nats_dir {
            Some(folder) => Some(SubscriberFiles::prepare(&folder, client, &token).await?),
            None => None,
        };
        client.create_token(&new).await?;
        let mut made = json!({"token": token, "name": new.name()});
        if let Some(variables) = files.map(SubscriberFiles::finish).transpose()? {
            crate::render::note(format!("NATS_URL and NATS_CA are in {}.", variables.display()));
            made["nats_env"] = variables.to_string_lossy().into();
        }
        globals.print(&made, || format!("{token}\n"))
    }
}

impl Revoke {
    async fn run(self, client: &Client, globals: &Globals) -> Result<Exit> {
        let name = match self.name.parse::<orch_client::Token>() {
            Ok(token) if !self.host => {
                let mut tokens = client.tokens().await?.tokens.into_iter();
                let found = tokens.find(|listed| listed.secret_hash == token.secret_hash());
                found
                    .context("this token is revoked already, or was not made by this cluster")?
                    .name
            }
            _ => Name::new(&self.name).map_err(|error| usage(error.to_string()))?,
        };
        let (accepted, what) = if self.host {
            (client.revoke_host(&name).await?, "the credential of host")
        } else {
            (client.revoke_token(&name).await?, "the token")
        };
        globals.print(&json!({"seq": accepted.seq, "name": name}), || {
            format!("Revoked {what} {name}.\n")
        })
    }
}
