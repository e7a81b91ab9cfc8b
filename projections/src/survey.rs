//! Questions about a state, answered by the code that places, without deciding anything.

use orch_core::{JobKey, Load, Name, State};

use crate::{Settings, demand::Demand, draft::Draft, lifecycle::Lifecycle, scheduler::Scheduler};

/// Instances of one group that are neither placed nor on offer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub group: Name,
    pub instances: u32,
    /// What one of them needs.
    pub each: Load,
    /// None if the state has a place for one. It is then about to be offered, or is held back by
    /// what only the leader knows: a reservation, or a host that does not answer.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueShare {
    pub used: Load,
    pub waiting: Load,
    pub deserved: Load,
}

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
