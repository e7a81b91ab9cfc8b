//! Nomad's API: a view of orch's state, and a translation into orch's commands.
//!
//! [`routes`] lists what is answered and who may ask. `view/` has the shapes of the answers, and
//! `form/` that of a job. [`services`] also serves orch's own listener.

mod allocations;
mod call;
mod cluster;
mod deployments;
mod discovery;
mod events;
mod exec;
mod files;
mod form;
mod jobs;
mod logs;
mod namespaces;
mod nodes;
mod orders;
mod plan;
mod region;
mod registration;
pub(crate) mod routes;
mod scaling;
mod search;
pub(crate) mod services;
mod source;
mod submitted;
mod variables;
mod view;

use std::sync::Arc;

use axum::{Router, extract::Request, middleware::from_fn_with_state};

use super::{compat, jwks};
use crate::runtime::node::Node;

pub(crate) fn routes(node: Arc<Node>) -> Router {
    let keys = from_fn_with_state(node.clone(), jwks::serve);
    compat::guarded(Router::new().fallback(routes::dispatch), node, token).layer(keys)
}

fn token(request: &Request) -> Option<String> {
    Some(request.headers().get("x-nomad-token")?.to_str().ok()?.to_owned())
}
