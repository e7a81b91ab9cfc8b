//! The addresses and numbers at which a group's ports are reached.

use super::{Constraint, GroupSpec, Operator};
use crate::Name;

/// The network of a host's own address. Every host has it.
pub const DEFAULT_NETWORK: &str = "default";

/// The attribute that holds a host's address on one of its networks.
pub fn network_attribute(network: &str) -> String {
    format!("network.{network}")
}

impl GroupSpec {
    /// The network that a port is on, unless the host's own address leads to it.
    pub fn named_network_of(&self, label: &str) -> Option<&Name> {
        self.port_networks.get(label).filter(|network| network.as_str() != DEFAULT_NETWORK)
    }

    /// The constraints that its ports' networks call for, and that it lacks.
    pub(super) fn missing_network_rules(&self) -> impl Iterator<Item = Constraint> {
        let networks = self.port_networks.keys().filter_map(|label| self.named_network_of(label));
        let needed = networks.map(|network| Constraint {
            attribute: network_attribute(network),
            operator: Operator::IsSet,
            value: String::new(),
        });
        needed.filter(|rule| !self.rules.constraints.contains(rule))
    }

    /// Keeps it to the hosts that have its ports' networks.
    pub fn require_networks(&mut self) {
        let missing: std::collections::BTreeSet<_> = self.missing_network_rules().collect();
        self.rules.constraints.extend(missing);
    }

    /// A service or a check may give a number in place of a label. No such port is reserved.
    pub fn literal_port(&self, written: &str) -> Option<u16> {
        written.parse().ok().filter(|number| *number > 0 && !self.ports.contains_key(written))
    }

    /// Whether a service or a check has an address or a port's number of its own.
    pub(super) fn has_own_addresses(&self) -> bool {
        let of_checks = self.checks.iter().map(|it| (&it.address, it.probe.port()));
        let of_services = self.services.iter().map(|it| (&it.address, it.port.as_ref()));
        of_checks.chain(of_services).any(|(address, port)| {
            address.is_some() || port.is_some_and(|port| self.literal_port(port).is_some())
        })
    }
}
