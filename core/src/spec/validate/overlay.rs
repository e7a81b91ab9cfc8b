//! What cannot go with an overlay network.

use super::Findings;
use crate::{
    spec::{GroupSpec, JobSpec, Network, NetworkMode},
    state::overlay::MAX_MEMBERS,
};

pub(super) fn check(found: &mut Findings, job: &JobSpec, group: &GroupSpec, network: &Network) {
    let Some(overlay) = network.overlay else { return };
    let on_it = || job.groups.values().filter(|it| it.network.overlay.is_some());
    let problem = if group.tasks.values().any(|task| task.own_network().is_some()) {
        "`overlay` is for a network that all the containers share"
    } else if network.mode != NetworkMode::Bridge {
        "`overlay` needs the network mode bridge"
    } else if network.name.is_some() || network.mac_address.is_some() {
        "an overlay gives its own addresses; remove `name` and `mac_address`"
    } else if network.peers {
        "`overlay` names the instances itself; remove `peers`"
    } else if network.extra_hosts.values().any(|address| address == "host-gateway") {
        "with `overlay`, write ${host.address} for host-gateway"
    } else if on_it().any(|other| other.network.overlay != Some(overlay)) {
        "a job's groups must be on the same overlay"
    } else {
        let count = on_it().map(|it| it.count as usize).sum();
        return found.at_most(&["overlay"], "instances on an overlay", count, MAX_MEMBERS);
    };
    found.add(&["overlay"], problem);
}
