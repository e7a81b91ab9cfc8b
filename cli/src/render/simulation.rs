//! A simulation's figures beside the real ones, in tables and charts.

use std::collections::BTreeSet;

use orch_core::{Dimension, Millis};
use orch_projections::{Figures, Measured, Simulation, Timeline};

use super::{
    Stream, line,
    table::{Cell, table},
};

const CHART_ROWS: usize = 3;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

type Side<'a> = (&'static str, &'a Measured);

pub(crate) fn report(simulation: &Simulation) -> String {
    let Simulation { from, to, simulated, actual, assumptions } = simulation;
    let real = actual.iter().map(|it| ("actual", it));
    let sides: Vec<Side> = real.chain([("simulated", simulated)]).collect();
    let mut text = format!("The work that came in {} from {from}:\n\n", to.since(*from));
    text += &totals(actual.as_ref().map(|it| &it.all), &simulated.all);
    text += &queues(&sides);
    text += &chart("Tasks waiting", &sides, |it| &it.waiting, 1.0, |top| format!("{top:.0}"));
    text += &chart("Cores reserved", &sides, |it| &it.utilisation, 0.01, percent);
    if !assumptions.is_empty() {
        text += "\nIt assumes:\n";
        text.extend(assumptions.iter().map(|it| line(format!("  - {it}"))));
    }
    text
}

fn duration(seconds: f64) -> String {
    Millis((seconds * 1000.0).round() as u64).to_string()
}

fn percent(part: f64) -> String {
    format!("{:.1}%", part * 100.0)
}

fn totals(actual: Option<&Figures>, simulated: &Figures) -> String {
    let row = |name: &str, of: &dyn Fn(&Figures) -> f64, shown: fn(f64) -> String| {
        let (was, is) = (actual.map(of), of(simulated));
        let change = was.filter(|was| *was > 0.0).map(|was| (is / was - 1.0) * 100.0);
        let change = change.filter(|it| it.abs() >= 0.05).map(|it| format!("{it:+.1}%"));
        [
            Cell::plain(name),
            Cell::optional(was.map(shown)),
            Cell::plain(shown(is)),
            Cell::optional(change),
        ]
    };
    let whole = |count: f64| count.to_string();
    let mut rows = vec![
        row("tasks started", &|it| it.tasks as f64, whole),
        row("left waiting", &|it| it.unstarted as f64, whole),
        row("mean wait", &|it| it.wait_mean_s, duration),
        row("p95 wait", &|it| it.wait_p95_s, duration),
        row("longest wait", &|it| it.wait_max_s, duration),
        row("mean slowdown", &|it| it.slowdown_mean, |it| format!("{it:.2}")),
        row("makespan", &|it| it.makespan_s, duration),
        row("evictions", &|it| it.evictions as f64, whole),
    ];
    let used =
        actual.into_iter().chain([simulated]).flat_map(|it| it.utilisation_by_resource.keys());
    rows.extend(used.collect::<BTreeSet<&Dimension>>().into_iter().map(|dimension| {
        let of = |it: &Figures| it.utilisation_by_resource.get(dimension).copied().unwrap_or(0.0);
        row(&format!("{dimension} utilisation"), &of, percent)
    }));
    table(["", "ACTUAL", "SIMULATED", "CHANGE"], rows.into_iter(), Stream::Stdout.has_colour())
}

/// Nothing, unless there are several.
fn queues(sides: &[Side]) -> String {
    let names: BTreeSet<_> = sides.iter().flat_map(|(_, it)| it.queues.keys()).collect();
    let rows = names.iter().flat_map(|name| {
        sides.iter().filter_map(move |(side, measured)| {
            let it = measured.queues.get(*name)?;
            let cells = [
                name.to_string(),
                side.to_string(),
                it.tasks.to_string(),
                duration(it.wait_mean_s),
                duration(it.wait_p95_s),
                format!("{:.2}", it.slowdown_mean),
                percent(it.utilisation),
                it.evictions.to_string(),
            ];
            Some(cells.map(Cell::plain))
        })
    });
    let titles = ["QUEUE", "", "TASKS", "MEAN WAIT", "P95 WAIT", "SLOWDOWN", "CPU", "EVICTIONS"];
    match names.len() {
        0 | 1 => String::new(),
        _ => format!("\n{}", table(titles, rows, Stream::Stdout.has_colour())),
    }
}

/// The sides one above the other, to one scale whose top is a multiple of `unit`.
fn chart(
    title: &str,
    sides: &[Side],
    values: fn(&Timeline) -> &Vec<f64>,
    unit: f64,
    shown: fn(f64) -> String,
) -> String {
    let highest = sides.iter().flat_map(|(_, it)| values(&it.timeline)).fold(unit, |a, b| b.max(a));
    let top = (highest / unit).ceil() * unit;
    let (mut text, mut span) = (format!("\n{title}, from 0 to {}\n", shown(top)), (0, 0.0));
    for (side, Measured { timeline, .. }) in sides {
        let values = values(timeline);
        span = (values.len(), values.len() as f64 * timeline.step_s);
        for row in (0..CHART_ROWS).rev() {
            let bar = |value: &f64| {
                let eighths = (value / top * (8 * CHART_ROWS) as f64).ceil() as usize;
                EIGHTHS[eighths.saturating_sub(8 * row).min(8)]
            };
            let (label, axis) = if row == 0 { (*side, '┴') } else { ("", '│') };
            text += format!("{label:>11} {axis}{}", String::from_iter(values.iter().map(bar)))
                .trim_end();
            text.push('\n');
        }
    }
    text + &format!("{:>13}{:>width$}\n", "0", duration(span.1), width = span.0)
}
