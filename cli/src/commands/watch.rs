use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use orch_api::{Handler, NewWatch, WatchesQuery};
use orch_core::{EventFilter, InstanceState, JobPhase, Millis, Name, WatchKey};
use serde_json::json;

use crate::{
    exit::Exit,
    input::{
        args::{Globals, key_value, namespace_or_env, namespace_or_own},
        position::now,
    },
    render::{escape, watches},
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch watch add lost --kind host_lost --every --webhook https://example.org/hook
  orch watch add next --job build --phase completed --dispatch publish
  orch watch add late --job backup --phase completed --every --within 25h --else-dispatch page
  orch watch list
  orch watch remove lost";

#[derive(Debug, Subcommand)]
pub(crate) enum Watch {
    /// Call a webhook or dispatch a job when an event happens, or fails to
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List watches, and what they have yet to deliver
    #[command(after_help = EXAMPLES)]
    List {
        /// The only namespace to list
        #[arg(long, short, value_name = "NAME")]
        namespace: Option<Name>,
    },
    /// End a watch, and drop what it has yet to deliver
    #[command(after_help = EXAMPLES)]
    Remove {
        /// The watch's name
        name: Name,
        /// The watch's namespace [default: $ORCH_NAMESPACE, the token's, or else default]
        #[arg(long, short, value_name = "NAME")]
        namespace: Option<Name>,
    },
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("action").required(true).multiple(true)))]
#[command(group(ArgGroup::new("dispatches").args(["dispatch", "else_dispatch"]).multiple(true)))]
pub(crate) struct Add {
    /// The watch's name
    name: Name,
    /// The watch's namespace, and the only one whose events match [default: $ORCH_NAMESPACE, the token's, or
    /// else default and any event]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// Match events of these kinds
    #[arg(long, value_delimiter = ',', value_name = "KIND[,KIND]", value_parser = kind)]
    kind: Vec<Name>,
    /// Match events of this job, or of its children
    #[arg(long)]
    job: Option<Name>,
    /// Match events of this host
    #[arg(long)]
    host: Option<Name>,
    /// Match an attempt that reports this state
    #[arg(long)]
    state: Option<InstanceState>,
    /// Match a job that enters this phase
    #[arg(long)]
    phase: Option<JobPhase>,
    /// Act on every match, not on the first alone
    #[arg(long)]
    every: bool,
    /// On a match, post the event to this URL
    #[arg(long, value_name = "URL", group = "action", conflicts_with = "dispatch")]
    webhook: Option<String>,
    /// On a match, dispatch this job
    #[arg(long, value_name = "JOB", group = "action")]
    dispatch: Option<Name>,
    /// Expire if nothing matches for this long
    #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
    within: Option<Millis>,
    /// On expiry, post watch_expired to this URL
    #[arg(long, value_name = "URL", group = "action", requires = "within")]
    #[arg(conflicts_with = "else_dispatch")]
    else_webhook: Option<String>,
    /// On expiry, dispatch this job
    #[arg(long, value_name = "JOB", group = "action", requires = "within")]
    else_dispatch: Option<Name>,
    /// A parameter of the dispatched job
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value, requires = "dispatches")]
    meta: Vec<(String, String)>,
}

impl Watch {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let (verb, key, accepted) = match self {
            Watch::List { namespace } => {
                let namespace = namespace_or_env(namespace);
                let listed = client.watches(&WatchesQuery { namespace }).await?;
                let text = || watches::watches(&listed, now());
                return globals.print(&json!({"watches": listed}), text);
            }
            Watch::Add(add) => {
                let namespace = namespace_or_own(add.namespace.clone(), &client).await;
                let key = WatchKey { namespace, name: add.name.clone() };
                let request = add.into_request(&key.namespace);
                let accepted = client.add_watch(&key.namespace, &request).await?;
                ("Added", key, accepted)
            }
            Watch::Remove { name, namespace } => {
                let key = WatchKey { namespace: namespace_or_own(namespace, &client).await, name };
                let accepted = client.remove_watch(&key).await?;
                ("Removed", key, accepted)
            }
        };
        let json = json!({"seq": accepted.seq, "namespace": key.namespace, "name": key.name});
        globals.print(&json, || format!("{verb} the watch {}.\n", escape(&key.to_string())))
    }
}

impl Add {
    fn into_request(self, own: &Name) -> NewWatch {
        let handler = |url: Option<String>, job: Option<Name>| {
            let dispatch =
                |job| Handler::Dispatch { job, meta: self.meta.iter().cloned().collect() };
            url.map(|url| Handler::Webhook { url }).or(job.map(dispatch))
        };
        NewWatch {
            name: self.name,
            every: self.every,
            on_match: handler(self.webhook, self.dispatch),
            within_ms: self.within,
            on_expiry: handler(self.else_webhook, self.else_dispatch),
            filter: EventFilter {
                kinds: self.kind.into_iter().collect(),
                namespace: namespace_or_env(self.namespace)
                    .or(self.job.is_some().then(|| own.clone())),
                job: self.job,
                host: self.host,
                state: self.state,
                phase: self.phase,
            },
        }
    }
}

fn kind(word: &str) -> Result<Name, String> {
    Name::new(&super::tail::known_kind(word)?).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelled_kind_gets_a_suggestion() {
        assert!(kind("host_lsot").unwrap_err().ends_with("did you mean host_lost?"));
    }
}
