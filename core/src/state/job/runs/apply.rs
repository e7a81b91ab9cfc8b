use std::sync::Arc;

use crate::{
    Fact, JobKey, JobPhase, JobRunDropped, JobRunRequested, JobTicksSkipped, State,
    state::{
        Runs, Template,
        apply::{Applied, require},
    },
};

impl State {
    pub(crate) fn job_run_requested(&mut self, fact: &JobRunRequested) -> Applied {
        let template = self.runs.template_mut(&fact.job)?;
        if let Some(tick) = fact.tick {
            require(tick > template.ticked_until, "the tick has been dealt with")?;
            template.ticked_until = tick;
        }
        template.waiting.insert(self.next_seq, Arc::new(fact.clone()));
        Ok(())
    }

    pub(crate) fn job_run_dropped(&mut self, fact: &JobRunDropped) -> Applied {
        let waiting = &mut self.runs.template_mut(&fact.job)?.waiting;
        require(waiting.remove(&fact.request).is_some(), "no such run waits")?;
        self.track_template(&fact.job);
        Ok(())
    }

    pub(crate) fn job_ticks_skipped(&mut self, fact: &JobTicksSkipped) -> Applied {
        let template = self.runs.template_mut(&fact.job)?;
        require(fact.first > template.ticked_until, "the tick has been dealt with")?;
        template.ticked_until = fact.last;
        Ok(())
    }

    /// Follows a fact that has been applied, if it may have changed a job's spec or phase.
    pub(crate) fn track_runs(&mut self, fact: &Fact) {
        use Fact::*;
        if let JobSubmitted(_) | JobPhaseChanged(_) | JobStopRequested(_) | JobStopped(_)
        | JobRetired(_) | JobPurged(_) = fact
            && let Some(key) = fact.job()
        {
            self.track_child(key);
            self.track_template(key);
        }
    }

    fn track_child(&mut self, key: &JobKey) {
        let sibling = |name| JobKey { namespace: key.namespace.clone(), name };
        if let Some((name, id)) = self.runs.children.get(key).cloned() {
            let parent = sibling(name);
            self.runs.children.remove(key);
            if let Ok(template) = self.runs.template_mut(&parent) {
                template.live.remove(&(id, key.name.clone()));
                template.finished.remove(&(id, key.name.clone()));
            }
            self.track_template(&parent);
        }
        let Some(job) = self.jobs.get(key) else { return };
        let Some(origin) = &job.spec().origin else { return };
        self.runs.children.insert(key.clone(), (origin.template.clone(), job.id));
        let template = self.runs.templates.entry(sibling(origin.template.clone())).or_default();
        let template = Arc::make_mut(template);
        template.waiting.remove(&origin.request);
        let success = (job.phase == JobPhase::Completed).then_some(job.phase_time);
        template.last_success = template.last_success.max(success);
        let list =
            if job.phase.is_finished() { &mut template.finished } else { &mut template.live };
        list.insert((job.id, key.name.clone()));
    }

    fn track_template(&mut self, key: &JobKey) {
        let job = self.jobs.get(key);
        let is_template = job.is_some_and(|job| job.spec().is_template());
        if !is_template && !self.runs.templates.contains_key(key) {
            return;
        }
        let template = Arc::make_mut(self.runs.templates.entry(key.clone()).or_default());
        let active = job.filter(|job| job.phase.is_active());
        let schedule = active.and_then(|job| job.spec().own_schedule()).filter(|it| !it.disabled);
        if template.schedule.as_deref() != schedule {
            template.schedule = schedule.cloned().map(Box::new);
            template.scheduled_since = schedule.map(|_| self.time);
            template.ticked_until = template.ticked_until.max(self.time);
        }
        if job.is_none() {
            template.waiting.clear();
        }
        let Template { waiting, live, finished, .. } = template;
        if !is_template && waiting.is_empty() && live.is_empty() && finished.is_empty() {
            self.runs.templates.remove(key);
        }
    }
}

impl Runs {
    fn template_mut(&mut self, key: &JobKey) -> Applied<&mut Template> {
        self.templates
            .get_mut(key)
            .map(Arc::make_mut)
            .ok_or_else(|| format!("{key} is no template"))
    }
}
