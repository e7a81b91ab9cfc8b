//! What was reserved and used.

use orch_api::{Oversized, UsageReport, UsageRow};
use orch_core::{format_bytes, format_cores};

use super::{
    Stream, line,
    table::{Cell, table},
};

pub(crate) fn report(report: &UsageReport) -> String {
    let UsageReport { since, until, rows, oversized, oversized_total } = report;
    let period = since.map_or(format!("until {until}"), |it| format!("from {it} to {until}"));
    if rows.is_empty() {
        return line(format!("Nothing ran {period}."));
    }
    let colour = Stream::Stdout.has_colour();
    let mut text = line(format!("Reserved and used {period}:")) + &totals(rows, colour);
    if !oversized.is_empty() {
        let titles =
            ["NAMESPACE", "JOB", "GROUP", "ATTEMPTS", "ASKS FOR", "USES", "SHOULD ASK FOR"];
        text += "\nThese ask for far more than they use, for each instance:\n";
        text += &table(titles, oversized.iter().map(advice), colour);
    }
    if *oversized_total > oversized.len() {
        text += &line(format!("and {} more", oversized_total - oversized.len()));
    }
    text
}

fn totals(rows: &[UsageRow], colour: bool) -> String {
    // In hours, a short trial would be all zeroes.
    let is_long = rows.iter().any(|it| it.core_seconds.max(it.gpu_seconds) >= 3600.0);
    let (unit, seconds) = if is_long { ("HOURS", 3600.0) } else { ("SECONDS", 1.0) };
    let has_gpus = rows.iter().any(|it| it.gpu_seconds > 0.0);
    let amount = |it: f64| format!("{:.2}", it / seconds);
    let percent =
        |share: Option<f64>| Cell::optional(share.map(|it| format!("{:.0}%", it * 100.0)));
    let [cores, gpus, memory] = ["CORE", "GPU", "GIB"].map(|it| format!("{it}-{unit}"));
    let titles = [
        "USER",
        "NAMESPACE",
        "QUEUE",
        "JOB",
        "ATTEMPTS",
        &cores,
        "CPU USED",
        &memory,
        "MEMORY USED",
        &gpus,
    ];
    let cells = rows.iter().map(|row| {
        [
            Cell::optional(row.user.as_ref()),
            Cell::optional(row.namespace.as_ref()),
            Cell::optional(row.queue.as_ref()),
            Cell::optional(row.job.as_ref()),
            Cell::plain(row.attempts),
            Cell::plain(amount(row.core_seconds)),
            percent(row.cpu_efficiency),
            Cell::plain(amount(row.gib_seconds)),
            percent(row.memory_efficiency),
            Cell::optional(has_gpus.then(|| amount(row.gpu_seconds))),
        ]
    });
    table(titles, cells, colour)
}

fn advice(group: &Oversized) -> [Cell; 7] {
    let Oversized { requested, suggested, .. } = *group;
    // Only what is to change is shown.
    let amounts = |cpu_millis: Option<u64>, bytes: Option<u64>| {
        let cpu = cpu_millis.filter(|_| suggested.cpu_millis < requested.cpu_millis);
        let memory = bytes.filter(|_| suggested.memory_bytes < requested.memory_bytes);
        let cpu = cpu.map(|it| format!("cpu: {}", format_cores(it)));
        let memory = memory.map(|it| format!("memory: {}", size(it)));
        Vec::from_iter(cpu.into_iter().chain(memory)).join(", ")
    };
    let so_far = if group.still_runs { " (so far)" } else { "" };
    [
        Cell::plain(&group.namespace),
        Cell::plain(&group.job),
        Cell::optional((group.group != group.job).then_some(&group.group)),
        Cell::plain(group.attempts),
        Cell::plain(amounts(Some(requested.cpu_millis), Some(requested.memory_bytes))),
        Cell::plain(amounts(group.used_cpu_millis, group.peak_bytes) + so_far),
        Cell::plain(amounts(Some(suggested.cpu_millis), Some(suggested.memory_bytes))),
    ]
}

/// As a job file takes it.
fn size(bytes: u64) -> String {
    format_bytes(bytes).replace(' ', "")
}
