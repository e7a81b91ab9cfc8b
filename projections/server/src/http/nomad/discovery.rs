//! Services' healthy instances, with the IDs that allocations and nodes have here.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_core::{Hash, Name, State, state::services};
use serde_json::{Value, json};

use super::{
    call::{Call, by, name},
    services::registration,
    view::{Viewer, allocation::Allocation, index, node},
};
use crate::http::extract::{Answer, invalid};

fn of_service(state: &State, namespace: &Name, service: &Name) -> Vec<Value> {
    let shown = services::instances(state, namespace, service).into_iter().map(|listing| {
        let own = registration(state, service, listing);
        json!({
            "ID": format!("{}-{service}-{}", own.attempt.uuid(), own.port),
            "ServiceName": service,
            "Namespace": namespace,
            "NodeID": node::id(&own.host),
            "Datacenter": state.host(&own.host).map(|host| node::datacenter(host)),
            "JobID": own.job,
            "AllocID": own.attempt.uuid(),
            "Tags": own.tags,
            "Address": own.address,
            "Port": own.port,
            "CreateIndex": index(own.create_index),
            "ModifyIndex": index(own.modify_index),
        })
    });
    shown.collect()
}

/// None for all namespaces.
pub(super) fn registrations(state: &State, namespace: Option<&Name>) -> Vec<Value> {
    let declared = services::declared(state, namespace).into_iter();
    declared.flat_map(|(namespace, service)| of_service(state, namespace, service)).collect()
}

pub(super) async fn list(call: Call) -> Answer<Response> {
    let listing = call.listing()?.in_one_page();
    call.read(move |viewer, state| {
        let found = listing.page(
            registrations(state, viewer.namespace.as_ref()),
            "ServiceName",
            by("ID"),
        )?;
        let mut tags = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for own in super::form::items(&found.body) {
            let services = tags.entry(own["Namespace"].as_str()).or_default();
            let tags = services.entry(own["ServiceName"].as_str()).or_default();
            tags.extend(super::form::items(&own["Tags"]).iter().filter_map(Value::as_str));
            tags.sort_unstable();
            tags.dedup();
        }
        let shown = tags.into_iter().map(|(namespace, services)| {
            let services =
                services.iter().map(|(name, tags)| json!({"ServiceName": name, "Tags": tags}));
            json!({"Namespace": namespace, "Services": Vec::from_iter(services)})
        });
        Ok(Value::from_iter(shown).into())
    })
    .await
}

pub(super) async fn instances(call: Call) -> Answer<Response> {
    let (namespace, service, listing) = (call.own_namespace(), name(&call.id)?, call.listing()?);
    let choice = call.param("choose").map(|it| {
        let parts =
            it.split_once('|').and_then(|(count, key)| Some((count.parse().ok()?, key.to_owned())));
        parts.ok_or_else(|| invalid("write `choose` as COUNT|KEY"))
    });
    let choice: Option<(usize, String)> = choice.transpose()?;
    call.read(move |_, state| {
        let mut found =
            listing.page(of_service(state, &namespace, &service), "ServiceName", by("ID"))?;
        if let Some(((count, key), all)) = choice.as_ref().zip(found.body.as_array_mut()) {
            all.sort_by_cached_key(|it| Hash::of(format!("{key}{}", it["ID"]).as_bytes()));
            all.truncate(*count);
        }
        Ok(found)
    })
    .await
}

fn those(state: &State, namespace: &Name, field: &str, value: &str) -> Value {
    registrations(state, Some(namespace)).into_iter().filter(|it| it[field] == value).collect()
}

pub(super) async fn of_job(call: Call) -> Answer<Response> {
    let key = call.job()?;
    call.read(move |viewer: &Viewer, state| {
        viewer.job(state, &key)?;
        Ok(those(state, &key.namespace, "JobID", &key.name).into())
    })
    .await
}

pub(super) async fn of_allocation(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |viewer, state| {
        let found = Allocation::find(viewer, state, &id)?;
        Ok(those(state, &found.job.key.namespace, "AllocID", &found.id()).into())
    })
    .await
}
