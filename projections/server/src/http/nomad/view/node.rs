//! A host as a node.

use std::collections::BTreeMap;

use orch_core::{
    HostState, Name, Refusal, State,
    model::uuid,
    spec::{DATACENTER, POOL, nomad_host::ATTRIBUTES},
    state::Host,
};
use serde_json::{Value, json};

use super::{date, index, job::only};
use crate::http::nomad::{
    call::not_found,
    form::from_spec::{self, mhz},
};

/// The release of Nomad whose API this is.
pub(crate) const NOMAD_VERSION: &str = "1.11.3";

pub(crate) fn id(host: &Name) -> String {
    uuid::of_name(host)
}

pub(crate) fn find<'a>(state: &'a State, node: &str) -> Result<&'a Host, Refusal> {
    let found = state.listed_hosts().find(|host| id(&host.name) == node);
    found.map(AsRef::as_ref).ok_or_else(|| not_found("node"))
}

pub(super) fn address(host: &Host) -> &str {
    host.attribute("host.address").unwrap_or_default()
}

pub(crate) fn datacenter(host: &Host) -> &str {
    host.attribute(DATACENTER).unwrap_or("dc1")
}

pub(crate) fn pool(host: &Host) -> &str {
    host.attribute(POOL).unwrap_or("default")
}

pub(crate) fn meta(host: &Host) -> BTreeMap<&String, &String> {
    host.info.labels.iter().chain(&host.marks.labels).collect()
}

/// It has no `HTTPAddr`, so that clients ask the server for its tasks' output.
pub(crate) fn whole(host: &Host) -> Value {
    let attributes = ATTRIBUTES.iter().filter_map(|(name, own)| {
        let value = host.attribute(own)?;
        Some((name.strip_prefix("attr.")?, if own.starts_with("driver.") { "1" } else { value }))
    });
    let attributes = BTreeMap::from_iter(attributes.chain([("nomad.version", NOMAD_VERSION)]));
    let drivers = attributes.keys().filter_map(|name| name.strip_prefix("driver.")).map(|name| {
        let time = date(Some(host.state_time));
        let health = "Healthy";
        (name, json!({"Detected": true, health: true, "HealthDescription": health, "UpdateTime": time}))
    });
    let (capacity, is_lost) = (host.info.capacity, host.state == HostState::Lost);
    let drain = host.drain.map(|drain| {
        let left = drain.deadline.since(host.state_time);
        json!({"Deadline": from_spec::nanos(left), "ForceDeadline": date(Some(drain.deadline))})
    });
    let event = json!({
        "Message": if is_lost { "Node heartbeat missed" } else { "Node registered" },
        "Subsystem": "Cluster",
        "Timestamp": date(Some(host.state_time)),
        "CreateIndex": index(host.state_seq),
    });
    json!({
        "ID": id(&host.name),
        "Name": host.name,
        "Address": address(host),
        "HTTPAddr": "",
        "Datacenter": datacenter(host),
        "NodeClass": host.attribute("label.class").unwrap_or_default(),
        "NodePool": pool(host),
        "Version": NOMAD_VERSION,
        "Drivers": Value::from_iter(drivers),
        "Attributes": attributes,
        "Meta": meta(host),
        "NodeResources": {
            "Cpu": {
                "CpuShares": mhz(capacity.cpu_millis),
                "TotalCpuCores": capacity.cpu_millis.div_ceil(1000).min(u16::MAX.into()),
            },
            "Memory": {"MemoryMB": capacity.memory_bytes >> 20},
            "Disk": {"DiskMB": capacity.disk_bytes >> 20},
        },
        "ReservedResources": {
            "Cpu": {"CpuShares": 0}, "Memory": {"MemoryMB": 0}, "Disk": {"DiskMB": 0},
        },
        "Drain": drain.is_some(),
        "DrainStrategy": drain,
        "LastDrain": null,
        "SchedulingEligibility": if host.cordoned { "ineligible" } else { "eligible" },
        "Status": if is_lost { "down" } else { "ready" },
        "StatusDescription": "",
        "StatusUpdatedAt": host.state_time.0 / 1000,
        "Events": [event],
        "CreateIndex": index(host.state_seq),
        "ModifyIndex": index(host.drain.map_or(0, |it| it.seq).max(host.state_seq)),
    })
}

pub(crate) fn stub(host: &Host, has_resources: bool, has_os: bool) -> Value {
    const FIELDS: &str = "Address ID Datacenter Name NodeClass NodePool Version Drain LastDrain \
        SchedulingEligibility Status StatusDescription Drivers CreateIndex ModifyIndex";
    let resources = if has_resources { "NodeResources ReservedResources" } else { "" };
    let attributes = if has_os { "Attributes" } else { "" };
    only(&whole(host), &format!("{FIELDS} {resources} {attributes}"))
}
