//! What clients ask before they begin: which agent this is, and whether there is a leader.

use axum::Json;
use orch_core::Name;
use serde_json::{Value, json};

use super::{query::Query, shapes};
use crate::{http::Shared, integrations::catalog};

/// The release whose answers these are compared with.
const VERSION: &str = "1.7.3";

/// Some clients split a server's address at its colon, so it has the port that Consul's would.
fn address(server: &Name) -> String {
    format!("{server}:8300")
}

pub(super) async fn itself(node: Shared) -> Json<Value> {
    let state = &node.committed().state;
    let (datacenter, id) = (catalog::datacenters(state)[0], shapes::node_id(&node.name));
    Json(json!({
        "Config": {
            "Datacenter": datacenter,
            "NodeName": node.name,
            "NodeID": id,
            "Revision": concat!("orch ", env!("CARGO_PKG_VERSION")),
            "Server": true,
            "Version": VERSION,
        },
        "Member": {"Name": node.name, "Tags": {"dc": datacenter, "id": id}, "Status": 1},
        "Meta": {},
    }))
}

pub(super) async fn leader(node: Shared, query: Query) -> Json<String> {
    let leader = node.committed().state.leader().filter(|_| query.is_current).map(address);
    Json(leader.unwrap_or_default())
}

pub(super) async fn peers(node: Shared) -> Json<Vec<String>> {
    let all: Vec<_> = node.committed().state.servers().map(|(name, _)| address(name)).collect();
    Json(if all.is_empty() { vec![address(&node.name)] } else { all })
}
