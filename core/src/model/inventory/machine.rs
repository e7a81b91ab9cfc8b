//! Machines, and the filters that choose among them.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Name, Timestamp, is_default,
    model::{stored::stored_bytes, string_enum::worded_enum},
};

const DAY_MS: i64 = 86_400_000;

worded_enum! {
    pub enum MachineState {
        Uninitialized = "uninitialized",
        Healthy = "healthy",
        Unhealthy = "unhealthy",
        Unreachable = "unreachable",
        Updating = "updating",
        Retiring = "retiring",
        Retired = "retired",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub serial: Name,
    pub role: Name,
    pub rack: u32,
    /// The source has racks, and has never given this machine's. `rack` is then 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rack_unknown: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub index_in_rack: u32,
    /// The first is the one at which it is reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub register_date: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retire_date: Option<Timestamp>,
    pub state: MachineState,
    /// Of a retired machine. It is fixed by the first reading that shows it retired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retired_since: Option<Timestamp>,
}

impl Machine {
    /// A healthy machine of which nothing else is known.
    pub fn new(serial: Name, role: Name, rack: u32) -> Self {
        Machine {
            serial,
            role,
            rack,
            rack_unknown: false,
            index_in_rack: 0,
            addresses: Vec::new(),
            labels: BTreeMap::new(),
            register_date: None,
            retire_date: None,
            state: MachineState::Healthy,
            retired_since: None,
        }
    }

    pub fn known_rack(&self) -> Option<u32> {
        (!self.rack_unknown).then_some(self.rack)
    }

    /// Whole days, below zero once the date has passed.
    pub fn days_before_retirement(&self, now: Timestamp) -> Option<i64> {
        self.retire_date.map(|date| (date.0 as i64).saturating_sub(now.0 as i64) / DAY_MS)
    }

    pub fn stored_bytes(&self) -> usize {
        stored_bytes(self)
    }
}

/// sabakan's `MachineParams`. A part that is empty says nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MachineFilter {
    pub labels: Vec<(String, String)>,
    pub racks: Vec<u32>,
    pub roles: Vec<Name>,
    pub states: Vec<MachineState>,
    pub min_days_before_retire: Option<u32>,
}

impl MachineFilter {
    /// Whether the machine meets each condition. One with no date to retire has any days left.
    pub(super) fn verdicts(&self, machine: &Machine, now: Timestamp) -> impl Iterator<Item = bool> {
        fn among<T: PartialEq>(list: &[T], value: &T) -> Option<bool> {
            (!list.is_empty()).then(|| list.contains(value))
        }
        let has_days =
            |least: u32| machine.days_before_retirement(now).is_none_or(|it| it >= least.into());
        let lists = [
            among(&self.racks, &machine.rack),
            among(&self.roles, &machine.role),
            among(&self.states, &machine.state),
            self.min_days_before_retire.map(has_days),
        ];
        let labels = self.labels.iter().map(|(key, value)| machine.labels.get(key) == Some(value));
        labels.chain(lists.into_iter().flatten())
    }
}

worded_enum! {
    pub enum HookAction {
        Add = "add",
        Change = "change",
        Remove = "remove",
    }
}

/// What the provisioning hook is asked to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookCall {
    pub action: HookAction,
    pub machine: Arc<Machine>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}

impl HookCall {
    /// Whether both leave the machine set up alike. Its state and labels make no difference.
    pub fn sets_up_like(&self, other: &HookCall) -> bool {
        (self.control_plane, &self.user, &self.annotations, &self.machine.addresses)
            == (other.control_plane, &other.user, &other.annotations, &other.machine.addresses)
    }
}
