//! `/v1/catalog`: hosts and instances, whatever their health.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_core::State;
use serde_json::{Map, Value, json};

use super::{
    query::{Query, Viewed},
    shapes,
};
use crate::{http::Shared, integrations::catalog};

pub(super) async fn datacenters(node: Shared, query: Query) -> Response {
    query.answer(&node, |_, state| Ok(json!(catalog::datacenters(state)))).await
}

pub(super) async fn nodes(node: Shared, query: Query) -> Response {
    let view = |query: &Query, state: &State| {
        query.list(query.hosts(state)?.into_iter().map(shapes::node))
    };
    query.answer(&node, view).await
}

pub(super) async fn node(node: Shared, query: Query) -> Response {
    let by_id = |services: Vec<Value>| {
        let id = |it: &Value| it["ID"].as_str().unwrap_or_default().to_owned();
        Map::from_iter(services.into_iter().map(|it| (id(&it), it))).into()
    };
    query.answer(&node, move |query, state| with_services(query, state, by_id)).await
}

pub(super) async fn node_services(node: Shared, query: Query) -> Response {
    query.answer(&node, |query, state| with_services(query, state, Value::Array)).await
}

/// A host is found by its name or its ID, and one that is not there is null.
fn with_services(query: &Query, state: &State, gather: fn(Vec<Value>) -> Value) -> Viewed {
    let is_named =
        |name: &str| name.eq_ignore_ascii_case(&query.name) || shapes::node_id(name) == query.name;
    let Some(host) = query.hosts(state)?.into_iter().find(|it| is_named(&it.name)) else {
        return Ok(Value::Null);
    };
    let own = query.entries(state)?.into_iter().filter(|it| it.host.name == host.name);
    let services = query.list(own.map(|it| shapes::service(&it)))?;
    Ok(json!({"Node": shapes::node(host), "Services": gather(services)}))
}

pub(super) async fn services(node: Shared, query: Query) -> Response {
    let view = |query: &Query, state: &State| {
        let (entries, mut tags) = (query.entries(state)?, BTreeMap::<_, Vec<_>>::new());
        for it in &entries {
            if query.passes(|| shapes::catalog_entry(it))? {
                tags.entry(it.service).or_default().extend(&it.listing.tags);
            }
        }
        for tags in tags.values_mut() {
            tags.sort();
            tags.dedup();
        }
        Ok(json!(tags))
    };
    query.answer(&node, view).await
}

pub(super) async fn service(node: Shared, query: Query) -> Response {
    let view = |query: &Query, state: &State| {
        query.list(query.entries(state)?.iter().map(shapes::catalog_entry))
    };
    query.of_service().answer(&node, view).await
}
