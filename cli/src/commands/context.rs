use std::io::{self, IsTerminal};

use anyhow::{Context as _, Result};
use clap::Subcommand;
use orch_client::{Client, Token};
use orch_core::Name;
use serde_json::json;

use crate::{
    exit::{Exit, usage},
    input::{
        args::Globals,
        contexts::{self, Contexts, LOCAL},
    },
    render,
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch context add prod --server m1        Ask for a token, remember both, and use them from now on
  orch context list                        The clusters that are remembered, without their tokens
  orch context use lab                     Use another from now on
  orch context use local                   Use this machine's server again
  orch --context prod status               Use one for one command, as ORCH_CONTEXT does";

#[derive(Debug, Subcommand)]
pub(crate) enum Context {
    /// Remember --server and a token, from ORCH_TOKEN or standard input, and use them
    #[command(after_help = EXAMPLES)]
    Add { name: Name },
    /// List the contexts
    #[command(after_help = EXAMPLES)]
    List,
    /// Choose the context of the commands to come
    #[command(after_help = EXAMPLES)]
    Use { name: Name },
    /// Forget a context; its token stays valid
    #[command(after_help = EXAMPLES)]
    Remove { name: Name },
}

impl Context {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        match self {
            Context::Add { name } => add(&name, globals).await,
            Context::List => list(globals),
            Context::Use { name } => {
                Contexts::change(|all| {
                    let chosen = Some(name.to_string()).filter(|name| name != LOCAL);
                    chosen.iter().try_for_each(|name| all.get(name).map(drop))?;
                    all.current = chosen;
                    Ok(())
                })?;
                tell_of_use(&name, globals)
            }
            Context::Remove { name } => {
                Contexts::change(|all| {
                    all.get(&name)?;
                    all.contexts.remove(name.as_str());
                    all.current.take_if(|current| current == name.as_str());
                    Ok(())
                })?;
                globals.print(&json!({"name": name}), || format!("Removed the context {name}.\n"))
            }
        }
    }
}

async fn add(name: &Name, globals: &Globals) -> Result<Exit> {
    if name.as_str() == LOCAL {
        return Err(usage("the name local stands for this machine's server; choose another"));
    }
    let servers = globals.servers()?;
    let (false, Some(server)) = (servers.is_empty(), globals.server.clone()) else {
        return Err(usage("say where the cluster is with --server URL"));
    };
    let token = globals.token()?.map_or_else(read_token, Ok)?;
    let token = token.with_pin(Client::remote(&servers, &token).authority().await?.pin);
    Contexts::change(|all| {
        // It may hold the only copy of its token.
        if all
            .contexts
            .get(name.as_str())
            .is_some_and(|old| old.token.secret_hash() != token.secret_hash())
        {
            let remove = format!("orch context remove {}", render::shell_word(name));
            return Err(usage(format!(
                "the context {name} has another token; first run `{remove}`"
            )));
        }
        all.contexts.insert(name.to_string(), contexts::Context { server, token });
        all.current = Some(name.to_string());
        Ok(())
    })?;
    tell_of_use(name, globals)
}

fn read_token() -> Result<Token> {
    const MAX_LINE_BYTES: u64 = 1024;
    if io::stdin().is_terminal() {
        render::note("Paste a token from `orch token create`, then press Enter.");
    }
    let mut line = Vec::new();
    let mut input = io::Read::take(io::stdin().lock(), MAX_LINE_BYTES);
    io::BufRead::read_until(&mut input, b'\n', &mut line).context("cannot read standard input")?;
    match encoding_rs::UTF_8.decode(&line).0.trim_matches(['\u{fffd}', ' ', '\r', '\n']) {
        "" => Err(usage("give a token on standard input, or in ORCH_TOKEN")),
        line => line.parse().map_err(|why| usage(format!("{why}"))),
    }
}

fn tell_of_use(name: &Name, globals: &Globals) -> Result<Exit> {
    let variables = ["ORCH_SERVER", "ORCH_TOKEN", "ORCH_CONTEXT", "ORCH_DATA_DIR"].into_iter();
    for variable in variables.filter(|it| std::env::var_os(it).is_some_and(|it| !it.is_empty())) {
        render::note(format!("While {variable} is set, it counts for more than the context."));
    }
    globals.print(&json!({"current": name}), || format!("Commands now use the context {name}.\n"))
}

fn list(globals: &Globals) -> Result<Exit> {
    let all = Contexts::read()?;
    let current = all.current.as_deref().unwrap_or(LOCAL);
    let remembered =
        all.contexts.iter().map(|(name, it)| (name.as_str(), Some(it.server.as_str())));
    let rows: Vec<_> = [(LOCAL, None)].into_iter().chain(remembered).collect();
    let listed = rows.iter().map(|(name, server)| json!({"name": name, "server": server}));
    let json = json!({"current": current, "contexts": Vec::from_iter(listed)});
    globals.print(&json, || render::access::contexts(&rows, current))
}
