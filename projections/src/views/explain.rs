//! Questions about a state, answered by the code that places, without deciding anything.

use std::collections::BTreeSet;

use orch_core::{JobKey, Name, State, Timestamp, state::Job};

use crate::{
    Controller, Projection, Settings, Start, View,
    controllers::{evictions::Evictions, lifecycle::Lifecycle, replacements::Replacements},
    engine::{context::Context, timers::Timers},
    scheduler::{QueueShare, Scheduler, Wait, demand::Demand},
};

pub struct Explainer {
    state: State,
    settings: Settings,
    scheduler: Scheduler,
    /// What these want changes with the hosts.
    system_jobs: BTreeSet<JobKey>,
    /// And what these want, when a back-off ends.
    back_offs: Timers<JobKey>,
}

impl Default for Explainer {
    fn default() -> Self {
        let (state, settings) = (State::default(), Settings::default());
        let scheduler = Scheduler::rebuild(&Start::of(&state, &settings));
        let (system_jobs, back_offs) = Default::default();
        Explainer { state, settings, scheduler, system_jobs, back_offs }
    }
}

impl View for Explainer {
    fn advance(&mut self, state: &State) {
        let old = std::mem::replace(&mut self.state, state.clone());
        let mut stale: BTreeSet<JobKey> =
            state.jobs_changed_since(&old).map(|change| change.either().key.clone()).collect();
        stale.extend(std::iter::from_fn(|| self.back_offs.pop_due(state.time())));
        if state.hosts_changed_since(&old).next().is_some() {
            stale.extend(self.system_jobs.iter().cloned());
        }
        for key in stale {
            let job = state.job(&key).filter(|job| job.phase.is_active());
            let (demand, changes_at) = job.map(|job| self.demand_of(job)).unwrap_or_default();
            self.scheduler.survey_job(state, &demand, &key);
            match changes_at {
                Some(due) => self.back_offs.set(key.clone(), due),
                None => drop(self.back_offs.cancel(&key)),
            }
            match job.is_some_and(|job| job.spec().is_per_host()) {
                true => self.system_jobs.insert(key),
                false => self.system_jobs.remove(&key),
            };
        }
        self.scheduler.survey(state, &old);
    }
}

impl Explainer {
    /// It costs a pass over the state.
    pub fn of(state: &State) -> Self {
        let mut explainer = Explainer::default();
        explainer.advance(state);
        explainer
    }

    pub fn waits(&mut self, job: &JobKey) -> Vec<Wait> {
        let Some(job) = self.state.job(job) else { return Vec::new() };
        let (mut context, mut demand) = (self.context(), Demand::default());
        // A replacement that has no place is logged as blocked.
        let hosts = self.state.presences(job).filter(|_| !job.blocked.is_empty());
        let own = self.state.narrowed_to([&job.key], hosts.map(|(_, host, _)| host));
        let start = Start::of(&own, &self.settings);
        settle::<Lifecycle>(&start, &mut context, &mut demand);
        settle::<Evictions>(&start, &mut context, &mut demand);
        settle::<Replacements>(&start, &mut context, &mut demand);
        self.scheduler.surveyed_waits(&self.state, &demand, job)
    }

    pub fn queue(&self, name: &Name) -> QueueShare {
        self.scheduler.queue_share(name)
    }

    /// With the time at which it changes by itself.
    fn demand_of(&self, job: &Job) -> (Demand, Option<Timestamp>) {
        let (mut context, mut demand) = (self.context(), Demand::default());
        let own = self.state.narrowed_to([&job.key], []);
        let start = Start::of(&own, &self.settings);
        let changes_at = settle::<Lifecycle>(&start, &mut context, &mut demand);
        (demand, changes_at)
    }

    fn context(&self) -> Context {
        Context::new(self.state.clone(), self.state.time())
    }
}

/// Runs a controller until it rests, and gives its next wake-up.
fn settle<C: Controller>(
    start: &Start,
    context: &mut Context,
    demand: &mut Demand,
) -> Option<Timestamp> {
    let mut controller = C::rebuild(start);
    while controller.step(context, demand) {
        context.seal();
    }
    controller.next_wake(context)
}
