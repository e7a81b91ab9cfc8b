//! A group's `scaling` block, with the policy that the Nomad Autoscaler would follow.

use std::collections::BTreeMap;

use orch_core::{
    Millis,
    spec::{
        CountChange, JobKind, Metric, Number, Scaling, ScalingRule, ScalingStep, Strategy,
        UsageMetric,
    },
};
use serde_json::Value;

use super::{
    hcl::value::{self, flag},
    section::{Section, duration, whole},
};

const TOLERANCE: Number = Number(0.01);
const WINDOW: Millis = Millis::seconds(60);
const POINTS: u32 = 5;

/// `count` is the group's own, if it has one.
pub(super) fn read(group: &mut Section, kind: JobKind, count: Option<u32>) -> Option<Box<Scaling>> {
    let mut block = group.section("scaling")?;
    if kind == JobKind::System {
        block.warn("", "`scaling` has no effect: a system job has one instance on each host");
        block.abandon();
        return None;
    }
    // What a server adds to it.
    for name in ["id", "namespace"] {
        block.text(name);
    }
    block.choice("type", &["horizontal"]);
    block.sections("target").into_iter().for_each(Section::abandon);
    let min = block.get("min", whole).or(count).unwrap_or(1);
    let max = block.require("max", whole).unwrap_or(min.max(count.unwrap_or(0)));
    let disabled = block.get("enabled", flag) == Some(false);
    let mut scaling = Scaling { disabled, ..Scaling::between(min, max) };
    match block.section("policy") {
        Some(policy) if disabled => policy.abandon(),
        Some(policy) => read_policy(policy, &mut scaling),
        None => {}
    }
    Some(Box::new(scaling))
}

fn read_policy(mut policy: Section, scaling: &mut Scaling) {
    let mut time = |name| policy.get(name, duration).filter(|it| it.0 > 0);
    scaling.interval_ms = time("evaluation_interval").unwrap_or(Scaling::INTERVAL);
    scaling.cooldown_ms = time("cooldown").unwrap_or(Scaling::COOLDOWN);
    scaling.cooldown_after_up_ms = time("cooldown_on_scale_up");
    policy.choice("on_check_error", &["ignore", "fail"]);
    policy.unsupported(&["schedule"], "scale at set times with a periodic job");
    policy.unsupported(&["target"], "a policy scales its own group; leave `target` out");
    let mut checks = policy.labelled("check");
    checks.sort_by(|(one, _), (other, _)| one.cmp(other));
    let (mut rules, mut groups) = (Vec::<Option<ScalingRule>>::new(), BTreeMap::new());
    for (_, mut check) in checks {
        let (group, rule) = (check.text("group"), rule(&mut check));
        let first = group.map(|name| *groups.entry(name).or_insert(rules.len()));
        match (first.and_then(|position| rules.get_mut(position)), rule) {
            (Some(Some(first)), Some(rule)) => {
                if !join(first, &rule) {
                    let what = "a `group` of checks other than thresholds on one query";
                    check.refuse("group", what, "leave `group` out");
                    rules.push(None);
                }
            }
            (_, rule) => rules.push(rule),
        }
    }
    // Without one of its checks, the others could take away instances that it needs.
    let is_whole = !policy.had("schedule") && !policy.had("target");
    let rules = rules.into_iter().collect::<Option<_>>();
    scaling.rules = rules.filter(|_| is_whole).unwrap_or_default();
}

/// In a group, a threshold that is not reached has no say. So it is with the steps of one rule.
fn join(first: &mut ScalingRule, next: &ScalingRule) -> bool {
    match (&mut first.strategy, &next.strategy) {
        (Strategy::Steps(steps), Strategy::Steps(more)) if first.metric == next.metric => {
            steps.extend(more.iter().cloned());
            true
        }
        _ => false,
    }
}

fn rule(check: &mut Section) -> Option<ScalingRule> {
    check.choice("on_error", &["ignore", "fail"]);
    check.unsupported(&["schedule"], "scale at set times with a periodic job");
    let (metric, mut strategies) = (metric(check), check.labelled("strategy"));
    let Some((name, mut block)) = strategies.pop().filter(|_| strategies.is_empty()) else {
        check.fault("", "a `check` needs one `strategy` block");
        return None;
    };
    let strategy = match &*name {
        "target-value" => {
            let tolerance = block.get("threshold", number).unwrap_or(TOLERANCE);
            block.require("target", number).map(|value| Strategy::Target { value, tolerance })
        }
        "pass-through" => Some(Strategy::PassThrough),
        "threshold" => step(&mut block).map(|step| Strategy::Steps(vec![step])),
        _ => {
            let instead = "use target-value, threshold or pass-through, or else set `count`";
            block.refuse("", &format!("the strategy {name:?}"), instead);
            block.abandon();
            return None;
        }
    };
    let limits = (name != "threshold")
        .then(|| ["max_scale_up", "max_scale_down"].map(|name| block.get(name, whole)));
    let [max_step_up, max_step_down] = limits.unwrap_or_default();
    let (mut metric, strategy) = metric.zip(strategy).filter(|_| !check.had("schedule"))?;
    // These go by the last point alone.
    if let (Metric::Query { window_ms, .. }, false) = (&mut metric, name == "threshold") {
        *window_ms = Millis(0);
    }
    Some(ScalingRule { metric, strategy, max_step_up, max_step_down })
}

fn metric(check: &mut Section) -> Option<Metric> {
    let window = |it: &Value| match it == "instant" {
        true => Ok(Millis(0)),
        false => duration(it).map(|window| if window.0 == 0 { WINDOW } else { window }),
    };
    let window_ms = check.get("query_window", window).unwrap_or(WINDOW);
    let offset_ms = check.get("query_window_offset", duration).unwrap_or_default();
    let (source, query) = (check.text("source"), check.text("query").unwrap_or_default());
    match source.as_deref().unwrap_or("nomad-apm") {
        "prometheus" => return Some(Metric::Query { query, window_ms, offset_ms }),
        "nomad-apm" => {}
        other => {
            check.refuse("source", &format!("the source {other:?}"), "use nomad-apm or prometheus");
            return None;
        }
    }
    let usage = query.split_once('_').and_then(|(across, metric)| {
        let of = match metric {
            "cpu-allocated" => UsageMetric::Cpu,
            "memory-allocated" => UsageMetric::Memory,
            "cpu" => UsageMetric::CorePercent,
            "memory" => UsageMetric::MemoryBytes,
            _ => return None,
        };
        Some(Metric::Usage { of, across: across.parse().ok()? })
    });
    if usage.is_none() {
        let instead = "ask about the group itself, as avg_cpu-allocated does";
        check.refuse("query", &format!("the query {query:?}"), instead);
    }
    usage
}

fn step(block: &mut Section) -> Option<ScalingStep> {
    let (from, below) = (block.get("lower_bound", number), block.get("upper_bound", number));
    let points = block.get("within_bounds_trigger", whole).unwrap_or(POINTS);
    let changes = [
        block.get("delta", whole).map(CountChange::Add),
        block.get("percentage", number).map(CountChange::Percent),
        block.get("value", whole).map(CountChange::Set),
    ];
    let Ok([change]) = <[_; 1]>::try_from(Vec::from_iter(changes.into_iter().flatten())) else {
        block.fault("", "a threshold needs one of `delta`, `percentage` and `value`");
        return None;
    };
    Some(ScalingStep { from, below, points, change })
}

fn number(found: &Value) -> Result<Number, String> {
    let number = value::text(found)?.parse().ok().filter(|it: &f64| it.is_finite());
    number.map(Number).ok_or_else(|| value::expected("a number", found))
}
