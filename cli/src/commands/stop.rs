use anyhow::{Result, bail};
use clap::Args;
use orch_api::{Accepted, VolumeState};
use orch_client::Client;
use orch_core::{JobKey, JobPhase};
use serde_json::json;

use crate::{
    exit::{self, Exit},
    follow::JobWatch,
    input::{
        args::Globals,
        selection::{Field, Outcomes, Selection},
    },
    render::{did_you_mean, escape, volumes},
};

const EXAMPLES: &str = "\
Examples:
  orch stop web                            Stop it, and wait until nothing of it runs
  orch stop web --purge                    And forget its name; its volumes and events stay
  orch stop fit plot                       Several jobs
  orch stop --label study=a                All that have this label";

/// Stop jobs
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Stop {
    #[command(flatten)]
    jobs: Selection,
    /// Remove the job once it has stopped
    #[arg(long)]
    purge: bool,
    /// Return once the request is in the log
    #[arg(long, short)]
    detach: bool,
    /// Print only this of each job
    #[arg(long, value_name = "FIELD", conflicts_with = "json")]
    print: Option<Field>,
}

impl Stop {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let (client, keys) = self.jobs.resolve(globals).await?;
        // All are told before any is waited for, so that they stop side by side.
        let (mut outcomes, mut told) = (Outcomes::default(), Vec::new());
        for key in &keys {
            let accepted = did_you_mean::or_hint(&client, key, client.stop(key, self.purge)).await;
            told.extend(outcomes.note(accepted)?.map(|accepted| (key, accepted)));
        }
        if !self.detach {
            exit::on_interrupt(match &keys[..] {
                [key] => format!("No longer waiting; {key} goes on stopping."),
                _ => "No longer waiting; the jobs go on stopping.".into(),
            })?;
        }
        for (key, accepted) in told {
            outcomes.note(self.follow(&client, key, accepted, globals).await)?;
        }
        Ok(outcomes.exit())
    }

    async fn follow(
        &self,
        client: &Client,
        key: &JobKey,
        accepted: Accepted,
        globals: &Globals,
    ) -> Result<Exit> {
        let mut phase = accepted.job.map(|job| job.phase);
        if !self.detach && phase == Some(JobPhase::Stopping) {
            let mut watch = JobWatch::new(client, key);
            while phase == Some(JobPhase::Stopping) {
                phase = watch.summary().await?.map(|job| job.phase);
            }
        }
        let outcome = match phase {
            None => "is purged".into(),
            Some(phase) if phase.is_finished() && accepted.seq.is_none() => {
                format!("had already {phase}")
            }
            Some(phase @ (JobPhase::Stopping | JobPhase::Stopped)) => format!("is {phase}"),
            Some(phase) => bail!("{key} was run again meanwhile, and is {phase}"),
        };
        if let Some(field) = self.print {
            return field.print(&key.name, phase.unwrap_or(JobPhase::Stopped)).map(|()| Exit::DONE);
        }
        let mut kept = Vec::new();
        if self.purge {
            // The stop has succeeded, even if a server is too old to list volumes.
            kept = client.volumes(&key.namespace, Some(&key.name)).await.unwrap_or_default();
            kept.retain(|it| !matches!(it.state, VolumeState::Created | VolumeState::Deleting));
        }
        let json = json!({
            "namespace": key.namespace,
            "name": key.name,
            "seq": accepted.seq,
            "phase": phase,
            "purged": phase.is_none(),
            "kept_volumes": self.purge.then_some(&kept),
        });
        globals.print(&json, || {
            let kept = volumes::kept(kept.len(), &key.namespace);
            format!("{} {outcome}\n{kept}", escape(&key.to_string()))
        })
    }
}
