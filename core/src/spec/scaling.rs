//! How a group's count follows its load.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JobSpec;
use crate::{
    Millis, is_default,
    model::{stored::stored, string_enum::worded_enum},
};

stored! {
    /// Without rules, it only bounds the count.
    pub struct Scaling {
        pub min: u32,
        pub max: u32,
        /// The one that asks for the most instances decides.
        #[serde(default, skip_serializing_if = "is_default")]
        pub rules: Vec<ScalingRule>,
        /// Its rules rest.
        #[serde(default, skip_serializing_if = "is_default")]
        pub disabled: bool,
        /// Between two measurements.
        pub interval_ms: Millis,
        /// No step is taken for this long after the count has changed.
        pub cooldown_ms: Millis,
        /// In place of that, after the count has risen.
        #[serde(default, skip_serializing_if = "is_default")]
        pub cooldown_after_up_ms: Option<Millis>,
    }

    pub struct ScalingRule {
        pub metric: Metric,
        pub strategy: Strategy,
        /// The most instances that one step adds.
        #[serde(default, skip_serializing_if = "is_default")]
        pub max_step_up: Option<u32>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub max_step_down: Option<u32>,
    }

    #[serde(rename_all = "snake_case")]
    pub enum Metric {
        /// Of each healthy instance, made into one number.
        Usage { of: UsageMetric, across: Aggregate },
        /// In PromQL. It gives one point for each second of the window, and without a window one.
        Query { query: String, window_ms: Millis, offset_ms: Millis },
    }

    #[serde(rename_all = "snake_case")]
    pub enum Strategy {
        /// The count changes in proportion, unless the metric is within this fraction of the value.
        Target { value: Number, tolerance: Number },
        /// One instance for so much of the metric, or for a part of that.
        PerInstance(Number),
        /// The metric is the count, rounded down.
        PassThrough,
        /// Of those that apply, the one that asks for the most.
        Steps(Vec<ScalingStep>),
    }

    pub struct ScalingStep {
        /// It applies from this value on, and below the other.
        pub from: Option<Number>,
        pub below: Option<Number>,
        /// How many of the metric's points must be in that range.
        pub points: u32,
        pub change: CountChange,
    }

    #[serde(rename_all = "snake_case")]
    pub enum CountChange {
        Add(i32),
        Percent(Number),
        Set(u32),
    }
}

worded_enum! {
    pub enum UsageMetric {
        /// In percent of what the instance has reserved.
        Cpu = "cpu",
        /// The same.
        Memory = "memory",
        /// In percent of one core.
        CorePercent = "core_percent",
        MemoryBytes = "memory_bytes",
    }
}

worded_enum! {
    #[derive(Default)]
    pub enum Aggregate {
        #[default]
        Avg = "avg",
        Min = "min",
        Max = "max",
        Sum = "sum",
    }
}

/// A real number that can be compared for equality, as the rest of a spec can.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Number(pub f64);

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Number {}

/// With three decimals at most, unless it is smaller than that.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.abs() {
            0.0 => f.write_str("0"),
            0.001..1e15 => write!(f, "{}", (self.0 * 1000.0).round() / 1000.0),
            _ => write!(f, "{:.2e}", self.0),
        }
    }
}

impl Scaling {
    pub const INTERVAL: Millis = Millis::seconds(10);
    pub const COOLDOWN: Millis = Millis::seconds(300);
    /// The native default.
    pub const TOLERANCE: Number = Number(0.1);

    pub fn between(min: u32, max: u32) -> Self {
        Scaling {
            min,
            max,
            rules: Vec::new(),
            disabled: false,
            interval_ms: Self::INTERVAL,
            cooldown_ms: Self::COOLDOWN,
            cooldown_after_up_ms: None,
        }
    }

    pub fn is_automatic(&self) -> bool {
        !self.disabled && !self.rules.is_empty()
    }

    /// The nearest count that it allows.
    pub fn bound(&self, count: u32) -> u32 {
        count.min(self.max).max(self.min)
    }
}

impl ScalingRule {
    pub fn new(metric: Metric, strategy: Strategy) -> Self {
        ScalingRule { metric, strategy, max_step_up: None, max_step_down: None }
    }
}

impl JobSpec {
    pub fn queries_prometheus(&self) -> bool {
        let policies = self.groups.values().filter_map(|group| group.life.scaling.as_deref());
        policies.flat_map(|it| &it.rules).any(|it| matches!(it.metric, Metric::Query { .. }))
    }
}
