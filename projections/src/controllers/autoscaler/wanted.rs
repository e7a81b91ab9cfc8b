//! The count that a policy's rules ask for.

use orch_core::{
    LoadReport,
    spec::{
        Aggregate, CountChange, Metric, Number, Scaling, ScalingRule, ScalingStep, Strategy,
        UsageMetric,
    },
};

pub(super) struct Wanted {
    pub count: u32,
    pub why: String,
}

/// A metric without a value fails the whole report, since it may be the one that asks for most.
pub(super) fn wanted(scaling: &Scaling, count: u32, load: &LoadReport) -> Result<Wanted, String> {
    let mut most: Option<Wanted> = None;
    for (position, rule) in scaling.rules.iter().enumerate() {
        let what = name_of(&rule.metric, position);
        let unmeasured = |why: &str| format!("{what} has no value: {why}");
        let points = load.metrics.get(position).ok_or_else(|| unmeasured("it was not measured"))?;
        let points = points.as_ref().map_err(|why| unmeasured(why))?;
        let last = points.last().filter(|it| it.0.is_finite());
        let last = last.ok_or_else(|| unmeasured("it is not a finite number"))?;
        let (asked, how) = ask(rule, count, load.healthy, *last, points);
        let least = rule.max_step_down.map_or(0, |step| count.saturating_sub(step));
        let greatest = rule.max_step_up.map_or(u32::MAX, |step| count.saturating_add(step));
        let asked = asked.clamp(least, greatest);
        if most.as_ref().is_none_or(|it| it.count < asked) {
            let unit = unit_of(&rule.metric);
            most = Some(Wanted { count: asked, why: format!("{what} is {last}{unit}{how}") });
        }
    }
    let Wanted { count: asked, mut why } = most.ok_or("it has no rules")?;
    // Without an instance there is no use to measure, so only a query could bring one back.
    let can_wake = scaling.rules.iter().any(|it| matches!(it.metric, Metric::Query { .. }));
    let asked = if can_wake { asked } else { asked.max(count.min(1)) };
    if asked != scaling.bound(asked) {
        let (bound, limit) =
            if asked > scaling.max { ("max", scaling.max) } else { ("min", scaling.min) };
        why += &format!("; that asks for {asked}, and {bound} is {limit}");
    }
    Ok(Wanted { count: scaling.bound(asked), why })
}

/// Growth is reckoned from the instances that are healthy. So while new ones fail, the same load
/// asks for the same count, and not for more at every step.
fn ask(
    rule: &ScalingRule,
    count: u32,
    healthy: u32,
    last: Number,
    all: &[Number],
) -> (u32, String) {
    let unit = unit_of(&rule.metric);
    match &rule.strategy {
        Strategy::Target { value, tolerance } => {
            // A target of 0 is for a queue that is to be empty.
            let factor = if value.0 == 0.0 { last.0 } else { last.0 / value.0 };
            let is_near = count > 0 && (factor - 1.0).abs() <= tolerance.0;
            let asked = if is_near { count } else { at_least(f64::from(healthy.max(1)) * factor) };
            (asked, format!(", and the target is {value}{unit}"))
        }
        Strategy::PerInstance(share) => {
            (at_least(last.0 / share.0), format!(", and an instance takes {share}{unit}"))
        }
        Strategy::PassThrough => (last.0 as u32, String::new()),
        Strategy::Steps(steps) => {
            let asked = steps.iter().filter(|step| applies(step, all)).map(|step| {
                let asked = match step.change {
                    CountChange::Add(more) => healthy.saturating_add_signed(more),
                    CountChange::Percent(it) => at_least(f64::from(healthy) * (1.0 + it.0 / 100.0)),
                    CountChange::Set(to) => to,
                };
                (asked, step)
            });
            match asked.filter(|(asked, _)| *asked != count).max_by_key(|(asked, _)| *asked) {
                Some((asked, step)) => (asked, format!(", and has been {}", range_of(step, unit))),
                None => (count, String::new()),
            }
        }
    }
}

/// Rounds up, but not for the error of a division.
fn at_least(instances: f64) -> u32 {
    (instances * (1.0 - 1e-12)).ceil() as u32
}

fn applies(step: &ScalingStep, points: &[Number]) -> bool {
    let is_within = |point: &&Number| {
        step.from.is_none_or(|it| point.0 >= it.0) && step.below.is_none_or(|it| point.0 < it.0)
    };
    points.iter().filter(is_within).count() >= step.points as usize
}

fn range_of(step: &ScalingStep, unit: &str) -> String {
    let from = step.from.map(|it| format!("at least {it}{unit}"));
    let below = step.below.map(|it| format!("below {it}{unit}"));
    Vec::from_iter(from.into_iter().chain(below)).join(" and ")
}

fn name_of(metric: &Metric, position: usize) -> String {
    let Metric::Usage { of, across } = metric else {
        return format!("the query of rule {}", position + 1);
    };
    let across = match across {
        Aggregate::Avg => "average",
        Aggregate::Min => "lowest",
        Aggregate::Max => "highest",
        Aggregate::Sum => "total",
    };
    let is_cpu = matches!(of, UsageMetric::Cpu | UsageMetric::CorePercent);
    format!("the {across} {} use", if is_cpu { "processor" } else { "memory" })
}

fn unit_of(metric: &Metric) -> &'static str {
    match metric {
        Metric::Usage { of: UsageMetric::Cpu | UsageMetric::Memory, .. } => "%",
        Metric::Usage { of: UsageMetric::CorePercent, .. } => "% of a core",
        Metric::Usage { of: UsageMetric::MemoryBytes, .. } => " bytes",
        Metric::Query { .. } => "",
    }
}
