//! Orders to a job. Each is followed until it has taken effect.

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use orch_api::JobSummary;
use orch_client::Client;
use orch_core::{
    JobOrder, JobPhase, Millis, Name, Seq,
    spec::{Action, JobKind, Retry},
};

use super::EXAMPLES;
use crate::{
    commands::run::{self, Goal, Printed},
    exit::{self, Exit},
    follow::JobWatch,
    input::args::{Globals, JobArg},
    render::{self, did_you_mean, escape, views},
};

#[derive(Debug, Subcommand)]
pub(crate) enum Order {
    /// Replace the instances of a job or a group in turns, or one instance
    #[command(after_help = EXAMPLES)]
    Restart {
        #[command(flatten)]
        target: Target,
        /// Only this group
        #[arg(long, value_name = "NAME")]
        group: Option<Name>,
        /// Only this instance
        #[arg(long, value_name = "N")]
        index: Option<u32>,
        /// Stop them all at once, as is always done with batch work
        #[arg(long)]
        all_at_once: bool,
    },
    /// Run a job again that has stopped, from its spec in the log
    #[command(after_help = EXAMPLES)]
    Start(Target),
    /// Run a batch job's failed instances again, and keep what has succeeded
    #[command(after_help = EXAMPLES)]
    Retry {
        #[command(flatten)]
        target: Target,
        /// Give each main task this much memory
        #[arg(long, value_name = "SIZE", value_parser = orch_jobfile::parse_size)]
        memory: Option<u64>,
        /// Give each instance this much time
        #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
        time_limit: Option<Millis>,
    },
    /// Stop a job's instances until it is resumed
    #[command(after_help = EXAMPLES)]
    Suspend(Target),
    /// Start again what had not succeeded of a suspended job
    #[command(after_help = EXAMPLES)]
    Resume(Target),
    /// Stop what is left of a job, and count it as completed
    #[command(after_help = EXAMPLES)]
    Complete(Target),
    /// Change a group's count, and restart nothing
    #[command(after_help = EXAMPLES)]
    Scale {
        #[command(flatten)]
        target: Target,
        /// The new number of instances
        count: u32,
        /// The group, if the job has several
        #[arg(long, value_name = "NAME")]
        group: Option<Name>,
    },
    /// Roll out the version that a job's canaries run
    #[command(after_help = EXAMPLES)]
    Promote(Target),
    /// Submit an earlier version again, with the present counts
    #[command(after_help = EXAMPLES)]
    Revert {
        #[command(flatten)]
        target: Target,
        /// As in `orch job history` [default: the last other code that ran healthy]
        version: Option<u32>,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Target {
    #[command(flatten)]
    job: JobArg,
    /// Return once the request is in the log
    #[arg(long, short)]
    detach: bool,
}

impl Order {
    fn into_parts(self) -> (Target, JobOrder) {
        let act = |action| JobOrder::Act { action, group: None, index: None };
        match self {
            Order::Start(target) => (target, JobOrder::Start),
            Order::Retry { target, memory, time_limit } => {
                (target, JobOrder::Retry(Retry { memory_bytes: memory, time_limit_ms: time_limit }))
            }
            Order::Restart { target, group, index, all_at_once: false } => {
                (target, JobOrder::Restart { group, index })
            }
            Order::Restart { target, group, index, .. } => {
                let action = match (&group, index) {
                    (_, Some(_)) => Action::RestartInstance,
                    (Some(_), None) => Action::RestartGroup,
                    (None, None) => Action::RestartJob,
                };
                (target, JobOrder::Act { action, group, index })
            }
            Order::Suspend(target) => (target, act(Action::Suspend)),
            Order::Resume(target) => (target, act(Action::Resume)),
            Order::Complete(target) => (target, act(Action::Complete)),
            Order::Scale { target, count, group } => (target, JobOrder::Scale { group, count }),
            Order::Promote(target) => (target, JobOrder::Promote),
            Order::Revert { target, version } => (target, JobOrder::Revert { version }),
        }
    }

    pub(super) async fn run(self, globals: &Globals) -> Result<Exit> {
        let (target, order) = self.into_parts();
        let (client, key) = target.job.resolve(globals).await?;
        let accepted = did_you_mean::or_hint(&client, &key, client.order_job(&key, &order)).await?;
        let (seq, mut job) = (accepted.seq, accepted.job.ok_or_else(|| run::purged(&key))?);
        if seq.is_none() {
            let why =
                if matches!(order, JobOrder::Retry(_)) { "; no instance has failed" } else { "" };
            render::note(format!("{key}: nothing changed{why}"));
        }
        if target.detach {
            return print(globals, seq, job);
        }
        exit::on_interrupt(format!("No longer following; {key} goes on."))?;
        if let JobOrder::Act { action: action @ (Action::Suspend | Action::Complete), .. } = order {
            let (passing, wanted) = match action {
                Action::Suspend => (JobPhase::Suspending, JobPhase::Suspended),
                _ => (JobPhase::Completing, JobPhase::Completed),
            };
            job = wait_out(&client, job, passing).await?;
            if job.phase != wanted {
                return Err(anyhow!("{key} got another order meanwhile, and is {}", job.phase));
            }
        } else if job.kind != JobKind::Batch && !job.is_template && job.phase != JobPhase::Suspended
        {
            let goal = match order {
                JobOrder::Act { .. } | JobOrder::Promote => Goal::ordered(&job, seq),
                JobOrder::Restart { group, index } => Goal::restarted(&job, seq, (group, index)),
                JobOrder::Retry(_)
                | JobOrder::Start
                | JobOrder::Scale { .. }
                | JobOrder::Revert { .. } => Goal::submitted(&job, seq),
            };
            return run::follow_service(&client, goal, globals).await;
        } else {
            job = wait_out(&client, job, JobPhase::Restarting).await?;
        }
        print(globals, seq, job)
    }
}

async fn wait_out(client: &Client, mut job: JobSummary, phase: JobPhase) -> Result<JobSummary> {
    let key = job.key();
    let mut watch = JobWatch::new(client, &key);
    while job.phase == phase {
        job = watch.summary().await?.ok_or_else(|| run::purged(&key))?;
    }
    Ok(job)
}

fn print(globals: &Globals, seq: Option<Seq>, job: JobSummary) -> Result<Exit> {
    let (key, counts) = (job.key(), views::counts(&job));
    let text = format!("{key} is {} at version {} ({counts})", job.phase, job.version);
    globals.print(&Printed { seq, job }, || format!("{}\n", escape(&text)))
}
