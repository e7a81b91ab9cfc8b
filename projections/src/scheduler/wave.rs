//! One evaluation's result: the hosts to invite for a wave of a job's instances.

use std::collections::BTreeMap;

use orch_core::{FormatVersion, Invitation, Name, Score};

use super::{
    choose::{Chooser, RECALLED_INSTANCES},
    hosts::HostIndex,
    search,
    shares::Allowance,
    topology,
    trial::{Need, Pick, Trial},
    wants::{Want, Wants},
};

/// Unless a gang needs more.
pub(super) const MAX_WAVE: u32 = 1024;

pub(super) struct Wave<'a> {
    /// As far as it got, if it is not usable.
    pub trial: Trial<'a>,
    pub is_usable: bool,
    spares: Vec<(Pick<'a>, u32)>,
}

impl<'a> Wave<'a> {
    pub(super) fn plan(
        empty: &Trial<'a>,
        hosts: &'a HostIndex,
        wants: &Wants<'a>,
        allowance: &Allowance,
        most: u32,
    ) -> Self {
        topology::plan(empty, hosts, wants, most, |empty| {
            Wave::plan_within(empty, hosts, wants, allowance, most)
        })
    }

    fn plan_within(
        empty: &Trial<'a>,
        hosts: &'a HostIndex,
        wants: &Wants<'a>,
        allowance: &Allowance,
        most: u32,
    ) -> Self {
        let attempt = |wants: &Wants<'a>| {
            let (mut trial, mut spares) = (empty.clone(), Vec::new());
            let is_usable = wants.fill(&mut trial, most, |trial, need, want, count| {
                spares.extend(place_in_free_room(
                    trial,
                    need,
                    hosts,
                    want,
                    count.min(allowance.instances_after(&trial.taken, &need.charge)),
                ));
            });
            Wave { trial, is_usable, spares }
        };
        let wave = attempt(wants);
        if wave.is_usable || !wants.order_matters(empty.job) {
            return wave;
        }
        let searched = || {
            let trial = search::arrange(empty, hosts, wants, allowance)?;
            Some(Wave { trial, is_usable: true, spares: Vec::new() })
        };
        let reversed = Some(attempt(&wants.smallest_first())).filter(|other| other.is_usable);
        reversed.or_else(searched).unwrap_or(wave)
    }

    /// Sorted by host, then group.
    pub(super) fn invitations(&self, wants: &Wants) -> Vec<Invitation> {
        // Format 1 has whole GPUs only, for which a count is enough.
        let knows_gpus = self.trial.state.format() >= FormatVersion::SECOND;
        let invitation = |pick: &Pick, count, spare| Invitation {
            host: pick.host.name.clone(),
            group: pick.group.clone(),
            count,
            spare,
            score: if knows_gpus { pick.score } else { Score { fragmentation: 0, ..pick.score } },
            gpus: Vec::new(),
        };
        let mut invitations: BTreeMap<(&Name, &Name), Invitation> = BTreeMap::new();
        for pick in &self.trial.picks {
            invitations
                .entry((&pick.host.name, pick.group))
                .or_insert_with(|| invitation(pick, 0, false))
                .count += 1;
        }
        for (group, host, gpus) in self.trial.gpus.iter().filter(|_| knows_gpus) {
            invitations.entry((host, group)).and_modify(|to| to.gpus.extend_from_slice(gpus));
        }
        for (pick, count) in &self.spares {
            invitations
                .entry((&pick.host.name, pick.group))
                .or_insert_with(|| invitation(pick, *count, true));
        }
        let is_held =
            |to: &Invitation| wants.groups.iter().any(|it| it.is_held && *it.group == to.group);
        invitations.into_values().filter(|to| !is_held(to)).collect()
    }
}

/// Places up to `count` instances, and returns the spare hosts with how many each could take.
pub(super) fn place_in_free_room<'a>(
    trial: &mut Trial<'a>,
    need: &mut Need<'a>,
    hosts: &'a HostIndex,
    want: &Want,
    count: u32,
) -> Vec<(Pick<'a>, u32)> {
    let before = trial.picks.len();
    let has_more = |trial: &Trial| trial.picks.len() - before < count as usize;
    let indexes = want.indexes.iter().flat_map(Clone::clone);
    if trial.job.spec().is_per_host() {
        for host in indexes.filter_map(|ordinal| hosts.get(ordinal)) {
            if has_more(trial)
                && trial.neighbours(need, host) == 0
                && trial.check(need, host).is_ok()
            {
                trial.place(need, host, Score::default());
            }
        }
        return Vec::new();
    }
    for host in trial.bookings.disks(need.name) {
        if has_more(trial) && trial.check(need, host).is_ok() {
            trial.place(need, host, Score { total: 1000, affinity: 1000, ..Score::default() });
        }
    }
    // An instance stays on a host that takes nothing new, or that has had its preflight.
    let stays =
        !need.returning.is_empty() && need.group.needs_preflight() && !need.group.starts_first();
    for host in need.returning.clone().into_keys().filter_map(|name| trial.state.host(name)) {
        while (stays || need.filter.admits(host).is_err())
            && has_more(trial)
            && need.returning[&host.name] > 0
            && trial.check(need, host).is_ok()
        {
            trial.place(need, host, Score::default());
        }
    }
    let indexes: Vec<u32> = indexes.take(RECALLED_INSTANCES).collect();
    if !trial.job.spec().scheduling.replaces.is_empty() {
        let mut chooser = Chooser::among_replaced(trial, need, hosts, &indexes);
        while let Some(pick) = has_more(trial).then(|| chooser.runner_up(trial, need)).flatten() {
            trial.place(need, pick.host, pick.score);
        }
    }
    let mut chooser = Chooser::new(trial, need, hosts, &indexes);
    while has_more(trial) && chooser.place(trial, need) {}

    // Few first choices fail, and each spare costs a bid.
    let placed = trial.picks.len() - before;
    let runners_up = std::iter::from_fn(|| chooser.runner_up(trial, need));
    let is_picked = |pick: &Pick| {
        trial
            .planned
            .get(&pick.host.ordinal)
            .is_some_and(|it| it.instances.contains_key(pick.group))
    };
    let spares = runners_up
        .take(2 * placed + 2)
        .filter(|pick| !is_picked(pick))
        .take((2 + placed / 32).min(2 * placed));
    let takes = |pick: &Pick| match need.group.static_ports().next() {
        Some(_) => 1,
        None => need.load.times_in(&trial.room_on(pick.host)).min(placed as u64) as u32,
    };
    spares.map(|pick| (pick, takes(&pick))).collect()
}
