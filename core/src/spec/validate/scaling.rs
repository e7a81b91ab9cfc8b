//! Scaling policies that could never work.

use super::Findings;
use crate::{
    Millis,
    model::limits::MAX_INSTANCES_PER_JOB,
    spec::{
        CountChange, GroupSpec, JobKind, JobSpec, Metric, Number, Scaling, ScalingRule,
        ScalingStep, Strategy,
    },
};

const MAX_RULES: usize = 16;
const MAX_QUERY_BYTES: usize = 8 * 1024;
const MAX_WINDOW: Millis = Millis::seconds(3600);
const SECOND: Millis = Millis::seconds(1);

pub(super) fn check(found: &mut Findings, job: &JobSpec, group: &GroupSpec) {
    let Some(scaling @ &Scaling { min, max, .. }) = group.life.scaling.as_deref() else { return };
    if job.kind == JobKind::System {
        return found.add(&["scaling"], "a system job has one instance on each host, so no count");
    } else if min > max {
        found.add(&["scaling", "min"], format!("min is {min}, which is more than max, {max}"));
    } else if u64::from(max) > MAX_INSTANCES_PER_JOB {
        found.add(&["scaling", "max"], format!("max can be at most {MAX_INSTANCES_PER_JOB}"));
    } else if !(min..=max).contains(&group.count) {
        let count = group.count;
        found.add(&["count"], format!("the count is {count}, and `scaling` allows {min} to {max}"));
    }
    found.inside(&["scaling"], |found| {
        if job.kind == JobKind::Batch && !scaling.rules.is_empty() {
            found.add(&[], "only a service's count can follow its load");
        } else if scaling.is_automatic() && min < group.min_available {
            found.add(&["min"], "min cannot be less than the group's min_available");
        }
        let times = [
            ("interval", Some(scaling.interval_ms)),
            ("cooldown", Some(scaling.cooldown_ms)),
            ("cooldown_after_up", scaling.cooldown_after_up_ms),
        ];
        for (name, time) in times.into_iter().filter_map(|(name, time)| Some((name, time?))) {
            found.duration(&[name], time);
            if time < SECOND {
                found.add(&[name], format!("{name} must be at least 1s"));
            }
        }
        found.at_most(&["rules"], "rules of scaling", scaling.rules.len(), MAX_RULES);
        for (position, rule) in scaling.rules.iter().enumerate().take(MAX_RULES) {
            found.inside(&["rules", &position.to_string()], |found| check_rule(found, rule));
        }
    });
}

fn check_rule(found: &mut Findings, rule: &ScalingRule) {
    let mut points = 1;
    if let Metric::Query { query, window_ms, offset_ms } = &rule.metric {
        if query.trim().is_empty() {
            found.add(&["query"], "the query is empty");
        } else if *window_ms > MAX_WINDOW {
            found.add(&["window"], format!("the window can be at most {MAX_WINDOW}"));
        }
        found.at_most(&["query"], "bytes in a query", query.len(), MAX_QUERY_BYTES);
        found.duration(&["offset"], *offset_ms);
        points += window_ms.0 / SECOND.0;
    }
    match &rule.strategy {
        Strategy::Target { value, .. } if !(0.0..f64::INFINITY).contains(&value.0) => {
            found.add(&["target"], "a target is a number from 0 up");
        }
        Strategy::Target { tolerance, .. } if !(0.0..1.0).contains(&tolerance.0) => {
            found.add(&["tolerance"], "a tolerance is a fraction from 0 to less than 1");
        }
        Strategy::PerInstance(Number(share)) if !(share.is_finite() && *share > 0.0) => {
            found.add(&["per_instance"], "per_instance is a number above 0");
        }
        Strategy::Steps(steps) => {
            if !(1..=MAX_RULES).contains(&steps.len()) {
                found.add(&["steps"], format!("a rule takes from 1 to {MAX_RULES} steps"));
            }
            for (position, step) in steps.iter().enumerate().take(MAX_RULES) {
                let at = ["steps", &position.to_string()];
                problem_of(step, points).into_iter().for_each(|why| found.add(&at, why));
            }
        }
        _ => {}
    }
}

fn problem_of(step: &ScalingStep, points: u64) -> Option<String> {
    let percent = if let CountChange::Percent(it) = step.change { Some(it) } else { None };
    Some(match (step.from, step.below) {
        (None, None) => "a step needs `from`, `below` or both".into(),
        (from, below) if [from, below, percent].iter().flatten().any(|it| !it.0.is_finite()) => {
            "a step's numbers must be finite".into()
        }
        (Some(from), Some(below)) if from.0 >= below.0 => {
            format!("no value is at least {from} and below {below}")
        }
        _ if !(1..=points).contains(&step.points.into()) => {
            format!("the step asks for {} points, and the metric gives {points}", step.points)
        }
        _ => return None,
    })
}
