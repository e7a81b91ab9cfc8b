//! Jobs and their instances, laid out for people.

use std::collections::BTreeSet;

use orch_api::{HostSummary, Instance, JobDetail, JobSummary, Task, TemplateDetail};
use orch_core::{
    Millis, Name, Timestamp, format_bytes, format_cores,
    spec::{JobKind, is_run_name},
};

use super::{
    BOLD, Stream, age, counted, escape, hosts, job_words, line, paint, pairs, rollout, style_of,
    table::{Cell, table},
};

/// How many of a job's instances people are shown, unless they ask for more.
pub(crate) const SHOWN_INSTANCES: usize = 100;

/// `2/3 running`, `7/10 succeeded, 2 running, 1 failed`.
pub(crate) fn counts(job: &JobSummary) -> String {
    if job.is_template {
        let runs = job.runs.iter().flat_map(|it| {
            [(it.live, "under way"), (it.waiting, "waiting"), (it.failed, "failed lately")]
        });
        let runs = runs.filter(|(count, _)| *count > 0);
        return runs
            .fold("template".into(), |text, (count, word)| format!("{text}, {count} {word}"));
    }
    let counts = job.counts;
    if counts.wanted == 0 && counts.running == 0 {
        return "no instances".into();
    }
    let canaries = rollout::canaries(job);
    let mut parts = vec![("running", counts.running), ("failed", counts.failed)];
    if job.kind == JobKind::Batch {
        parts.insert(0, ("succeeded", counts.succeeded));
    }
    let first = format!("{}/{} {}", parts[0].1, counts.wanted + u64::from(canaries), parts[0].0);
    let first = match canaries {
        0 => first,
        1 => format!("{first}, with 1 canary"),
        _ => format!("{first}, with {canaries} canaries"),
    };
    let is_ailing = job.kind != JobKind::Batch && counts.healthy < counts.running;
    let first = if is_ailing { format!("{first}, {} healthy", counts.healthy) } else { first };
    let rest = parts[1..].iter().filter(|(_, count)| *count > 0);
    rest.fold(first, |text, (word, count)| format!("{text}, {count} {word}"))
}

/// Both tables of `status` and `replay`.
pub(crate) fn overview(
    jobs: &[JobSummary],
    with_runs: bool,
    hosts: &[HostSummary],
    now: Timestamp,
) -> String {
    let templates = jobs.iter().filter(|job| job.is_template && !with_runs);
    let templates: BTreeSet<_> = templates.map(|it| (&it.namespace, it.name.as_str())).collect();
    let is_summed_up = |job: &JobSummary| {
        let parts = job.name.rsplit_once('/').filter(|_| is_run_name(&job.name));
        parts.is_some_and(|(template, _)| templates.contains(&(&job.namespace, template)))
    };
    let (runs, jobs): (Vec<_>, Vec<_>) = jobs.iter().cloned().partition(is_summed_up);
    let colour = Stream::Stdout.has_colour();
    let jobs = if jobs.is_empty() { "No jobs.\n".into() } else { job_table(&jobs, now, colour) };
    let runs = match runs.len() {
        0 => String::new(),
        count => format!(
            "Not listed: {} of templates; see them with --runs\n",
            counted(count as u64, "run")
        ),
    };
    format!("{jobs}{runs}\n{}", hosts::in_brief(hosts))
}

fn job_table(jobs: &[JobSummary], now: Timestamp, colour: bool) -> String {
    let has_namespaces = jobs.iter().any(|job| job.namespace != Name::DEFAULT);
    let rows = jobs.iter().map(|job| {
        [
            Cell::optional(has_namespaces.then_some(&job.namespace)),
            Cell::plain(&job.name),
            Cell::plain(job.kind),
            Cell::state(job.phase.as_str()),
            Cell::plain(age(job.since, now)),
            Cell::plain(job.version),
            Cell::plain(counts(job)),
            Cell::optional(rollout::notable(job)),
            Cell::optional(job.message.clone().or_else(|| last_success(job, now))),
        ]
    });
    let titles =
        ["NAMESPACE", "JOB", "KIND", "PHASE", "FOR", "VERSION", "INSTANCES", "ROLLOUT", "MESSAGE"];
    table(titles, rows, colour)
}

fn last_success(job: &JobSummary, now: Timestamp) -> Option<String> {
    Some(format!("a run last completed {} ago", age(job.runs?.last_success?, now)))
}

/// `offset` is how many instances come before those in `job`.
pub(crate) fn job(job: &JobDetail, offset: usize, now: Timestamp) -> String {
    let (summary, colour) = (&job.summary, Stream::Stdout.has_colour());
    let phase = summary.phase.as_str();
    let mut text = format!(
        "{}: {} job, version {}, {} for {} ({})\n",
        paint(&escape(&summary.key().to_string()), BOLD, colour),
        summary.kind,
        summary.version,
        paint(phase, style_of(phase), colour),
        age(summary.since, now),
        counts(summary),
    );
    if let Some(message) = &summary.message {
        text += &line(message);
    }
    text += &rollout::standing(summary);
    text += &super::scaling::standing(job, now);
    if let Some(template) = &job.template {
        text.extend(
            summary
                .runs
                .and_then(|it| it.last_success)
                .map(|time| line(format!("Last success: {time}"))),
        );
        text += &runs(template, now, colour);
    }
    if !job.instances.is_empty() {
        text += &format!("\n{}", instance_table(job, colour));
    }
    if job.matching == Some(0) {
        text += "\nNo instance is in that state.\n";
    }
    let mut tasks = job.instances.iter().flat_map(|it| &it.tasks);
    if tasks.any(|task| task.usage.is_some() || task.ended_at.is_some()) {
        text += &format!("\n{}", usage_table(job, colour));
    }
    let next = offset.saturating_add(job.instances.len());
    if let Some(more @ 1..) = job.matching.unwrap_or(job.total).checked_sub(next) {
        let filtered = job.matching.and(job.instances.first());
        let state = filtered.map(|it| format!("--state {} ", it.state)).unwrap_or_default();
        let words = job_words(&summary.key());
        let hint =
            format!("{more} more; see them with: orch status {state}--offset {next} {words}");
        text += &line(hint);
    }
    text
}

fn runs(template: &TemplateDetail, now: Timestamp, colour: bool) -> String {
    let mut lines = Vec::new();
    if let Some(schedule) = &template.schedule {
        let (cron, zone) = (schedule.cron.join("; "), schedule.time_zone.as_deref());
        lines.push(format!("Schedule: {cron} ({})", zone.unwrap_or("UTC")));
        lines.push(match template.next_tick {
            Some(tick) => format!("Next tick: {tick}, in {}", age(now, tick)),
            None if schedule.disabled => "Next tick: none; the schedule is disabled".into(),
            None => "Next tick: none".into(),
        });
    }
    if let Some(parameters) = &template.parameters {
        let optional = parameters.optional.keys().map(|key| format!("[{key}]"));
        let keys = parameters.required.iter().cloned().chain(optional);
        let keys: String = keys.map(|key| format!("{key}, ")).collect();
        lines.push(format!("Parameters: {keys}payload {}", parameters.payload));
    }
    lines.push(format!("Runs: {} under way, {} waiting", template.live, template.waiting));
    let mut text: String = lines.iter().map(line).collect();
    if !template.children.is_empty() {
        text += &format!("\n{}", job_table(&template.children, now, colour));
    }
    text
}

pub(crate) fn instance_name(job: &Name, instance: &Instance) -> String {
    format!("{job}/{}/{}", instance.group, instance.index)
}

/// The start of an item.
pub(crate) fn brief(item: &str) -> String {
    const CHARS: usize = 60;
    let rest = if item.chars().nth(CHARS).is_some() { "…" } else { "" };
    format!("{item:.CHARS$}{rest}")
}

fn instance_table(job: &JobDetail, colour: bool) -> String {
    let rows = job.instances.iter().map(|instance| {
        let restarts: u32 = instance.tasks.iter().map(|task| task.restarts).sum();
        let pids = instance.tasks.iter().filter_map(|task| Some(task.pid?.to_string()));
        let is_stopping = instance.evicted && !instance.state.has_ended();
        let message = (instance.message.as_deref())
            .filter(|message| job.summary.message.as_deref() != Some(message))
            .or(instance.reason.map(|reason| reason.as_str()))
            .or(is_stopping.then_some("told to stop"));
        [
            Cell::plain(instance_name(&job.summary.name, instance)),
            Cell::optional(instance.item.as_deref().map(brief)),
            Cell::state(instance.state.as_str()),
            Cell::optional(instance.healthy.map(|it| if it { "healthy" } else { "unhealthy" })),
            Cell::optional(instance.host.as_ref()),
            Cell::optional(instance.version),
            Cell::plain(pids.collect::<Vec<_>>().join(",")),
            Cell::plain(pairs(&instance.ports)),
            Cell::optional((restarts > 0).then_some(restarts)),
            Cell::optional(instance.exit_code),
            Cell::optional(message),
        ]
    });
    let titles = [
        "INSTANCE", "ITEM", "STATE", "HEALTH", "HOST", "VERSION", "PID", "PORTS", "RESTARTS",
        "EXIT", "MESSAGE",
    ];
    table(titles, rows, colour)
}

fn usage_table(job: &JobDetail, colour: bool) -> String {
    let tasks = job.instances.iter().flat_map(|it| it.tasks.iter().map(move |task| (it, task)));
    let rows = tasks.filter_map(|(instance, task)| {
        let (usage, has_ended) = (task.usage, task.state.has_ended());
        let cpu_time_ms = usage.map(|it| it.cpu_time_ms).or(task.cpu_time_ms.filter(|_| has_ended));
        (usage.is_some() || task.ended_at.is_some()).then(|| {
            [
                Cell::plain(instance_name(&job.summary.name, instance)),
                Cell::plain(&task.name),
                Cell::optional(usage.map(|it| format_cores(it.cpu_millis))),
                Cell::optional(cpu_time_ms.map(roughly)),
                Cell::optional(usage.map(|it| format_bytes(it.memory_bytes))),
                Cell::optional(task.peak_memory_bytes.map(format_bytes)),
                Cell::optional(task.started_at),
                Cell::optional(run_time(task)),
            ]
        })
    });
    table(
        ["INSTANCE", "TASK", "CPU", "CPU TIME", "MEMORY", "PEAK MEMORY", "STARTED", "RAN FOR"],
        rows,
        colour,
    )
}

/// Of a task's latest run, if that has ended.
pub(super) fn run_time(task: &Task) -> Option<Millis> {
    let (start, end) = task.started_at.zip(task.ended_at).filter(|(start, end)| start <= end)?;
    Some(roughly(end.since(start).0))
}

pub(super) fn roughly(ms: u64) -> Millis {
    if ms < 10_000 { Millis(ms) } else { Millis::seconds(ms / 1000) }
}

#[cfg(test)]
mod tests {
    use orch_api::Counts;
    use orch_core::JobPhase;

    use super::*;

    fn summary(name: &str, kind: JobKind, counts: Counts) -> JobSummary {
        JobSummary {
            labels: Default::default(),
            is_template: false,
            namespace: Name::DEFAULT,
            name: name.parse().unwrap(),
            kind,
            queue: Name::DEFAULT,
            priority: 50,
            phase: JobPhase::Running,
            version: 2,
            run_seq: 0,
            since: Timestamp(0),
            message: None,
            blocked: false,
            changed_seq: 0,
            counts,
            retries: 0,
            rollout: None,
            runs: None,
        }
    }

    #[test]
    fn services_count_what_runs_and_batches_what_succeeded() {
        let jobs = [
            summary(
                "web",
                JobKind::Service,
                Counts { wanted: 3, running: 2, healthy: 2, succeeded: 0, failed: 0 },
            ),
            summary(
                "sum",
                JobKind::Batch,
                Counts { wanted: 9, running: 2, healthy: 2, succeeded: 6, failed: 1 },
            ),
        ];
        assert_eq!(
            job_table(&jobs, Timestamp(90_700), false),
            "JOB  KIND     PHASE    FOR    VERSION  INSTANCES\n\
             web  service  running  1m30s  2        2/3 running\n\
             sum  batch    running  1m30s  2        6/9 succeeded, 2 running, 1 failed\n"
        );
    }
}
