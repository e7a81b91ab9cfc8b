//! What a server does with a submission before the leader gets it: all the work that grows with
//! the spec, and taking its credentials out.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    Command, FormatVersion, Name, Refusal, State,
    spec::{JobSpec, UpdateOrder, credentials::MAX_CREDENTIALS_PER_JOB},
};

use crate::{
    ClusterKey,
    runtime::{node::Node, refusals::invalid},
};

/// Values by the names of the secrets that they are to be stored as.
pub(crate) type Credentials = BTreeMap<Name, String>;

/// Makes a submission's spec the one that the log is to have. Blocks.
pub(crate) fn screen(node: &Node, command: &mut Command) -> Result<Credentials, Refusal> {
    let Command::SubmitJob { spec, .. } = command else { return Ok(Credentials::new()) };
    spec.check()?;
    let state = &node.committed().state;
    if state.format() < FormatVersion::SECOND {
        *spec = Arc::new(as_format_1(spec));
        return Ok(Credentials::new());
    }
    let mut screened = JobSpec::clone(spec);
    let credentials = screened.extract_credentials(&credentials_key(&key_for(node, state, spec)));
    // The same job without its source is no new version.
    if let Some(running) = state.job(&spec.key()).map(|job| job.spec())
        && running.source.is_some()
        && screened == (JobSpec { source: None, ..JobSpec::clone(running) })
    {
        *spec = running.clone();
        return Ok(credentials);
    }
    if credentials.is_empty() {
        return Ok(credentials);
    }
    // The log has them already, and to take them out would restart the job or run it again.
    if let Some(same) =
        [JobSpec::clone(spec), as_format_1(spec)].into_iter().find(|it| has(state, it))
    {
        *spec = Arc::new(same);
        return Ok(Credentials::new());
    }
    check_count(&credentials)?;
    screened.check()?;
    *spec = Arc::new(screened);
    Ok(credentials)
}

pub(crate) fn check_count(credentials: &Credentials) -> Result<(), Refusal> {
    let (count, most) = (credentials.len(), MAX_CREDENTIALS_PER_JOB);
    if count > most {
        return Err(invalid(format!(
            "a job can hold {most} credentials, and this one has {count}"
        )));
    }
    Ok(())
}

pub(crate) fn credentials_key(key: &ClusterKey) -> [u8; 32] {
    key.derive("orch credential names, version 1")
}

/// The key that names a job's credentials. While they are those that it had before a rotation, it
/// is the key of that time: under other names the job would restart, or run again.
pub(crate) fn key_for(node: &Node, state: &State, spec: &JobSpec) -> ClusterKey {
    let key = node.key();
    if key.number() == 0 {
        return key;
    }
    let in_use = state.job(&spec.key()).map(|job| job.spec().extracted_secrets());
    for former in key.recent().filter(|_| state.knows(&spec.key())) {
        let mut screened = spec.clone();
        let names = screened.extract_credentials(&credentials_key(&former));
        if names.is_empty() {
            break;
        }
        let are_in_use = in_use.iter().any(|used| names.keys().all(|name| used.contains(name)));
        if are_in_use || has(state, &screened) {
            return former;
        }
    }
    key
}

fn as_format_1(spec: &JobSpec) -> JobSpec {
    let mut spec = spec.clone();
    // At format 1 every update stops first.
    spec.groups.values_mut().for_each(|group| group.life.update.order = UpdateOrder::StopFirst);
    let tasks = spec.groups.values_mut().flat_map(|group| group.tasks.values_mut());
    tasks.for_each(|task| task.limits.disk_bytes = None);
    (spec.life.fails_together, spec.life.ranks) = (false, false);
    spec
}

/// Whether the job has this very spec, or had it when it was retired.
pub(crate) fn has(state: &State, spec: &JobSpec) -> bool {
    let live = state.job(&spec.key()).map(|job| job.current().spec_hash);
    let known = live.or_else(|| Some(state.retired().get(&spec.key())?.spec_hash));
    known.is_some_and(|hash| hash == spec.hash())
}
