//! Consul's API, as a view of orch's state.

use std::sync::Arc;

use axum::{Router, extract::Request};

use super::{compat, no_route};
use crate::runtime::node::Node;

pub(crate) fn routes(node: Arc<Node>) -> Router {
    compat::guarded(Router::new().fallback(no_route), node, token)
}

fn token(request: &Request) -> Option<String> {
    Some(request.headers().get("x-consul-token")?.to_str().ok()?.to_owned())
}
