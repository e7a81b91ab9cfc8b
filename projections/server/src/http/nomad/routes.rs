//! Every route of Nomad's that orch answers, and who may call it. The rights are those of the
//! route of orch's own that does the same.

use std::sync::LazyLock;

use axum::{
    body::HttpBody,
    extract::{FromRequest, Request},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, future::BoxFuture};
use orch_api::ALL_NAMESPACES;
use orch_core::{
    Name, Refusal,
    state::TokenAction::{self, Discovery, Exec, Logs, Order, Secrets, Submit},
};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    allocations,
    call::{Call, name},
    cluster, deployments, discovery, events, exec, files, jobs, logs, namespaces, nodes, orders,
    plan, region, registration, scaling, search, variables,
};
use crate::http::{
    Shared,
    access::{
        Callers::{self, *},
        Identity, Needs,
        Scope::{self, *},
    },
    extract::{Answer, Body, invalid},
    pools,
};

type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Answer<Response>> + Send + Sync>;
type Rights = (Callers, Option<TokenAction>, Scope);

struct Route {
    /// Nomad takes POST for PUT.
    method: Method,
    /// After `/v1/`. A `*` stands for an ID, which may hold slashes, so the first match counts.
    path: &'static str,
    rights: Rights,
    handler: Handler,
}

const ANYONE: Rights = (Everyone, None, Nothing);
/// The handler shows only what the token reaches.
const SEE: Rights = (NamespaceReaders, None, OwnJobs);
const SEE_JOB: Rights = (NamespaceReaders, None, NamedJob);
const SUBMIT: Rights = (Deployers, Some(Submit), OwnJobs);
const SUBMIT_JOB: Rights = (Deployers, Some(Submit), NamedJob);
const ORDER: Rights = (Deployers, Some(Order), OwnJobs);
const ORDER_JOB: Rights = (Deployers, Some(Order), NamedJob);
const DISCOVER: Rights = (NamespaceReaders, Some(Discovery), AllJobs);
const ENTER: Rights = (Deployers, Some(Exec), OwnJobs);
const SET_SECRETS: Rights = (Deployers, Some(Secrets), AllJobs);
/// The handler checks the rest.
const READERS: Rights = (NamespaceReaders, None, Nothing);
const ADMIN: Rights = (Admins, None, AllJobs);

static TABLE: LazyLock<Vec<Route>> =
    LazyLock::new(|| [of_jobs(), of_allocations(), of_cluster()].into_iter().flatten().collect());

fn of_jobs() -> Vec<Route> {
    vec![
        get("jobs", SEE, jobs::list),
        put("jobs", SUBMIT, registration::register),
        put("jobs/parse", SEE, registration::parse),
        put("validate/job", SEE, registration::validate),
        get("job/*/allocations", SEE_JOB, allocations::of_job),
        get("job/*/deployment", SEE_JOB, deployments::latest),
        get("job/*/deployments", SEE_JOB, deployments::of_job),
        get("job/*/evaluations", SEE_JOB, deployments::evaluations_of_job),
        get("job/*/scale", SEE_JOB, scaling::status),
        get("job/*/services", DISCOVER, discovery::of_job),
        get("job/*/submission", SUBMIT_JOB, jobs::submission),
        get("job/*/summary", SEE_JOB, jobs::summary),
        get("job/*/versions", SEE_JOB, jobs::versions),
        get("job/*", SEE_JOB, jobs::read),
        put("job/*/dispatch", ORDER_JOB, orders::dispatch),
        put("job/*/evaluate", ORDER_JOB, orders::evaluate),
        put("job/*/periodic/force", ORDER_JOB, orders::force),
        put("job/*/plan", SUBMIT_JOB, plan::plan),
        put("job/*/revert", ORDER_JOB, orders::revert),
        put("job/*/scale", ORDER_JOB, scaling::scale),
        put("job/*", SUBMIT_JOB, registration::register),
        delete("job/*", ORDER_JOB, orders::stop),
        get("scaling/policies", SEE, scaling::policies),
        get("scaling/policy/*", SEE, scaling::policy),
        get("evaluations", SEE, deployments::evaluations),
        get("evaluation/*/allocations", SEE, deployments::allocations_of_evaluation),
        get("evaluation/*", SEE, deployments::evaluation),
        get("deployments", SEE, deployments::list),
        get("deployment/allocations/*", SEE, deployments::allocations),
        get("deployment/*", SEE, deployments::read),
        put("deployment/promote/*", ORDER, orders::promote),
    ]
}

fn of_allocations() -> Vec<Route> {
    vec![
        get("allocations", SEE, allocations::list),
        get("allocation/*/checks", SEE, allocations::checks),
        get("allocation/*/services", DISCOVER, discovery::of_allocation),
        get("allocation/*", SEE, allocations::read),
        put("allocation/*/stop", ORDER, allocations::stop),
        get("client/allocation/*/checks", SEE, allocations::checks),
        get("client/allocation/*/exec", ENTER, exec::open),
        get("client/allocation/*/stats", SEE, allocations::stats),
        put("client/allocation/*/restart", ORDER, allocations::restart),
        put("client/allocation/*/signal", ORDER, allocations::signal),
        get("client/fs/logs/*", (NamespaceReaders, Some(Logs), OwnJobs), logs::logs),
        // A task's files hold what its templates have rendered.
        get("client/fs/cat/*", ENTER, files::read),
        get("client/fs/ls/*", ENTER, files::list),
        get("client/fs/readat/*", ENTER, files::read),
        get("client/fs/stat/*", ENTER, files::stat),
        get("client/fs/stream/*", ENTER, files::follow),
    ]
}

fn of_cluster() -> Vec<Route> {
    vec![
        get("nodes", SEE, nodes::list),
        get("node/pools", SEE, nodes::pools),
        get("node/pool/*/jobs", SEE, nodes::jobs_of_pool),
        get("node/pool/*/nodes", SEE, nodes::list),
        get("node/pool/*", SEE, nodes::pool),
        get("node/*/allocations", SEE, allocations::of_node),
        get("node/*", SEE, nodes::read),
        put("node/*/drain", ADMIN, nodes::drain),
        put("node/*/eligibility", ADMIN, nodes::set_eligibility),
        put("node/*/purge", ADMIN, nodes::purge),
        get("client/metadata", SEE, nodes::meta),
        put("client/metadata", ADMIN, nodes::set_meta),
        get("client/stats", SEE, nodes::stats),
        get("namespaces", SEE, namespaces::list),
        get("namespace/*", SEE, namespaces::read),
        put("namespace", ADMIN, namespaces::apply),
        put("namespace/*", ADMIN, namespaces::apply),
        delete("namespace/*", ADMIN, namespaces::delete),
        get("vars", (NamespaceReaders, Some(Secrets), AllJobs), variables::list),
        get("var/*", READERS, variables::read),
        put("var/*", SET_SECRETS, variables::write),
        delete("var/*", SET_SECRETS, variables::delete),
        get("services", DISCOVER, discovery::list),
        get("service/*", DISCOVER, discovery::instances),
        get("event/stream", READERS, events::stream),
        put("search", SEE, search::by_prefix),
        put("search/fuzzy", SEE, search::fuzzy),
        get("agent/members", SEE, cluster::members),
        get("agent/self", SEE, cluster::agent),
        get("status/peers", SEE, cluster::peers),
        get("status/leader", SEE, cluster::leader),
        get("agent/health", ANYONE, cluster::health),
        get("acl/token/self", ANYONE, cluster::token),
        get("regions", ANYONE, cluster::regions),
    ]
}

/// These would otherwise be taken for a job whose name ends like that.
const UNSUPPORTED: [&str; 4] = ["job/*/action", "job/*/actions", "job/*/stable", "job/*/tag"];

/// The method and path of each route.
pub fn nomad_route_list() -> Vec<String> {
    TABLE.iter().map(|route| format!("{} /v1/{}", route.method, route.path)).collect()
}

pub(super) async fn dispatch(
    node: Shared,
    identity: Identity,
    request: Request,
) -> Answer<Response> {
    let (parts, body) = request.into_parts();
    let method = if parts.method == Method::POST { Method::PUT } else { parts.method.clone() };
    let path = parts.uri.path().strip_prefix("/v1/").unwrap_or_default();
    let mut routes = TABLE.iter().filter(|route| route.method == method);
    let found = routes.find_map(|route| Some((route, id_in(route.path, path)?)));
    let found = found.filter(|_| UNSUPPORTED.iter().all(|it| id_in(it, path).is_none()));
    let plain = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let asked = format!("{} {}", parts.method, parts.uri.path());
    let Some((Route { rights: (callers, action, scope), handler, path: route, .. }, id)) = found
    else {
        // Clients take 404 for "there is none", and go on.
        let message = format!("orch does not support {asked} of Nomad's API");
        return Ok((StatusCode::NOT_IMPLEMENTED, plain, message).into_response());
    };
    if !identity.is_among(*callers) {
        return Err(identity.may_not(&format!("call {asked}")).into());
    }
    let id = percent_decode_str(id).decode_utf8().map_err(|_| invalid("the path is not UTF-8"))?;
    let job = (*scope == NamedJob).then(|| name(&id)).transpose()?;
    identity.check_needs(Needs { action: *action, scope: *scope }, job.as_ref())?;
    let query: Vec<(String, String)> = serde_urlencoded::from_str(parts.uri.query().unwrap_or(""))
        .map_err(|_| invalid("the query cannot be read"))?;
    let named = query.iter().find(|(key, value)| key == "namespace" && !value.is_empty());
    let namespace = namespace(&identity, named.map(|(_, value)| value.as_str()))?;
    let body = match method.is_safe() || body.is_end_stream() {
        true => Value::Null,
        false => Body::from_request(Request::from_parts(parts.clone(), body), &()).await?.0,
    };
    // Only orch's own POSTs are all commands, which need no fresh state here.
    if parts.method == Method::POST {
        node.catch_up_for_read().await;
    }
    let (held_to, id) = (identity.namespace().cloned(), id.into_owned());
    let call = Call { node: node.0, identity, id, namespace, query, parts, body };
    if let Some(other) = region::foreign(&call, route) {
        // Nomad's status and first words.
        let message = format!("No path to region {other:?}: this cluster is {:?}", region::REGION);
        return Ok((StatusCode::INTERNAL_SERVER_ERROR, plain, message).into_response());
    }
    pools::on_behalf_of(held_to, handler(call)).await
}

/// None for all. A token that is held to a namespace has that for the default, and for all.
pub(super) fn namespace(identity: &Identity, named: Option<&str>) -> Result<Option<Name>, Refusal> {
    let own = identity.namespace().cloned();
    match named {
        None => Ok(own.or(Some(Name::DEFAULT))),
        Some(ALL_NAMESPACES) => Ok(own),
        Some(named) => identity.check_namespace(named).and_then(|()| name(named)).map(Some),
    }
}

fn id_in<'a>(pattern: &str, path: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((before, after)) => {
            path.strip_prefix(before)?.strip_suffix(after).filter(|id| !id.is_empty())
        }
        None => (pattern == path).then_some(""),
    }
}

fn route<F>(method: Method, path: &'static str, rights: Rights, handler: fn(Call) -> F) -> Route
where
    F: Future<Output = Answer<Response>> + Send + 'static,
{
    Route { method, path, rights, handler: Box::new(move |call| handler(call).boxed()) }
}

macro_rules! verbs {
    ($($verb:ident $method:ident),*) => {$(
        fn $verb<F>(path: &'static str, rights: Rights, handler: fn(Call) -> F) -> Route
        where
            F: Future<Output = Answer<Response>> + Send + 'static,
        {
            route(Method::$method, path, rights, handler)
        }
    )*};
}

verbs!(get GET, put PUT, delete DELETE);
