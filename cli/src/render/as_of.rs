//! Differences between moments, and forecasts, laid out for people.

use orch_api::{
    Changed, Diff, Forecast, HostStanding, InstanceKey, InstanceStanding, Moment, QueueStanding,
};
use orch_core::JobKey;

use super::{
    Stream, counted,
    scheduling::{changes, waiting},
    table::{Cell, table},
};

const SHOWN_ROWS: usize = 100;

fn moment(Moment { seq, time }: &Moment) -> String {
    format!("seq {} ({time})", seq.unwrap_or(0))
}

pub(crate) fn diff(diff: &Diff) -> String {
    let instance_key = |InstanceKey { namespace, job, group, index }: &InstanceKey| {
        format!("{}/{group}/{index}", JobKey { namespace: namespace.clone(), name: job.clone() })
    };
    let sections = [
        section("JOB", &diff.jobs, diff.jobs.len(), ToString::to_string, |job| {
            format!("{}, version {}", job.phase, job.version)
        }),
        section("INSTANCE", &diff.instances, diff.total_instances, instance_key, instance),
        section("HOST", &diff.hosts, diff.hosts.len(), |it| it.name.to_string(), host),
        section("QUEUE", &diff.queues, diff.queues.len(), |it| it.name.to_string(), queue),
    ]
    .concat();
    let body = if sections.is_empty() { "No job, host or queue changed.\n" } else { &sections };
    format!("From {} to {}:\n{body}", moment(&diff.from), moment(&diff.to))
}

fn section<K, V>(
    title: &str,
    changes: &[Changed<K, V>],
    total: usize,
    name: impl Fn(&K) -> String,
    standing: impl Fn(&V) -> String,
) -> String {
    let side = |side: &Option<V>| Cell::plain(side.as_ref().map_or("-".into(), &standing));
    let rows = changes.iter().take(SHOWN_ROWS);
    let rows = rows.map(|it| [Cell::plain(name(&it.key)), side(&it.before), side(&it.after)]);
    let table = table([title, "BEFORE", "AFTER"], rows, Stream::Stdout.has_colour());
    match total {
        0 => String::new(),
        1..=SHOWN_ROWS => format!("\n{table}"),
        _ => format!("\n{table}and {} more; --json has more of them\n", total - SHOWN_ROWS),
    }
}

fn instance(InstanceStanding { attempt, host, state, restarts }: &InstanceStanding) -> String {
    let restarts = (*restarts > 0).then(|| format!(", {}", counted(*restarts, "restart")));
    format!("{state} on {host}, placed at seq {}{}", attempt.seq, restarts.unwrap_or_default())
}

fn host(HostStanding { state, labels, taints }: &HostStanding) -> String {
    let marks = labels.iter().map(|(key, value)| format!("{key}={value}")).chain(taints.clone());
    marks.fold(state.to_string(), |text, mark| format!("{text}, {mark}"))
}

fn queue(queue: &QueueStanding) -> String {
    let mut parts = vec![format!("weight {}", queue.weight)];
    for (word, amounts) in [("cap", &queue.cap), ("guarantee", &queue.guarantee)] {
        parts.extend(
            amounts.iter().map(|(kind, amount)| format!("{word} {}", kind.describe(*amount))),
        );
    }
    parts.extend(queue.closed.then(|| "closed".into()));
    parts.join(", ")
}

pub(crate) fn forecast(forecast: &Forecast) -> String {
    let hosts = [("lost", &forecast.lost_hosts), ("added", &forecast.added_hosts)];
    let hosts = hosts.into_iter().filter(|(_, names)| !names.is_empty());
    let hosts =
        hosts.map(|(verb, names)| format!(", with {} {verb}", counted(names.len() as u64, "host")));
    let mut text =
        format!("From the state at {}{}:\n", moment(&forecast.moment), String::from_iter(hosts));
    text += &match forecast.totals.is_empty() {
        true => "Nothing would start, stop or move.\n".into(),
        false => changes(&forecast.changes, &forecast.totals),
    };
    for it in &forecast.waiting {
        let job = JobKey { namespace: it.namespace.clone(), name: it.job.clone() };
        text += &waiting(&job.to_string(), &it.waiting, "would not fit");
    }
    if !forecast.complete {
        text += "\nThis is cut short: there is more than can be foreseen at once.\n";
    }
    text
}
