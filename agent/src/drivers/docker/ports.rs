//! Where a published port leads.
//!
//! The engine's proxy accepts every connection to the host's port, whether or not anything listens
//! behind it. So a check of a port asks the instance's own address.

use std::{collections::BTreeMap, net::SocketAddr};

use orch_core::AttemptId;
use serde_json::Value;

use super::Shared;
use crate::lock;

/// By the host's port.
pub(super) type Destinations = BTreeMap<u16, SocketAddr>;

impl Shared {
    /// `None` for a port that is not published, or while that cannot be known.
    pub(super) async fn destination(&self, attempt: AttemptId, port: u16) -> Option<SocketAddr> {
        let instance = lock(&self.attempts).get(&attempt)?.clone();
        let mut known = instance.lock().await;
        if known.is_none() {
            let path = format!("/containers/{}/json", self.pause_container_name(attempt));
            let pause_container = super::if_found(self.engine.get(&path).await).ok()?;
            *known = Some(pause_container.as_ref().and_then(destinations).unwrap_or_default());
        }
        known.as_ref()?.get(&port).copied()
    }
}

pub(super) fn address_of(pause_container: &Value) -> Option<&str> {
    let network = pause_container["HostConfig"]["NetworkMode"].as_str()?;
    pause_container["NetworkSettings"]["Networks"][network]["IPAddress"]
        .as_str()
        .filter(|it| !it.is_empty())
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
