//! Versions, drains and rebalancing, laid out for people.

use orch_api::{DrainStatus, JobHistory, Leaver, RebalancePlan, Version};
use orch_core::{JobKey, Name, RolloutState, Timestamp};

use super::{
    Stream, age, counted, line,
    scheduling::difference,
    table::{Cell, table},
};

/// Under a table of hosts, for each.
const SHOWN_LEAVERS: usize = 5;
/// In a row of the history.
const SHOWN_FIELDS: usize = 4;

pub(crate) fn history(history: &JobHistory, with_diff: bool, now: Timestamp) -> String {
    let rows = history.versions.iter().map(|version| {
        let rollout = version.rollout.map_or("", RolloutState::as_str);
        [
            Cell::plain(version.version),
            Cell::plain(age(version.time, now)),
            Cell::optional(version.actor.as_ref()),
            Cell::plain(version.instances),
            Cell::state(rollout),
            Cell::plain(changed_fields(version)),
            Cell::optional(version.message.as_ref()),
        ]
    });
    let titles = ["VERSION", "AGE", "BY", "INSTANCES", "ROLLOUT", "CHANGED", "MESSAGE"];
    let mut text = table(titles, rows, Stream::Stdout.has_colour());
    for version in history.versions.iter().filter(|it| with_diff && !it.diff.is_empty()) {
        text += &format!("\nVersion {}\n", version.version);
        text.extend(version.diff.iter().map(difference));
    }
    text
}

fn changed_fields(version: &Version) -> String {
    if let Some(earlier) = version.same_as {
        return format!("as version {earlier}");
    }
    let fields = version.diff.iter().filter_map(|change| change.path.last().map(String::as_str));
    let mut fields: Vec<_> = fields.collect();
    fields.dedup();
    if fields.len() > SHOWN_FIELDS {
        fields.truncate(SHOWN_FIELDS);
        fields.push("…");
    }
    fields.join(", ")
}

fn instance(namespace: &Name, job: &Name, group: &Name, index: u32) -> String {
    format!("{}/{group}/{index}", JobKey { namespace: namespace.clone(), name: job.clone() })
}

pub(crate) fn leaver(it: &Leaver) -> String {
    format!("{}: {}", instance(&it.namespace, &it.job, &it.group, it.index), it.reason)
}

fn leavers(heading: String, leavers: &[Leaver]) -> String {
    if leavers.is_empty() {
        return String::new();
    }
    let shown = leavers.iter().take(SHOWN_LEAVERS).map(|it| line(format!("  {}", leaver(it))));
    let more = if leavers.len() > SHOWN_LEAVERS { "  …\n" } else { "" };
    format!("\n{}{}{more}", line(heading), shown.collect::<String>())
}

pub(crate) fn drain(status: &DrainStatus) -> String {
    let left = counted(status.instances as u64, "instance");
    leavers(format!("The drain of {} waits for {left}:", status.name), &status.remaining)
}

pub(crate) fn rebalance(plan: &RebalancePlan, news: &str) -> String {
    let rows = plan.moves.iter().map(|it| {
        let name = instance(&it.namespace, &it.job, &it.group, it.index);
        [Cell::plain(name), Cell::plain(&it.from), Cell::plain(&it.to)]
    });
    let mut text = String::new();
    if !plan.moves.is_empty() {
        text = table(["INSTANCE", "FROM", "TO"], rows, Stream::Stdout.has_colour()) + "\n";
    }
    text += &format!("{news}\n");
    if !plan.complete {
        text += "A limit ended the search; rebalance again later, or name a job.\n";
    }
    text + &leavers("Left alone, since they were moving already:".into(), &plan.under_way)
}
