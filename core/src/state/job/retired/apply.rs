use crate::{
    JobKey, JobRemembered, JobRetired, JobsForgotten, State,
    state::apply::{Applied, require},
};

impl State {
    pub(crate) fn job_retired(&mut self, fact: &JobRetired) -> Applied {
        self.retired.records.extend(fact.record.clone().map(|it| (fact.job.clone(), it)));
        self.remove_job(&fact.job)
    }

    pub(crate) fn job_remembered(&mut self, fact: &JobRemembered) -> Applied {
        self.retired.records.insert(fact.job.clone(), fact.record.clone());
        require(!self.jobs.contains_key(&fact.job), "the job has not retired")
    }

    pub(crate) fn jobs_forgotten(&mut self, fact: &JobsForgotten) -> Applied {
        let records = std::mem::take(&mut self.retired.records).into_iter();
        self.retired.records = records.filter(|(_, it)| it.phase_seq >= fact.before).collect();
        self.retired.forgotten_before = self.retired.forgotten_before.max(fact.before);
        Ok(())
    }

    pub(crate) fn purge_record(&mut self, job: &JobKey) {
        self.retired.records.remove(job);
        self.retired.last_purge = self.next_seq;
    }
}
