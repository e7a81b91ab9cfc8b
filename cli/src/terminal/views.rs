//! Jobs, instances and hosts, laid out for people.

use orch_client::api::{HostSummary, Instance, JobDetail, JobSummary, Tokens};
use orch_core::{Millis, Name, Timestamp, format_bytes, format_cores, spec::JobKind};

use super::{
    BAD, BOLD, BUSY, DIM, GOOD, Stream, escape, job_words, paint,
    table::{Cell, table},
};

/// How many of a job's instances people are shown, unless they ask for more.
pub(crate) const SHOWN_INSTANCES: usize = 100;
const MAX_WHOLE_LABELS_BYTES: usize = 60;

type Labels = std::collections::BTreeMap<String, String>;

/// A phase or a state has the same colour wherever it appears.
pub(super) fn style_of(word: &str) -> anstyle::Style {
    match word {
        "running" | "ready" | "completed" | "succeeded" => GOOD,
        "failed" | "lost" => BAD,
        "stopped" | "suspended" => DIM,
        _ => BUSY,
    }
}

fn state(word: &str) -> Cell {
    Cell::new(word, style_of(word))
}

pub(super) fn age(since: Timestamp, now: Timestamp) -> Millis {
    Millis::seconds(now.since(since).0 / 1000)
}

/// `2/3 running`, `7/10 succeeded, 2 running, 1 failed`.
pub(crate) fn counts(job: &JobSummary) -> String {
    if job.is_template {
        return "template".into();
    }
    let counts = job.counts;
    if counts.wanted == 0 && counts.running == 0 {
        return "no instances".into();
    }
    let canaries = super::life::canaries(job);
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
pub(crate) fn overview(jobs: &[JobSummary], hosts: &[HostSummary], now: Timestamp) -> String {
    let colour = Stream::Stdout.has_colour();
    let jobs = if jobs.is_empty() { "No jobs.\n".into() } else { job_table(jobs, now, colour) };
    let hosts = host_table(hosts, brief_labels);
    format!("{jobs}\n{hosts}")
}

pub(super) fn job_table(jobs: &[JobSummary], now: Timestamp, colour: bool) -> String {
    let has_namespaces = jobs.iter().any(|job| job.namespace != Name::DEFAULT);
    let rows = jobs.iter().map(|job| {
        [
            Cell::optional(has_namespaces.then_some(&job.namespace)),
            Cell::plain(&job.name),
            Cell::plain(job.kind),
            state(job.phase.as_str()),
            Cell::plain(age(job.since, now)),
            Cell::plain(job.version),
            Cell::plain(counts(job)),
            Cell::optional(super::life::notable_rollout(job)),
            Cell::optional(job.message.as_ref()),
        ]
    });
    let titles =
        ["NAMESPACE", "JOB", "KIND", "PHASE", "FOR", "VERSION", "INSTANCES", "ROLLOUT", "MESSAGE"];
    table(titles, rows, colour)
}

pub(crate) fn hosts(hosts: &[HostSummary]) -> String {
    host_table(hosts, pairs)
}

pub(crate) fn secrets(listed: &[orch_client::api::SecretSummary], now: Timestamp) -> String {
    if listed.is_empty() {
        return "No secrets.\n".into();
    }
    let rows = listed.iter().map(|it| {
        [Cell::plain(&it.name), Cell::plain(it.version), Cell::plain(age(it.updated, now))]
    });
    table(["SECRET", "VERSION", "AGE"], rows, Stream::Stdout.has_colour())
}

pub(crate) fn tokens(listed: &Tokens, now: Timestamp) -> String {
    if listed.tokens.is_empty() && listed.hosts.is_empty() {
        return "No tokens.\n".into();
    }
    let tokens = listed.tokens.iter().map(|token| {
        [
            Cell::plain(&token.name),
            Cell::plain(format!(
                "{}{}",
                token.role,
                if token.privileged { ", privileged" } else { "" }
            )),
            Cell::optional(token.namespace.as_ref()),
            Cell::plain(age(token.created, now)),
            match token.expires {
                Some(end) if end <= now => Cell::new("expired", BAD),
                Some(end) => Cell::plain(format!("in {}", age(now, end))),
                None => Cell::plain("never"),
            },
        ]
    });
    let hosts = listed.hosts.iter().map(|host| {
        [host.name.as_str(), "host", "", &age(host.created, now).to_string(), "never"]
            .map(Cell::plain)
    });
    let titles = ["NAME", "ROLE", "NAMESPACE", "AGE", "EXPIRES"];
    table(titles, tokens.chain(hosts), Stream::Stdout.has_colour())
}

/// An inventory gives each host a dozen long labels, which would push the rest off the screen.
fn brief_labels(labels: &Labels) -> String {
    let whole = pairs(labels);
    let plain = labels.iter().filter(|(key, _)| !key.contains('/'));
    let plain: Labels = plain.map(|(key, value)| (key.clone(), value.clone())).collect();
    match labels.len() - plain.len() {
        more if more == 0 || whole.len() <= MAX_WHOLE_LABELS_BYTES => whole,
        more => format!("{} (+{more} in `host list`)", pairs(&plain)).trim_start().into(),
    }
}

fn host_table(hosts: &[HostSummary], labels: fn(&Labels) -> String) -> String {
    if hosts.is_empty() {
        return "No hosts.\n".into();
    }
    let rows = hosts.iter().map(|host| {
        let (used, capacity) = (host.used, host.capacity);
        let devices =
            host.devices.iter().map(|(kind, of)| format!("{} / {} {kind}", of.used, of.ids.len()));
        let cpu = [used, capacity].map(|amounts| format_cores(amounts.cpu_millis));
        let memory = [used, capacity].map(|amounts| format_bytes(amounts.memory_bytes));
        let drain = host
            .drain_deadline
            .map(|end| format!("deadline in {}", age(crate::position::now(), end)));
        [
            Cell::plain(&host.name),
            state(host.state.as_str()),
            Cell::plain(host.instances),
            Cell::plain(cpu.join(" / ")),
            Cell::plain(memory.join(" / ")),
            Cell::plain(devices.collect::<Vec<_>>().join(", ")),
            Cell::plain(labels(&host.labels)),
            Cell::plain(host.taints.join(",")),
            Cell::plain(
                drain.into_iter().chain(host.obstacles.clone()).collect::<Vec<_>>().join("; "),
            ),
        ]
    });
    table(
        ["HOST", "STATE", "INSTANCES", "CPU", "MEMORY", "DEVICES", "LABELS", "TAINTS", "MESSAGE"],
        rows,
        Stream::Stdout.has_colour(),
    )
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
        text += &format!("{}\n", escape(message));
    }
    text += &super::life::standing(summary);
    if let Some(template) = &job.template {
        text += &super::watches::template(template, now, colour);
    }
    if !job.instances.is_empty() {
        text += &format!("\n{}", instance_table(job, colour));
    }
    if job.instances.iter().flat_map(|it| &it.tasks).any(|task| task.usage.is_some()) {
        text += &format!("\n{}", usage_table(job, colour));
    }
    let next = offset.saturating_add(job.instances.len());
    if next < job.total {
        let (more, words) = (job.total - next, job_words(&summary.key()));
        let hint = format!("{more} more; see them with: orch status --offset {next} {words}");
        text += &format!("{}\n", escape(&hint));
    }
    text
}

pub(crate) fn instance_name(job: &Name, instance: &Instance) -> String {
    format!("{job}/{}/{}", instance.group, instance.index)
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
            state(instance.state.as_str()),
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
        "INSTANCE", "STATE", "HEALTH", "HOST", "VERSION", "PID", "PORTS", "RESTARTS", "EXIT",
        "MESSAGE",
    ];
    table(titles, rows, colour)
}

fn usage_table(job: &JobDetail, colour: bool) -> String {
    let tasks = job.instances.iter().flat_map(|it| it.tasks.iter().map(move |task| (it, task)));
    let rows = tasks.filter_map(|(instance, task)| {
        let usage = task.usage?;
        Some([
            Cell::plain(instance_name(&job.summary.name, instance)),
            Cell::plain(&task.name),
            Cell::plain(format_cores(usage.cpu_millis)),
            Cell::plain(Millis::seconds(usage.cpu_time_ms / 1000)),
            Cell::plain(format_bytes(usage.memory_bytes)),
        ])
    });
    table(["INSTANCE", "TASK", "CPU", "CPU TIME", "MEMORY"], rows, colour)
}

fn pairs(map: &std::collections::BTreeMap<impl ToString, impl ToString>) -> String {
    let pairs = map.iter().map(|(key, value)| key.to_string() + "=" + &value.to_string());
    pairs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use orch_client::api::Counts;
    use orch_core::JobPhase;

    use super::*;

    fn summary(name: &str, kind: JobKind, counts: Counts) -> JobSummary {
        JobSummary {
            is_template: false,
            namespace: Name::DEFAULT,
            name: name.parse().unwrap(),
            kind,
            queue: Name::DEFAULT,
            priority: 50,
            phase: JobPhase::Running,
            version: 2,
            since: Timestamp(0),
            message: None,
            blocked: false,
            changed_seq: 0,
            counts,
            retries: 0,
            rollout: None,
        }
    }

    #[test]
    fn an_overview_only_counts_long_labels_that_have_a_domain() {
        let mut labels = Labels::from([("a.io/b".into(), "1".into()), ("rack".into(), "2".into())]);
        assert_eq!(brief_labels(&labels), "a.io/b=1,rack=2");
        labels.insert("cke.cybozu.com/serial".into(), "f".repeat(40));
        assert_eq!(brief_labels(&labels), "rack=2 (+2 in `host list`)");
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
