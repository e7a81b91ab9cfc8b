//! Several jobs, by their names or their labels, and the one field of each that a script needs.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use orch_api::{JobSummary, StatusQuery};
use orch_client::{Client, ClientError};
use orch_core::{JobKey, JobPhase, Name};

use super::args::{Globals, key_value, namespace_or_own};
use crate::{
    exit::{self, Exit},
    render::{self, PipeClosed},
};

#[derive(Debug, Args)]
pub(crate) struct Selection {
    /// The jobs' names
    #[arg(value_name = "JOB", required_unless_present = "label", conflicts_with = "label")]
    jobs: Vec<Name>,
    /// The jobs that have this label, in place of names; if repeated, those that have all
    #[arg(long, short, value_name = "K=V", value_parser = key_value)]
    label: Vec<(String, String)>,
    /// The jobs' namespace [default: $ORCH_NAMESPACE, the token's, or else default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
}

impl Selection {
    /// The server to ask, and at least one job to ask it about.
    pub(crate) async fn resolve(&self, globals: &Globals) -> Result<(Client, Vec<JobKey>)> {
        let client = globals.client()?;
        let namespace = namespace_or_own(self.namespace.clone(), &client).await;
        let named = |name: &Name| JobKey { namespace: namespace.clone(), name: name.clone() };
        let mut keys: Vec<JobKey> = self.jobs.iter().map(named).collect();
        if keys.is_empty() {
            let query = StatusQuery { namespace: Some(namespace.clone()), ..Default::default() };
            let all = client.status(&query).await?.jobs;
            keys.extend(all.iter().filter(|it| has_labels(it, &self.label)).map(JobSummary::key));
        }
        if keys.is_empty() {
            let labels: Vec<_> = self.label.iter().map(|(key, it)| format!("{key}={it}")).collect();
            bail!("no job in the namespace {namespace} has {}", labels.join(" and "));
        }
        Ok((client, keys))
    }
}

pub(crate) fn has_labels(job: &JobSummary, labels: &[(String, String)]) -> bool {
    labels.iter().all(|(key, value)| job.labels.get(key) == Some(value))
}

/// The exit code of a command about several jobs, which goes on after one that fails.
#[derive(Default)]
pub(crate) struct Outcomes(Option<Exit>);

impl Outcomes {
    /// Passes on only an error that the other jobs would meet too.
    pub(crate) fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        let is_unanswered = |error: &anyhow::Error| {
            let mut causes = error.chain().filter_map(|it| it.downcast_ref::<ClientError>());
            causes.any(|cause| cause.refusal().is_none())
        };
        match outcome {
            Ok(done) => return Ok(Some(done)),
            Err(error) if is_unanswered(&error) => return Err(error),
            Err(error) if error.is::<PipeClosed>() => {}
            Err(error) => self.0 = self.0.or(Some(exit::report(&error, None))),
        }
        Ok(None)
    }

    pub(crate) fn exit(self) -> Exit {
        self.0.unwrap_or(Exit::DONE)
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Field {
    Name,
    Phase,
}

impl Field {
    pub(crate) fn print(self, name: &Name, phase: JobPhase) -> Result<()> {
        render::print_line(match self {
            Field::Name => name.as_str(),
            Field::Phase => phase.as_str(),
        })
    }
}
