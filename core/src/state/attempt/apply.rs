use std::sync::Arc;

use imbl::OrdMap;

use crate::{
    AttemptId, AttemptStatus, EvictionReason, InstanceState, JobEvicted, JobScheduled,
    JobStateUpdated, Seq, State,
    state::{
        Attempt, Job, Slot, Trouble,
        apply::{Applied, host_mut, job_mut, require},
        index::reservations::{Change, Entry},
    },
};

impl State {
    pub(crate) fn job_scheduled(&mut self, fact: &JobScheduled) -> Applied {
        if fact.attempt.generation == self.generation {
            require(fact.attempt.seq == self.next_seq, "the attempt's ID is not its seq")?;
        } else {
            require(self.adopted.insert(fact.attempt, self.next_seq).is_none(), "it is known")?;
        }
        self.note_claim(fact);
        let job = job_mut(&mut self.jobs, &fact.job)?;
        let spec = &job.version(fact.version).ok_or("the job has no such version")?.spec;
        let mut attempt = Attempt {
            id: fact.attempt,
            seq: self.next_seq,
            job: fact.job.clone(),
            version: fact.version,
            group: fact.group.clone(),
            index: fact.index,
            host: fact.host.clone(),
            resources: spec.groups.get(&fact.group).ok_or("the job has no such group")?.resources(),
            ports: fact.ports.clone(),
            devices: fact.devices.clone(),
            address: fact.address,
            failures: fact.failures,
            eviction: None,
            superseded: false,
            discarded: false,
            moving: None,
            preflight: None,
            placed_time: self.time,
            health_time: self.time,
            renewal_seq: None,
            revision: 0,
            status: AttemptStatus::default(),
            updated_seq: self.next_seq,
            updated_time: self.time,
            bookmarks: Default::default(),
        };
        let slot = Slot::of(job.id, &attempt);
        let same_instance =
            |other: &&Slot| (other.0, &other.1, other.2) == (slot.0, &slot.1, slot.2);
        if let Some(previous) = self.slots.get_prev(&slot).filter(same_instance).cloned() {
            let earlier = &self.attempts[&previous.3];
            attempt.bookmarks = earlier.bookmarks.clone();
            job.count_restarts(&fact.group, earlier.has_failed().into());
            if earlier.is_live() {
                let id = earlier.id;
                attempt_mut(&mut self.attempts, previous.3, id)?.superseded = true;
            } else {
                job.count(earlier, false);
                self.attempts.remove(&previous.3);
                self.slots.remove(&previous);
            }
        }
        self.overlays.track(job, &attempt)?;
        job.count(&attempt, true);
        job.drop_retired_results(&fact.group, Some(fact.index));
        job.changed_seq = self.next_seq;
        let host = host_mut(&mut self.hosts, &fact.host)?;
        let entry = Entry {
            job,
            version: fact.version,
            group: &fact.group,
            host,
            census: &mut self.census,
        };
        entry.book_attempt(Change::Add, &attempt)?;
        self.slots.insert(slot);
        self.attempts.insert(self.next_seq, Arc::new(attempt));
        Ok(())
    }

    pub(crate) fn job_state_updated(&mut self, fact: &JobStateUpdated) -> Applied {
        let seq = self.placed_at(fact.attempt);
        let attempt = attempt_mut(&mut self.attempts, seq, fact.attempt)?;
        let job = job_mut(&mut self.jobs, &attempt.job)?;
        let was_live = attempt.is_live();
        job.count(attempt, false);
        let health = |attempt: &Attempt| attempt.is_healthy().then(|| attempt.restarts());
        let (before, restarts) = (health(attempt), attempt.restarts());
        if attempt.status.renewal != fact.status.renewal {
            attempt.renewal_seq = fact.status.renewal.map(|_| self.next_seq);
        }
        if fact.status.state.has_ended() {
            bookmark_crash(attempt);
        }
        attempt.revision = fact.revision;
        attempt.status = fact.status.clone();
        if health(attempt) != before {
            attempt.health_time = self.time;
        }
        (attempt.updated_seq, attempt.updated_time) = (self.next_seq, self.time);
        let restarted = attempt.restarts().saturating_sub(restarts);
        job.count_restarts(&attempt.group, restarted);
        if restarted > 0 || attempt.has_failed() || attempt.status.state == InstanceState::Lost {
            attempt.bookmarks.add(&[self.next_seq]);
        }
        if was_live != attempt.is_live() {
            self.overlays.track(job, attempt)?;
            let host = host_mut(&mut self.hosts, &attempt.host)?;
            host.obstacles.extend(fact.status.obstacle.clone());
            // An attempt comes back to life when a lost host returns with it still running.
            let change = if was_live { Change::Remove } else { Change::Add };
            let entry = Entry {
                job,
                version: attempt.version,
                group: &attempt.group,
                host,
                census: &mut self.census,
            };
            entry.book_attempt(change, attempt)?;
        }
        job.changed_seq = self.next_seq;
        if attempt.superseded && !attempt.is_live() {
            self.slots.remove(&Slot::of(job.id, attempt));
            self.attempts.remove(&seq);
        } else {
            job.count(attempt, true);
            track_trouble(job, attempt);
        }
        Ok(())
    }

    pub(crate) fn job_evicted(&mut self, fact: &JobEvicted) -> Applied {
        let seq = self.next_seq;
        self.change_attempt(fact.attempt, |attempt| {
            bookmark_crash(attempt);
            attempt.eviction = Some(fact.reason);
            // The job's own story tells why it ends.
            if fact.reason != EvictionReason::JobEnding {
                attempt.bookmarks.add(&[seq]);
            }
        })
    }

    /// For a change that leaves it as live as it was.
    pub(crate) fn change_attempt(
        &mut self,
        id: AttemptId,
        change: impl FnOnce(&mut Attempt),
    ) -> Applied {
        let seq = self.placed_at(id);
        let attempt = attempt_mut(&mut self.attempts, seq, id)?;
        let job = job_mut(&mut self.jobs, &attempt.job)?;
        job.count(attempt, false);
        change(attempt);
        (attempt.updated_seq, attempt.updated_time) = (self.next_seq, self.time);
        job.count(attempt, true);
        job.changed_seq = self.next_seq;
        Ok(())
    }
}

/// A crash is told with the restart that follows it, and this one will have none.
fn bookmark_crash(attempt: &mut Attempt) {
    if attempt.is_staying() && attempt.status.is_backing_off() {
        attempt.bookmarks.add(&[attempt.updated_seq]);
    }
}

fn track_trouble(job: &mut Job, attempt: &Attempt) {
    let Attempt { group, index, status, .. } = attempt;
    if let Some(message) = status.message.clone() {
        if job.phase.is_active() && attempt.eviction.is_none() {
            job.trouble = Some(Arc::new(Trouble { group: group.clone(), index: *index, message }));
        }
    } else if let Some(trouble) = &job.trouble {
        let (running, succeeded) = (InstanceState::Running, InstanceState::Succeeded);
        let well = u64::from(job.tally.of(running) + job.tally.of(succeeded));
        let all_run = job.tally.live() == job.tally.of(running) && well >= job.spec().instances();
        let is_its_own = (&trouble.group, trouble.index) == (group, *index);
        if all_run || (is_its_own && status.state == succeeded) {
            job.trouble = None;
        }
    }
}

fn attempt_mut(
    attempts: &mut OrdMap<Seq, Arc<Attempt>>,
    seq: Seq,
    id: AttemptId,
) -> Applied<&mut Attempt> {
    let attempt = attempts.get_mut(&seq).filter(|attempt| attempt.id == id);
    attempt.map(Arc::make_mut).ok_or_else(|| format!("there is no attempt {id}"))
}
