//! Writes Prometheus's text format from integers, so that equal states give equal bytes.

use std::{
    collections::BTreeSet,
    fmt::{self, Write},
};

use super::Histogram;
use crate::{Dimension, Load};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Users name the kinds of device. Only so many get series, the first by name.
const MAX_DEVICE_KINDS: usize = 16;

/// Pairs of a label's name and its value.
type Labels<'a> = [(&'a str, &'a str)];

/// A page of metrics. Each name gets the prefix `orch_`.
#[derive(Default)]
pub struct Exposition(String);

/// A metric that takes its samples. One with none still has its description on the page.
pub struct Family<'a> {
    page: &'a mut String,
    name: &'a str,
}

/// A value, and how many of its last digits are a fraction.
struct Decimal(u64, u32);

impl Exposition {
    pub fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "gauge", help)
    }

    pub fn counter<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "counter", help)
    }

    pub fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        let mut family = self.family(name, "histogram", help);
        for (bound, count) in histogram.buckets() {
            family.line("_bucket", &[("le", &Decimal(bound, 6).to_string())], Decimal(count, 0));
        }
        family.line("_bucket", &[("le", "+Inf")], Decimal(histogram.count(), 0));
        family.line("_sum", &[], Decimal(histogram.sum_micros(), 6));
        family.line("_count", &[], Decimal(histogram.count(), 0));
    }

    /// Four gauges, for cores, memory, disk and devices, each with a series for each row.
    pub fn loads<const N: usize>(
        &mut self,
        prefix: &str,
        help: &str,
        rows: &[([(&str, &str); N], &Load)],
    ) {
        for (dimension, unit, places) in [
            (Dimension::Cpu, "cores", 3),
            (Dimension::Memory, "bytes", 0),
            (Dimension::Disk, "bytes", 0),
        ] {
            let name = format!("{prefix}_{dimension}_{unit}");
            let mut family = self.gauge(&name, &format!("{help}: {dimension}."));
            for (labels, load) in rows {
                family.line("", labels, Decimal(load.of(&dimension), places));
            }
        }
        let kinds: BTreeSet<_> =
            rows.iter().flat_map(|(_, load)| load.device_millis.keys()).collect();
        let name = format!("{prefix}_devices");
        let mut family = self.gauge(&name, &format!("{help}: devices, by kind."));
        for kind in kinds.into_iter().take(MAX_DEVICE_KINDS) {
            for (labels, load) in rows {
                if let Some(millis) = load.device_millis.get(kind) {
                    family.sample_thousandths(
                        &[&labels[..], &[("kind", kind.as_str())]].concat(),
                        *millis,
                    );
                }
            }
        }
    }

    pub fn finish(self) -> String {
        self.0
    }

    fn family<'a>(&'a mut self, name: &'a str, kind: &str, help: &str) -> Family<'a> {
        self.0 += &format!("# HELP orch_{name} {help}\n# TYPE orch_{name} {kind}\n");
        Family { page: &mut self.0, name }
    }
}

impl Family<'_> {
    /// The only sample, which has no labels.
    pub fn is(mut self, value: impl Into<u64>) {
        self.sample(&[], value.into());
    }

    /// The same, in thousandths of the metric's unit.
    pub fn is_thousandths(mut self, value: u64) {
        self.sample_thousandths(&[], value);
    }

    pub fn sample_thousandths(&mut self, labels: &Labels, value: u64) {
        self.line("", labels, Decimal(value, 3));
    }

    /// A sample for each value of one label.
    pub fn by<'a>(
        mut self,
        label: &str,
        values: impl IntoIterator<Item = &'a str>,
        count: impl Fn(&str) -> u64,
    ) {
        values.into_iter().for_each(|value| self.sample(&[(label, value)], count(value)));
    }

    pub fn sample(&mut self, labels: &Labels, value: u64) {
        self.line("", labels, Decimal(value, 0));
    }

    fn line(&mut self, suffix: &str, labels: &Labels, value: Decimal) {
        self.page.extend(["orch_", self.name, suffix]);
        for (position, (name, text)) in labels.iter().enumerate() {
            self.page.extend([if position == 0 { "{" } else { "," }, name, "=\""]);
            for letter in text.chars() {
                match letter {
                    '\\' | '"' => self.page.extend(['\\', letter]),
                    '\n' => self.page.push_str(r"\n"),
                    _ => self.page.push(letter),
                }
            }
            self.page.push('"');
        }
        let end = if labels.is_empty() { "" } else { "}" };
        writeln!(self.page, "{end} {value}").expect("a string takes any text");
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, places) = (10u64.pow(self.1), self.1 as usize);
        write!(f, "{}", self.0 / unit)?;
        match self.0 % unit {
            0 => Ok(()),
            fraction => write!(f, ".{}", format!("{fraction:0places$}").trim_end_matches('0')),
        }
    }
}
