//! Questions about a state, answered by the code that places, without deciding anything.

use orch_core::{JobKey, Name, State};

use crate::{
    Controller, Projection, Settings, Start,
    controllers::{evictions::Evictions, lifecycle::Lifecycle, replacements::Replacements},
    engine::context::Context,
    scheduler::{QueueShare, Scheduler, Wait, demand::Demand},
};

/// Taking one costs a pass over the state.
pub struct Explainer {
    state: State,
    demand: Demand,
    scheduler: Scheduler,
}

impl Explainer {
    pub fn of(state: &State) -> Self {
        let (mut context, mut demand) =
            (Context::new(state.clone(), state.time()), Demand::default());
        let settings = Settings::default();
        let start = Start::of(state, &settings);
        let mut controllers: [&mut dyn Controller; 3] = [
            &mut Lifecycle::rebuild(&start),
            &mut Evictions::rebuild(&start),
            &mut Replacements::rebuild(&start),
        ];
        for controller in &mut controllers {
            while controller.step(&mut context, &mut demand) {
                context.seal();
            }
        }
        let mut scheduler = Scheduler::rebuild(&start);
        scheduler.survey(state, &demand);
        Explainer { state: state.clone(), demand, scheduler }
    }

    pub fn waits(&mut self, job: &JobKey) -> Vec<Wait> {
        self.state
            .job(job)
            .map_or_else(Vec::new, |job| self.scheduler.waits(&self.state, &self.demand, job))
    }

    pub fn queue(&self, name: &Name) -> QueueShare {
        self.scheduler.queue_share(name)
    }
}
