//! A job as a job file.

use axum::Json;
use orch_api::{Definition, DefinitionQuery};
use orch_core::{JobKey, Refusal, RefusalKind, spec::JobSpec};

use super::lookup;
use crate::http::{
    Shared,
    access::Identity,
    extract::{Answer, Named, Params},
    off_thread,
};

pub(crate) async fn of_job(
    node: Shared,
    identity: Identity,
    Named(name): Named,
    Params(DefinitionQuery { namespace, version, at }): Params<DefinitionQuery>,
) -> Answer<Json<Definition>> {
    let key = JobKey { namespace, name };
    off_thread(move || {
        let state = &lookup::last_seen(&node, &key, at)?.0.state;
        let job = state.job(&key).ok_or_else(|| Refusal::no_such_job(&key))?;
        let version = version.unwrap_or(job.current().number);
        let missing =
            || Refusal::new(RefusalKind::NotFound, format!("{key} keeps no version {version}"));
        let kept = job.version(version).ok_or_else(missing)?;
        let (spec_hash, stored) = (kept.spec_hash, &kept.spec);
        let stored = &std::sync::Arc::new(JobSpec { source: None, ..JobSpec::clone(stored) });
        let mut shown = stored.clone();
        identity.conceal(&mut shown);
        // A server sets these, so no file has them.
        let written = JobSpec { unprivileged: false, origin: None, ..JobSpec::clone(&shown) };
        let file = orch_jobfile::to_native(&written).ok().map(|native| native.yaml);
        let hides_values = shown != *stored;
        Ok(Json(Definition { version, spec_hash, spec: shown, file, hides_values }))
    })
    .await
}
