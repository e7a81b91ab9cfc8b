//! What `orch inventory apply` declares.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    MAX_CONFIG_BYTES, MAX_CONTROL_PLANES, MAX_TEMPLATE_BYTES, Machine, MachineFilter, MachineState,
};
use crate::{
    Blob, Millis, Name, Timestamp, format_bytes, is_default,
    model::{
        limits::MAX_DURATION_MS,
        stored::{stored, stored_bytes},
        string_enum::worded_enum,
    },
    spec::Taint,
};

const MIN_INTERVAL: Millis = Millis(100);
const REMOVAL_GRACE: Millis = Millis::seconds(300);

worded_enum! {
    /// How to read a date such as 01/02/2030.
    pub enum DateOrder {
        DayFirst = "day-first",
        MonthFirst = "month-first",
    }
}

stored! {
    pub struct InventoryConfig {
        pub source: Source,
        pub having: MachineFilter,
        pub not_having: MachineFilter,
        pub interval: Millis,
        pub template: ClusterTemplate,
        pub constraints: Constraints,
        /// How long a retired worker stays a member.
        pub retired_wait: Millis,
        /// How long a reading that lacks many machines waits, if not the default.
        #[serde(default, skip_serializing_if = "is_default")]
        pub removal_grace: Option<Millis>,
        /// For the drain of a retiring member.
        pub drain_deadline: Millis,
        /// Where a control-plane member's server listens.
        pub server_port: u16,
        /// Servers that run on no member, for the hook to pass on.
        #[serde(default, skip_serializing_if = "is_default")]
        pub servers: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub hook: Option<Hook>,
    }

    #[serde(rename_all = "snake_case")]
    pub enum Source {
        File {
            path: String,
            #[serde(default, skip_serializing_if = "is_default")]
            dates: Option<DateOrder>,
            /// The server that polls it, if any can.
            #[serde(default, skip_serializing_if = "is_default")]
            reader: Option<Name>,
        },
        Sabakan(Endpoint),
    }

    /// A URL may hold a secret. A server seals it, and leaves only the scheme and host readable.
    pub struct Endpoint {
        pub url: String,
        #[serde(default, skip_serializing_if = "is_default")]
        pub sealed: Blob,
    }

    #[schemars(rename = "InventoryHook")]
    pub struct Hook {
        pub target: HookTarget,
        pub timeout: Millis,
    }

    #[serde(rename_all = "snake_case")]
    pub enum HookTarget {
        Command(Vec<String>),
        Webhook(Endpoint),
    }

    #[derive(Copy)]
    pub struct Constraints {
        pub control_plane_count: u32,
        pub minimum_workers: u32,
        /// 0 for any number.
        pub maximum_workers: u32,
    }

    #[derive(Default)]
    pub struct ClusterTemplate {
        pub control_plane: NodeTemplate,
        pub workers: Vec<NodeTemplate>,
        /// The keys of taints that do not unfit a machine for the control plane.
        #[serde(default, skip_serializing_if = "is_default")]
        pub tolerations: Vec<Name>,
    }

    #[serde(default)]
    pub struct NodeTemplate {
        /// None for machines of any role.
        pub role: Option<Name>,
        pub weight_thousandths: u32,
        pub user: Option<String>,
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub taints: BTreeSet<Taint>,
    }
}

impl Default for Constraints {
    fn default() -> Self {
        Constraints { control_plane_count: 1, minimum_workers: 1, maximum_workers: 0 }
    }
}

impl Default for NodeTemplate {
    fn default() -> Self {
        let (role, user, labels, annotations, taints) = Default::default();
        NodeTemplate { role, weight_thousandths: 1000, user, labels, annotations, taints }
    }
}

impl InventoryConfig {
    /// With CKE's defaults.
    pub fn new(source: Source, template: ClusterTemplate) -> Self {
        let not_having = MachineFilter {
            roles: Name::new("boot").into_iter().collect(),
            states: vec![MachineState::Retired],
            ..MachineFilter::default()
        };
        InventoryConfig {
            interval: Millis::seconds(if matches!(source, Source::File { .. }) { 5 } else { 60 }),
            source,
            having: MachineFilter::default(),
            not_having,
            template,
            constraints: Constraints::default(),
            retired_wait: Millis::seconds(300),
            removal_grace: None,
            drain_deadline: Millis::seconds(300),
            server_port: 7400,
            servers: Vec::new(),
            hook: None,
        }
    }

    pub fn grace(&self) -> Millis {
        self.removal_grace.unwrap_or(REMOVAL_GRACE)
    }

    pub fn admits(&self, machine: &Machine, now: Timestamp) -> bool {
        self.having.verdicts(machine, now).all(|met| met)
            && !self.not_having.verdicts(machine, now).any(|met| met)
            // It may be in any rack.
            && (!machine.rack_unknown || (self.having.racks.is_empty() && self.not_having.racks.is_empty()))
    }

    pub fn check(&self) -> Result<(), String> {
        self.template.check()?;
        self.constraints.check()?;
        let timeout = self.hook.as_ref().map_or(MIN_INTERVAL, |hook| hook.timeout);
        let durations =
            [self.interval, self.retired_wait, self.grace(), self.drain_deadline, timeout];
        let has_no_program = |hook: &Hook| match &hook.target {
            HookTarget::Command(words) => words.first().is_none_or(String::is_empty),
            HookTarget::Webhook(_) => false,
        };
        Err(if self.interval.min(timeout) < MIN_INTERVAL {
            format!("the interval and the hook's timeout must be at least {MIN_INTERVAL}")
        } else if durations.iter().any(|duration| duration.0 > MAX_DURATION_MS) {
            "a duration can be at most ten years".into()
        } else if self.server_port == 0 {
            "server_port must be from 1 to 65535".into()
        } else if self.hook.as_ref().is_some_and(has_no_program) {
            "the hook's command is empty".into()
        } else if stored_bytes(self) > MAX_CONFIG_BYTES {
            format!("the configuration can take at most {}", format_bytes(MAX_CONFIG_BYTES as u64))
        } else {
            return Ok(());
        })
    }
}

impl Constraints {
    pub fn check(&self) -> Result<(), String> {
        let Constraints { control_plane_count, minimum_workers: least, maximum_workers: most } =
            *self;
        if !(1..=MAX_CONTROL_PLANES).contains(&control_plane_count) {
            Err(format!("control_plane_count must be from 1 to {MAX_CONTROL_PLANES}"))
        } else if most != 0 && most < least {
            Err(format!("maximum_workers is {most}, which is below minimum_workers of {least}"))
        } else {
            Ok(())
        }
    }
}

impl ClusterTemplate {
    /// The node that a member is made from. A lone worker node serves for any role.
    pub fn node_for(&self, role: &Name, control_plane: bool) -> Option<&NodeTemplate> {
        match &self.workers[..] {
            _ if control_plane => Some(&self.control_plane),
            [only] => Some(only),
            several => several.iter().find(|node| node.role.as_ref() == Some(role)),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let roles: BTreeSet<_> = self.workers.iter().flat_map(|node| &node.role).collect();
        Err(if self.workers.is_empty() {
            "the template needs a node that is not `control_plane: true`".into()
        } else if self.workers.len() > 1 && roles.len() < self.workers.len() {
            "each of several worker nodes needs a `cke.cybozu.com/role` label of its own".into()
        } else if self.workers.iter().any(|node| node.weight_thousandths == 0) {
            "a weight must be at least 0.001".into()
        } else if stored_bytes(self) > MAX_TEMPLATE_BYTES {
            let limit = format_bytes(MAX_TEMPLATE_BYTES as u64);
            format!("the template's nodes can take at most {limit}")
        } else {
            return Ok(());
        })
    }
}
