//! A job's failures, by their cause.

use std::collections::BTreeMap;

use orch_core::{EndReason, InstanceState, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Instance;

const MAX_CAUSES: usize = 50;
const MAX_EXAMPLES: usize = 5;

/// Instances that failed alike.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failures {
    pub reason: Option<EndReason>,
    /// None if there is a reason.
    pub exit_code: Option<i32>,
    pub count: u32,
    /// The host that they all ran on, if there is one.
    pub host: Option<Name>,
    /// The first few.
    pub examples: Vec<Instance>,
}

impl Failures {
    /// The most frequent first.
    pub(super) fn among(instances: impl Iterator<Item = Instance>) -> Vec<Failures> {
        let mut causes: BTreeMap<_, Failures> = BTreeMap::new();
        for instance in instances.filter(Instance::has_failed) {
            let (reason, host) = (instance.reason, instance.host.clone());
            let exit_code = instance.exit_code.filter(|_| reason.is_none());
            let first = Failures { reason, exit_code, count: 0, host, examples: Vec::new() };
            let alike = causes.entry((reason.map(|it| it.as_str()), exit_code)).or_insert(first);
            alike.count += 1;
            alike.host.take_if(|host| Some(&*host) != instance.host.as_ref());
            alike.examples.extend((alike.examples.len() < MAX_EXAMPLES).then_some(instance));
        }
        let mut all: Vec<Failures> = causes.into_values().collect();
        all.sort_by_key(|it| std::cmp::Reverse(it.count));
        all.truncate(MAX_CAUSES);
        all
    }
}

impl Instance {
    pub fn has_failed(&self) -> bool {
        matches!(self.state, InstanceState::Failed | InstanceState::Lost)
    }
}
