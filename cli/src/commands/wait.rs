use std::time::Duration;

use anyhow::{Result, bail};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use orch_api::JobSummary;
use orch_client::Client;
use orch_core::{JobKey, JobPhase, Millis, spec::JobKind};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{
    commands::run,
    exit::{Exit, timed_out},
    follow::JobWatch,
    input::{
        args::Globals,
        selection::{Field, Outcomes, Selection},
    },
    render::{did_you_mean, escape},
};

/// Even `--timeout 0s` gets one look at the job.
const FIRST_LOOK_TIME: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  orch wait report --for completed         Exit 0 when it has, and 1 if it fails or is stopped
  orch wait web --for running --timeout 30s
                                           Exit 124 if that takes longer
  orch wait --label study=a                All jobs with this label; exit 1 if any fails";

/// Wait until jobs reach a phase
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Wait {
    #[command(flatten)]
    jobs: Selection,
    /// The phase to wait for
    #[arg(long = "for", value_name = "PHASE", default_value = "completed")]
    #[arg(value_parser = PossibleValuesParser::new(JobPhase::WORDS).try_map(|word| word.parse::<JobPhase>()))]
    wanted: JobPhase,
    /// Give up after this long, such as 30s or 5m [default: never]
    #[arg(long, value_name = "DURATION", value_parser = orch_jobfile::parse_duration)]
    timeout: Option<Millis>,
    /// Print only this of each job
    #[arg(long, value_name = "FIELD", conflicts_with = "json")]
    print: Option<Field>,
}

impl Wait {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let (client, keys) = self.jobs.resolve(globals).await?;
        let (started, mut outcomes) = (Instant::now(), Outcomes::default());
        for key in &keys {
            let job = self.until_settled(&client, key, started).await;
            outcomes.note(job.and_then(|job| self.tell(key, job, globals)))?;
        }
        Ok(outcomes.exit())
    }

    fn tell(&self, key: &JobKey, job: Option<JobSummary>, globals: &Globals) -> Result<Exit> {
        let (name, wanted) = (escape(&key.to_string()).into_owned(), self.wanted);
        if let Some(field) = self.print {
            let phase = job.as_ref().map_or(JobPhase::Stopped, |job| job.phase);
            let printed = field.print(&key.name, phase);
            if has_reached(phase, wanted) {
                return printed.map(|()| Exit::DONE);
            }
        }
        match job {
            Some(job) if has_reached(job.phase, wanted) => {
                globals.print(&job, || format!("{name} is {}\n", job.phase))
            }
            Some(job) => bail!("{key} has {}, so it will not be {wanted}{}", job.phase, why(&job)),
            None if has_reached(JobPhase::Stopped, wanted) => {
                let json = json!({
                    "namespace": key.namespace, "name": key.name, "phase": JobPhase::Stopped,
                });
                globals.print(&json, || format!("{name} is stopped and purged\n"))
            }
            None => bail!("{key} was purged before it was {wanted}"),
        }
    }

    async fn until_settled(
        &self,
        client: &Client,
        key: &JobKey,
        started: Instant,
    ) -> Result<Option<JobSummary>> {
        let wanted = self.wanted;
        let limit = self.timeout.unwrap_or(Millis(u64::MAX));
        let first_look = async {
            let mut watch = did_you_mean::or_hint(client, key, JobWatch::open(client, key)).await?;
            anyhow::Ok((watch.summary().await?, watch))
        };
        let for_a_look = (started.elapsed() + FIRST_LOOK_TIME).max(limit.into());
        let first_look = within(started, for_a_look, first_look).await;
        let silent = || timed_out(format!("the server did not answer in {limit}"));
        let (mut latest, mut watch) = first_look.ok_or_else(silent)??;
        // Another run's end says nothing of the one that was there.
        let is_about_a_run =
            matches!(wanted, JobPhase::Completing | JobPhase::Completed | JobPhase::Failed);
        let run = latest.as_ref().filter(|job| is_about_a_run && job.kind == JobKind::Batch);
        let run_seq = run.map(|job| job.run_seq);
        while let Some(job) = &latest
            && !job.phase.is_finished()
            && !has_reached(job.phase, wanted)
        {
            let Some(next) = within(started, limit.into(), watch.summary()).await else {
                let (phase, why) = (job.phase, why(job));
                return Err(timed_out(format!(
                    "after {limit}, {key} is {phase}, not {wanted}{why}"
                )));
            };
            latest = next?;
            if let Some((seq, job)) = run_seq.zip(latest.as_ref()) {
                run::check_run(seq, job)?;
            }
        }
        Ok(latest)
    }
}

async fn within<T>(start: Instant, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    match start.checked_add(limit) {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

/// A short phase can pass between two looks, so one that must have come before counts too.
fn has_reached(phase: JobPhase, wanted: JobPhase) -> bool {
    use JobPhase::*;
    phase == wanted
        || matches!(
            (phase, wanted),
            (Completing | Completed, Running)
                | (Completed, Completing)
                | (Stopped, Stopping)
                | (Suspended, Suspending)
        )
}

fn why(job: &JobSummary) -> String {
    job.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_job_has_reached_only_the_phases_that_led_there() {
        let reached = |phase| {
            let words = JobPhase::WORDS.iter().copied();
            words.filter(|word| has_reached(phase, word.parse().unwrap())).collect::<Vec<_>>()
        };
        assert_eq!(reached(JobPhase::Completed), ["running", "completing", "completed"]);
        assert_eq!(reached(JobPhase::Stopped), ["stopping", "stopped"]);
        assert_eq!(reached(JobPhase::Failed), ["failed"]);
    }
}
