//! Closes an offer and turns its bids into attempts, each checked against the state as it is now.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, AttemptId, HostState, Invitation, JobOfferClosed, JobScheduled, Name, Ports, Seq, State,
    spec::{JobKind, Port},
    state::{Answer, Host, Job, Offer},
};

use super::fit::{Need, Planned};
use crate::{demand::Demand, draft::Draft, lifecycle::failures_so_far};

pub(super) struct Closed {
    pub silent: Vec<Name>,
    /// Nothing was placed although hosts were willing.
    pub only_conflicts: bool,
}

pub(super) fn close_if_settled(
    draft: &mut Draft,
    demand: &mut Demand,
    offer: &Offer,
) -> Option<Closed> {
    let job = draft.state().job(&offer.job)?.clone();
    let is_wanted = offer.version == job.current().number && demand.of(&job.key).is_some();
    let awaited = if is_wanted { awaited_hosts(draft.state(), offer) } else { BTreeSet::new() };
    if !awaited.is_empty() && draft.now() < offer.deadline {
        return None;
    }
    let silent: Vec<Name> = awaited.into_iter().cloned().collect();
    let closed = JobOfferClosed { job: job.key.clone(), offer: offer.id, silent: silent.clone() };
    draft.emit(&Actor::SCHEDULER, Some(offer.id), closed);
    if !is_wanted {
        return Some(Closed { silent, only_conflicts: false });
    }

    let mut unawarded = offered_by_group(offer);
    let mut placed = 0;
    let (spares, first_choices): (Vec<_>, Vec<_>) =
        offer.entries().partition(|(invitation, _)| invitation.spare);
    for (invitation, answer) in first_choices.into_iter().chain(spares) {
        let (Some(Answer::Bid { seq, count, ports }), Some(left)) =
            (answer, unawarded.get_mut(&invitation.group))
        else {
            continue;
        };
        let mut ports = ports.iter().copied();
        for _ in 0..(*left).min(*count) {
            if schedule(draft, demand, &job, invitation, *seq, &mut ports).is_none() {
                break;
            }
            *left -= 1;
            placed += 1;
        }
    }
    let declined = offer.answers.iter().any(|answer| matches!(answer, Some(Answer::Declined(_))));
    Some(Closed { only_conflicts: placed == 0 && silent.is_empty() && !declined, silent })
}

fn offered_by_group(offer: &Offer) -> BTreeMap<&Name, u32> {
    let mut offered = BTreeMap::new();
    for invitation in offer.invitations.iter().filter(|invitation| !invitation.spare) {
        *offered.entry(&invitation.group).or_default() += invitation.count;
    }
    offered
}

/// The hosts whose answer could still change the result: first choices, and spares where the bids
/// so far fall short.
fn awaited_hosts<'a>(state: &State, offer: &'a Offer) -> BTreeSet<&'a Name> {
    let mut uncovered = offered_by_group(offer);
    for (invitation, answer) in offer.entries() {
        if let (Some(Answer::Bid { count, .. }), Some(left)) =
            (answer, uncovered.get_mut(&invitation.group))
        {
            *left = left.saturating_sub(*count);
        }
    }
    let matters =
        |to: &Invitation| !to.spare || uncovered.get(&to.group).is_some_and(|left| *left > 0);
    let can_answer =
        |host: &&Name| state.host(host).is_some_and(|host| host.state != HostState::Lost);
    let unanswered =
        offer.entries().filter(|(invitation, answer)| answer.is_none() && matters(invitation));
    unanswered.map(|(invitation, _)| &invitation.host).filter(can_answer).collect()
}

/// Places one waiting instance, unless it no longer fits or none waits.
fn schedule(
    draft: &mut Draft,
    demand: &mut Demand,
    job: &Job,
    invitation: &Invitation,
    bid: Seq,
    free_ports: &mut impl Iterator<Item = u16>,
) -> Option<()> {
    let (state, group) = (draft.state(), &invitation.group);
    let (host, need) = (state.host(&invitation.host)?, Need::of(job, group)?);
    let waiting = demand.of(&job.key)?.get(group)?;
    let index = match job.spec().kind {
        JobKind::System => Some(host.ordinal).filter(|ordinal| waiting.contains(ordinal))?,
        _ => waiting.first()?.start,
    };
    need.check(host, &Planned::default()).ok()?;
    let previous = state.attempts_of_instance(job, group, index).last();
    let scheduled = JobScheduled {
        job: job.key.clone(),
        group: group.clone(),
        index,
        host: host.name.clone(),
        attempt: AttemptId { seq: state.next_seq(), generation: state.generation() },
        version: job.current().number,
        ports: assign_ports(&need, host, free_ports)?,
        failures: previous.map_or(0, |previous| failures_so_far(job, previous)),
    };
    draft.emit(&Actor::SCHEDULER, Some(bid), scheduled);
    demand.remove(&job.key, group, index);
    Some(())
}

fn assign_ports(
    need: &Need,
    host: &Host,
    free_ports: &mut impl Iterator<Item = u16>,
) -> Option<Ports> {
    let mut ports = Ports::new();
    for (label, port) in &need.group.ports {
        let number = match port {
            Port::Static(number) => *number,
            Port::Dynamic => free_ports.find(|free| {
                let mut own = ports.values().copied().chain(need.group.static_ports());
                !host.has_assigned(*free) && !own.any(|own| own == *free)
            })?,
        };
        ports.insert(label.clone(), number);
    }
    Some(ports)
}
