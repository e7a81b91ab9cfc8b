//! The HTTP API. `orch_client::api` describes its routes and types.

mod extract;
mod jobs;
pub(crate) mod socket;
mod status;
mod streams;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{Method, Uri},
    routing::{get, post},
};
use extract::{ApiError, MAX_BODY_BYTES};
use hyper::{body::Incoming, server::conn::http1, service::Service};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use orch_core::{Actor, Refusal, RefusalKind};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::node::Node;

type Shared = axum::extract::State<Arc<Node>>;

pub(crate) fn routes(node: Arc<Node>) -> Router {
    Router::new()
        .route("/v1/status", get(status::status))
        .route("/v1/jobs", post(jobs::submit))
        .route("/v1/jobs/{name}", get(jobs::detail))
        .route("/v1/jobs/{name}/watch", get(streams::watch_job))
        .route("/v1/jobs/{name}/stop", post(jobs::stop))
        .route("/v1/jobs/{name}/output", get(jobs::output))
        .route("/v1/events", get(streams::events))
        .route("/v1/records", get(streams::records))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(node)
}

async fn no_route(method: Method, uri: Uri) -> ApiError {
    Refusal::new(RefusalKind::NotFound, format!("there is no route {method} {}", uri.path())).into()
}

fn serve_connection<S>(stream: S, routes: Router, actor: Actor, close: CancellationToken)
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let routes = TowerToHyperService::new(routes);
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(actor.clone());
        routes.call(request)
    });
    let connection =
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades();
    tokio::spawn(close.run_until_cancelled_owned(connection));
}

/// For work that grows with the state or reads the disk, which would hold up the leader.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    Ok(tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(crate::node::stopping()))?)
}
