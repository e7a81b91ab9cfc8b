//! Where the members of a gang are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Name, Ports, State,
    state::{Job, services},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub group: Name,
    pub index: u32,
    /// Its host's, as the ports are.
    pub address: String,
    pub ports: Ports,
}

impl State {
    /// The instances that have been placed, by group and index. One that has ended keeps its
    /// place, so that all members count alike however late they start.
    pub fn ranks_of(&self, job: &Job) -> Vec<Rank> {
        let attempts = self.attempts_of_job(job).filter(|it| !it.superseded && !job.is_surplus(it));
        let latest: BTreeMap<_, _> = attempts.map(|it| ((&it.group, it.index), it)).collect();
        let ranks = latest.into_values().filter_map(|attempt| {
            Some(Rank {
                group: attempt.group.clone(),
                index: attempt.index,
                address: services::address_of(self.host(&attempt.host)?).to_owned(),
                ports: attempt.ports.clone(),
            })
        });
        ranks.collect()
    }
}
