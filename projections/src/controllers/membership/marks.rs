//! The labels and taints that a member's host gets. They have CKE's names, so that the rules of
//! jobs written for it hold.

use orch_core::{
    HostMarks, Name, Timestamp,
    model::inventory::MachineState,
    spec::{Taint, TaintEffect},
    state::{Inventory, Member},
};

const STATE_TAINT: &str = "cke.cybozu.com/state";

pub fn marks_of(inventory: &Inventory, member: &Member) -> HostMarks {
    let machine = &member.machine;
    let template = inventory.applied_template();
    let node = template.and_then(|it| it.node_for(&machine.role, member.control_plane));
    let mut marks = HostMarks::default();
    for (key, value) in &machine.labels {
        marks.labels.insert(format!("sabakan.cke.cybozu.com/{key}"), value.clone());
    }
    if let Some(node) = node {
        marks.labels.extend(node.labels.clone());
        marks.taints.extend(node.taints.clone());
    }
    let month = |date: Timestamp| format!("{:.7}", date.to_string());
    let facts = [
        ("serial", Some(machine.serial.to_string())),
        ("rack", machine.known_rack().map(|rack| rack.to_string())),
        ("index-in-rack", Some(machine.index_in_rack.to_string())),
        ("role", Some(machine.role.to_string())),
        ("register-month", machine.register_date.map(month)),
        ("retire-month", machine.retire_date.map(month)),
    ];
    for (key, value) in facts {
        marks.labels.extend(value.map(|value| (format!("cke.cybozu.com/{key}"), value)));
    }
    if let Some(rack) = machine.known_rack() {
        marks.labels.insert("topology.kubernetes.io/zone".into(), format!("rack{rack}"));
    }
    let seat = ["master", "control-plane"].into_iter().filter(|_| member.control_plane);
    for role in seat.chain([machine.role.as_str()]) {
        marks.labels.insert(format!("node-role.kubernetes.io/{role}"), "true".into());
    }
    marks.taints.extend(member.taint.map(|state| match state {
        MachineState::Unreachable => state_taint(state, TaintEffect::NoSchedule),
        _ => state_taint(state, TaintEffect::NoExecute),
    }));
    marks
}

pub(super) fn state_taint(state: MachineState, effect: TaintEffect) -> Taint {
    let key = Name::new(STATE_TAINT).expect("it is a valid name");
    Taint { key, value: state.to_string(), effect }
}
