//! The machine inventory.

use std::net::IpAddr;

use orch_core::{
    Blob, MembershipChanged, Name, Timestamp,
    model::inventory::{HookAction, InventoryConfig, MachineState},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

type Object = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclareInventory {
    /// As in an `inventory_configured` event. A plan may leave it out, for the one in force.
    pub config: Option<InventoryConfig>,
    /// The content of a source that is a file.
    pub file: Option<Blob>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptInventory {
    /// It is refused if another number of machines is missing.
    pub missing: Option<u32>,
}

/// A reading that may be half written, or the removals that follow it at a limited rate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InventoryWait {
    pub reason: String,
    /// How many machines are missing.
    pub missing: u32,
    /// When the next of them may be removed.
    pub until: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InventoryStatus {
    pub enabled: bool,
    /// None before the first `orch inventory apply`.
    pub source: Option<String>,
    /// Of the template.
    pub revision: u32,
    /// Why the last pass failed.
    pub problem: Option<String>,
    #[serde(default)]
    pub waiting: Option<InventoryWait>,
    /// False while the source is at fault.
    pub read: bool,
    /// The generator has nothing left to decide.
    pub settled: bool,
    pub last_pass: Option<Timestamp>,
    pub machines: usize,
    /// Healthy machines that are no members.
    pub unused: usize,
    /// The control plane first.
    pub members: Vec<MemberStatus>,
    /// Former members that the hook has yet to remove.
    pub leaving: Vec<PendingCall>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    pub serial: Name,
    pub role: Name,
    /// None if the source leaves it empty.
    pub rack: Option<u32>,
    pub control_plane: bool,
    pub address: Option<IpAddr>,
    /// None if it is missing from the inventory.
    pub state: Option<MachineState>,
    pub host: Option<Name>,
    /// Its host is there, and not lost.
    pub joined: bool,
    /// It is of the control plane, and a server has joined from it.
    pub server: bool,
    pub hook: Option<PendingCall>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PendingCall {
    pub serial: Name,
    pub action: HookAction,
    pub waits_for: Option<String>,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InventoryPlan {
    /// What the decisions would wait for.
    #[serde(default)]
    pub waiting: Option<InventoryWait>,
    /// Each with the fields of a `membership_changed` event.
    #[schemars(with = "Vec<Object>")]
    pub decisions: Vec<MembershipChanged>,
    /// Why the constraints would not be met.
    pub problem: Option<String>,
    /// After the decisions.
    pub members: Vec<MemberStatus>,
    pub unused: usize,
}
