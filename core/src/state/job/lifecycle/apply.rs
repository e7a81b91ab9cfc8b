use std::sync::Arc;

use crate::{
    Event, Fact, HostDrainStarted, HostDrained, JobActionDelayed, JobHeld, JobMoveChanged,
    JobPartRestarted, JobPhase, JobReleased, JobRolloutChanged, MoveStage, State,
    state::{
        Attempt, Drain, RolloutRecord, Slot,
        apply::{Applied, host_mut, job_mut, require},
    },
};

impl State {
    pub(crate) fn job_released(&mut self, fact: &JobReleased) -> Applied {
        let job = job_mut(&mut self.jobs, &fact.job)?;
        (job.life.released, job.message) = (true, None);
        Ok(())
    }

    pub(crate) fn job_held(&mut self, fact: &JobHeld) -> Applied {
        job_mut(&mut self.jobs, &fact.job)?.life.released = false;
        Ok(())
    }

    /// A restart that nothing in orch has caused was ordered. If it is of all the job, it begins a run.
    pub(crate) fn track_restart(&mut self, event: &Event) {
        let key = match &event.fact {
            _ if event.cause.is_some() && !event.prompted => return,
            Fact::JobPhaseChanged(it) if it.phase == JobPhase::Restarting => &it.job,
            Fact::JobPartRestarted(it) => match self.jobs.get(&it.job).map(|job| job.spec()) {
                Some(spec) if spec.groups.len() == 1 && it.index.is_none() => &it.job,
                Some(spec) if spec.instances() == 1 => &it.job,
                _ => return,
            },
            _ => return,
        };
        if let Ok(job) = job_mut(&mut self.jobs, key) {
            job.life.run_seq = self.next_seq;
        }
    }

    pub(crate) fn job_part_restarted(&mut self, fact: &JobPartRestarted) -> Applied {
        let covers = |group: &crate::Name, index: Option<u32>| {
            *group == fact.group && fact.index.is_none_or(|own| Some(own) == index)
        };
        let job = job_mut(&mut self.jobs, &fact.job)?;
        job.life.retries = fact.retries;
        job.drop_retired_results(&fact.group, fact.index);
        job.life.delayed = job
            .life
            .delayed
            .clone()
            .into_iter()
            .filter(|((group, index), _)| !covers(group, *index))
            .collect();
        let job = self.jobs[&fact.job].clone();
        let attempts = self
            .attempts_of_job(&job)
            .filter(|attempt| covers(&attempt.group, Some(attempt.index)));
        let ids: Vec<_> = attempts.map(|attempt| attempt.id).collect();
        let restart = |attempt: &mut Attempt| match fact.in_turns && attempt.is_live() {
            true if attempt.is_staying() && !attempt.superseded => {
                attempt.moving.get_or_insert(MoveStage::RestartRequested);
            }
            true => {}
            false => attempt.discarded = true,
        };
        ids.into_iter().try_for_each(|id| self.change_attempt(id, restart))
    }

    pub(crate) fn job_action_delayed(&mut self, fact: &JobActionDelayed) -> Applied {
        let delayed = &mut job_mut(&mut self.jobs, &fact.job)?.life.delayed;
        let key = (fact.group.clone(), fact.index);
        match &fact.delayed {
            Some(action) => delayed.insert(key, action.clone()),
            None => delayed.remove(&key),
        };
        Ok(())
    }

    pub(crate) fn job_rollout_changed(&mut self, fact: &JobRolloutChanged) -> Applied {
        let record =
            RolloutRecord { rollout: fact.rollout.clone(), seq: self.next_seq, time: self.time };
        let job = job_mut(&mut self.jobs, &fact.job)?;
        let version = job.versions.iter_mut().rfind(|it| it.number == fact.rollout.version);
        version.ok_or("its version is not kept")?.rollout = Some(Arc::new(fact.rollout.clone()));
        (job.life.rollout, job.changed_seq) = (Some(Arc::new(record)), self.next_seq);
        Ok(())
    }

    pub(crate) fn job_move_changed(&mut self, fact: &JobMoveChanged) -> Applied {
        let seq = self.next_seq;
        self.change_attempt(fact.attempt, |it| {
            (it.moving, it.preflight) = (fact.stage, fact.preflight);
            it.bookmarks.add(&[seq]);
        })?;
        match self.attempt(fact.attempt).filter(|it| it.superseded && it.moving.is_none()).cloned()
        {
            Some(stays) => self.reinstate(&stays),
            None => Ok(()),
        }
    }

    /// Makes an attempt its instance's latest again, in place of the replacements that have ended.
    fn reinstate(&mut self, stays: &Attempt) -> Applied {
        let job = self.job(&stays.job).ok_or("the attempt has no job")?;
        let attempts = self.attempts_of_instance(job, &stays.group, stays.index);
        let later: Vec<_> = attempts.filter(|it| it.seq > stays.seq).cloned().collect();
        require(later.iter().all(|it| !it.is_live()), "its replacement has not ended")?;
        let job = job_mut(&mut self.jobs, &stays.job)?;
        let mut bookmarks = stays.bookmarks.clone();
        for replacement in later {
            bookmarks.add(&[replacement.bookmarks.all(), &[replacement.updated_seq]].concat());
            job.count(&replacement, false);
            self.slots.remove(&Slot::of(job.id, &replacement));
            self.attempts.remove(&replacement.seq);
        }
        job.trouble.take_if(|it| (&it.group, it.index) == (&stays.group, stays.index));
        self.change_attempt(stays.id, |it| (it.superseded, it.bookmarks) = (false, bookmarks))
    }

    pub(crate) fn host_drain_started(&mut self, fact: &HostDrainStarted) -> Applied {
        let host = host_mut(&mut self.hosts, &fact.host)?;
        (host.cordoned, host.drain) =
            (true, Some(Drain { seq: self.next_seq, deadline: fact.deadline }));
        crate::state::host::apply::restate(host);
        Ok(())
    }

    pub(crate) fn host_drained(&mut self, fact: &HostDrained) -> Applied {
        let host = host_mut(&mut self.hosts, &fact.host)?;
        host.drain = None;
        crate::state::host::apply::restate(host);
        Ok(())
    }
}
