//! The fold. It copies facts into the state and keeps the indexes in step, and holds no policy:
//! an old log must give the same state under every later release.

mod access;
mod attempts;
mod books;
mod hosts;
mod jobs;
mod offers;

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

type Applied<T = ()> = Result<T, String>;

impl State {
    /// Folds the next event. `time` is that of its record.
    pub fn apply(&mut self, time: Timestamp, event: &Event) -> Result<(), ApplyError> {
        let seq = self.next_seq;
        self.time = time;
        self.apply_fact(&event.fact).map_err(|problem| ApplyError {
            seq,
            kind: event.fact.kind(),
            problem,
        })?;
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
                self.generation = elected.generation;
                Ok(())
            }
            Fact::RequestsForgotten(forgotten) => {
                let kept =
                    self.requests.iter().filter(|(_, request)| request.seq >= forgotten.before);
                self.requests = kept.map(|(key, request)| (*key, *request)).collect();
                Ok(())
            }
            Fact::ServerJoined(joined) => {
                self.servers.insert(joined.server.clone(), joined.understands);
                Ok(())
            }
            Fact::ServerRetired(retired) => {
                require(self.servers.remove(&retired.server).is_some(), "there is no such server")
            }
            Fact::FormatRaised(raised) => {
                require(raised.version > self.format, "the format does not rise")?;
                self.format = raised.version;
                Ok(())
            }
            Fact::TokenCreated(fact) => self.access.token_created(fact, self.time),
            Fact::TokenRevoked(fact) => self.access.token_revoked(fact),
            Fact::HostAdmitted(fact) => self.access.host_admitted(fact, self.time),
            Fact::HostRevoked(fact) => self.access.host_revoked(fact),
            Fact::HostJoined(fact) => {
                self.access.host_joined(&fact.host);
                self.host_joined(fact)
            }
            Fact::HostLost(fact) => self.host_lost(fact),
            Fact::HostObstacleCleared(fact) => self.host_obstacle_cleared(fact),
            Fact::HostCordoned(fact) => self.host_cordoned(fact),
            Fact::HostMarked(fact) => self.host_marked(fact),
            Fact::QueueSet(fact) => {
                self.queues.insert(fact.queue.clone(), fact.spec.clone());
                Ok(())
            }
            Fact::QueueDeleted(fact) => {
                require(self.queues.remove(&fact.queue).is_some(), "there is no such queue")
            }
            Fact::JobSubmitted(fact) => self.job_submitted(fact),
            Fact::JobPhaseChanged(fact) => self.job_phase_changed(fact),
            Fact::JobStopRequested(fact) => self.job_stop_requested(fact),
            Fact::JobStopped(fact) => self.job_stopped(fact),
            Fact::JobRetired(fact) => self.remove_job(&fact.job),
            Fact::JobPurged(fact) if self.jobs.contains_key(&fact.job) => {
                self.remove_job(&fact.job)
            }
            Fact::JobPurged(_already_retired) => Ok(()),
            Fact::JobBlocked(fact) => self.job_blocked(fact),
            Fact::JobUnblocked(fact) => self.job_unblocked(fact),
            Fact::JobOffered(fact) => self.job_offered(fact),
            Fact::JobBid(fact) => self.job_bid(fact),
            Fact::JobDeclined(fact) => self.job_declined(fact),
            Fact::JobOfferClosed(fact) => self.job_offer_closed(fact),
            Fact::JobScheduled(fact) => self.job_scheduled(fact),
            Fact::JobStateUpdated(fact) => self.job_state_updated(fact),
            Fact::JobEvicted(fact) => self.job_evicted(fact),
        }
    }
}

fn require(holds: bool, problem: &str) -> Applied {
    if holds { Ok(()) } else { Err(problem.into()) }
}

// These borrow one map each, so that a fold can change a job and a host at once.

fn job_mut<'a>(jobs: &'a mut imbl::OrdMap<JobKey, Arc<Job>>, key: &JobKey) -> Applied<&'a mut Job> {
    jobs.get_mut(key).map(Arc::make_mut).ok_or_else(|| format!("there is no job {key}"))
}

fn host_mut<'a>(
    hosts: &'a mut imbl::OrdMap<Name, Arc<Host>>,
    name: &Name,
) -> Applied<&'a mut Host> {
    hosts.get_mut(name).map(Arc::make_mut).ok_or_else(|| format!("there is no host {name}"))
}
