//! Lets a group's count follow its load.
//!
//! Measurements reach it as signals and never enter the log, so a steady load appends nothing. It
//! acts only on a fresh one, with the same order that `orch job scale` gives. All that its brakes
//! rest on is in the state, so a new leader keeps a cool-down.

mod wanted;

use std::collections::BTreeMap;

use orch_core::{
    Actor, Command, Fact, JobKey, JobOrder, JobScaled, JobScalingHeld, LoadReport, Millis, Name,
    ScalingHold, Timestamp,
    spec::Scaling,
    state::{Job, ScaledAt},
};

use self::wanted::{Wanted, wanted};
use crate::{Context, Controller, Demand, Observed, Projection, Signal, Start, bounded};

/// A hold, and its end, are logged once this many reports in a row have shown them.
const REPORTS_TO_LOG: u32 = 3;
/// The wait for a step down doubles up to this, unless the cool-down itself is longer.
const LONGEST_BACK_OFF: Millis = Millis::seconds(24 * 3600);

type Hold = (ScalingHold, String);

#[derive(Default)]
pub(crate) struct Autoscaler {
    /// The latest of each group, until it has been acted on.
    reports: BTreeMap<(JobKey, Name), LoadReport>,
    /// What the last reports of a group have shown, if the log says otherwise, and how many.
    unlogged: BTreeMap<JobKey, BTreeMap<Name, (Option<ScalingHold>, u32)>>,
}

impl Projection for Autoscaler {
    fn rebuild(_: &Start) -> Self {
        Autoscaler::default()
    }

    fn observe(&mut self, &Observed { fact, .. }: &Observed) {
        if let Fact::JobSubmitted(_) | Fact::JobPurged(_) | Fact::JobRetired(_) = fact {
            fact.job().and_then(|job| self.unlogged.remove(job));
        }
    }
}

impl Controller for Autoscaler {
    fn name() -> &'static str {
        "autoscaler"
    }

    fn hear(&mut self, signal: Signal, _: &Context) {
        if let Signal::Load(load) = signal {
            self.reports.insert((load.job.clone(), load.group.clone()), load.clone());
        }
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        let Some((_, load)) = self.reports.pop_first() else { return false };
        let job = context.state().job(&load.job).cloned();
        let Some(job) = job.filter(|job| job.current().number == load.version) else { return true };
        let Some((_, scaling)) = job.autoscaled().find(|(name, _)| **name == load.group) else {
            return true;
        };
        let hold = follow(context, &job, scaling, &load).err();
        self.note(context, load, hold);
        true
    }
}

impl Autoscaler {
    fn note(&mut self, context: &mut Context, load: LoadReport, hold: Option<Hold>) {
        let LoadReport { job, group, .. } = load;
        let record = context.state().job(&job).and_then(|it| it.life.scaling.get(&group));
        let logged = record.and_then(|it| it.hold.as_ref()).map(|(reason, _)| *reason);
        let (reason, message) = hold.unzip();
        let streaks = self.unlogged.entry(job.clone()).or_default();
        let before = streaks.remove(&group).filter(|(shown, _)| *shown == reason);
        let in_a_row = before.map_or(0, |(_, times)| times) + 1;
        if reason != logged && in_a_row < REPORTS_TO_LOG {
            streaks.insert(group, (reason, in_a_row));
        } else if reason != logged {
            let message = bounded(message.unwrap_or_default());
            context.emit(&Actor::AUTOSCALER, None, JobScalingHeld { job, group, reason, message });
        }
    }
}

/// Takes a step if one is wanted and due.
fn follow(
    context: &mut Context,
    job: &Job,
    scaling: &Scaling,
    load: &LoadReport,
) -> Result<(), Hold> {
    let (group, from) = (&load.group, job.spec().groups[&load.group].count);
    let Wanted { count: to, why } =
        wanted(scaling, from, load).map_err(|why| (ScalingHold::Unmeasured, why))?;
    let Pace { up_from, down_from, undone } = Pace::of(job, group, scaling);
    if to == from || context.now() < if to > from { up_from } else { down_from } {
        return Ok(());
    }
    check_ready(job, load, from, to).map_err(|why| (ScalingHold::Unready, why))?;
    let refused = |why| (ScalingHold::Refused, format!("a count of {to} was refused: {why}"));
    if to > from {
        context.state().check_standing_grants(job.spec()).map_err(refused)?;
    }
    let order = JobOrder::Scale { group: Some(group.clone()), count: to };
    let command = Command::OrderJob { job: job.key.clone(), order, unprivileged: false };
    let submitted = context.command(Actor::AUTOSCALER, command).map_err(refused)?.seq;
    let undone = undone_after(job, group, scaling, (context.now(), to > from), undone);
    let (job, group, message) = (job.key.clone(), group.clone(), bounded(why));
    let step = JobScaled { job, group, from, to, message, undone };
    context.emit(&Actor::AUTOSCALER, submitted, step);
    Ok(())
}

/// No more are asked for while some have no place. Fewer are asked for only if that takes no
/// healthy instance's place with it, or if all are healthy: a fault can look like a light load.
fn check_ready(job: &Job, load: &LoadReport, from: u32, to: u32) -> Result<(), String> {
    let (blocked, healthy) = (job.blocked.contains_key(&load.group), load.healthy);
    let is_ready = match blocked {
        true => to < from.min(healthy.max(1)),
        false => to > from || healthy >= from,
    };
    let trouble = if blocked { "the rest have no place" } else { "the rest are not" };
    is_ready.then_some(()).ok_or_else(|| format!("{healthy} of {from} are healthy, and {trouble}"))
}

/// When a group may take its next step.
struct Pace {
    up_from: Timestamp,
    down_from: Timestamp,
    undone: u32,
}

impl Pace {
    fn of(job: &Job, group: &Name, scaling: &Scaling) -> Pace {
        let last = last_step(job, group);
        let counts =
            job.versions.iter().map(|it| (it, it.spec.groups.get(group).map(|it| it.count)));
        let counts: Vec<_> = counts.collect();
        // Whoever made it. The versions of a job with other groups may not reach back to the step.
        let changed = counts.windows(2).rfind(|pair| {
            pair[0].0.number + 1 == pair[1].0.number
                && pair[0].1.is_some_and(|it| Some(it) != pair[1].1)
        });
        let changed = changed.map(|pair| (pair[1].0.seq, pair[1].0.time, pair[1].1 > pair[0].1));
        let changed = changed.max(last.map(|it| (it.seq, it.time, it.step.to > it.step.from)));
        let up_from = changed.map_or(Timestamp(0), |(_, time, has_risen)| {
            time + scaling.cooldown_after_up_ms.filter(|_| has_risen).unwrap_or(scaling.cooldown_ms)
        });
        // A count that a user has set since begins anew.
        let last = last.filter(|it| changed.is_some_and(|(seq, ..)| seq == it.seq));
        let undone = last.map_or(0, |it| it.step.undone);
        let backed_off = last.filter(|it| undone > 0 && it.step.to > it.step.from).map(|it| {
            it.time + scaling.cooldown_ms.doubled(undone, LONGEST_BACK_OFF.max(scaling.cooldown_ms))
        });
        // The load of a job that has just begun has yet to find it.
        let settled = job.phase_time + scaling.cooldown_ms;
        let settled = changed.is_none_or(|(seq, ..)| seq < job.life.resumed_seq).then_some(settled);
        let down_from = [backed_off, settled].into_iter().flatten().fold(up_from, Timestamp::max);
        Pace { up_from, down_from, undone }
    }
}

fn last_step<'a>(job: &'a Job, group: &Name) -> Option<&'a ScaledAt> {
    job.life.scaling.get(group)?.last.as_ref()
}

/// A step up that comes as soon as it may after a step down undoes it. A step down that stands, or
/// that another follows, ends the row.
fn undone_after(
    job: &Job,
    group: &Name,
    scaling: &Scaling,
    (now, rises): (Timestamp, bool),
    so_far: u32,
) -> u32 {
    let Some(last) = last_step(job, group).filter(|it| it.step.to < it.step.from) else {
        return so_far;
    };
    let soon = Millis(2 * (scaling.cooldown_ms.0 + scaling.interval_ms.0));
    if rises && now.since(last.time) <= soon { so_far.saturating_add(1) } else { 0 }
}
