use anyhow::Result;
use clap::Args;
use orch_api::{
    AttemptsQuery, EventWhyQuery, MAX_EFFECTS, MAX_EXPLAINED_INSTANCES, Position, WhyQuery,
};
use orch_core::{Name, Seq};

use crate::{
    exit::{Exit, usage},
    follow,
    input::args::{Globals, JobArg},
    render::{did_you_mean, scheduling},
};

const EXAMPLES: &str = "\
Examples:
  orch why web                             What keeps it waiting, and how a few instances were placed
  orch why web --group api --index 2       One instance: who was offered it, who bid, and who won
  orch why web --host node7 --limit 20     Those on one host
  orch why --event 812                     What caused one event, and what it caused";

/// Explain why a job waits, how it came to be where it is, or one event
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Why {
    /// The job's name
    #[arg(required_unless_present = "event")]
    job: Option<Name>,
    /// The job's namespace [default: $ORCH_NAMESPACE, the token's, or else default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// Explain the event with this seq, in place of a job
    #[arg(long, value_name = "SEQ", conflicts_with_all = ["job", "group", "index", "host", "at"])]
    event: Option<Seq>,
    /// Only this group
    #[arg(long)]
    group: Option<Name>,
    /// Only the instances with this index
    #[arg(long, value_name = "N")]
    index: Option<u32>,
    /// Only the instances on this host
    #[arg(long)]
    host: Option<Name>,
    /// How many placed instances to explain, those in trouble first, or how many of an event's
    /// effects [default: 3, or 100 with --event]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// As it was at this event's seq, time, or age such as '10m ago'
    #[arg(long, value_name = "SEQ|TIME", value_parser = crate::input::position::parse)]
    at: Option<Position>,
}

impl Why {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let Why { job, namespace, event, group, index, host, limit, at } = self;
        let most = if event.is_some() { MAX_EFFECTS } else { MAX_EXPLAINED_INSTANCES };
        if limit > Some(most) {
            return Err(usage(format!("--limit can be at most {most}")));
        }
        let Some(job) = job else {
            let event = event.ok_or_else(|| usage("give a job, or --event"))?;
            // A seq names an event of any namespace, so ORCH_NAMESPACE has no say.
            let query = EventWhyQuery { event, namespace, limit };
            let why = globals.client()?.why_event(&query).await?;
            return globals.print(&why, || scheduling::why_event(&why));
        };
        let (client, key) = JobArg { job, namespace }.resolve(globals).await?;
        let limit = limit.unwrap_or(WhyQuery::default().limit);
        let namespace = key.namespace.clone();
        let query = WhyQuery { namespace, group, index, host, limit, at };
        let why = did_you_mean::or_hint(&client, &key, client.why(&key.name, &query)).await?;
        let WhyQuery { group, index, host, .. } = query;
        let within = AttemptsQuery { group, index, host, ..Default::default() };
        // Hosts have only today's output.
        let last_words = match at {
            None => follow::last_words(&client, &why.job, &within).await,
            Some(_) => Vec::new(),
        };
        let mut json = serde_json::json!(why);
        json["last_words"] = serde_json::json!(last_words);
        let quote = |text, words| format!("{text}\n{words}");
        globals.print(&json, || last_words.iter().fold(scheduling::why(&why), quote))
    }
}
