//! Where a job's instances are, and the names that they answer to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Name, State,
    spec::{Network, NetworkMode, variables},
    state::{Attempt, Job, services},
};

/// Of each group, the instances with a lower index are listed.
pub(crate) const MAX_PER_GROUP: u32 = 1024;
/// Of a job, so that the list fits in a message.
const MAX_LISTED: usize = 2048;
const MAX_DNS_LABEL_BYTES: usize = 63;

/// An instance with containers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// No other instance of the job has it, and it outlasts a move to another host.
    pub number: u32,
    pub names: Vec<String>,
    pub host: Name,
    /// The host's.
    pub address: String,
    /// On a bridge, the host's port by the port inside. None on the host's network.
    pub published: Option<Vec<(u16, u16)>>,
}

/// Each instance's newest attempt that has not ended, whether or not its tasks run yet.
pub fn of_job(state: &State, job: &Job) -> Vec<Peer> {
    let mut newest = BTreeMap::new();
    for attempt in state.attempts_of_job(job).filter(|it| it.is_live() && it.index < MAX_PER_GROUP)
    {
        let known = newest.entry((&attempt.group, attempt.index)).or_insert(attempt);
        if attempt.id.seq > known.id.seq {
            *known = attempt;
        }
    }
    newest.values().filter_map(|attempt| peer(state, job, attempt)).take(MAX_LISTED).collect()
}

fn peer(state: &State, job: &Job, attempt: &Attempt) -> Option<Peer> {
    let position = job.spec().groups.keys().position(|name| *name == attempt.group)?;
    let group = job.version(attempt.version)?.spec.groups.get(&attempt.group)?;
    let has_containers = group.tasks.values().any(|task| task.container.is_some());
    if !has_containers || group.network.mode == NetworkMode::None {
        return None;
    }
    let host = state.host(&attempt.host)?;
    let ports = attempt.ports.iter();
    let published = ports.filter_map(|(label, it)| Some((group.port_inside(label, *it)?, *it)));
    Some(Peer {
        number: position as u32 * MAX_PER_GROUP + attempt.index,
        names: names_of(job, attempt, host)?,
        host: host.name.clone(),
        address: services::address_of(host).to_owned(),
        published: (group.network.mode == NetworkMode::Bridge).then(|| published.collect()),
    })
}

/// With the variables in them replaced.
pub(crate) fn names_of(job: &Job, attempt: &Attempt, host: &super::Host) -> Option<Vec<String>> {
    let group = job.version(attempt.version)?.spec.groups.get(&attempt.group)?;
    let names = names(&job.key.name, &attempt.group, attempt.index, &group.network);
    let value_of = |name: &str| services::variable(job, attempt, host, name);
    Some(names.iter().map(|name| variables::expand(name, value_of)).collect())
}

/// Those that stand for this instance alone, and its aliases.
pub fn names(job: &Name, group: &Name, index: u32, network: &Network) -> Vec<String> {
    let (own, job) = (instance_name(job, group, index), dns_label(job));
    let mut names = vec![format!("{own}.{job}"), own];
    names.extend(network.hostname.iter().flat_map(|it| [format!("{it}.{job}"), it.clone()]));
    names.extend(network.aliases.iter().cloned());
    names
}

/// `web-api-2`. A long name loses its middle and not its index.
pub fn instance_name(job: &Name, group: &Name, index: u32) -> String {
    let index = format!("-{index}");
    let mut name = dns_label(&format!("{job}-{group}"));
    name.truncate(MAX_DNS_LABEL_BYTES - index.len());
    name + &index
}

pub fn dns_label(name: &str) -> String {
    let spelled = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    name.chars().map(spelled).take(MAX_DNS_LABEL_BYTES).collect()
}
