//! Which of a host's networks each port is on.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    spec::{DEFAULT_NETWORK, GroupSpec, network_attribute},
};

use super::section::Section;

pub(super) struct HostNetworks {
    /// By the port's label.
    pub(super) named: BTreeMap<Name, Name>,
    pub(super) is_bridged: bool,
}

/// None for the default one.
pub(super) fn host_network(port: &mut Section) -> Option<Name> {
    let written = port.text("host_network").filter(|name| name != DEFAULT_NETWORK)?;
    if written.contains("${") {
        let instead = "give the network one name on all hosts, with `--network NAME=INTERFACE`";
        port.refuse("host_network", "a run-time variable in `host_network`", instead);
        return None;
    }
    Name::new(&written).map_err(|why| port.fault("host_network", why)).ok()
}

/// The variable for the host's address there.
pub(super) fn address_on(network: Option<&Name>) -> String {
    network
        .map_or("${host.address}".into(), |name| format!("${{attr.{}}}", network_attribute(name)))
}

impl HostNetworks {
    /// Nomad's Docker driver publishes a port on the host's own address alone. A group's bridge
    /// does so only on a host that names networks.
    pub(super) fn apply(self, group: &mut GroupSpec) {
        let is_kept = |label: &&Name| {
            !self.named.is_empty() || (!self.is_bridged && group.port_inside(label, 1).is_some())
        };
        let others = group.ports.keys().filter(is_kept).map(|label| (label.clone(), Name::DEFAULT));
        group.port_networks = others.chain(self.named.clone()).collect();
        group.require_networks();
    }
}
