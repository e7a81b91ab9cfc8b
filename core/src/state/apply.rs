//! The fold. It copies facts into the state and keeps the indexes in step, and holds no policy:
//! an old log must give the same state under every later release.

use std::sync::Arc;

use crate::{
    Event, Fact, JobKey, Name, Seq, State, Timestamp,
    state::{Host, Job, RememberedRequest},
};

/// An event that contradicts those before it. The state is not to be used afterwards.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("event {seq} ({kind}) does not follow from the events before it: {problem}")]
pub struct ApplyError {
    pub seq: Seq,
    pub kind: &'static str,
    pub problem: String,
}

pub(crate) type Applied<T = ()> = Result<T, String>;

impl State {
    /// Folds the next event. `time` is that of its record.
    pub fn apply(&mut self, time: Timestamp, event: &Event) -> Result<(), ApplyError> {
        let seq = self.next_seq;
        self.time = time;
        self.show_to_watches(&event.fact);
        let used = self.use_of(&event.fact);
        self.apply_fact(&event.fact).map_err(|problem| ApplyError {
            seq,
            kind: event.fact.kind(),
            problem,
        })?;
        self.track_use(used, &event.fact);
        self.track_runs(&event.fact);
        self.track_disks(&event.fact);
        self.track_restart(event);
        self.track_turning_point(event);
        if let Some(stamp) = event.request {
            self.requests
                .insert(stamp.key, RememberedRequest { seq, fingerprint: stamp.fingerprint });
        }
        self.next_seq += 1;
        Ok(())
    }

    fn apply_fact(&mut self, fact: &Fact) -> Applied {
        match fact {
            Fact::LeaderElected(elected) => {
                require(elected.epoch > self.epoch, "the epoch does not rise")?;
                self.epoch = elected.epoch;
                self.leader = Some(elected.server.clone());
                self.enter_generation(elected.generation);
                Ok(())
            }
            Fact::RequestsForgotten(forgotten) => {
                let kept =
                    self.requests.iter().filter(|(_, request)| request.seq >= forgotten.before);
                self.requests = kept.map(|(key, request)| (*key, *request)).collect();
                self.forget_adopted_that_have_left();
                Ok(())
            }
            Fact::ServerJoined(joined) => {
                self.servers.insert(joined.server.clone(), joined.understands);
                self.access.note_exchange_key(&joined.server, joined.exchange_key);
                Ok(())
            }
            Fact::KeyRotated(rotated) => {
                self.access.last_rotation = Some(Arc::new(rotated.clone()));
                Ok(())
            }
            Fact::ServerRetired(retired) => {
                self.access.note_exchange_key(&retired.server, None);
                require(self.servers.remove(&retired.server).is_some(), "there is no such server")
            }
            Fact::ServerAdmitted(admitted) => {
                self.members.insert(admitted.member.name.clone(), admitted.member.clone());
                Ok(())
            }
            Fact::ServerRemoved(removed) => {
                self.access.note_exchange_key(&removed.server, None);
                self.access.note_exchange_key(&removed.server, None);
                let was_known = self.servers.remove(&removed.server).is_some();
                let was_member = self.members.remove(&removed.server).is_some();
                require(was_known || was_member, "there is no such server")
            }
            Fact::FormatRaised(raised) => {
                require(raised.version > self.format, "the format does not rise")?;
                self.format = raised.version;
                Ok(())
            }
            Fact::ClockSetBack(fact) => self.clock_set_back(fact),
            Fact::TokenExpired(fact) => self.access.token_expired(&fact.token),
            Fact::TokenCreated(fact) => self.access.token_created(fact, self.time),
            Fact::TokenRevoked(fact) => self.access.token_revoked(fact),
            Fact::HostAdmitted(fact) => self.access.host_admitted(fact, self.time),
            Fact::HostRevoked(fact) => self.access.host_revoked(fact),
            Fact::HostJoined(fact) => {
                self.access.host_joined(&fact.host);
                self.host_joined(fact)
            }
            Fact::HostRecalled(fact) => self.host_recalled(&fact.host),
            Fact::HostLost(fact) => self.host_lost(fact),
            Fact::HostRemoved(fact) => self.host_removed(fact),
            Fact::HostObstacleCleared(fact) => self.host_obstacle_cleared(fact),
            Fact::HostCordoned(fact) => self.host_cordoned(fact),
            Fact::HostMarked(fact) => self.host_marked(fact),
            Fact::SecretSet(fact) => {
                self.secret_set(fact);
                Ok(())
            }
            Fact::SecretDeleted(fact) => {
                let key = (fact.namespace.clone(), fact.secret.clone());
                require(self.secrets.remove(&key).is_some(), "there is no such secret")
            }
            Fact::VolumeCreated(_)
            | Fact::VolumeWithdrawn(_)
            | Fact::VolumeFound(_)
            | Fact::VolumeRenamed(_)
            | Fact::VolumeMissed(_)
            | Fact::VolumeDeleteRequested(_)
            | Fact::VolumeDeleted(_) => self.apply_to_volumes(fact),
            Fact::VolumeSet(_)
            | Fact::VolumeStatusChanged(_)
            | Fact::VolumeUseChanged(_)
            | Fact::VolumeRemoved(_) => self.apply_to_named_volumes(fact),
            Fact::QueueSet(fact) => {
                self.queues.insert(fact.queue.clone(), fact.spec.clone());
                Ok(())
            }
            Fact::NamespaceSet(fact) => {
                match *fact.grants == *crate::NamespaceGrants::NONE {
                    true => self.namespaces.remove(&fact.namespace),
                    false => self.namespaces.insert(fact.namespace.clone(), fact.grants.clone()),
                };
                Ok(())
            }
            Fact::QueueDeleted(fact) => {
                require(self.queues.remove(&fact.queue).is_some(), "there is no such queue")
            }
            Fact::JobItemsStored(fact) => self.job_items_stored(fact),
            Fact::JobSubmitted(fact) => self.job_submitted(fact),
            Fact::JobPhaseChanged(fact) => self.job_phase_changed(fact),
            Fact::JobReleased(fact) => self.job_released(fact),
            Fact::JobHeld(fact) => self.job_held(fact),
            Fact::JobPartRestarted(fact) => self.job_part_restarted(fact),
            Fact::JobActionDelayed(fact) => self.job_action_delayed(fact),
            Fact::JobRolloutChanged(fact) => self.job_rollout_changed(fact),
            Fact::JobMoveChanged(fact) => self.job_move_changed(fact),
            Fact::HostDrainStarted(fact) => self.host_drain_started(fact),
            Fact::HostDrained(fact) => self.host_drained(fact),
            Fact::JobScaled(fact) => self.job_scaled(fact),
            Fact::JobScalingHeld(fact) => self.job_scaling_held(fact),
            Fact::JobStopRequested(fact) => self.job_stop_requested(fact),
            Fact::JobStopped(fact) => self.job_stopped(fact),
            Fact::JobRetired(fact) => self.job_retired(fact),
            Fact::JobRemembered(fact) => self.job_remembered(fact),
            Fact::JobsForgotten(fact) => self.jobs_forgotten(fact),
            Fact::JobPurged(fact) => {
                self.purge_record(&fact.job);
                // Only format 2 lists volumes, so a purge in format 1 always takes the claim.
                if !self.volumes.of_jobs.contains_key(&fact.job) {
                    self.claims.remove(&fact.job);
                }
                let is_retired = !self.jobs.contains_key(&fact.job);
                if is_retired { Ok(()) } else { self.remove_job(&fact.job) }
            }
            Fact::JobBlocked(fact) => self.job_blocked(fact),
            Fact::JobUnblocked(fact) => self.job_unblocked(fact),
            Fact::JobOffered(fact) => self.job_offered(fact),
            Fact::JobBid(fact) => self.job_bid(fact),
            Fact::JobDeclined(fact) => self.job_declined(fact),
            Fact::JobOfferClosed(fact) => self.job_offer_closed(fact),
            Fact::JobScheduled(fact) => self.job_scheduled(fact),
            Fact::JobStateUpdated(fact) => self.job_state_updated(fact),
            Fact::JobEvicted(fact) => self.job_evicted(fact),
            Fact::JobRunRequested(fact) => self.job_run_requested(fact),
            Fact::JobRunDropped(fact) => self.job_run_dropped(fact),
            Fact::JobTicksSkipped(fact) => self.job_ticks_skipped(fact),
            Fact::WatchAdded(fact) => self.watches.added(fact, self.next_seq, self.time),
            Fact::WatchDone(fact) => self.watches.done(fact.id),
            Fact::WatchExpired(fact) => self.watches.expired(fact.id, self.next_seq),
            Fact::WatchRemoved(fact) => self.watches.removed(fact.id),
            Fact::WatchHandled(fact) => self.watches.handled(fact),
            Fact::InventoryConfigured(_)
            | Fact::InventoryEnabled(_)
            | Fact::InventoryUnread(_)
            | Fact::InventoryHeld(_)
            | Fact::InventoryAccepted(_)
            | Fact::MachinesChanged(_)
            | Fact::MembershipChanged(_)
            | Fact::MembershipChecked(_)
            | Fact::MemberProvisioned(_)
            | Fact::HostEnrolled(_) => self.inventory.apply(fact, self.next_seq, self.time),
        }
    }
}

pub(crate) fn require(holds: bool, problem: &str) -> Applied {
    if holds { Ok(()) } else { Err(problem.into()) }
}

// These borrow one map each, so that a fold can change a job and a host at once.

pub(crate) fn job_mut<'a>(
    jobs: &'a mut imbl::OrdMap<JobKey, Arc<Job>>,
    key: &JobKey,
) -> Applied<&'a mut Job> {
    jobs.get_mut(key).map(Arc::make_mut).ok_or_else(|| format!("there is no job {key}"))
}

pub(crate) fn host_mut<'a>(
    hosts: &'a mut imbl::OrdMap<Name, Arc<Host>>,
    name: &Name,
) -> Applied<&'a mut Host> {
    hosts.get_mut(name).map(Arc::make_mut).ok_or_else(|| format!("there is no host {name}"))
}
