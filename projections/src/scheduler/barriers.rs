//! What keeps work off hosts beside the state.

use std::collections::BTreeMap;

use orch_core::{
    JobKey, Load, Millis, Name, Seq, Timestamp,
    spec::{GroupSpec, JobKind},
    state::Job,
};

use super::bookings::KeptVolumes;
use super::{
    gpus::mix::Mix,
    policy::Policy,
    reservations::{Reservation, Reservations},
};
use crate::engine::timers::Timers;

/// The time of work that has no limit.
pub(super) const FOR_EVER: Millis = Millis(u64::MAX);

#[derive(Default)]
pub(super) struct Barriers {
    pub now: Timestamp,
    pub policy: Policy,
    /// What GPUs are kept useful for.
    pub mix: Mix,
    /// Hosts that left an offer unanswered, until they are asked again.
    pub backed_off: Timers<Name>,
    /// For jobs that wait for others to leave.
    pub reservations: Reservations,
    /// For a job's own instances that are to come back, or to join their gang.
    pub kept: Reservations,
    pub kept_volumes: BTreeMap<JobKey, KeptVolumes>,
    /// What each queue lacks of its share. No reservation keeps that from it.
    pub credits: BTreeMap<Name, Load>,
    /// Jobs that conflict with others or replace them. While there is none, no host's residents
    /// have to be looked at. Each has the `seq` of its version.
    pub repelling: BTreeMap<JobKey, Seq>,
    /// Waiting jobs that have lost an award to a rival.
    pub outranked: BTreeMap<JobKey, Outranked>,
}

#[derive(Default)]
pub(super) struct Outranked {
    /// It then counts as reclaimed.
    pub by_another_queue: bool,
    /// It had evicted others for that room. It then counts as displaced, which ends a ring of jobs.
    pub after_evictions: bool,
}

impl Barriers {
    /// The longest that work may last in the reservation's room.
    pub(super) fn gap_before(&self, reservation: &Reservation) -> Millis {
        reservation.starts_by.map_or(Millis(0), |start| start.since(self.now))
    }

    /// What a job has to leave to others of its queue's allowance. `lasts` is how long it would hold
    /// its part, if it is new work.
    pub(super) fn promised_before(&self, job: &Job, lasts: Option<Millis>) -> Load {
        let binds = |it: &Reservation| it.binds_up_to >= job.spec().scheduling.priority;
        let is_delayed = |it: &Reservation| lasts.is_some_and(|lasts| lasts > self.gap_before(it));
        let mut load = self
            .reservations
            .in_queue_of(job, |it| binds(it) && (it.after_evictions || is_delayed(it)));
        load.add(&self.kept.in_queue_of(job, binds), 1);
        load
    }
}

/// How long an attempt holds its room from its start, at most.
pub(super) fn lasts(job: &Job, group: &GroupSpec, limit: Option<Millis>) -> Millis {
    let Some(limit) = limit.filter(|_| job.spec().kind == JobKind::Batch) else { return FOR_EVER };
    // Sidecars are stopped after the work, and a pre_stop command has a kill timeout of its own.
    let stop_of = |is_sidecar: bool| {
        let tasks = group.tasks.values().filter(|task| task.role.sidecar == is_sidecar);
        tasks
            .map(|it| it.kill_timeout_ms.0 * if it.pre_stop.is_empty() { 1 } else { 2 })
            .max()
            .unwrap_or(0)
    };
    let has_poststop =
        group.tasks.values().any(|it| it.role.hook == Some(orch_core::spec::Hook::Poststop));
    Millis(
        limit.0
            + stop_of(false)
            + stop_of(true)
            + if has_poststop { group.poststop_timeout().0 } else { 0 },
    )
}
