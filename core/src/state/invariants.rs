//! What must hold of every state at the end of a record.
//!
//! Everything is counted again here from the attempts and specs, in plain integers, so that a
//! mistake in the scheduler's arithmetic or in an index cannot hide itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    InstanceState, Name, Resources, Seq, State,
    spec::{GroupSpec, Port},
    state::{Attempt, Provider, Slot, Tally},
};

/// Every broken invariant, in words; empty if the state is sound.
pub fn check(state: &State) -> Vec<String> {
    let mut broken = Vec::new();
    check_attempts(state, &mut broken);
    check_jobs(state, &mut broken);
    check_hosts(state, &mut broken);
    check_devices(state, &mut broken);
    check_addresses(state, &mut broken);
    check_census(state, &mut broken);
    check_inventory(state, &mut broken);
    check_volumes(state, &mut broken);
    let providers: BTreeSet<_> = state.jobs().flat_map(|job| Provider::all_of(job)).collect();
    if !state.providers.iter().eq(&providers) {
        broken.push("the index of services differs from the jobs".into());
    }
    broken
}

fn group_of<'a>(state: &'a State, attempt: &Attempt) -> Option<&'a GroupSpec> {
    state.job(&attempt.job)?.version(attempt.version)?.spec.groups.get(&attempt.group)
}

fn check_attempts(state: &State, broken: &mut Vec<String>) {
    let mut wanted = BTreeSet::new();
    for attempt in state.attempts() {
        let id = attempt.id;
        let (Some(job), Some(group)) = (state.job(&attempt.job), group_of(state, attempt)) else {
            broken.push(format!("attempt {id} has no job, version or group"));
            continue;
        };
        if !state.slots.contains(&Slot::of(job.id, attempt)) {
            broken.push(format!("attempt {id} is missing from the index"));
        }
        let as_asked = group.ports.iter().all(|(label, port)| match port {
            Port::Static(number) => attempt.ports.get(label) == Some(number),
            Port::Dynamic => attempt.ports.contains_key(label),
        });
        if !as_asked {
            broken.push(format!("attempt {id} lacks a port that its group asks for"));
        }
        if !attempt.is_live() {
            continue;
        }
        if state.host(&attempt.host).is_none() {
            broken.push(format!("attempt {id} is on an unknown host"));
        }
        if job.phase.is_finished() {
            broken.push(format!("attempt {id} lives although job {} is {}", job.key, job.phase));
        }
        // An attempt that moves runs on beside its replacement.
        let is_moving = attempt.superseded && attempt.moving.is_some();
        if attempt.eviction.is_none()
            && !is_moving
            && !wanted.insert((job.id, &attempt.group, attempt.index))
        {
            broken
                .push(format!("{}/{}/{} has two attempts", job.key, attempt.group, attempt.index));
        }
    }
    if state.slots.len() != state.attempts.len() {
        broken.push("the index holds attempts that the state does not".into());
    }
}

fn check_jobs(state: &State, broken: &mut Vec<String>) {
    let mut tallies: BTreeMap<_, Tally> = BTreeMap::new();
    for attempt in state.attempts() {
        tallies.entry(&attempt.job).or_default().add(attempt.status.state);
    }
    for job in state.jobs() {
        if job.tally != tallies.remove(&job.key).unwrap_or_default() {
            broken.push(format!("job {}'s tally differs from its attempts", job.key));
        }
        let healthy = state
            .attempts_of_job(job)
            .filter(|attempt| attempt.is_healthy() && !attempt.discarded)
            .count();
        if job.healthy() as usize != healthy {
            broken.push(format!(
                "job {}'s count of healthy instances differs from its attempts",
                job.key
            ));
        }
        if job.offers.iter().any(|id| state.offer(*id).is_none_or(|offer| offer.job != job.key)) {
            broken.push(format!("job {} points at an offer that is not its own", job.key));
        }
    }
    for offer in state.offers() {
        if state.job(&offer.job).is_none_or(|job| !job.offers.contains(&offer.id)) {
            broken.push(format!("offer {} has no job", offer.id));
        }
    }
}

#[derive(Default)]
struct Load {
    used: [u128; 3],
    held: [u128; 3],
    /// Something was placed or held since the host last stated its size.
    promised_since_join: bool,
    ports: Vec<u16>,
    attempts: Vec<Seq>,
}

fn add_instances(sum: &mut [u128; 3], group: &GroupSpec, count: u32) {
    let of_tasks = group.tasks.values().map(|task| task.resources).filter(|_| !group.reserves_peak);
    for resources in of_tasks.chain(group.reserves_peak.then(|| group.resources())) {
        for (sum, amount) in sum.iter_mut().zip(wide(resources)) {
            *sum += amount * u128::from(count);
        }
    }
}

fn wide(resources: Resources) -> [u128; 3] {
    [resources.cpu_millis.into(), resources.memory_bytes.into(), resources.disk_bytes.into()]
}

fn loads(state: &State) -> BTreeMap<&Name, Load> {
    let mut loads: BTreeMap<&Name, Load> = BTreeMap::new();
    let joined = |host: &Name| state.host(host).map_or(0, |host| host.state_seq);
    for attempt in state.attempts() {
        use InstanceState::*;
        let live = matches!(attempt.status.state, Pending | Starting | Running);
        if let Some(group) = group_of(state, attempt).filter(|_| live) {
            let load = loads.entry(&attempt.host).or_default();
            add_instances(&mut load.used, group, 1);
            load.promised_since_join |= attempt.seq > joined(&attempt.host);
            // An attempt may have one number on several networks.
            load.ports.extend(BTreeSet::from_iter(attempt.ports.values()));
            load.attempts.push(attempt.seq);
        }
    }
    for offer in state.offers() {
        let version = state.job(&offer.job).and_then(|job| job.version(offer.version));
        for invitation in offer.invitations.iter().filter(|invitation| !invitation.spare) {
            if let Some(group) =
                version.and_then(|version| version.spec.groups.get(&invitation.group))
            {
                let load = loads.entry(&invitation.host).or_default();
                add_instances(&mut load.held, group, invitation.count);
                load.promised_since_join |= offer.id > joined(&invitation.host);
            }
        }
    }
    loads
}

fn check_hosts(state: &State, broken: &mut Vec<String>) {
    let mut loads = loads(state);
    for host in state.hosts() {
        let (name, mut load) = (&host.name, loads.remove(&host.name).unwrap_or_default());
        let capacity = wide(host.info.capacity);
        // A host that comes back smaller is over its size until the excess is evicted. It must be
        // promised nothing new meanwhile.
        for (part, what) in ["cpu", "memory", "disk"].into_iter().enumerate() {
            if load.promised_since_join && load.used[part] + load.held[part] > capacity[part] {
                broken.push(format!("host {name} has more {what} promised than it has"));
            }
        }
        load.ports.sort_unstable();
        if let Some(pair) = load.ports.windows(2).find(|pair| pair[0] == pair[1]) {
            broken.push(format!("port {} is assigned twice on host {name}", pair[0]));
        }
        let indexed = (load.used, load.held) == (wide(host.used), wide(host.held))
            && host.ports.iter().eq(&load.ports)
            && host.attempts.iter().eq(&load.attempts);
        if !indexed {
            broken.push(format!("host {name}'s accounts differ from its attempts and offers"));
        }
    }
}

fn check_devices(state: &State, broken: &mut Vec<String>) {
    let (mut assigned, mut shared) = (BTreeMap::new(), BTreeMap::new());
    for attempt in state.attempts().filter(|attempt| attempt.is_live()) {
        let tasks = group_of(state, attempt).into_iter().flat_map(|group| group.tasks.values());
        let asked: u32 = tasks.flat_map(|task| task.devices.values()).sum();
        if attempt.devices.len() != asked as usize {
            broken.push(format!("attempt {} has other devices than its tasks ask for", attempt.id));
        }
        for device in &attempt.devices {
            let millis = u64::from(device.share_millis.unwrap_or(1000));
            let sum = assigned.entry((&attempt.host, &device.kind, &device.id)).or_insert(0);
            *sum += millis;
            if *sum > 1000 {
                broken.push(format!(
                    "more than the whole of {} {} is assigned on host {}",
                    device.kind, device.id, attempt.host
                ));
            }
            if device.share_millis.is_some() {
                *shared.entry((&attempt.host, &device.id)).or_insert(0) += millis;
            }
        }
    }
    for to in state.offers().flat_map(|offer| offer.first_choices()) {
        for gpu in &to.gpus {
            *shared.entry((&to.host, &gpu.id)).or_insert(0) += u64::from(gpu.millis());
        }
    }
    let indexed = state.hosts().flat_map(|host| {
        host.gpu_shares.iter().map(|(id, millis)| ((&host.name, id), u64::from(*millis)))
    });
    if !indexed.eq(shared) {
        broken.push("the index of GPUs' shares differs from the attempts and offers".into());
    }
}

fn check_addresses(state: &State, broken: &mut Vec<String>) {
    let mut holders = BTreeMap::new();
    for attempt in state.attempts().filter(|attempt| attempt.is_live()) {
        let needs_one = group_of(state, attempt).is_some_and(|it| it.network.overlay.is_some());
        if needs_one != attempt.address.is_some() {
            broken.push(format!("attempt {}'s address does not match its network", attempt.id));
        }
        if let Some(address) = attempt.address
            && holders.insert(address, attempt.seq).is_some()
        {
            broken.push(format!("the address {address} is held twice"));
        }
    }
    if !state.overlays.holders.iter().eq(&holders) {
        broken.push("the index of addresses differs from the attempts".into());
    }
}

fn check_census(state: &State, broken: &mut Vec<String>) {
    let live = state
        .attempts()
        .filter(|attempt| attempt.is_live())
        .map(|it| (&it.job, &it.group, &it.host, 1));
    let held = state.offers().flat_map(|offer| {
        offer.first_choices().map(|to| (&offer.job, &to.group, &to.host, to.count))
    });
    let mut counted = BTreeMap::new();
    for (job, group, host, count) in live.chain(held) {
        *counted.entry((state.job(job).map(|job| job.id), group, host)).or_insert(0) += count;
    }
    if !state.census.iter().map(|(key, count)| ((Some(key.0), &key.1, &key.2), *count)).eq(counted)
    {
        broken.push("the census differs from the attempts and offers".into());
    }
}

fn check_inventory(state: &State, broken: &mut Vec<String>) {
    let inventory = state.inventory();
    if !inventory.members.is_empty() && !inventory.members().any(|member| member.control_plane) {
        broken.push("there are members, and no control plane".into());
    }
    for (serial, member) in &inventory.members {
        if inventory.machine(serial).is_some_and(|machine| *machine != member.machine) {
            broken.push(format!("member {serial} differs from its machine"));
        }
    }
    for (host, enrolment) in &inventory.enrolments {
        if state.host(host).is_none() || inventory.host_of(&enrolment.serial) != Some(host) {
            broken.push(format!("host {host} is unknown, or shares {}", enrolment.serial));
        }
    }
    if inventory.hosts.len() != inventory.enrolments.len() {
        broken.push("the index of members' hosts differs from the enrolments".into());
    }
}

fn check_volumes(state: &State, broken: &mut Vec<String>) {
    let kept =
        state.volumes.all().filter(|it| it.stage != crate::model::volume::VolumeStage::Deleting);
    let kept: BTreeMap<_, _> =
        kept.map(|it| ((&it.label.name, it.label.index, it.seq), it)).collect();
    let indexed = state.volumes.of_jobs.values().flatten().flat_map(|(name, named)| {
        named.iter().map(move |((index, seq), it)| ((name, *index, *seq), it))
    });
    if !indexed.eq(kept) {
        broken.push("the index of jobs' volumes differs from the hosts'".into());
    }
}
