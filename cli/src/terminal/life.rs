//! Rollouts, versions, drains and rebalancing, laid out for people.

use orch_client::api::{DrainStatus, JobHistory, JobSummary, Leaver, RebalancePlan, Version};
use orch_core::{JobKey, Name, RolloutState, Timestamp};

use super::{
    Stream, counted, escape, job_words,
    scheduling::difference,
    table::{Cell, table},
    views::{age, style_of},
};

/// Under a table of hosts, for each.
const SHOWN_LEAVERS: usize = 5;
/// In a row of the history.
const SHOWN_FIELDS: usize = 4;

fn line(text: String) -> String {
    format!("{}\n", escape(&text))
}

/// How the current version's rollout stands, if it has one.
pub(crate) fn rollout(job: &JobSummary) -> Option<String> {
    let rollout = job.rollout.as_ref()?;
    let why = rollout.message.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    Some(match (rollout.state, rollout.reverts) {
        (RolloutState::Succeeded, Some(bad)) => format!("reverted version {bad}{why}"),
        (RolloutState::Rolling, Some(bad)) => format!("reverting version {bad}{why}"),
        (RolloutState::Canary, _) => "waiting for its canaries to be healthy".into(),
        (RolloutState::Promotable, _) => {
            format!(
                "its canaries are healthy; go on with: orch job promote {}",
                job_words(&job.key())
            )
        }
        (RolloutState::Failed, _) => format!("failed{why}"),
        (state, _) => state.to_string(),
    })
}

/// How many instances its rollout wants beyond the job's count.
pub(super) fn canaries(job: &JobSummary) -> u32 {
    use RolloutState::{Canary, Promotable, Rolling};
    let rollout = job.rollout.as_ref();
    rollout
        .filter(|it| matches!(it.state, Canary | Promotable | Rolling))
        .map_or(0, |it| it.canaries)
}

/// For a table of jobs: a rollout that is unfinished, or has gone wrong.
pub(super) fn notable_rollout(job: &JobSummary) -> Option<&'static str> {
    let rollout = job.rollout.as_ref().filter(|_| job.phase.is_active())?;
    match (rollout.state, rollout.reverts) {
        (RolloutState::Succeeded, Some(_)) => Some("reverted"),
        (RolloutState::Rolling, Some(_)) => Some("reverting"),
        (RolloutState::Succeeded | RolloutState::Cancelled, _) => None,
        (state, _) => Some(state.as_str()),
    }
}

/// The lines under a job's heading.
pub(super) fn standing(job: &JobSummary) -> String {
    let rollout = rollout(job).map(|how| format!("Rollout: {how}"));
    let retries = (job.retries > 0).then(|| format!("Retries by policy: {}", job.retries));
    rollout.into_iter().chain(retries).map(line).collect()
}

pub(crate) fn history(history: &JobHistory, with_diff: bool, now: Timestamp) -> String {
    let rows = history.versions.iter().map(|version| {
        let rollout = version.rollout.map_or("", RolloutState::as_str);
        [
            Cell::plain(version.version),
            Cell::plain(age(version.time, now)),
            Cell::plain(version.instances),
            Cell::new(rollout, style_of(rollout)),
            Cell::plain(changed_fields(version)),
            Cell::optional(version.message.as_ref()),
        ]
    });
    let titles = ["VERSION", "AGE", "INSTANCES", "ROLLOUT", "CHANGED", "MESSAGE"];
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
