use std::sync::Arc;

use crate::{
    JobBlocked, JobKey, JobPhase, JobPhaseChanged, JobStopRequested, JobStopped, JobSubmitted,
    JobUnblocked, State,
    state::{
        Job, JobVersion, Provider, Slot, Tally,
        apply::{Applied, job_mut, require},
    },
};

impl State {
    pub(crate) fn job_submitted(&mut self, fact: &JobSubmitted) -> Applied {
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
                group_tallies: Vec::new(),
                life: Default::default(),
                changed_seq: self.next_seq,
                trouble: None,
            })
        });
        let job = Arc::make_mut(job);
        let remembered = || job.versions.iter().find(|version| version.spec_hash == fact.spec_hash);
        let spec = fact.spec.as_ref().or_else(|| Some(&remembered()?.spec));
        let spec = spec.ok_or("its spec was never stored")?.clone();
        Provider::all_of(job).for_each(|provider| drop(self.providers.remove(&provider)));
        let item_lists = job.item_lists().collect();
        job.versions.retain(|version| !fact.forget_versions.contains(&version.number));
        job.life.restarts.retain(|group, _| spec.groups.contains_key(group));
        job.life.scaling.retain(|group, _| {
            let scaling = spec.groups.get(group).and_then(|it| it.life.scaling.as_ref());
            scaling.is_some_and(|it| it.is_automatic())
        });
        job.versions.push(JobVersion {
            number: fact.version,
            spec_hash: fact.spec_hash,
            spec,
            seq: self.next_seq,
            time: self.time,
            rollout: None,
        });
        self.providers.extend(Provider::all_of(job));
        self.retired.records.remove(&fact.job);
        if !fact.keeps_results {
            job.life.run_seq = self.next_seq;
        }
        job.life.after.clone_from(&fact.after);
        job.life.scaled.clone_from(&fact.scaled);
        if fact.retired_results.is_some() {
            job.life.retired_results.clone_from(&fact.retired_results);
        }
        job.purge = false;
        job.trouble = None;
        job.blocked.clear();
        job.life.blocked_since.clear();
        if job.phase.is_finished() {
            job.life.released = false;
        }
        if fact.forgives_failures {
            (job.life.resumed_seq, job.life.resumed_time) = (self.next_seq, self.time);
        }
        self.release_item_lists(&fact.job, item_lists);
        Ok(())
    }

    pub(crate) fn job_phase_changed(&mut self, fact: &JobPhaseChanged) -> Applied {
        if fact.afresh {
            self.remove_attempts(&fact.job)?;
        }
        let job = self.enter_phase(&fact.job, fact.phase)?;
        (job.message, job.life.failing) = (fact.message.clone(), fact.failing);
        job.life.retries = fact.retries.unwrap_or(job.life.retries);
        Ok(())
    }

    pub(crate) fn job_stop_requested(&mut self, fact: &JobStopRequested) -> Applied {
        let job = self.enter_phase(&fact.job, JobPhase::Stopping)?;
        (job.purge, job.message, job.life.failing) = (fact.purge, fact.message.clone(), false);
        Ok(())
    }

    pub(crate) fn job_stopped(&mut self, fact: &JobStopped) -> Applied {
        self.enter_phase(&fact.job, JobPhase::Stopped).map(drop)
    }

    pub(crate) fn job_blocked(&mut self, fact: &JobBlocked) -> Applied {
        let job = job_mut(&mut self.jobs, &fact.job)?;
        job.blocked.insert(fact.group.clone(), fact.message.clone());
        job.life.blocked_since.entry(fact.group.clone()).or_insert(self.time);
        Ok(())
    }

    pub(crate) fn job_unblocked(&mut self, fact: &JobUnblocked) -> Applied {
        let job = job_mut(&mut self.jobs, &fact.job)?;
        job.blocked.remove(&fact.group);
        job.life.blocked_since.remove(&fact.group);
        Ok(())
    }

    pub(crate) fn remove_job(&mut self, key: &JobKey) -> Applied {
        self.remove_attempts(key)?;
        let job = self.jobs.remove(key);
        self.release_item_lists(key, job.iter().flat_map(|job| job.item_lists()).collect());
        for provider in job.iter().flat_map(|job| Provider::all_of(job)) {
            self.providers.remove(&provider);
        }
        require(job.is_some_and(|job| job.offers.is_empty()), "the job has an open offer")
    }

    fn enter_phase(&mut self, key: &JobKey, phase: JobPhase) -> Applied<&mut Job> {
        let job = job_mut(&mut self.jobs, key)?;
        if phase.is_active() && !job.phase.is_active() {
            (job.life.resumed_seq, job.life.resumed_time) = (self.next_seq, self.time);
        }
        (job.phase, job.phase_seq, job.phase_time) = (phase, self.next_seq, self.time);
        if !phase.is_active() {
            job.life.delayed.clear();
            job.life.blocked_since.clear();
            job.trouble = None;
            job.blocked.clear();
        }
        Ok(job)
    }

    fn remove_attempts(&mut self, key: &JobKey) -> Applied {
        let job = job_mut(&mut self.jobs, key)?;
        require(job.tally.live() == 0, "the job has attempts that have not ended")?;
        job.tally = Tally::default();
        job.group_tallies.clear();
        job.life.retired_results = None;
        let slots: Vec<Slot> = self.slots.range(Slot::of_job(job.id)).cloned().collect();
        for slot in slots {
            self.attempts.remove(&slot.3);
            self.slots.remove(&slot);
        }
        Ok(())
    }
}
