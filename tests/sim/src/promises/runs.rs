//! Each tick is run or skipped once, with none left out, and no template passes its cap.

use std::collections::BTreeMap;

use orch_core::{
    ClockSetBack, Fact, JobKey, JobPhase, State, Timestamp,
    spec::{JobSpec, Overlap},
};

use crate::{Checked, ensure, workload::triggers::TICK};

#[derive(Default)]
pub(super) struct Ticks {
    /// The last of each template, and whether its schedule has been in force ever since.
    last: BTreeMap<JobKey, (Timestamp, bool)>,
}

impl Ticks {
    pub(super) fn judge(&mut self, state: &State, now: Timestamp, fact: &Fact) -> Checked {
        if let Fact::ClockSetBack(ClockSetBack { jumped_at: Some(jumped_at), .. }) = fact {
            // The ticks of the time that never was do not count.
            let ahead = self.last.values_mut().filter(|(last, _)| *last > state.time());
            ahead.for_each(|entry| *entry = (*jumped_at, false));
        }
        let Some(key) = fact.job() else { return Ok(()) };
        match fact {
            Fact::JobRunRequested(run) => run.tick.map_or(Ok(()), |it| self.pass(key, it, it, now)),
            Fact::JobTicksSkipped(skipped) => self.pass(key, skipped.first, skipped.last, now),
            Fact::JobPhaseChanged(changed) if changed.phase == JobPhase::Running => Ok(()),
            Fact::JobSubmitted(_) | Fact::JobPhaseChanged(_) | Fact::JobStopRequested(_) => {
                self.last.entry(key.clone()).and_modify(|(_, unbroken)| *unbroken = false);
                match fact {
                    Fact::JobSubmitted(it) if it.version == 1 => {
                        it.spec.iter().try_for_each(|spec| check_cap(state, spec))
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn pass(&mut self, key: &JobKey, first: Timestamp, last: Timestamp, now: Timestamp) -> Checked {
        let is_due = first.0.is_multiple_of(TICK.0) && first <= last && last <= now;
        ensure(is_due, || format!("{first} is no tick that is due"))?;
        match self.last.insert(key.clone(), (last, true)) {
            Some((earlier, _)) if first <= earlier => Err(format!("the tick {first} is doubled")),
            Some((earlier, true)) if first != earlier + TICK => Err("a tick is lost".into()),
            _ => Ok(()),
        }
    }
}

fn check_cap(state: &State, child: &JobSpec) -> Checked {
    let Some(origin) = &child.origin else { return Ok(()) };
    let key = JobKey { namespace: child.namespace.clone(), name: origin.template.clone() };
    let template = state.job(&key).ok_or("a run has no template")?;
    ensure(template.phase.is_active(), || format!("a template runs while {}", template.phase))?;
    ensure(has_room(state, template.spec()), || format!("{key} passes its cap"))
}

pub(crate) fn has_room(state: &State, template: &JobSpec) -> bool {
    let is_own = |spec: &JobSpec| spec.origin.iter().any(|it| it.template == template.name);
    let live = state.jobs().filter(|job| is_own(job.spec()) && !job.phase.is_finished()).count();
    let is_alone = template.schedule.iter().any(|schedule| schedule.overlap != Overlap::Allow);
    let cap = template.parameters.as_ref().and_then(|it| it.max_concurrent);
    cap.or(is_alone.then_some(1)).is_none_or(|cap| live < cap as usize)
}
