//! Parsing, validating and registering a job.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::response::Response;
use orch_api::SubmitJob;
use orch_core::{JobKey, Refusal, RefusalKind, Seq, State, spec::JobSpec};
use orch_jobfile::Options;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    call::{Call, conflict, not_found},
    form::{defaults::completed, from_hcl},
    submitted::{Extras, Sent, Submitted},
    view::{Derived, index},
};
use crate::{
    http::{
        extract::{Answer, ApiError},
        native,
        pools::on_a_fork,
    },
    runtime::refusals::invalid,
};

/// How long a job waits for a purged one of its name to stop, so as to begin at version 0.
const PURGE_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Submission {
    source: String,
    format: String,
    variable_flags: Option<BTreeMap<String, String>>,
    variables: Option<String>,
}

pub(super) async fn parse(call: Call) -> Answer<Response> {
    let (text, variables): (String, String) = (call.given("JobHCL")?, call.given("Variables")?);
    let has_defaults: bool = call.given("Canonicalize")?;
    let job = on_a_fork(move || {
        let variable_files = vec![("Variables".into(), variables.into_bytes())];
        let options = Options { variable_files, ..Options::default() };
        let block = orch_jobfile::read_nomad_hcl("input.hcl", text.as_bytes(), &options);
        let job = block.map_err(|problems| problems.to_string()).and_then(from_hcl::job);
        let job = job.map_err(|why| invalid(format!("Failed to parse job: {why}")))?;
        Ok(if has_defaults { completed(job) } else { job })
    });
    call.done(job.await?)
}

/// After any error of the request itself, `nomad` checks the file on its own and calls it fine.
pub(super) async fn validate(call: Call) -> Answer<Response> {
    let checked = async {
        let sent = Sent::of(&call)?;
        call.look(move |viewer, state| {
            let submitted = sent.read(viewer, state, Extras::default())?;
            submitted.spec.check()?;
            Ok(submitted.warnings)
        })
        .await
    };
    let (warnings, error) = match checked.await {
        Ok(warnings) => (warnings, None),
        Err(ApiError(refusal)) => (String::new(), Some(refusal.message)),
    };
    call.done(json!({
        "DriverConfigValidated": true,
        "ValidationErrors": error.as_ref().map(|it| Vec::from_iter(it.lines())),
        "Error": error.as_deref().unwrap_or_default(),
        "Warnings": warnings,
    }))
}

pub(super) async fn register(mut call: Call) -> Answer<Response> {
    let sent = Sent::of(&call)?;
    let (key, submission) = (sent.key.clone(), call.given::<Option<Submission>>("Submission")?);
    let extras = Extras {
        submission: json!(submission.filter(|it| !it.source.is_empty())),
        preserves_counts: call.given("PreserveCounts")?,
        preserves_resources: call.given("PreserveResources")?,
    };
    let Submitted { spec, warnings, .. } = sent.prepared(&call, extras).await?;
    let mut commits = call.node.commits();
    let is_gone = commits.wait_for(|fold| fold.state.job(&key).is_none_or(|job| !job.purge));
    drop(timeout(PURGE_PATIENCE, is_gone).await);

    let expected = call.given::<bool>("EnforceIndex")?.then(|| call.given("JobModifyIndex"));
    let expected = expected.transpose()?;
    let version = |call: &Call| version_at(&call.node.committed().state, &key, expected);
    let if_version = version(&call)?;
    let submitted = submit(&mut call, spec, if_version).await;
    if submitted.as_ref().is_err_and(|ApiError(it)| it.kind == RefusalKind::Conflict) {
        version(&call)?;
    }
    let mut answer = evaluated(&call, &key, submitted?)?;
    answer["Warnings"] = warnings.into();
    call.done(answer)
}

/// orch's version of the job, if it has the `JobModifyIndex` that is expected. `nomad` knows the
/// refusal by its first words.
pub(super) fn version_at(
    state: &State,
    key: &JobKey,
    expected: Option<u64>,
) -> Result<Option<u32>, Refusal> {
    let Some(expected) = expected else { return Ok(None) };
    let why = match state.job(key).filter(|job| !job.purge).map(|it| index(it.current().seq)) {
        found if found.unwrap_or(0) == expected => return Ok(Some(state.version_of(key))),
        None => "job does not exist".into(),
        Some(_) if expected == 0 => "job already exists".into(),
        Some(found) => format!("job exists with conflicting job modify index: {found}"),
    };
    Err(conflict(format!("Enforcing job modify index {expected}: {why}")))
}

/// As in Nomad, a finished job runs again if anything in it has changed, or if it is no longer listed.
pub(super) fn submission(call: &Call, spec: Arc<JobSpec>) -> SubmitJob {
    let fold = call.node.committed();
    let counts = |spec: &JobSpec| Vec::from_iter(spec.groups.values().map(|it| it.count));
    let is_same = fold.state.job(&spec.key()).map(|job| job.spec()).is_some_and(|old| {
        (old.source.is_none() || old.source == spec.source) && counts(old) == counts(&spec)
    });
    SubmitJob::new(spec, !is_same)
}

/// Gives its event, unless it changed nothing.
pub(super) async fn submit(
    call: &mut Call,
    spec: Arc<JobSpec>,
    if_version: Option<u32>,
) -> Answer<Option<Seq>> {
    let submission = SubmitJob { if_version, ..submission(call, spec) };
    Ok(native::jobs::submit_whole(call.shared(), call.extract().await?, submission).await?.seq)
}

/// The answer to a request about a job, whose first event is `seq`. A template has no evaluations.
pub(super) fn evaluated(call: &Call, key: &JobKey, seq: Option<Seq>) -> Answer<Value> {
    let fold = call.node.committed();
    let job = fold.state.job(key);
    let (kind, seq) = match (seq, job) {
        (Some(seq), _) => (Derived::Evaluation, seq),
        (None, Some(job)) => (Derived::Recheck, job.current().seq),
        (None, None) => return Err(not_found("job").into()),
    };
    let has_one = job.is_none_or(|job| !job.spec().is_template());
    let version = job.and_then(|job| job.versions.iter().rfind(|it| it.seq <= seq));
    Ok(json!({
        "EvalID": if has_one { kind.id(seq) } else { String::new() },
        "EvalCreateIndex": if has_one { index(seq) } else { 0 },
        "JobModifyIndex": index(version.map_or(seq, |it| it.seq)),
        "Warnings": "",
        "Index": fold.head.next_seq,
    }))
}
