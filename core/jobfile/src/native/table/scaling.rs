//! `scaling`, by which a group's count follows its load.

use orch_core::{
    Millis,
    spec::{
        Aggregate, CountChange, Metric, Number, Scaling, ScalingRule, ScalingStep, Strategy,
        UsageMetric,
    },
};
use serde_json::json;

use crate::{
    native::{form::Form, kinds::*, record::record},
    read::scalars,
};

pub(super) fn scaling() -> impl Kind<Box<Scaling>> {
    record(Box::new(Scaling::between(1, 1)), |form, it| {
        form.field("min", whole(), &mut it.min, 1, "The least count; 1 by default");
        form.always("max", whole(), &mut it.max, "The greatest count");
        if !form.has("max") {
            form.fail("`scaling` needs `max`, the greatest count", None);
        }
        form.plain("rules", list(rule()), &mut it.rules, "What the count follows");
        for of in [UsageMetric::Cpu, UsageMetric::Memory] {
            let about = "The average use to keep, in percent of what is reserved";
            it.rules.extend(form.alias(of.as_str(), real(), about).map(|value| {
                let target = Strategy::Target { value, tolerance: Scaling::TOLERANCE };
                ScalingRule::new(Metric::Usage { of, across: Aggregate::Avg }, target)
            }));
        }
        let about = "Between two measurements";
        form.field("interval", duration(), &mut it.interval_ms, Scaling::INTERVAL, about);
        let about = "No step is taken for this long after the count has changed";
        form.field("cooldown", duration(), &mut it.cooldown_ms, Scaling::COOLDOWN, about);
        let about = "In place of `cooldown`, after the count has risen";
        form.optional("cooldown_after_up", duration(), &mut it.cooldown_after_up_ms, about);
        let mut enabled = !it.disabled;
        form.field("enabled", flag(), &mut enabled, true, "Whether its rules are followed");
        it.disabled = !enabled;
    })
}

fn real() -> impl Kind<Number> {
    kind(
        |_, node| {
            let number = scalars::text(node)?.parse().ok().filter(|it: &f64| it.is_finite());
            number.map(Number).ok_or_else(|| node.expected("a number, such as 70 or 0.5"))
        },
        |&Number(it)| {
            if it.fract() == 0.0 && it.abs() < 1e15 { json!(it as i64) } else { json!(it) }
        },
        || json!({"type": "number"}),
    )
}

fn rule() -> impl Kind<ScalingRule> {
    let usage = Metric::Usage { of: UsageMetric::Cpu, across: Aggregate::Avg };
    record(ScalingRule::new(usage, Strategy::PassThrough), |form, it| {
        metric(form, &mut it.metric);
        strategy(form, &mut it.strategy);
        form.optional("max_step_up", whole(), &mut it.max_step_up, "The most that a step adds");
        let about = "The most that a step takes away";
        form.optional("max_step_down", whole(), &mut it.max_step_down, about);
    })
}

fn metric(form: &mut Form, it: &mut Metric) {
    let (mut of, mut across, mut query, mut window_ms, mut offset_ms) = match it.clone() {
        Metric::Usage { of, across } => (Some(of), across, None, Millis(0), Millis(0)),
        Metric::Query { query, window_ms, offset_ms } => {
            (None, Aggregate::Avg, Some(query), window_ms, offset_ms)
        }
    };
    form.optional("metric", word("metric", UsageMetric::WORDS), &mut of, "What its instances use");
    form.optional("query", text(), &mut query, "A Prometheus query that gives one series");
    let about = "How the instances' use becomes one number";
    form.plain("across", word("choice", Aggregate::WORDS), &mut across, about);
    form.plain("window", duration(), &mut window_ms, "Gives a point for each of its seconds");
    form.plain("offset", duration(), &mut offset_ms, "How far back the query looks");
    for (field, owner) in [("across", "metric"), ("window", "query"), ("offset", "query")] {
        belongs_to(form, field, owner);
    }
    match (of, query) {
        (Some(of), None) => *it = Metric::Usage { of, across },
        (None, Some(query)) => *it = Metric::Query { query, window_ms, offset_ms },
        _ => form.fail("a rule needs either `metric` or `query`", None),
    }
}

fn strategy(form: &mut Form, it: &mut Strategy) {
    let (mut target, mut share, mut steps, mut passes) = (None, None, None, false);
    let mut tolerance = Scaling::TOLERANCE;
    match it.clone() {
        Strategy::Target { value, tolerance: own } => (target, tolerance) = (Some(value), own),
        Strategy::PerInstance(own) => share = Some(own),
        Strategy::PassThrough => passes = true,
        Strategy::Steps(own) => steps = Some(own),
    }
    form.optional("target", real(), &mut target, "The value at which to keep the metric");
    let about = "The fraction of the target by which the metric may miss it";
    form.field("tolerance", real(), &mut tolerance, Scaling::TOLERANCE, about);
    belongs_to(form, "tolerance", "target");
    form.optional("per_instance", real(), &mut share, "How much of the metric an instance takes");
    form.plain("pass_through", flag(), &mut passes, "The metric is the count");
    form.optional("steps", list(step()), &mut steps, "Changes of the count by the metric's range");
    let given = [
        target.map(|value| Strategy::Target { value, tolerance }),
        share.map(Strategy::PerInstance),
        passes.then_some(Strategy::PassThrough),
        steps.map(Strategy::Steps),
    ];
    only(form, it, given, "a rule needs one of `target`, `per_instance`, `pass_through`, `steps`");
}

fn step() -> impl Kind<ScalingStep> {
    let blank = ScalingStep { from: None, below: None, points: 1, change: CountChange::Add(0) };
    record(blank, |form, it| {
        form.optional("from", real(), &mut it.from, "It applies from this value on");
        form.optional("below", real(), &mut it.below, "It applies below this value");
        form.field("points", whole(), &mut it.points, 1, "How many points must be in that range");
        let (mut add, mut percent, mut set) = match it.change {
            CountChange::Add(more) => (Some(more), None, None),
            CountChange::Percent(more) => (None, Some(more), None),
            CountChange::Set(to) => (None, None, Some(to)),
        };
        let signed = scalar(
            |node| scalars::text(node)?.parse().map_err(|_| node.expected("a whole number")),
            || json!({"type": "integer"}),
        );
        form.optional("add", signed, &mut add, "Instances to add; negative to take away");
        form.optional("percent", real(), &mut percent, "The same, in percent of the count");
        form.optional("set", whole(), &mut set, "The new count");
        let given = [
            add.map(CountChange::Add),
            percent.map(CountChange::Percent),
            set.map(CountChange::Set),
        ];
        only(form, &mut it.change, given, "a step needs one of `add`, `percent` and `set`");
    })
}

fn belongs_to(form: &mut Form, field: &str, owner: &str) {
    if form.has(field) && !form.has(owner) {
        form.fail(format!("`{field}` is for a `{owner}`"), Some("leave it out"));
    }
}

fn only<T>(form: &mut Form, place: &mut T, given: impl IntoIterator<Item = Option<T>>, why: &str) {
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(one), None) => *place = one,
        _ => form.fail(why, None),
    }
}
