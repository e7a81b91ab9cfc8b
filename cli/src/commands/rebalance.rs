use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use orch_api::{MAX_MOVES, PlannedMove, RebalancePlan, RebalanceQuery};
use orch_client::Client;
use orch_core::{JobKey, Name};

use crate::{
    commands::run::Printed,
    exit::{self, Exit},
    follow::LeaverWatch,
    input::args::Globals,
    render::{self, counted, lifecycle},
};

const EXAMPLES: &str = "\
Examples:
  orch rebalance                           Show the moves that would spread services more evenly
  orch rebalance web --apply               Make those of one service, and wait for them
  orch rebalance --apply --max-moves 10";

/// Spread services over hosts that have joined or come back
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Rebalance {
    /// Only this service
    job: Option<Name>,
    /// The service's namespace, or the only one to rebalance
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// Move at most this many instances
    #[arg(long, value_name = "N", default_value_t = MAX_MOVES as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_MOVES as i64))]
    max_moves: u16,
    /// Make the moves, instead of only showing them
    #[arg(long)]
    apply: bool,
    /// Return once the request is in the log
    #[arg(long, short, requires = "apply")]
    detach: bool,
}

impl Rebalance {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        let query = RebalanceQuery {
            namespace: crate::input::args::namespace_or_env(self.namespace),
            job: self.job,
            limit: self.max_moves.into(),
        };
        let mut plan = client.plan_rebalance(&query).await?;
        let moves = counted(plan.moves.len() as u64, "move");
        let (mut seq, mut exit) = (None, Exit::DONE);
        let news = if plan.moves.is_empty() {
            "No move would spread a service more evenly.".into()
        } else if !self.apply {
            format!("{moves}. Nothing has changed; add --apply for that.")
        } else {
            seq = client.move_attempts(plan.moves.iter().map(|it| it.attempt).collect()).await?.seq;
            if self.detach {
                format!("{moves} under way.")
            } else {
                exit::on_interrupt("No longer following; the moves go on.".into())?;
                render::note(format!("{moves} under way"));
                follow(&client, &RebalanceQuery { limit: 0, ..query }, &plan).await?;
                exit = keep_what_happened(&client, &mut plan.moves).await?;
                format!("{} made.", counted(plan.moves.len() as u64, "move"))
            }
        };
        globals.print(&Printed { seq, job: &plan }, || lifecycle::rebalance(&plan, &news))?;
        Ok(exit)
    }
}

fn jobs_of(moves: &[PlannedMove]) -> BTreeSet<JobKey> {
    let key = |it: &PlannedMove| JobKey { namespace: it.namespace.clone(), name: it.job.clone() };
    moves.iter().map(key).collect()
}

async fn follow(client: &Client, query: &RebalanceQuery, plan: &RebalancePlan) -> Result<()> {
    let (mut watch, jobs) = (LeaverWatch::default(), jobs_of(&plan.moves));
    for JobKey { namespace, name } in jobs {
        let query = RebalanceQuery { namespace: Some(namespace), job: Some(name), ..query.clone() };
        loop {
            let moving = watch.next(async || client.plan_rebalance(&query).await).await?.under_way;
            if moving.is_empty() {
                break;
            }
            watch.name_blockers(&moving);
        }
    }
    Ok(())
}

/// The scheduler places each instance anew, so where it has gone may not be what was foreseen.
async fn keep_what_happened(client: &Client, moves: &mut Vec<PlannedMove>) -> Result<Exit> {
    let planned = moves.len();
    for key in jobs_of(moves) {
        let instances = client.job(&key).await?.instances;
        moves.retain_mut(|it| {
            if (&it.namespace, &it.job) != (&key.namespace, &key.name) {
                return true;
            }
            let now = instances.iter().find(|now| (&now.group, now.index) == (&it.group, it.index));
            let Some(host) = now.and_then(|now| now.host.as_ref()).filter(|host| **host != it.from)
            else {
                render::error(format!("{key}/{}/{} found no other host", it.group, it.index));
                return false;
            };
            it.to = host.clone();
            true
        });
    }
    Ok(if moves.len() == planned { Exit::DONE } else { Exit::FAILED })
}
