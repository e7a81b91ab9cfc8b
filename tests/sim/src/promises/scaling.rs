//! The autoscaler keeps to its bounds and its cool-down, and leaves a rollout alone.

use orch_core::{Actor, Event, Fact, State, Timestamp};

use crate::{Checked, ensure};

pub(super) fn judge(state: &State, now: Timestamp, event: &Event) -> Checked {
    let Some(job) = event.fact.job().and_then(|key| state.job(key)) else { return Ok(()) };
    match &event.fact {
        Fact::JobSubmitted(_) if event.actor == Actor::AUTOSCALER => {
            let is_steady = job.phase.is_active() && !job.is_paced();
            ensure(is_steady, || "it is scaled during a rollout, or while it does not run".into())
        }
        Fact::JobScaled(step) => {
            let group = job.spec().groups.get(&step.group).ok_or("an unknown group is scaled")?;
            let scaling = group.life.scaling.as_ref().ok_or("it is scaled without a policy")?;
            let is_allowed = (scaling.min..=scaling.max).contains(&step.to);
            ensure(is_allowed && step.to == group.count && step.to != step.from, || {
                format!("a step from {} to {} leaves {}", step.from, step.to, group.count)
            })?;
            let last = job.life.scaling.get(&step.group).and_then(|it| it.last.as_ref());
            ensure(last.is_none_or(|it| it.time + scaling.cooldown_ms <= now), || {
                "it is scaled again within its cool-down".into()
            })
        }
        _ => Ok(()),
    }
}
