use axum::{
    Extension, Json,
    response::{IntoResponse, Response},
};
use orch_client::api::{HostSummary, JobSummary, Status, StatusQuery};

use super::{
    Shared,
    extract::{Answer, Params},
    gate::{IsCurrent, out_of_touch},
    off_thread,
};

pub(super) async fn ping(Extension(IsCurrent(is_current)): Extension<IsCurrent>) -> Answer<()> {
    if is_current { Ok(()) } else { Err(out_of_touch().into()) }
}

pub(super) async fn status(node: Shared, Params(query): Params<StatusQuery>) -> Answer<Response> {
    let (fold, problem) = (node.committed(), node.problem.borrow().clone());
    off_thread(move || {
        let state = &fold.state;
        let jobs = state
            .jobs()
            .filter(|job| query.namespace.as_ref().is_none_or(|only| job.key.namespace == *only));
        let status = Status {
            seq: state.last_seq(),
            role: node.role(),
            digest: query.digest.then(|| state.digest()),
            problem,
            jobs: jobs.map(|job| JobSummary::of(job)).collect(),
            hosts: state.hosts().map(|host| HostSummary::of(host)).collect(),
        };
        Ok(Json(status).into_response())
    })
    .await
}
