//! Keeps a job's room its own: for instances that are stopped in order to be replaced, that wait out
//! a back-off or a restart, or that join their gang later. It also makes the [`Swap`]s that it can
//! keep a place for.

use std::collections::BTreeMap;

use orch_core::{
    Actor, EvictionReason, JobBlocked, JobPhase, Load, Name, Score, State,
    model::named_volume::VolumeUse,
    spec::JobKind,
    state::{Attempt, Host, Job},
};

use super::{
    Scheduler,
    bookings::{self, KeptVolumes},
    choose::Chooser,
    explain::why_no_swap,
    filter::{is_in_place, may_return, takes_back},
    gangs,
    planned::Planned,
    preempt::Victims,
    reservations::Reservation,
    trial::{Standing, Trial},
    versions::as_of,
};
use crate::{
    controllers::lifecycle::replacement_time,
    engine::context::Context,
    scheduler::demand::{Demand, Swap},
};

/// For one job at a time.
const MAX_KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct Keeping<'a> {
    /// Those that can be made now.
    swaps: Vec<&'a Swap>,
    /// For each group with others: how many, and why the first cannot.
    pub stuck: BTreeMap<Name, (u32, String)>,
    hosts: BTreeMap<u32, Planned>,
    volumes: Vec<(Name, VolumeUse)>,
    /// Some of it is stopped of orch's own accord, so no other work may take its room.
    is_owed: bool,
    /// Some of it has no place now, and may get one.
    is_short: bool,
    /// It has attempts that are to come back.
    is_shaken: bool,
}

/// One instance to find a place for.
struct Claim<'a> {
    group: &'a Name,
    attempt: Option<&'a Attempt>,
    swap: Option<&'a Swap>,
}

/// Of an attempt that orch has stopped only because it had a place for the next.
pub(super) fn is_swapped(attempt: &Attempt) -> bool {
    use EvictionReason::*;
    matches!(attempt.eviction, Some(Updated | Restarted | Disqualified | Drained | Rebalanced))
        && !attempt.superseded
}

impl Scheduler {
    /// Gives the groups that wait for a place to swap into.
    pub(super) fn keep_room(
        &mut self,
        context: &mut Context,
        demand: &Demand,
        job: &Job,
    ) -> Vec<Name> {
        let Keeping { swaps, stuck, mut hosts, volumes, is_owed, is_short, is_shaken } =
            self.plan_keeping(context.state(), demand, job);
        if !is_shaken {
            self.shaken.remove(&job.key);
        }
        if is_short {
            self.short_of_room.insert(job.key.clone());
            self.review_soon();
        } else {
            self.short_of_room.remove(&job.key);
        }
        for planned in hosts.values_mut() {
            // What is still running holds its own room.
            planned.taken.remove(&planned.freed, 1);
            planned.taken_gpus.remove(&planned.freed_gpus);
            planned.forget_freed();
        }
        hosts.retain(|_, planned| !planned.instances.is_empty());
        let scheduling = &job.spec().scheduling;
        let binds_up_to = if is_owed { u8::MAX } else { scheduling.priority };
        let kept = Reservation {
            binds_up_to,
            queue: scheduling.queue.clone(),
            after_evictions: false,
            starts_by: None,
            hosts,
        };
        self.set_kept(&job.key, Some(kept).filter(|it| !it.hosts.is_empty()));
        // An offer holds no volumes, so they stay kept until its award.
        if job.offers.is_empty() || !volumes.is_empty() {
            let kept = Some(KeptVolumes { binds_up_to, uses: volumes });
            self.set_kept_volumes(context.state(), &job.key, kept.filter(|it| !it.uses.is_empty()));
        }
        // What does not fit in this record is found again in the next.
        for swap in swaps {
            if !context.is_full() {
                context.emit(&Actor::LIFECYCLE, Some(swap.cause), swap.eviction.clone());
            }
        }
        for (group, (_, message)) in
            stuck.iter().filter(|(group, _)| !job.blocked.contains_key(*group))
        {
            let blocked =
                JobBlocked { job: job.key.clone(), group: group.clone(), message: message.clone() };
            context.emit(
                &Actor::SCHEDULER,
                demand.swaps(&job.key).first().map(|it| it.cause),
                blocked,
            );
        }
        stuck.into_keys().collect()
    }

    pub(super) fn set_kept(&mut self, job: &orch_core::JobKey, kept: Option<Reservation>) {
        let old = self.barriers.kept.of(job);
        if old != kept.as_ref() {
            let hosts =
                old.iter().flat_map(|it| it.hosts.keys()).filter_map(|it| self.hosts.get(*it));
            hosts.for_each(|host| self.changes.improve(&host.name));
            self.changes.relieved_queues.extend(old.map(|it| it.queue.clone()));
            self.barriers.kept.set(job, kept);
        }
    }

    pub(super) fn set_kept_volumes(
        &mut self,
        state: &State,
        job: &orch_core::JobKey,
        kept: Option<KeptVolumes>,
    ) {
        let old = self.barriers.kept_volumes.remove(job);
        let is_still_kept = |name| kept.iter().flat_map(|it| &it.uses).any(|(own, _)| own == name);
        if old.iter().flat_map(|it| &it.uses).any(|(name, _)| !is_still_kept(name)) {
            self.wake_for_volumes(state);
        }
        self.barriers.kept_volumes.extend(kept.map(|it| (job.clone(), it)));
    }

    pub(super) fn wake_for_volumes(&mut self, state: &State) {
        let waiting = self.waiting.jobs().chain(&self.short_of_room);
        self.dirty_jobs.extend(waiting.filter(|key| bookings::has_volumes(state, key)).cloned());
    }

    pub(super) fn plan_keeping<'a>(
        &mut self,
        state: &State,
        demand: &'a Demand,
        job: &Job,
    ) -> Keeping<'a> {
        let swaps = demand.swaps(&job.key);
        let mut claims =
            if self.shaken.contains(&job.key) { coming_back(state, job) } else { Vec::new() };
        let mut keeping = Keeping { is_shaken: !claims.is_empty(), ..Keeping::default() };
        // An offer holds the room of what waits, and a gang that cannot be whole holds none.
        let is_waiting = |it: &Attempt| {
            demand
                .of(&job.key)
                .and_then(|all| all.get(&it.group))
                .is_some_and(|all| all.contains(&it.index))
        };
        let is_served =
            !job.offers.is_empty() || (job.spec().gang_size() > 0 && !job.blocked.is_empty());
        claims.retain(|it| !(is_served && it.attempt.is_some_and(is_waiting)));
        // Nor does what can start only after a group that fits nowhere.
        let fits_nowhere = |group: &Name| {
            job.blocked.contains_key(group)
                && demand.of(&job.key).is_some_and(|all| all.contains_key(group))
                && !state.attempts_of_job(job).any(|it| it.group == *group && it.is_staying())
        };
        claims.retain(|it| {
            let awaited =
                job.spec().groups.get(it.group).and_then(|it| it.life.depends_on.as_ref());
            it.attempt.is_some_and(is_waiting)
                || !awaited.is_some_and(|it| it.groups.iter().any(fits_nowhere))
        });
        let held = gangs::held_members(state, job).filter(|_| !job.load.is_zero());
        claims.extend(held.flat_map(|(group, count)| {
            (0..count).map(move |_| Claim { group, attempt: None, swap: None })
        }));
        // A gang is placed whole or not at all, so while it is short no member could come back.
        let is_whole = !demand.of(&job.key).is_some_and(|it| gangs::is_broken(state, job, it));
        claims.extend(swaps.iter().filter(|_| is_whole).filter_map(|swap| {
            let attempt = state.attempt(swap.eviction.attempt).filter(|it| it.is_staying())?;
            Some(Claim { group: &attempt.group, attempt: Some(attempt), swap: Some(swap) })
        }));
        claims.truncate(MAX_KEPT);
        if claims.is_empty() {
            return keeping;
        }
        self.refresh(state);
        self.hosts.prepare(job);
        let standby = job.standby().map(|version| as_of(job, version));
        let mut made = Vec::new();
        for (version, is_standby) in standby.iter().map(|it| (it, true)).chain([(job, false)]) {
            let mut trial = Trial::new(state, &self.barriers, version);
            (trial.standing, trial.planned) = (Standing::Owner, std::mem::take(&mut keeping.hosts));
            let is_own = |it: &&Claim| {
                is_standby
                    == it
                        .attempt
                        .is_some_and(|it| job.successor_of(it).number != job.current().number)
            };
            for claim in claims.iter().filter(is_own) {
                match (self.find_place(&mut trial, job, claim), claim.swap) {
                    (Ok(is_needed), swap) => {
                        made.extend(swap.filter(|_| is_needed).map(|it| it.eviction.attempt));
                        keeping.is_owed |=
                            is_needed && (swap.is_some() || claim.attempt.is_some_and(is_swapped));
                    }
                    (Err(why), Some(_)) => {
                        keeping.stuck.entry(claim.group.clone()).or_insert((0, why)).0 += 1
                    }
                    (Err(_), None) => keeping.is_short = true,
                }
            }
            keeping.volumes.extend(trial.bookings.of(&job.key));
            keeping.hosts = trial.planned;
        }
        made.sort();
        keeping.swaps =
            swaps.iter().filter(|it| made.binary_search(&it.eviction.attempt).is_ok()).collect();
        keeping.is_short |= keeping.swaps.len() < swaps.len();
        keeping
    }

    /// Its own host if that will do. False if the attempt need not stop for it.
    fn find_place<'t>(
        &'t self,
        trial: &mut Trial<'t>,
        job: &Job,
        claim: &Claim<'t>,
    ) -> Result<bool, String> {
        if claim.swap.is_some_and(|it| it.is_last_resort)
            && self.place(&mut trial.clone(), job, claim, false).is_ok()
        {
            return Ok(false);
        }
        let live = claim.attempt.filter(|it| it.is_live());
        live.into_iter().for_each(|it| trial.suppose_replaced(it, true));
        let may_preempt = match claim.swap {
            // The victims that are leaving for it now are promised to instances that wait already.
            Some(_) => trial.hosts_being_cleared().next().is_none(),
            None => claim.attempt.is_some_and(is_swapped),
        };
        let placed = self.place(trial, job, claim, may_preempt);
        live.filter(|_| placed.is_err())
            .into_iter()
            .for_each(|it| trial.suppose_replaced(it, false));
        placed.map(|()| true)
    }

    fn place<'t>(
        &'t self,
        trial: &mut Trial<'t>,
        job: &Job,
        claim: &Claim<'t>,
        may_preempt: bool,
    ) -> Result<(), String> {
        let (state, queue) = (trial.state, &job.spec().scheduling.queue);
        let mut need = trial.need(claim.group).ok_or_else(String::new)?;
        trial.bookings.expect(state, trial.job, claim.group, claim.attempt.map(|it| it.index));
        let own = claim.attempt.and_then(|it| Some((it, state.host(&it.host)?.as_ref())));
        if let Some((attempt, host)) = own
            && claim.swap.map_or_else(
                || may_return(job, attempt, host),
                |it| is_in_place(it.eviction.reason) && takes_back(job, host),
            )
        {
            need.returning.insert(&host.name, 1);
        }
        let mut freed = Load::default();
        trial.planned.values().for_each(|planned| freed.add(&planned.freed, 1));
        let allowance = self.shares.allowance_if(
            state,
            queue,
            &self.barriers.promised_before(job, None),
            &freed,
        );
        let only: Option<&Host> = match own {
            Some((_, host)) if job.spec().is_per_host() => Some(host),
            Some((attempt, _)) if need.group.claims_volumes() => state
                .homes(job, claim.group)
                .of(attempt.index)
                .and_then(|home| state.host(home))
                .map(AsRef::as_ref),
            _ => None,
        };
        if allowance.instances_after(&trial.taken, &need.charge) > 0 {
            let first = only.or(own.map(|(_, host)| host));
            if let Some(host) = first.filter(|host| trial.check(&need, host).is_ok()) {
                trial.place(&mut need, host, Score::default());
                return Ok(());
            }
            if only.is_none()
                && Chooser::new(trial, &need, &self.hosts, &[]).place(trial, &mut need)
            {
                return Ok(());
            }
            let victims = may_preempt
                .then(|| Victims::of(trial, &self.shares, self.hosts.total(), &Load::default()))
                .flatten();
            let mut hosts = self
                .hosts
                .all()
                .filter(|host| only.is_none_or(|only| only.ordinal == host.ordinal));
            // What is free there is kept too, or new work would leave the victims' room too small.
            let cleared =
                victims.and_then(|it| hosts.find(|host| it.on(trial, &need, host).is_some()));
            if let Some(host) = cleared {
                trial.place(&mut need, host, Score::default());
                return Ok(());
            }
        }
        Err(claim
            .swap
            .map_or_else(String::new, |_| why_no_swap(trial, &need, &self.hosts, only, &allowance)))
    }
}

/// The instances that are stopping or have ended, and that get another attempt by themselves.
fn coming_back<'a>(state: &'a State, job: &Job) -> Vec<Claim<'a>> {
    let is_restarting = job.phase == JobPhase::Restarting;
    let lasts = job.spec().kind != JobKind::Batch || job.spec().gang_size() > 0;
    if !(is_restarting || job.phase.is_active()) {
        return Vec::new();
    }
    let attempts: Vec<_> = state.attempts_of_job(job).collect();
    let instances =
        attempts.chunk_by(|one, next| (&one.group, one.index) == (&next.group, next.index));
    let latest = instances
        .filter(|all| is_restarting || all.iter().all(|it| !it.is_staying()))
        .filter_map(<[_]>::last);
    let returns = |it: &Attempt| match it.eviction {
        _ if job.is_surplus(it) => false,
        _ if is_restarting => lasts,
        Some(reason) => {
            is_swapped(it)
                && (lasts || !is_in_place(reason))
                && (it.is_live() || replacement_time(job, it).is_some())
        }
        None => lasts && it.has_failed() && replacement_time(job, it).is_some(),
    };
    latest
        .filter(|it| returns(it))
        .map(|it| Claim { group: &it.group, attempt: Some(*it), swap: None })
        .collect()
}
