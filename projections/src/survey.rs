//! Questions about a state, answered by the code that places, without deciding anything.

use orch_core::{JobKey, Name, State};

use crate::{
    Settings,
    demand::Demand,
    draft::Draft,
    lifecycle::Lifecycle,
    scheduler::{QueueShare, Scheduler, Wait},
};

/// Taking one costs a pass over the state.
pub struct Survey {
    state: State,
    demand: Demand,
    scheduler: Scheduler,
}

impl Survey {
    pub fn of(state: &State) -> Self {
        let (mut draft, mut demand) = (Draft::new(state.clone(), state.time()), Demand::default());
        let mut lifecycle = Lifecycle::new(state);
        while lifecycle.step(&mut draft, &mut demand) {
            draft.seal();
        }
        let mut scheduler = Scheduler::new(state, &Settings::default());
        scheduler.survey(state, &demand);
        Survey { state: state.clone(), demand, scheduler }
    }

    pub fn waits(&mut self, job: &JobKey) -> Vec<Wait> {
        let waiting = self.state.job(job).zip(self.demand.of(job));
        waiting
            .map_or_else(Vec::new, |(job, wanted)| self.scheduler.waits(&self.state, job, wanted))
    }

    pub fn queue(&self, name: &Name) -> QueueShare {
        self.scheduler.queue_share(name)
    }
}
