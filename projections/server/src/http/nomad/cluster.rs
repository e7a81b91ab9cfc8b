//! The servers, and the caller's own token.

use axum::response::Response;
use orch_api::{Role, ServerSummary};
use orch_core::{Name, model::uuid, state::Holder};
use serde_json::{Value, json};

use super::{
    call::Call,
    region::REGION,
    view::{
        date,
        node::{self, NOMAD_VERSION},
    },
};
use crate::{
    http::{access::Identity, auth::out_of_touch, extract::Answer, native::status::servers},
    runtime::refusals::unavailable,
};

const DATACENTER: &str = "dc1";

/// Servers reach each other through NATS, and know only each other's names.
fn address(server: &Name) -> String {
    format!("{server}:0")
}

fn member(server: &ServerSummary) -> Value {
    json!({
        "Name": format!("{}.{REGION}", server.name),
        "Addr": server.name,
        "Port": 0,
        "Status": if server.role.is_some() { "alive" } else { "failed" },
        "Tags": {
            "role": "nomad",
            "region": REGION,
            "dc": DATACENTER,
            "build": NOMAD_VERSION,
            "port": "0",
            "orch": server.version.as_deref().unwrap_or_default(),
        },
    })
}

pub(super) async fn members(call: Call) -> Answer<Response> {
    call.done(json!({
        "ServerName": call.node.name,
        "ServerRegion": REGION,
        "ServerDC": DATACENTER,
        "Members": Vec::from_iter(servers(&call.node).iter().map(member)),
    }))
}

pub(super) async fn peers(call: Call) -> Answer<Response> {
    call.done(servers(&call.node).iter().map(|it| address(&it.name)).collect())
}

pub(super) async fn leader(call: Call) -> Answer<Response> {
    let leader = servers(&call.node).into_iter().find(|it| it.role == Some(Role::Leader));
    call.done(address(&leader.ok_or_else(|| unavailable("No cluster leader"))?.name).into())
}

pub(super) async fn regions(call: Call) -> Answer<Response> {
    call.done(json!([REGION]))
}

pub(super) async fn health(call: Call) -> Answer<Response> {
    match call.node.catch_up_for_read().await {
        true => call.done(json!({"server": {"ok": true, "message": "ok"}})),
        false => Err(out_of_touch().into()),
    }
}

pub(super) async fn agent(call: Call) -> Answer<Response> {
    let (name, fold) = (&call.node.name, call.node.committed());
    let host = fold.state.host(name).filter(|host| !host.removed);
    let mut stats = json!({"nomad": {"leader": (call.node.role() == Role::Leader).to_string()}});
    if host.is_some() {
        stats["client"] = json!({"node_id": node::id(name)});
    }
    call.done(json!({
        "config": {
            "NodeName": name,
            "Region": REGION,
            "Datacenter": host.map_or(DATACENTER, |host| node::datacenter(host)),
            "Version": {"Version": NOMAD_VERSION, "VersionMetadata": "orch", "VersionPrerelease": ""},
            "ACL": {"Enabled": true},
            "Server": {"Enabled": true},
            "Client": {"Enabled": host.is_some()},
            "UI": {"Enabled": false, "ShowCLIHints": false},
        },
        "member": servers(&call.node).iter().find(|it| it.name == *name).map(member),
        "stats": stats,
    }))
}

pub(super) async fn token(call: Call) -> Answer<Response> {
    let Identity::Bearer(Holder::Token(token)) = &call.identity else {
        return Err(call.identity.may_not("be used as a token").into());
    };
    call.done(json!({
        "AccessorID": uuid::of_name(&token.name),
        "SecretID": "",
        "Name": token.name,
        "Type": if call.identity.is_admin() { "management" } else { "client" },
        "Policies": (!call.identity.is_admin()).then_some([token.grant.role]),
        "Global": true,
        "CreateTime": date(Some(token.created)),
        "ExpirationTime": token.expires.map(|it| date(Some(it))),
    }))
}
