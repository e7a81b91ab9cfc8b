//! Nomad's API, as a view of orch's state.

pub(crate) mod services;

use std::sync::Arc;

use axum::{Router, extract::Request};

use super::{compat, no_route};
use crate::runtime::node::Node;

pub(crate) fn routes(node: Arc<Node>) -> Router {
    let keys = axum::middleware::from_fn_with_state(node.clone(), super::jwks::serve);
    compat::guarded(Router::new().fallback(no_route), node, token).layer(keys)
}

fn token(request: &Request) -> Option<String> {
    Some(request.headers().get("x-nomad-token")?.to_str().ok()?.to_owned())
}
