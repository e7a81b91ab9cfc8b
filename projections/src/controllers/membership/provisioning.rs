//! Which calls of the hook are due: the difference between the members and what it last did.

use std::net::{IpAddr, SocketAddr};

use orch_core::{
    Hash, Name, State,
    model::inventory::{HookAction, HookCall, Machine, MachineState},
    state::{Inventory, services::ADDRESS_ATTRIBUTE},
};

pub fn join_token_name(serial: &Name) -> Name {
    let name = format!("inventory-{:.16}", Hash::of(serial.as_bytes()));
    Name::new(&name).expect("it is short and plain")
}

/// The machines that the hook has work on, the control plane first. Some may have to wait.
pub fn due_serials(inventory: &Inventory) -> Vec<Name> {
    let members = inventory.members().map(|member| &member.machine.serial);
    let provisioned = inventory.provisions().map(|it| &it.call.machine.serial);
    let serials = members.chain(provisioned.filter(|serial| inventory.member(serial).is_none()));
    let mut calls: Vec<_> = serials.filter_map(|serial| wanted_call(inventory, serial)).collect();
    calls.sort_by_key(|call| !call.control_plane);
    calls.iter().map(|call| call.machine.serial.clone()).collect()
}

/// The call to make for a machine, and why it must wait if it must.
pub fn due_call(state: &State, serial: &str) -> Option<(HookCall, Option<&'static str>)> {
    let inventory = state.inventory();
    let call = wanted_call(inventory, serial)?;
    let is_removal = call.action == HookAction::Remove;
    // Also one that was started by hand, which may be the only one.
    let may_stop_server = (is_removal || !call.control_plane) && has_server(state, &call.machine);
    let host = inventory.host_of(serial);
    let waits_for = if inventory.disabled {
        Some("the inventory to be enabled")
    } else if may_stop_server && !majority_serves(state) {
        Some("a majority of the control plane to run servers")
    } else if is_removal && host.is_some_and(|host| state.access().credential(host).is_some()) {
        Some("its tasks to stop")
    } else {
        None
    };
    Some((call, waits_for))
}

pub(super) fn wanted_call(inventory: &Inventory, serial: &str) -> Option<HookCall> {
    inventory.config()?.hook.as_ref()?;
    let last = inventory.provision(serial);
    let Some(member) = inventory.member(serial) else {
        return last.map(|last| HookCall { action: HookAction::Remove, ..(*last.call).clone() });
    };
    let node = inventory.applied_template()?.node_for(&member.machine.role, member.control_plane);
    let call = HookCall {
        action: HookAction::Add,
        machine: member.machine.clone(),
        control_plane: member.control_plane,
        user: node.and_then(|node| node.user.clone()),
        annotations: node.map(|node| node.annotations.clone()).unwrap_or_default(),
    };
    match last {
        Some(last) if last.failure.is_none() && last.call.sets_up_like(&call) => None,
        Some(last) if last.failure.is_none() || last.call.action == HookAction::Change => {
            Some(HookCall { action: HookAction::Change, ..call })
        }
        _ => Some(call),
    }
}

fn majority_serves(state: &State) -> bool {
    let inventory = state.inventory();
    let control_plane = inventory.members().filter(|member| member.control_plane);
    let (serving, others): (Vec<_>, Vec<_>) = control_plane.partition(|member| {
        let machine = &member.machine;
        member.taint != Some(MachineState::Unreachable)
            && has_server(state, machine)
            && wanted_call(inventory, &machine.serial).is_none()
    });
    serving.len() > others.len()
}

/// Whether a server has joined under the machine's serial, its address or its host's name.
pub fn has_server(state: &State, machine: &Machine) -> bool {
    let host = state.inventory().host_of(&machine.serial);
    state.servers().map(|(name, _)| name).chain(state.leader()).any(|name| {
        *name == machine.serial
            || Some(name) == host
            || name.parse().is_ok_and(|address: IpAddr| machine.addresses.contains(&address))
    })
}

/// Where the control plane's servers listen: those that have joined, or else all that are chosen.
pub fn server_addresses(state: &State, only_joined: bool) -> Vec<String> {
    let inventory = state.inventory();
    let Some(config) = inventory.config() else { return Vec::new() };
    let address = |machine: &Machine| -> Option<IpAddr> {
        machine.addresses.first().copied().or_else(|| {
            let host = state.host(inventory.host_of(&machine.serial)?)?;
            host.attribute(ADDRESS_ATTRIBUTE)?.parse().ok()
        })
    };
    let machines = inventory.members().filter(|it| it.control_plane).map(|it| &it.machine);
    machines
        .filter(|machine| !only_joined || has_server(state, machine))
        .filter_map(|machine| Some(SocketAddr::new(address(machine)?, config.server_port)))
        .map(|address| address.to_string())
        .chain(config.servers.iter().cloned())
        .collect()
}
