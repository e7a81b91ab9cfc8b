use std::sync::Arc;

use super::{Applied, job_mut, require};
use crate::{
    JobBlocked, JobKey, JobPhase, JobPhaseChanged, JobStopRequested, JobStopped, JobSubmitted,
    JobUnblocked, State,
    state::{Job, JobVersion, Slot, Tally},
};

impl State {
    pub(super) fn job_submitted(&mut self, fact: &JobSubmitted) -> Applied {
        let job = self.jobs.entry(fact.job.clone()).or_insert_with(|| {
            Arc::new(Job {
                key: fact.job.clone(),
                id: self.next_seq,
                versions: Vec::with_capacity(1),
                phase: JobPhase::Pending,
                phase_seq: self.next_seq,
                phase_time: self.time,
                message: None,
                purge: false,
                blocked: Default::default(),
                offers: Vec::new(),
                load: Default::default(),
                tally: Tally::default(),
                changed_seq: self.next_seq,
                trouble: None,
            })
        });
        let job = Arc::make_mut(job);
        let remembered = || job.versions.iter().find(|version| version.spec_hash == fact.spec_hash);
        let spec = fact.spec.as_ref().or_else(|| Some(&remembered()?.spec));
        let spec = spec.ok_or("its spec was never stored")?.clone();
        job.versions.retain(|version| !fact.forget_versions.contains(&version.number));
        job.versions.push(JobVersion {
            number: fact.version,
            spec_hash: fact.spec_hash,
            spec,
            seq: self.next_seq,
            time: self.time,
        });
        job.purge = false;
        job.trouble = None;
        job.blocked.clear();
        Ok(())
    }

    pub(super) fn job_phase_changed(&mut self, fact: &JobPhaseChanged) -> Applied {
        if fact.afresh {
            self.remove_attempts(&fact.job)?;
        }
        self.enter_phase(&fact.job, fact.phase)?.message = fact.message.clone();
        Ok(())
    }

    pub(super) fn job_stop_requested(&mut self, fact: &JobStopRequested) -> Applied {
        self.enter_phase(&fact.job, JobPhase::Stopping)?.purge = fact.purge;
        Ok(())
    }

    pub(super) fn job_stopped(&mut self, fact: &JobStopped) -> Applied {
        self.enter_phase(&fact.job, JobPhase::Stopped).map(drop)
    }

    pub(super) fn job_blocked(&mut self, fact: &JobBlocked) -> Applied {
        job_mut(&mut self.jobs, &fact.job)?
            .blocked
            .insert(fact.group.clone(), fact.message.clone());
        Ok(())
    }

    pub(super) fn job_unblocked(&mut self, fact: &JobUnblocked) -> Applied {
        job_mut(&mut self.jobs, &fact.job)?.blocked.remove(&fact.group);
        Ok(())
    }

    pub(super) fn remove_job(&mut self, key: &JobKey) -> Applied {
        self.remove_attempts(key)?;
        let job = self.jobs.remove(key);
        require(job.is_some_and(|job| job.offers.is_empty()), "the job has an open offer")
    }

    fn enter_phase(&mut self, key: &JobKey, phase: JobPhase) -> Applied<&mut Job> {
        let job = job_mut(&mut self.jobs, key)?;
        (job.phase, job.phase_seq, job.phase_time) = (phase, self.next_seq, self.time);
        job.message = None;
        if !phase.is_active() {
            job.trouble = None;
            job.blocked.clear();
        }
        Ok(job)
    }

    fn remove_attempts(&mut self, key: &JobKey) -> Applied {
        let job = job_mut(&mut self.jobs, key)?;
        require(job.tally.live() == 0, "the job has attempts that have not ended")?;
        job.tally = Tally::default();
        let slots: Vec<Slot> = self.slots.range(Slot::of_job(job.id)).cloned().collect();
        for slot in slots {
            self.attempts.remove(&slot.3);
            self.slots.remove(&slot);
        }
        Ok(())
    }
}
