//! The HTTP API. [`routes`] lists its routes, and `orch_api` has its types.

pub(crate) mod access;
mod auth;
mod compat;
pub(crate) mod consul;
pub(crate) mod extract;
mod handover;
mod jwks;
pub(crate) mod listener;
pub(crate) mod native;
pub(crate) mod nomad;
mod openapi;
mod paging;
pub(crate) mod places;
mod pools;
pub(crate) mod ports;
mod premise;
pub(crate) mod routes;
pub(crate) mod socket;
mod stall;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{Method, Uri},
    middleware::{from_fn, from_fn_with_state},
};
use extract::{ApiError, MAX_BODY_BYTES};
use hyper::{body::Incoming, server::conn::http1, service::Service};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use orch_core::{Actor, Refusal, RefusalKind};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::pools::off_thread;
use crate::{runtime::node::Node, web};

/// Over the network. It also ends a connection that is idle for this long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);

type Shared = axum::extract::State<Arc<Node>>;

/// Where a connection comes from.
#[derive(Clone)]
pub(crate) enum Origin {
    Socket(Actor),
    /// Holds one of the listener's places.
    Network {
        _place: Arc<places::Place>,
    },
}

pub(crate) fn routes(node: Arc<Node>) -> Router {
    let router = routes::table().into_iter().fold(Router::new(), |router, route| {
        let guard =
            from_fn_with_state((route.operation.callers, route.operation.needs), auth::authorize);
        router.route(route.operation.path, route.handler.route_layer(guard))
    });
    router
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(node.clone(), native::cluster::name_servers))
        .layer(from_fn_with_state(auth::Gate::new(node.clone()), auth::authenticate))
        .layer(from_fn_with_state(node.clone(), native::cluster::tell_standing))
        .layer(from_fn_with_state(node.clone(), jwks::serve))
        .layer(from_fn_with_state(node.clone(), handover::serve))
        .layer(from_fn(web::serve))
        .with_state(node)
}

pub(crate) async fn no_route(method: Method, uri: Uri) -> ApiError {
    Refusal::new(RefusalKind::NotFound, format!("there is no route {method} {}", uri.path())).into()
}

pub(crate) fn serve_connection<S>(
    stream: S,
    routes: Router,
    origin: Origin,
    close: CancellationToken,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let routes = TowerToHyperService::new(routes);
    let header_timeout = matches!(origin, Origin::Network { .. }).then_some(HEADER_TIMEOUT);
    let closing = close.clone();
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(origin.clone());
        request.extensions_mut().insert(closing.clone());
        routes.call(request)
    });
    let (stream, stalled) = stall::watch(stream);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(header_timeout)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    // An upgrade ends `connection`, and leaves stalls to the protocol that follows.
    tokio::spawn(close.run_until_cancelled_owned(async {
        tokio::select! {
            _ = connection => {}
            () = stalled => tracing::info!("dropped a client that had stopped reading"),
        }
    }));
}
