//! Checks jobs that are to be submitted together.

use axum::{
    Json,
    extract::{FromRequest, Request},
};
use orch_api::{MAX_SUBMISSIONS_BYTES, SubmissionOrder, SubmissionTurn, Submissions};
use orch_projections::{Turn, rehearse};

use crate::{
    http::{
        Shared,
        extract::{Answer, ApiError, Body, Caller, large_body},
        off_thread,
        openapi::{Input, Inputs},
    },
    runtime::prevalidation::screen,
};

pub(crate) async fn check(
    node: Shared,
    caller: Caller,
    Set(Submissions { jobs }): Set,
) -> Answer<Json<SubmissionOrder>> {
    node.catch_up_for_read().await;
    off_thread(move || {
        let requests = jobs.into_iter().map(|job| caller.request(job.into()));
        let mut requests: Vec<_> = requests.collect::<Result<_, _>>()?;
        for request in &mut requests {
            let _the_rehearsal_names_the_job_at_fault = screen(&node, &mut request.command);
        }
        let turns = rehearse(&node.committed().state, &node.settings, &requests)?.into_iter();
        let turn = |Turn { position, job, after, stale_for }| SubmissionTurn {
            job,
            position,
            after,
            stale_for,
        };
        Ok(Json(SubmissionOrder { jobs: turns.map(turn).collect() }))
    })
    .await
}

pub(crate) struct Set(pub Submissions);

impl<S: Send + Sync> FromRequest<S> for Set {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        large_body(request, MAX_SUBMISSIONS_BYTES).await.map(Set)
    }
}

impl Input for Set {
    fn describe(inputs: &mut Inputs) {
        Body::<Submissions>::describe(inputs);
    }
}
