//! A container's ports, and the host's ports that lead to them.

use std::collections::BTreeMap;

use orch_core::{
    Name,
    spec::{GroupSpec, NetworkMode, Port},
};

use super::object::Object;
use crate::{
    problem::Fault,
    read::{scalars, yaml::Node},
};

pub(super) type NamedPorts<'a> = BTreeMap<&'a str, u16>;

/// A bridge reaches every port, so only those that other hosts call are set aside.
pub(super) fn read<'a>(container: &Object<'a>, group: &mut GroupSpec) -> NamedPorts<'a> {
    let mut named = NamedPorts::new();
    for port in container.objects("ports") {
        port.word("protocol", &["TCP", "UDP", "SCTP"]);
        if port.text("hostIP").is_some_and(|address| address != "0.0.0.0") {
            port.unsupported(&["hostIP"], "a `hostPort` is open on every address of its host");
        }
        let (name, on_host) = (port.text("name"), port.read("hostPort", number));
        let Some(inside) = port.required("containerPort", number) else { continue };
        named.extend(name.map(|name| (name, inside)));
        let on_host = on_host.filter(|on_host| *on_host != 0);
        if group.network.mode == NetworkMode::Host && on_host.is_some_and(|it| it != inside) {
            port.fault("hostPort", "with `hostNetwork`, `hostPort` is the `containerPort`");
        } else if group.network.mode == NetworkMode::Host
            || group.network.peers
            || on_host.is_some()
        {
            publish(group, inside, on_host);
        }
    }
    named
}

pub(super) fn number(node: &Node) -> Result<u16, Fault> {
    scalars::whole_or(node, "a port from 1 to 65535")
}

/// The label of a port of the host that leads to `inside`.
pub(super) fn publish(group: &mut GroupSpec, inside: u16, on_host: Option<u16>) -> Name {
    let label = Name::new(&format!("p{}", on_host.unwrap_or(inside))).expect("it is short");
    if group.network.mode == NetworkMode::Host {
        group.ports.insert(label.clone(), Port::Static(inside));
        return label;
    }
    let label =
        if on_host.is_some() { label } else { format!("to{inside}").parse().unwrap_or(label) };
    group.ports.insert(label.clone(), on_host.map_or(Port::Dynamic, Port::Static));
    group.network.port_maps.insert(label.clone(), inside);
    label
}
