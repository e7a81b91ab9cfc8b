//! Hosts, instances and checks, as Consul writes them.

use std::net::IpAddr;

use orch_core::{
    Hash, HostState,
    spec::{Check, Probe},
    state::{Host, services::host_listing},
};
use serde_json::{Map, Value, json};

use crate::integrations::catalog::{Entry, datacenter_of};

pub(super) const PASSING: &str = "passing";

/// A UUID that follows from the name.
pub(super) fn node_id(name: &str) -> String {
    let hex = Hash::of(name.as_bytes()).to_string();
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}

/// Under the names that Consul gives an address of its family.
fn tagged(address: &str, value: &Value) -> Map<String, Value> {
    let family = address.parse().map(|it: IpAddr| if it.is_ipv4() { "ipv4" } else { "ipv6" });
    let names = family.into_iter().flat_map(|it| [format!("lan_{it}"), format!("wan_{it}")]);
    names.map(|name| (name, value.clone())).collect()
}

pub(super) fn node(host: &Host) -> Value {
    let listing = host_listing(host);
    let address = json!(listing.address);
    let mut addresses = tagged(&listing.address, &address);
    addresses.extend(["lan", "wan"].map(|name| (name.to_owned(), address.clone())));
    json!({
        "ID": node_id(&host.name),
        "Node": host.name,
        "Address": address,
        "Datacenter": datacenter_of(host),
        "TaggedAddresses": addresses,
        "Meta": listing.labels,
        "CreateIndex": host.state_seq,
        "ModifyIndex": host.state_seq,
    })
}

pub(super) fn service_id(Entry { service, listing, .. }: &Entry) -> String {
    format!("{}-{service}-{}", listing.attempt.id, listing.port)
}

pub(super) fn service(entry: &Entry) -> Value {
    let listing = &entry.listing;
    let place = json!({"Address": listing.address, "Port": listing.port});
    json!({
        "ID": service_id(entry),
        "Service": entry.service,
        "Tags": listing.tags,
        "Address": listing.address,
        "TaggedAddresses": tagged(&listing.address, &place),
        "Meta": listing.meta,
        "Port": listing.port,
        "Weights": {"Passing": 1, "Warning": 1},
        "EnableTagOverride": false,
        "Proxy": {"MeshGateway": {}, "Expose": {}},
        "Connect": {},
        "CreateIndex": listing.attempt.seq,
        "ModifyIndex": listing.attempt.updated_seq,
    })
}

/// The catalog's flat form of a node and a service.
pub(super) fn catalog_entry(entry: &Entry) -> Value {
    let fields = |value: Value| match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    let of_node = fields(node(entry.host)).into_iter().map(|(name, value)| match &*name {
        "Meta" => ("NodeMeta".into(), value),
        _ => (name, value),
    });
    let of_service = fields(service(entry)).into_iter().map(|(name, value)| match &*name {
        "Service" => ("ServiceName".into(), value),
        "CreateIndex" | "ModifyIndex" => (name, value),
        _ => (format!("Service{name}"), value),
    });
    of_node.chain([("ServiceKind".into(), "".into())]).chain(of_service).collect()
}

fn status(is_passing: bool) -> &'static str {
    if is_passing { PASSING } else { "critical" }
}

/// Clients know a node's own check by this ID.
pub(super) fn node_check(host: &Host) -> Value {
    let is_alive = host.state != HostState::Lost;
    json!({
        "Node": host.name,
        "CheckID": "serfHealth",
        "Name": "Serf Health Status",
        "Status": status(is_alive),
        "Notes": "",
        "Output": if is_alive { "Agent alive and reachable" } else { "Agent not live or unreachable" },
        "ServiceID": "",
        "ServiceName": "",
        "ServiceTags": [],
        "Type": "",
        "Definition": {},
        "CreateIndex": host.state_seq,
        "ModifyIndex": host.state_seq,
    })
}

/// The log has an instance's health and not each check's, so they pass and fail together. Their
/// output is the job's own, which a token for discovery does not see.
pub(super) fn service_checks(entry: &Entry) -> Vec<Value> {
    let (id, attempt) = (service_id(entry), &entry.listing.attempt);
    let shown = |(position, check): (usize, &&Check)| {
        let number = if entry.checks.len() > 1 { format!(":{}", position + 1) } else { "".into() };
        let unnamed = || format!("Service '{}' check", entry.service);
        json!({
            "Node": entry.host.name,
            "CheckID": format!("service:{id}{number}"),
            "Name": check.name.as_ref().map_or_else(unnamed, ToString::to_string),
            "Status": status(attempt.is_healthy()),
            "Notes": "",
            "Output": "",
            "ServiceID": id,
            "ServiceName": entry.service,
            "ServiceTags": entry.listing.tags,
            "Type": match check.probe {
                Probe::Http(_) => "http",
                Probe::Command(_) => "script",
                Probe::Tcp { .. } => "tcp",
                Probe::Grpc(_) => "grpc",
            },
            "Definition": {},
            "CreateIndex": attempt.seq,
            "ModifyIndex": attempt.updated_seq,
        })
    };
    entry.checks.iter().enumerate().map(shown).collect()
}
