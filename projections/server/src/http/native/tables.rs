//! SQL and usage, from the tables.

use std::sync::Arc;

use axum::{
    Json,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::TryFutureExt;
use orch_api::{SqlQuery, UsageQuery};
use orch_core::{Event, Name, spec::JobSpec};
use tokio_util::sync::CancellationToken;

use crate::{
    http::{
        Shared,
        access::Identity,
        extract::{Answer, Params, invalid},
        off_thread,
        pools::as_a_query,
    },
    runtime::clock,
    tables::{
        self, Hider, Reaches, Sight,
        query::{self, Limits},
        usage::{By, Tally},
    },
};

pub(crate) async fn sql(
    node: Shared,
    identity: Identity,
    Params(asked): Params<SqlQuery>,
) -> Answer<Response> {
    asked.check().map_err(invalid)?;
    let SqlQuery { query, namespace, timeout_ms } = asked;
    let (sight, log) = (sight(identity, namespace), node.store.clone());
    let timeout = timeout_ms.unwrap_or(SqlQuery::DEFAULT_TIMEOUT);
    let limits = Limits { timeout, abandoned: CancellationToken::new() };
    let _ends_with_the_request = limits.abandoned.clone().drop_guard();
    let question = move |reader| query::run(reader, &log, (&sight, &limits), &query);
    let json = tables::read(&node, |work| as_a_query(work).map_err(|it| it.0), question).await?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

pub(crate) async fn usage(
    node: Shared,
    identity: Identity,
    Params(UsageQuery { since, until, by, namespace }): Params<UsageQuery>,
) -> Answer<Response> {
    let by: By = by.as_deref().unwrap_or("user").parse()?;
    let now = clock::now_in(&node.committed().state);
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(invalid("the period ends before it begins"));
    }
    let (sight, until) = (sight(identity, namespace), until.map_or(now, |it| it.min(now)));
    let question = move |reader| Tally::read(reader, (&sight, by), (since, until, now));
    let mut tally =
        tables::read(&node, |work| off_thread(work).map_err(|it| it.0), question).await?;
    tally.measure_running(&node).await;
    off_thread(move || Ok(Json(tally.report()).into_response())).await
}

fn sight(identity: Identity, namespace: Option<Name>) -> Sight {
    let jobs = identity.is_held_to_jobs().then(|| Arc::new(identity.job_filter()) as Reaches);
    Sight { namespace, jobs, hider: Arc::new(identity) }
}

impl Hider for Identity {
    fn hide_in_spec(&self, spec: &mut Arc<JobSpec>) {
        self.conceal(spec);
    }

    fn hide_in_event(&self, event: &mut Event) {
        self.conceal_in(&mut event.fact);
    }
}
