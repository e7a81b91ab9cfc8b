//! The inventory as status, plans and metrics show it.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use orch_api::{InventoryPlan, InventoryStatus, InventoryWait, MemberStatus, PendingCall};
use orch_core::{
    HostState, Name, State, Timestamp, metrics::Exposition, model::inventory::Source, state::Member,
};
use orch_projections::controllers::membership::{
    Plan, SHORT_WAIT, Waiting, due_call, has_server, pass, waiting,
};

use crate::runtime::{clock::now, node::Node};

pub(crate) fn status(node: &Node) -> InventoryStatus {
    let state = &node.committed().state;
    let inventory = state.inventory();
    let source = inventory.config().map(|config| match &config.source {
        Source::Sabakan(endpoint) => format!("sabakan at {}", endpoint.url),
        Source::File { path, reader: Some(reader), .. } => format!("{path}, polled by {reader}"),
        Source::File { path, .. } => format!("{path}, read at each apply"),
    });
    let next = if inventory.disabled { None } else { pass(state, now()) };
    let former = inventory.provisions().map(|provision| &provision.call.machine.serial);
    let former = former.filter(|serial| inventory.member(serial).is_none());
    let ends_soon = inventory.hold.iter().any(|hold| hold.why.wait <= SHORT_WAIT);
    InventoryStatus {
        waiting: waiting(state).map(wait),
        enabled: !inventory.disabled,
        source,
        revision: inventory.revision(),
        problem: inventory.problem().map(Into::into),
        read: inventory.is_read() || inventory.hold.is_some(),
        settled: (inventory.disabled || !ends_soon)
            && next.is_none_or(|it| it.decision.is_none() && it.problem == inventory.pass_problem),
        last_pass: last_pass(node, state),
        machines: inventory.machines().len(),
        unused: inventory.unused().count(),
        members: members(state),
        leaving: former.filter_map(|serial| pending_call(state, serial)).collect(),
    }
}

fn last_pass(node: &Node, state: &State) -> Option<Timestamp> {
    let own = Timestamp(node.inventory.last_read_ms.load(Relaxed));
    state.inventory().passed_time.map(|logged| logged.max(own))
}

fn wait(Waiting { reason, missing, until }: Waiting) -> InventoryWait {
    InventoryWait { reason, missing, until }
}

pub(super) fn plan(Plan { waiting, decisions, problem, state }: Plan) -> InventoryPlan {
    let unused = state.inventory().unused().count();
    InventoryPlan {
        waiting: waiting.map(wait),
        decisions,
        problem,
        members: members(&state),
        unused,
    }
}

fn members(state: &State) -> Vec<MemberStatus> {
    let mut members: Vec<_> = state.inventory().members().map(|it| member(state, it)).collect();
    members.sort_by_key(|member| !member.control_plane);
    members
}

fn member(state: &State, member: &Member) -> MemberStatus {
    let (inventory, machine) = (state.inventory(), &member.machine);
    MemberStatus {
        serial: machine.serial.clone(),
        role: machine.role.clone(),
        rack: machine.known_rack(),
        control_plane: member.control_plane,
        address: machine.addresses.first().copied(),
        state: inventory.machine(&machine.serial).map(|machine| machine.state),
        host: inventory.host_of(&machine.serial).cloned(),
        joined: has_joined(state, member),
        server: member.control_plane && has_server(state, machine),
        hook: pending_call(state, &machine.serial),
    }
}

fn has_joined(state: &State, member: &Member) -> bool {
    let host = state.inventory().host_of(&member.machine.serial).and_then(|it| state.host(it));
    host.is_some_and(|host| host.state != HostState::Lost)
}

fn pending_call(state: &State, serial: &Name) -> Option<PendingCall> {
    let (call, waits_for) = due_call(state, serial)?;
    let last = state.inventory().provision(serial).filter(|last| last.call.action == call.action);
    Some(PendingCall {
        serial: serial.clone(),
        action: call.action,
        waits_for: waits_for.map(Into::into),
        failure: last.and_then(|last| last.failure.clone()),
    })
}

/// Nothing without an inventory, so that no alert fires for a cluster that has none.
pub(crate) fn write_metrics(page: &mut Exposition, node: &Node, state: &State) {
    let inventory = state.inventory();
    let Some(config) = inventory.config() else { return };
    page.gauge("inventory_enabled", "1 unless it is disabled.").is(!inventory.disabled);
    page.gauge("inventory_pass_successful", "1 if the source was read and the constraints hold.")
        .is(inventory.is_read() && inventory.problem().is_none());
    let mut failure =
        page.gauge("inventory_failure", "1 for the cause of the last pass's failure.");
    failure.sample(&[("cause", "source")], inventory.source_problem.is_some().into());
    failure.sample(&[("cause", "constraints")], inventory.pass_problem.is_some().into());
    page.gauge("inventory_pass_timestamp_seconds", "The last pass that this server knows of.")
        .is_thousandths(last_pass(node, state).map_or(0, |time| time.0));

    let roles = config.template.workers.iter().flat_map(|node| &node.role);
    let mut workers: BTreeMap<&str, u64> = roles.map(|role| (role.as_str(), 0)).collect();
    for member in inventory.members().filter(|member| !member.control_plane) {
        *workers.entry(&member.machine.role).or_default() += 1;
    }
    page.gauge("inventory_workers", "Members that are workers.").by(
        "role",
        workers.keys().copied(),
        |role| workers[role],
    );
    page.gauge("inventory_members", "Machines that are chosen.")
        .is(inventory.members().len() as u64);
    page.gauge("inventory_joined_members", "Members whose host is there.").is(inventory
        .members()
        .filter(|member| has_joined(state, member))
        .count()
        as u64);
    page.gauge("inventory_waiting_machines", "Missing machines whose removal waits.")
        .is(waiting(state).map_or(0, |it| it.missing));
    page.gauge("inventory_unused_machines", "Healthy machines that are no members.")
        .is(inventory.unused().count() as u64);
    page.gauge("inventory_failing_hooks", "Machines whose last call of the hook failed.")
        .is(inventory.provisions().filter(|it| it.failure.is_some()).count() as u64);
}
