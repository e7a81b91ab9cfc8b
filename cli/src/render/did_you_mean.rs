//! A job that was not found may only be in another namespace, be one of its instances, lack
//! a unit's ending, or be gone.

use anyhow::{Result, anyhow};
use orch_api::StatusQuery;
use orch_client::{Client, ClientError};
use orch_core::{JobKey, RefusalKind};

use crate::render::{job_words, shell_word};

const MAX_NAMED: usize = 5;

/// Awaits a request about a job. If there is no such job, the error names those of the same name.
pub(crate) async fn or_hint<T>(
    client: &Client,
    key: &JobKey,
    request: impl Future<Output = Result<T, ClientError>>,
) -> Result<T> {
    let error = match request.await {
        Err(error) if error.refusal() == Some(RefusalKind::NotFound) => error,
        other => return Ok(other?),
    };
    let jobs = client.status(&StatusQuery::default()).await.map(|status| status.jobs);
    let has = |name: &str| {
        jobs.iter().flatten().any(|job| *job.name == *name && job.namespace == key.namespace)
    };
    if let [index, group, name] = key.name.rsplitn(3, '/').collect::<Vec<_>>()[..]
        && index.parse::<u32>().is_ok()
        && has(name)
    {
        let words = format!("{} --group {} --index {index}", shell_word(name), shell_word(group));
        return Err(anyhow!("{error}; for that instance, `logs` and `exec` take: {words}"));
    }
    let options: Vec<String> = (jobs.iter().flatten())
        .filter(|job| job.name == key.name && job.namespace != key.namespace)
        .map(|job| format!("--namespace={}", shell_word(&job.namespace)))
        .take(MAX_NAMED)
        .collect();
    if !options.is_empty() {
        return Err(anyhow!("{error}; another namespace has one: use {}", options.join(" or ")));
    }
    if has(&key.name) {
        return Err(error.into());
    }
    let unit = format!("{}.service", key.name);
    if has(&unit) {
        return Err(anyhow!("{error}; did you mean {}?", shell_word(&unit)));
    }
    Err(match client.job_history(key).await {
        Ok(_) => anyhow!("{error}; the log has a former one: see `orch why {}`", job_words(key)),
        Err(_) => error.into(),
    })
}
