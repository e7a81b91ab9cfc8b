//! Every route, and who may call it. The router is built from this table and nothing else.

use std::sync::Arc;

use axum::{
    handler::Handler,
    http::Method,
    routing::{MethodFilter, MethodRouter, on},
};

use super::{access::Callers, agents, hosts, jobs, scheduling, status, streams, tokens, watches};
use crate::node::Node;

pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub callers: Callers,
    pub handler: MethodRouter<Arc<Node>>,
}

pub(super) fn table() -> Vec<Route> {
    use Callers::*;
    vec![
        get("/v1/ping", Everyone, status::ping),
        get("/v1/health", Everyone, super::metrics::health),
        get("/v1/ready", Everyone, super::metrics::ready),
        get("/metrics", LogReaders, super::metrics::scrape),
        get("/v1/ca", Everyone, tokens::authority),
        get("/v1/status", NamespaceReaders, status::status),
        get("/v1/events", NamespaceReaders, streams::events),
        get("/v1/records", LogReaders, streams::records),
        get("/v1/store/base", LogReaders, super::store::base),
        get("/v1/store/secrets", Admins, super::store::secrets),
        post("/v1/store/compact", Admins, super::store::compact),
        post("/v1/jobs", Deployers, jobs::submit),
        get("/v1/jobs/{name}", NamespaceReaders, jobs::detail),
        get("/v1/jobs/{name}/watch", NamespaceReaders, streams::watch_job),
        get("/v1/jobs/{name}/output", NamespaceReaders, jobs::output),
        post("/v1/jobs/{name}/stop", Deployers, jobs::stop),
        post("/v1/jobs/{name}/dispatch", Deployers, watches::dispatch),
        get("/v1/watches", NamespaceReaders, watches::list),
        post("/v1/watches", Deployers, watches::add),
        post("/v1/watches/{name}/remove", Deployers, watches::remove),
        get("/v1/hosts", Readers, hosts::list),
        post("/v1/hosts/{name}/cordon", Admins, hosts::cordon),
        post("/v1/hosts/{name}/uncordon", Admins, hosts::uncordon),
        post("/v1/hosts/{name}/revoke", Admins, hosts::revoke),
        post("/v1/hosts/{name}/mark", Admins, scheduling::mark_host),
        post("/v1/hosts/{name}/drain", Admins, super::life::drain),
        get("/v1/hosts/{name}/drain", NamespaceReaders, super::life::drain_status),
        get("/v1/rebalance", Admins, super::life::plan_rebalance),
        post("/v1/rebalance", Admins, super::life::move_attempts),
        post("/v1/jobs/{name}/order", Deployers, super::life::order),
        get("/v1/jobs/{name}/history", NamespaceReaders, super::life::history),
        get("/v1/jobs/{name}/why", NamespaceReaders, scheduling::why),
        post("/v1/plan", Deployers, super::foresight::plan),
        post("/v1/whatif", LogReaders, super::foresight::what_if),
        get("/v1/diff", NamespaceReaders, super::past::diff),
        get("/v1/queues", Readers, scheduling::queues),
        post("/v1/queues/{name}", Admins, scheduling::change_queue),
        post("/v1/queues/{name}/delete", Admins, scheduling::delete_queue),
        get("/v1/secrets", NamespaceReaders, super::secrets::list),
        post("/v1/secrets/{name}", Deployers, super::secrets::set),
        post("/v1/secrets/{name}/delete", Deployers, super::secrets::delete),
        get("/v1/services", NamespaceReaders, super::services::list),
        get("/v1/service/{name}", NamespaceReaders, super::services::instances),
        get("/v1/event/stream", NamespaceReaders, super::services::events),
        get("/v1/jobs/{name}/output/start", NamespaceReaders, super::tasks::output_start),
        get("/v1/jobs/{name}/exec", Deployers, super::exec::open),
        get("/v1/tokens", Admins, tokens::list),
        post("/v1/tokens", Admins, tokens::create),
        post("/v1/tokens/{name}/revoke", Admins, tokens::revoke),
        post("/v1/agent/join", Joiners, agents::join),
        get("/v1/agent/session", Hosts, agents::session),
    ]
}

/// The method and path of each route.
#[doc(hidden)]
pub fn route_list() -> Vec<String> {
    table().iter().map(|route| format!("{} {}", route.method, route.path)).collect()
}

fn get<T: 'static>(
    path: &'static str,
    callers: Callers,
    handler: impl Handler<T, Arc<Node>>,
) -> Route {
    Route { method: Method::GET, path, callers, handler: on(MethodFilter::GET, handler) }
}

fn post<T: 'static>(
    path: &'static str,
    callers: Callers,
    handler: impl Handler<T, Arc<Node>>,
) -> Route {
    Route { method: Method::POST, path, callers, handler: on(MethodFilter::POST, handler) }
}
