//! Where a published port leads.
//!
//! The engine's proxy accepts every connection to the host's port, whether or not anything listens
//! behind it. So a check of a port asks the instance's own address.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use orch_core::AttemptId;
use orch_reconciler::run::RunId;
use serde_json::{Value, json};

use super::{
    AGENT_LABEL, ATTEMPT_LABEL, Shared,
    engine::{Reply, if_found, with_query},
    pause_container::NETWORK_LABEL,
};
use crate::lock;

/// By the host's port.
pub(super) type Destinations = BTreeMap<u16, SocketAddr>;

impl Shared {
    /// `None` for a port that is not published, or while that cannot be known.
    pub(super) async fn destination(&self, attempt: AttemptId, port: u16) -> Option<SocketAddr> {
        let instance = lock(&self.attempts).get(&attempt)?.clone();
        let mut known = instance.lock().await;
        if known.is_none() {
            let mut found = Destinations::new();
            for listed in self.pause_containers(attempt).await.ok()?.as_array()? {
                let path = format!("/containers/{}/json", listed["Id"].as_str()?);
                let details = if_found(self.engine.get(&path).await).ok()?;
                found.extend(details.as_ref().and_then(destinations).unwrap_or_default());
            }
            *known = Some(found);
        }
        known.as_ref()?.get(&port).copied()
    }

    async fn pause_containers(&self, attempt: AttemptId) -> Reply<Value> {
        let own =
            [format!("{AGENT_LABEL}={}", self.identity), format!("{ATTEMPT_LABEL}={attempt}")];
        let filters = json!({"label": [own[0], own[1], NETWORK_LABEL]}).to_string();
        self.engine.get(&with_query("/containers/json", &[("filters", &filters)])).await
    }

    /// `None` on the host's network.
    pub(super) async fn own_address(&self, id: RunId) -> Option<IpAddr> {
        let details =
            self.engine.get(&format!("/containers/{}/json", self.container_name(id))).await.ok()?;
        let pause_container =
            details["HostConfig"]["NetworkMode"].as_str()?.strip_prefix("container:")?;
        let details = self.engine.get(&format!("/containers/{pause_container}/json")).await.ok()?;
        address_of(&details)?.parse().ok()
    }
}

pub(super) fn address_of(pause_container: &Value) -> Option<&str> {
    let networks = pause_container["NetworkSettings"]["Networks"].as_object()?;
    let of = |field: &str| {
        let all = networks.values().filter_map(|network| network[field].as_str());
        all.into_iter().find(|address| !address.is_empty())
    };
    of("IPAddress").or_else(|| of("GlobalIPv6Address"))
}

fn destinations(pause_container: &Value) -> Option<Destinations> {
    let address = address_of(pause_container)?;
    let mut found = Destinations::new();
    for (inside, bindings) in pause_container["HostConfig"]["PortBindings"].as_object()? {
        let Some(inside) = inside.strip_suffix("/tcp") else { continue };
        for binding in bindings.as_array()? {
            let to = SocketAddr::new(address.parse().ok()?, inside.parse().ok()?);
            found.insert(binding["HostPort"].as_str()?.parse().ok()?, to);
        }
    }
    Some(found)
}
