//! The servers of a cluster whose NATS orch runs.

use crate::{Name, model::stored::stored};

/// NATS keeps at most five replicas. Two more leave room to add before removing.
pub const MAX_CLUSTER_MEMBERS: usize = 7;

stored! {
    /// A server, and where the others reach it.
    pub struct ClusterMember {
        pub name: Name,
        /// Random, and new with each data folder, so that NATS never takes an empty disk for the
        /// one that it replaces.
        pub id: u32,
        /// A host name or an IP address.
        pub host: String,
        /// Of orch's API.
        pub port: u16,
        /// Where its NATS node takes clients.
        pub nats_port: u16,
        /// Where its NATS node takes the other nodes.
        pub route_port: u16,
    }
}

impl ClusterMember {
    /// Whether they are one data folder, wherever that listens.
    pub fn is(&self, other: &ClusterMember) -> bool {
        (&self.name, self.id) == (&other.name, other.id)
    }

    /// Its host with one of its ports.
    pub fn at(&self, port: u16) -> String {
        let host = &self.host;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    /// Of orch's API.
    pub fn address(&self) -> String {
        self.at(self.port)
    }
}
