//! `/v1/health`: checks, and instances with theirs.

use axum::response::Response;
use orch_core::{State, state::Host};
use serde_json::{Value, json};

use super::{
    query::{Query, Viewed},
    shapes,
};
use crate::{
    http::{
        Shared,
        extract::{Answer, invalid},
    },
    integrations::catalog::Entry,
};

pub(super) async fn service(node: Shared, query: Query) -> Answer<Response> {
    let only_passing = match query.all("passing").next() {
        Some("" | "1" | "t" | "T" | "true" | "True" | "TRUE") => true,
        None | Some("0" | "f" | "F" | "false" | "False" | "FALSE") => false,
        Some(_) => return Err(invalid("Invalid value for ?passing")),
    };
    let shown = move |entry: &Entry| {
        let checks = [vec![shapes::node_check(entry.host)], shapes::service_checks(entry)].concat();
        (!only_passing || checks.iter().all(|it| it["Status"] == shapes::PASSING)).then(|| {
            let (node, service) = (shapes::node(entry.host), shapes::service(entry));
            json!({"Node": node, "Service": service, "Checks": checks})
        })
    };
    let view = move |query: &Query, state: &State| {
        query.list(query.entries(state)?.iter().filter_map(shown))
    };
    Ok(query.of_service().answer(&node, view).await)
}

pub(super) async fn checks(node: Shared, query: Query) -> Response {
    let view = |query: &Query, state: &State| {
        query.list(query.entries(state)?.iter().flat_map(shapes::service_checks))
    };
    query.of_service().answer(&node, view).await
}

pub(super) async fn node(node: Shared, query: Query) -> Response {
    let view = |query: &Query, state: &State| {
        let is_named = |host: &Host| host.name.eq_ignore_ascii_case(&query.name);
        query.list(checks_on(query, state, is_named)?)
    };
    query.answer(&node, view).await
}

pub(super) async fn state(node: Shared, query: Query) -> Response {
    let view = |query: &Query, state: &State| {
        let all = checks_on(query, state, |_| true)?.into_iter();
        query.list(all.filter(|it| query.name == "any" || it["Status"] == query.name))
    };
    query.answer(&node, view).await
}

/// Those of the hosts themselves, and of their services.
fn checks_on(
    query: &Query,
    state: &State,
    is_wanted: impl Fn(&Host) -> bool,
) -> Viewed<Vec<Value>> {
    let hosts = query.hosts(state)?.into_iter().filter(|it| is_wanted(it));
    let entries = query.entries(state)?.into_iter().filter(|it| is_wanted(it.host));
    Ok(hosts
        .map(shapes::node_check)
        .chain(entries.flat_map(|it| shapes::service_checks(&it)))
        .collect())
}
