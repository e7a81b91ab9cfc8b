//! The part of Consul's API that reads, as a view of orch's state.

mod agent;
mod catalog;
mod health;
mod kv;
mod query;
mod shapes;

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::{Method, StatusCode, Uri, header},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get},
};
use orch_core::state::TokenAction::{self, Discovery};

use super::{
    access::{Callers, Identity, Needs, Scope},
    compat,
    extract::Answer,
    pools,
};
use crate::runtime::node::Node;

type Route = (&'static str, Option<TokenAction>, MethodRouter<Arc<Node>>);

/// Each is read with GET, by a token that has the action. Without one, the rest is up to
/// the handler.
fn table() -> Vec<Route> {
    vec![
        ("/v1/agent/self", None, get(agent::itself)),
        ("/v1/status/leader", None, get(agent::leader)),
        ("/v1/status/peers", None, get(agent::peers)),
        ("/v1/catalog/datacenters", Some(Discovery), get(catalog::datacenters)),
        ("/v1/catalog/nodes", Some(Discovery), get(catalog::nodes)),
        ("/v1/catalog/node/{*name}", Some(Discovery), get(catalog::node)),
        ("/v1/catalog/node-services/{*name}", Some(Discovery), get(catalog::node_services)),
        ("/v1/catalog/services", Some(Discovery), get(catalog::services)),
        ("/v1/catalog/service/{*name}", Some(Discovery), get(catalog::service)),
        ("/v1/health/node/{*name}", Some(Discovery), get(health::node)),
        ("/v1/health/checks/{*name}", Some(Discovery), get(health::checks)),
        ("/v1/health/service/{*name}", Some(Discovery), get(health::service)),
        ("/v1/health/state/{*name}", Some(Discovery), get(health::state)),
        ("/v1/kv/", None, get(kv::read)),
        ("/v1/kv/{*name}", None, get(kv::read)),
    ]
}

/// The paths of the routes, for the test of who may call each.
pub fn consul_route_list() -> Vec<&'static str> {
    table().into_iter().map(|(path, ..)| path).collect()
}

pub(crate) fn routes(node: Arc<Node>) -> Router {
    let router = table().into_iter().fold(Router::new(), |router, (path, action, handler)| {
        let guard = from_fn(move |identity: Identity, request: Request, next: Next| {
            authorize(action, identity, request, next)
        });
        router.route(path, handler.route_layer(guard))
    });
    let router = router.fallback(unsupported).method_not_allowed_fallback(unsupported);
    compat::guarded(router, node, token)
}

async fn authorize(
    action: Option<TokenAction>,
    identity: Identity,
    request: Request,
    next: Next,
) -> Answer<Response> {
    if !identity.is_among(Callers::NamespaceReaders) {
        return Err(identity.may_not("read Consul's API").into());
    }
    let scope = if action.is_some() { Scope::AllJobs } else { Scope::Nothing };
    identity.check_needs(Needs { action, scope }, None)?;
    Ok(pools::on_behalf_of(identity.namespace().cloned(), next.run(request)).await)
}

/// Not a 404, which these clients take for an empty answer.
async fn unsupported(method: Method, uri: Uri) -> Response {
    let instead = match uri.path() {
        path if path.starts_with("/v1/kv") => "keys are secrets, which `orch secret set` writes",
        path if path.contains("register") => "a job declares its services in its file",
        _ => "it answers reads of the catalog, of health and of keys",
    };
    let message = format!("orch does not support {method} {}: {instead}", uri.path());
    let plain = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (StatusCode::NOT_IMPLEMENTED, plain, message).into_response()
}

fn token(request: &Request) -> Option<String> {
    if let Some(header) = request.headers().get("x-consul-token") {
        return header.to_str().ok().map(str::to_owned);
    }
    let query: Vec<(String, String)> = serde_urlencoded::from_str(request.uri().query()?).ok()?;
    query.into_iter().find(|(name, _)| name == "token").map(|(_, token)| token)
}
