//! Closes an offer and turns its bids into attempts. This is the plan's check: each placement is
//! tried again on the state as it is now, and what conflicts is left for the next evaluation.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use orch_core::{
    Actor, AttemptId, DeviceGrant, HostState, Invitation, JobOfferClosed, JobScheduled, Name,
    Ports, Seq, State,
    model::gpu::{WHOLE, is_gpu},
    spec::Port,
    state::{Answer, Host, Job, Offer},
};

use super::{
    barriers::Barriers,
    repairs,
    trial::{Need, Trial},
    versions::{Part, parts},
    volume_affinity::instance_for,
    wants::Wants,
};
use crate::{
    controllers::lifecycle::failures_so_far,
    engine::context::Context,
    scheduler::demand::{Demand, Wanted},
};

/// How many ports a bid that is only supposed has.
const ANY_PORTS: u16 = 256;

pub(super) struct Closed {
    pub silent: Vec<Name>,
    /// It was still wanted, and every host that mattered has bid.
    pub was_welcome: bool,
    pub awards: Vec<Award>,
}

struct Bid<'a> {
    invitation: &'a Invitation,
    seq: Seq,
    count: u32,
    ports: &'a [u16],
    penalty: u16,
}

#[derive(Clone)]
pub(super) struct Award {
    bid: Seq,
    pub group: Name,
    pub host: Name,
    ordinal: u32,
    ports: Ports,
    devices: Vec<DeviceGrant>,
}

/// Whether no answer that is still to come could change the result.
pub(super) fn is_settled(context: &Context, demand: &Demand, offer: &Offer) -> bool {
    let state = context.state();
    context.now() >= offer.deadline
        || awaited_hosts(state, offer).is_empty()
        || state.job(&offer.job).is_none_or(|job| part_for(state, job, demand, offer).is_none())
}

pub(super) fn close(
    context: &mut Context,
    demand: &Demand,
    barriers: &Barriers,
    offer: &Offer,
) -> Closed {
    let state = context.state();
    let is_wanted =
        state.job(&offer.job).is_some_and(|job| part_for(state, job, demand, offer).is_some());
    let awaited = if is_wanted { awaited_hosts(state, offer) } else { BTreeSet::new() };
    let silent: Vec<Name> = awaited.into_iter().cloned().collect();
    let closed = JobOfferClosed { job: offer.job.clone(), offer: offer.id, silent: silent.clone() };
    context.emit(&Actor::SCHEDULER, Some(offer.id), closed);

    // Closing has let go of what the offer held.
    let state = context.state();
    let part = state.job(&offer.job).and_then(|job| part_for(state, job, demand, offer));
    let awards = part.map_or_else(Vec::new, |Part { job, wanted, lack }| {
        let wants = Wants::of(state, &job, &wanted, &lack);
        check_bids(Trial::new(state, barriers, &job), &wants, offer)
    });
    let declined = offer.answers.iter().any(|answer| matches!(answer, Some(Answer::Declined(_))));
    Closed { was_welcome: is_wanted && silent.is_empty() && !declined, silent, awards }
}

/// The offer as it would be if each first choice had bid in full.
pub(super) fn as_if_welcome(offer: &Offer) -> Offer {
    let bid = |to: &Invitation| {
        let ports = (u16::MAX - ANY_PORTS..u16::MAX).collect();
        (!to.spare).then_some(Answer::Bid { seq: offer.id, count: to.count, ports, penalty: 0 })
    };
    let mut offer = offer.clone();
    for (to, answer) in offer.invitations.iter().zip(&mut offer.answers) {
        *answer = answer.take().or_else(|| bid(to));
    }
    offer
}

/// Whether these awards of a closed offer make up what its gang lacks.
pub(super) fn is_whole(state: &State, demand: &Demand, offer: &Offer, awards: &[Award]) -> bool {
    let part = state.job(&offer.job).and_then(|job| part_for(state, job, demand, offer));
    part.is_some_and(|it| meets(&Wants::of(state, &it.job, &it.wanted, &it.lack), awards))
}

fn meets(wants: &Wants, awards: &[Award]) -> bool {
    wants.is_met_by(|group| awards.iter().filter(|award| award.group == *group).count() as u32)
}

/// Makes the attempts. Gives each award's attempt, unless no instance could take it.
pub(super) fn grant(
    context: &mut Context,
    demand: &mut Demand,
    offer: &Offer,
    awards: &[Award],
) -> Vec<Option<AttemptId>> {
    let Some(job) = context.state().job(&offer.job).cloned() else { return Vec::new() };
    let Some(part) = part_for(context.state(), &job, demand, offer) else { return Vec::new() };
    let (placed, mut wanted) = (part.job.into_owned(), part.wanted.into_owned());
    let returns = take_returning(context.state(), &placed, &mut wanted, awards);
    let granted = awards.iter().zip(returns).map(|(award, own)| {
        let index = own.or_else(|| take_instance(context.state(), &placed, &mut wanted, award))?;
        demand.remove(&job.key, &award.group, index);
        Some(schedule(context, &job, offer.version, index, award.clone()))
    });
    granted.collect()
}

/// What still waits for the version that was offered.
fn part_for<'a>(
    state: &State,
    job: &'a Job,
    demand: &'a Demand,
    offer: &Offer,
) -> Option<Part<'a>> {
    let mut parts = parts(state, job, demand.of(&offer.job)?).into_iter();
    parts.find(|part| part.job.current().number == offer.version)
}

fn bids(offer: &Offer) -> impl Iterator<Item = Bid<'_>> {
    offer.entries().filter_map(|(invitation, answer)| match answer? {
        Answer::Bid { seq, count, ports, penalty } => {
            Some(Bid { invitation, seq: *seq, count: *count, ports, penalty: *penalty })
        }
        Answer::Declined(_) => None,
    })
}

fn offered_by_group(offer: &Offer) -> BTreeMap<&Name, u32> {
    let mut offered = BTreeMap::new();
    for invitation in offer.first_choices() {
        *offered.entry(&invitation.group).or_default() += invitation.count;
    }
    offered
}

/// The hosts whose answer could still change the result: first choices, and the spares of a group
/// whose first choices have not all bid in full and without a penalty.
fn awaited_hosts<'a>(state: &State, offer: &'a Offer) -> BTreeSet<&'a Name> {
    let mut uncovered = offered_by_group(offer);
    for bid in bids(offer).filter(|bid| !bid.invitation.spare && bid.penalty == 0) {
        uncovered.entry(&bid.invitation.group).and_modify(|left| *left -= bid.count);
    }
    let matters =
        |to: &Invitation| !to.spare || uncovered.get(&to.group).is_some_and(|left| *left > 0);
    let can_answer =
        |host: &&Name| state.host(host).is_some_and(|host| host.state != HostState::Lost);
    let unanswered =
        offer.entries().filter(|(invitation, answer)| answer.is_none() && matters(invitation));
    unanswered.map(|(invitation, _)| &invitation.host).filter(can_answer).collect()
}

/// The placements that still hold; none if they leave a gang short.
fn check_bids<'a>(trial: Trial<'a>, wants: &Wants<'a>, offer: &'a Offer) -> Vec<Award> {
    let mut trial = trial.placing(wants.indexes()).offered();
    let offered = offered_by_group(offer);
    let mut bids: Vec<Bid> = bids(offer).collect();
    bids.sort_by_key(|bid| {
        let (to, penalty) = (bid.invitation, i32::from(bid.penalty));
        (to.spare || penalty > 0, Reverse(i32::from(to.score.total) - penalty), to.spare)
    });
    let mut awards = Vec::new();
    for want in &wants.groups {
        let Some(mut need) = trial.need(want.group) else { continue };
        let most =
            awards.len() + want.count.min(offered.get(want.group).copied().unwrap_or(0)) as usize;
        let spec = trial.job.spec().groups.get(want.group);
        let most = match spec.and_then(|it| it.network.overlay) {
            Some(_) => most.min(trial.state.overlays().free_count().max(awards.len())),
            None => most,
        };
        for bid in bids.iter().filter(|bid| bid.invitation.group == *want.group) {
            let Some(host) = trial.state.host(&bid.invitation.host) else { continue };
            let is_wanted_there =
                !trial.job.spec().is_per_host() || want.indexes.contains(&host.ordinal);
            let mut free_ports = bid.ports.iter().copied();
            let mut held = bid.invitation.gpus.chunks(need.gpus.count().max(1));
            for _ in 0..bid.count {
                if awards.len() == most || !is_wanted_there || trial.check(&need, host).is_err() {
                    break;
                }
                let Some(ports) = assign_ports(&trial, &need, host, &mut free_ports) else { break };
                let gpus = trial.gpus_for(&need, host, held.next().unwrap_or_default());
                let mut devices = [assign_devices(&trial, &need, host), gpus.clone()].concat();
                devices.sort_by(|a, b| (a.task, &a.kind, &a.id).cmp(&(b.task, &b.kind, &b.id)));
                trial.place_with(&mut need, host, bid.invitation.score, gpus);
                trial.planned.entry(host.ordinal).or_default().ports.extend(ports.values());
                let (group, name) = (want.group.clone(), host.name.clone());
                awards.push(Award {
                    bid: bid.seq,
                    group,
                    host: name,
                    ordinal: host.ordinal,
                    ports,
                    devices,
                });
            }
        }
    }
    if meets(wants, &awards) { awards } else { Vec::new() }
}

fn assign_ports(
    trial: &Trial,
    need: &Need,
    host: &Host,
    free_ports: &mut impl Iterator<Item = u16>,
) -> Option<Ports> {
    let planned = trial.planned.get(&host.ordinal).map_or(&[][..], |planned| &planned.ports);
    let mut ports = Ports::new();
    for (label, port) in &need.group.ports {
        let number = match port {
            Port::Static(number) => *number,
            Port::Dynamic => free_ports.find(|free| {
                let mut own =
                    ports.values().chain(planned).copied().chain(need.group.static_ports());
                !host.has_assigned(*free) && !own.any(|own| own == *free)
            })?,
        };
        ports.insert(label.clone(), number);
    }
    Some(ports)
}

/// Those other than GPUs. The host has enough of them, or the check would have failed.
fn assign_devices(trial: &Trial, need: &Need, host: &Host) -> Vec<DeviceGrant> {
    let planned =
        trial.planned.get(&host.ordinal).map(|planned| planned.taken.device_millis.clone());
    let mut given = planned.unwrap_or_default();
    let mut grants = Vec::new();
    for (task, spec) in (0..).zip(need.group.tasks.values()) {
        for (kind, count) in spec.devices.iter().filter(|(kind, _)| !is_gpu(kind)) {
            let given = given.entry(kind.clone()).or_default();
            let ids = host
                .unassigned_devices(kind)
                .skip((*given / u64::from(WHOLE)) as usize)
                .take(*count as usize);
            grants.extend(ids.map(|id| DeviceGrant::whole(task, kind.clone(), id.clone())));
            *given += u64::from(*count * WHOLE);
        }
    }
    grants
}

/// For each award, the instance that returns to its host by it, if any. Volumes decide for
/// themselves, and a system job's instance has its host's number.
fn take_returning(
    state: &State,
    job: &Job,
    wanted: &mut Wanted,
    awards: &[Award],
) -> Vec<Option<u32>> {
    let mut own: BTreeMap<(&Name, &Name), Vec<u32>> = BTreeMap::new();
    for (group, waiting) in wanted
        .iter()
        .filter(|_| !job.spec().is_per_host())
        .filter(|(group, _)| job.spec().groups.get(*group).is_some_and(|it| !it.claims_volumes()))
    {
        for attempt in repairs::returning(state, job, group, waiting) {
            own.entry((&attempt.group, &attempt.host)).or_default().insert(0, attempt.index);
        }
    }
    let indexes: Vec<_> =
        awards.iter().map(|it| own.get_mut(&(&it.group, &it.host))?.pop()).collect();
    for (award, index) in awards.iter().zip(&indexes) {
        index
            .zip(wanted.get_mut(&award.group))
            .into_iter()
            .for_each(|(index, all)| all.remove(index..index + 1));
    }
    indexes
}

/// The waiting instance that an award goes to.
fn take_instance(state: &State, job: &Job, wanted: &mut Wanted, award: &Award) -> Option<u32> {
    let waiting = wanted.get_mut(&award.group)?;
    let index = match job.spec().is_per_host() {
        true => award.ordinal,
        false => instance_for(state, job, &award.group, waiting, &award.host)?,
    };
    waiting.remove(index..index + 1);
    Some(index)
}

fn schedule(context: &mut Context, job: &Job, version: u32, index: u32, award: Award) -> AttemptId {
    let Award { bid, group, host, ports, devices, .. } = award;
    let state = context.state();
    let previous = state.attempts_of_instance(job, &group, index).last();
    let attempt = AttemptId { seq: state.next_seq(), generation: state.generation() };
    let spec = job.version(version).and_then(|it| it.spec.groups.get(&group));
    let overlay = spec.and_then(|it| it.network.overlay);
    let scheduled = JobScheduled {
        job: job.key.clone(),
        address: overlay.and_then(|_| state.overlays().free_address(attempt)),
        replaces: previous.map(|previous| previous.updated_seq),
        failures: previous.map_or(0, |previous| failures_so_far(job, previous)),
        group,
        index,
        host,
        attempt,
        version,
        ports,
        devices,
    };
    context.emit(&Actor::SCHEDULER, Some(bid), scheduled);
    attempt
}
