//! The machines as last read, the members chosen among them, and their hosts.

pub(crate) mod apply;

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use serde::{Deserialize, Serialize};

use crate::{
    Enrolment, InventoryConfigured, InventoryHeld, MachinesChanged, MemberProvisioned, Name, Seq,
    State, Timestamp, is_default,
    model::inventory::{ClusterTemplate, InventoryConfig, Machine, MachineState},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub(crate) declared: Option<InventoryConfigured>,
    /// The configuration as it was at the last decision.
    pub(crate) applied: Option<InventoryConfigured>,
    pub configured_seq: Seq,
    pub disabled: bool,
    /// The end of the last whole reading, and the configuration that it was for.
    pub read_seq: Seq,
    pub(crate) read_for: Seq,
    pub source_problem: Option<String>,
    pub pass_problem: Option<String>,
    /// The last event about any of this.
    pub changed_seq: Seq,
    /// Of the last reading, failure or decision that was logged.
    pub passed_time: Option<Timestamp>,
    pub(crate) machines: OrdMap<Name, Arc<Machine>>,
    /// The parts of a reading that is not whole yet, each with its `seq`.
    pub(crate) staged: Vector<(Seq, Arc<MachinesChanged>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
    /// The `read_seq` that an operator has accepted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) accepted: Option<Seq>,
    /// When missing members were last removed, and how many, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removals: Vec<(Timestamp, u32)>,
    pub(crate) members: OrdMap<Name, Member>,
    /// By host.
    pub(crate) enrolments: OrdMap<Name, Arc<Enrolment>>,
    /// By serial.
    pub(crate) provisions: OrdMap<Name, MemberProvisioned>,
    /// An index of `enrolments` by serial.
    pub(crate) hosts: OrdMap<Name, Name>,
}

/// A reading that waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub why: InventoryHeld,
    pub since: Timestamp,
    /// The `seq` of its last part so far.
    pub reading: Seq,
}

impl Hold {
    pub fn until(&self) -> Timestamp {
        self.since + self.why.wait
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// As last seen, if it is missing from the inventory.
    pub machine: Arc<Machine>,
    pub control_plane: bool,
    /// The state that its taint names.
    pub taint: Option<MachineState>,
}

impl State {
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }
}

impl Inventory {
    pub fn config(&self) -> Option<&Arc<InventoryConfig>> {
        self.declared.as_ref().map(|declared| &declared.config)
    }

    /// Of the template; 0 before there is one.
    pub fn revision(&self) -> u32 {
        self.declared.as_ref().map_or(0, |declared| declared.revision)
    }

    /// The revision that the members are made from; 0 before the first decision.
    pub fn applied_revision(&self) -> u32 {
        self.applied.as_ref().map_or(0, |applied| applied.revision)
    }

    pub fn applied_template(&self) -> Option<&ClusterTemplate> {
        self.applied.as_ref().map(|applied| &applied.config.template)
    }

    /// Whether the machines are what the source last said, under the present configuration.
    pub fn is_read(&self) -> bool {
        self.declared.is_some()
            && self.read_for == self.configured_seq
            && self.source_problem.is_none()
    }

    /// The hold, unless another reading has begun to take its place.
    pub fn held(&self) -> Option<&Hold> {
        self.hold.as_ref().filter(|hold| self.staged.last().is_some_and(|it| it.0 == hold.reading))
    }

    pub fn is_accepted(&self) -> bool {
        self.accepted == Some(self.read_seq)
    }

    /// Why the last pass failed.
    pub fn problem(&self) -> Option<&str> {
        self.source_problem.as_deref().or(self.pass_problem.as_deref())
    }

    pub fn machine(&self, serial: &str) -> Option<&Arc<Machine>> {
        self.machines.get(serial)
    }

    /// By serial, as are the members.
    pub fn machines(&self) -> impl ExactSizeIterator<Item = &Arc<Machine>> {
        self.machines.values()
    }

    pub fn staged(&self) -> impl DoubleEndedIterator<Item = &(Seq, Arc<MachinesChanged>)> {
        self.staged.iter()
    }

    pub fn member(&self, serial: &str) -> Option<&Member> {
        self.members.get(serial)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.values()
    }

    pub fn enrolment(&self, host: &str) -> Option<&Arc<Enrolment>> {
        self.enrolments.get(host)
    }

    pub fn host_of(&self, serial: &str) -> Option<&Name> {
        self.hosts.get(serial)
    }

    /// The last that was logged of the hook's calls for a machine.
    pub fn provision(&self, serial: &str) -> Option<&MemberProvisioned> {
        self.provisions.get(serial)
    }

    pub fn provisions(&self) -> impl Iterator<Item = &MemberProvisioned> {
        self.provisions.values()
    }

    /// The healthy machines that are no members. One without an address counts only where no
    /// machine has one, as in a list that sabakan has not registered yet.
    pub fn unused(&self) -> impl Iterator<Item = &Arc<Machine>> {
        let needs_address = self.machines().any(|machine| !machine.addresses.is_empty());
        self.machines().filter(move |machine| {
            machine.state == MachineState::Healthy
                && !(needs_address && machine.addresses.is_empty())
                && !self.members.contains_key(&machine.serial)
        })
    }
}
