//! The output of attempts that may have been replaced since.

use std::collections::BTreeSet;

use anyhow::Result;
use orch_api::{AttemptSummary, AttemptsQuery, JobDetail, MAX_PAGE_ATTEMPTS};
use orch_client::{Client, ClientError};
use orch_core::{AttemptId, JobKey};

use super::{Format, TaskFilter, attempts::is_worth_reading, reader::Source};
use crate::render::{self, counted};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Earlier {
    /// Of each instance, the newest that has run and that its status does not show.
    Previous,
    One(AttemptId),
    /// All that have run.
    All,
}

impl Earlier {
    /// By instance, and then oldest first.
    pub(crate) async fn attempts(
        self,
        client: &Client,
        job: &JobDetail,
        filter: &TaskFilter,
    ) -> Result<Vec<AttemptSummary>, ClientError> {
        let mut query = AttemptsQuery {
            namespace: job.summary.namespace.clone(),
            group: filter.group.clone(),
            index: filter.index,
            attempt: if let Earlier::One(id) = self { Some(id) } else { None },
            limit: MAX_PAGE_ATTEMPTS,
            ..AttemptsQuery::default()
        };
        let shown: BTreeSet<_> = job.instances.iter().filter_map(|it| it.attempt).collect();
        let (mut found, mut served) = (Vec::new(), BTreeSet::new());
        let mut is_wanted = |it: &AttemptSummary| match self {
            _ if !it.tasks.iter().any(|task| filter.takes_task(&task.name)) => false,
            Earlier::One(_) => true,
            Earlier::All => it.has_run,
            Earlier::Previous => {
                it.has_run
                    && !shown.contains(&it.attempt)
                    && served.insert((it.group.clone(), it.index))
            }
        };
        loop {
            let page = client.attempts(&job.summary.name, &query).await?;
            found.extend(page.attempts.into_iter().filter(&mut is_wanted));
            query.before = page.next;
            if page.next.is_none() {
                found.sort_by(|a, b| (&a.group, a.index, a.seq).cmp(&(&b.group, b.index, b.seq)));
                return Ok(found);
            }
        }
    }
}

/// Prints what each has written, after a line on standard error that says what became of it. False
/// if some could not be read. Among all attempts, one that its host no longer keeps is no failure.
pub(crate) async fn print_attempts(
    client: &Client,
    job: &JobKey,
    (which, attempts): (Earlier, &[AttemptSummary]),
    filter: &TaskFilter,
    format: Format,
) -> Result<bool> {
    let source = Source::new(client, job.clone());
    let (mut complete, mut gone, mut unreachable) = (true, 0, BTreeSet::new());
    for attempt in attempts {
        let readers = filter.readers(&source, attempt, format);
        let Some(first) = readers.first().filter(|_| is_worth_reading(attempt)) else {
            render::note(format!("{}; none of its tasks has run", heading(job, attempt)));
            continue;
        };
        if which == Earlier::All {
            if unreachable.contains(&attempt.host) {
                continue;
            }
            match first.is_kept().await {
                Ok(true) => {}
                Ok(false) => {
                    gone += 1;
                    continue;
                }
                Err(error) if error.is_transient() && error.refusal().is_some() => {
                    render::warn(format!("cannot read the attempts on {}: {error}", attempt.host));
                    unreachable.insert(&attempt.host);
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
        }
        render::note(heading(job, attempt));
        for reader in readers {
            complete &= reader.print_so_far(attempt).await?;
        }
    }
    if gone > 0 {
        render::note(format!("The output of {} is no longer kept.", counted(gone, "attempt")));
    }
    Ok(complete && unreachable.is_empty())
}

fn heading(job: &JobKey, of: &AttemptSummary) -> String {
    let AttemptSummary { attempt, version, group, index, host, state, .. } = of;
    let crash = of.tasks.iter().filter(|task| task.has_crashed()).find_map(|task| task.exit_code);
    let why = of.message.clone().or(crash.map(|code| format!("exit code {code}")));
    let why = why.map_or(String::new(), |why| format!(": {why}"));
    format!(
        "{}/{group}/{index}, attempt {attempt} of version {version} on {host}, {state}{why}",
        job.name
    )
}
