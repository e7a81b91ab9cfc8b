//! Chooses the hosts to invite.

use std::collections::BTreeMap;

use orch_core::{
    Invitation, Name, Seq, State,
    limits::MAX_NAME_BYTES,
    spec::{JobKind, JobSpec},
    state::{Host, Job},
};
use rangemap::RangeSet;

use super::{
    fit::{Misfit, Need, Planned},
    hosts::HostIndex,
};
use crate::{demand::Wanted, draft::STEP_BYTES};

pub(super) const NO_HOSTS: &str = "no host has joined";
const MAX_WAVE: usize = 1024;
/// Of one group, in an explanation.
const SHOWN_REASONS: usize = 6;

/// The next wave's invitations, in order; none if nothing fits.
pub(super) fn invitations(hosts: &HostIndex, job: &Job, wanted: &Wanted) -> Vec<Invitation> {
    let mut wave = Wave {
        hosts,
        room: wave_size(job.spec()),
        planned: BTreeMap::new(),
        invitations: Vec::new(),
    };
    for (group, indexes) in wanted {
        let Some(need) = Need::of(job, group) else { continue };
        if job.spec().kind == JobKind::System {
            wave.invite_each(&need, indexes);
        } else {
            wave.invite_best(&need, indexes.iter().map(ExactSizeIterator::len).sum());
        }
    }
    wave.invitations.sort_by(|a, b| (&a.host, &a.group).cmp(&(&b.host, &b.group)));
    wave.invitations
}

/// As many placements as are sure to fit in one record, with their offer's closing.
fn wave_size(spec: &JobSpec) -> usize {
    const FIELD_BYTES: usize = 256;
    let group_bytes = spec.groups.iter().map(|(name, group)| {
        3 * name.len() + group.ports.keys().map(|label| label.len() + 8).sum::<usize>()
    });
    let placement_bytes = FIELD_BYTES
        + spec.namespace.len()
        + spec.name.len()
        + 3 * MAX_NAME_BYTES
        + group_bytes.max().unwrap_or(0);
    MAX_WAVE.min(STEP_BYTES * 9 / 10 / placement_bytes)
}

struct Wave<'a> {
    hosts: &'a HostIndex,
    /// Placements that it can still take.
    room: usize,
    planned: BTreeMap<u32, Planned>,
    invitations: Vec<Invitation>,
}

impl Wave<'_> {
    fn invite_each(&mut self, need: &Need, ordinals: &RangeSet<u32>) {
        let hosts = self.hosts;
        for host in ordinals.iter().flat_map(Clone::clone).filter_map(|ordinal| hosts.get(ordinal))
        {
            if self.room == 0 {
                break;
            }
            self.room -= self.invite(need, host, 1, false);
        }
    }

    fn invite_best(&mut self, need: &Need, waiting: usize) {
        let mut candidates = self.hosts.with_room_for(need.resources);
        let (wanted, mut placed) = (waiting.min(self.room), 0);
        while placed < wanted {
            let Some(host) = candidates.next() else { break };
            placed += self.invite(need, host, wanted - placed, false);
        }
        self.room -= placed;
        // Few first choices fail, and each spare costs a bid.
        let mut spares = if placed == 0 { 0 } else { 2 + placed / 32 };
        while spares > 0 {
            let Some(host) = candidates.next() else { break };
            spares -= self.invite(need, host, placed, true).min(1);
        }
    }

    /// Invites the host for as many as fit, up to `most`, and returns how many.
    fn invite(&mut self, need: &Need, host: &Host, most: usize, spare: bool) -> usize {
        let mut planned = self.planned.get(&host.ordinal).cloned().unwrap_or_default();
        let mut count = 0;
        while count < most && self.hosts.check(need, host, &planned).is_ok() {
            planned.add(need);
            count += 1;
        }
        if count > 0 {
            let (name, group) = (host.name.clone(), need.name.clone());
            self.invitations.push(Invitation { host: name, group, count: count as u32, spare });
            if !spare {
                self.planned.insert(host.ordinal, planned);
            }
        }
        count
    }
}

/// The event that made the first waiting instance wait.
pub(super) fn cause(state: &State, job: &Job, wanted: &Wanted) -> Seq {
    let ended = |(group, indexes): (&Name, &RangeSet<u32>)| {
        Some(state.attempts_of_instance(job, group, indexes.first()?.start).last()?.updated_seq)
    };
    wanted.iter().next().and_then(ended).unwrap_or(job.current().seq)
}

/// Why no host takes the group's waiting instances.
pub(super) fn explain(hosts: &HostIndex, need: &Need, indexes: &RangeSet<u32>) -> String {
    let is_candidate =
        |host: &&Host| need.job.spec().kind != JobKind::System || indexes.contains(&host.ordinal);
    let mut misfits: BTreeMap<Misfit, usize> = BTreeMap::new();
    for host in hosts.all().filter(is_candidate) {
        if let Err(misfit) = hosts.check(need, host, &Planned::default()) {
            *misfits.entry(misfit).or_default() += 1;
        }
    }
    let reasons: Vec<String> =
        misfits.iter().take(SHOWN_REASONS).map(|(misfit, count)| misfit.of_hosts(*count)).collect();
    match misfits.values().sum() {
        0 => NO_HOSTS.into(),
        1usize => format!("0 of 1 host fits: {}", reasons.join(", ")),
        all => format!("0 of {all} hosts fit: {}", reasons.join(", ")),
    }
}
