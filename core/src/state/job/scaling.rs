//! Where each group stands with its autoscaling.

use serde::{Deserialize, Serialize};

use crate::{
    JobScaled, JobScalingHeld, Name, ScalingHold, Seq, State, Timestamp,
    spec::Scaling,
    state::{
        Job,
        apply::{Applied, job_mut},
    },
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScalingRecord {
    pub last: Option<ScaledAt>,
    pub hold: Option<(ScalingHold, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScaledAt {
    pub seq: Seq,
    pub time: Timestamp,
    pub step: JobScaled,
}

impl Job {
    /// The groups whose count follows their load now. None does during a rollout, whose canaries
    /// and pace rest on the count, or after one has failed.
    pub fn autoscaled(&self) -> impl Iterator<Item = (&Name, &Scaling)> {
        let is_steady = self.phase.is_active() && !self.is_paced();
        let groups = self.spec().groups.iter().filter(move |_| is_steady);
        let policies = groups.filter_map(|(name, it)| Some((name, it.life.scaling.as_deref()?)));
        policies.filter(|(_, scaling)| scaling.is_automatic())
    }
}

impl State {
    pub(crate) fn job_scaled(&mut self, fact: &JobScaled) -> Applied {
        let life = &mut job_mut(&mut self.jobs, &fact.job)?.life;
        let last = Some(ScaledAt { seq: self.next_seq, time: self.time, step: fact.clone() });
        life.scaling.insert(fact.group.clone(), ScalingRecord { last, hold: None });
        life.bookmarks.add(&[self.next_seq]);
        Ok(())
    }

    pub(crate) fn job_scaling_held(&mut self, fact: &JobScalingHeld) -> Applied {
        let life = &mut job_mut(&mut self.jobs, &fact.job)?.life;
        let record = life.scaling.entry(fact.group.clone()).or_default();
        record.hold = fact.reason.map(|reason| (reason, fact.message.clone()));
        Ok(())
    }
}
