//! Explanations, plans and queues, laid out for people.

use std::collections::{BTreeMap, BTreeSet};

use orch_api::{
    Amounts, Candidate, Difference, EventWhy, JobSummary, Placed, Plan, PlannedAction,
    PlannedChange, Queue, Step, Task, Waiting, Why, format_score,
};
use orch_core::{JobKey, Millis, format_bytes, format_cores};
use serde_json::Value;

use super::{
    BAD, BUSY, GOOD, Stream, counted, line, rollout,
    table::{Cell, table},
    views::{counts, roughly, run_time},
};

const SHOWN_CHANGES: usize = 50;
const SHOWN_VALUE_CHARS: usize = 200;

fn indented<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> String {
    table(titles, rows, Stream::Stdout.has_colour())
        .lines()
        .map(|row| format!("  {row}\n"))
        .collect()
}

pub(crate) fn why(why: &Why) -> String {
    let job = &why.job;
    let mut text = line(format!(
        "{} is {} ({}), in queue {} at priority {}",
        job.key(),
        job.phase,
        counts(job),
        job.queue,
        job.priority
    ));
    text.extend(job.message.iter().filter(|_| !job.blocked).map(line));
    if rollout::notable(job).is_some() {
        text += &rollout::standing(job);
    }
    text.extend(why.waiting.iter().map(|wait| waiting(&job.name, wait, "waiting")));
    text.extend(why.under_way.iter().map(|news| line(format!("Now: {news}"))));
    let mut auctions = BTreeSet::new();
    for instance in &why.placed {
        text += &placed(&job.name, instance, auctions.insert((instance.offer, &instance.group)));
    }
    if why.total_placed > why.placed.len() {
        let more = why.total_placed - why.placed.len();
        text += &format!("\n{more} more placed; choose with --group, --index, --host or --limit\n");
    } else if job.is_template {
        text +=
            "It is a template. `orch status` lists its runs, and each has its own explanation.\n";
    } else if why.placed.is_empty() && why.waiting.is_empty() && why.under_way.is_empty() {
        text += "No instance to explain.\n";
    }
    let told = || why.placed.iter().flat_map(|instance| &instance.story);
    let mut rest = why.story.clone();
    rest.retain(|step| told().all(|told| told.seq != step.seq));
    if !rest.is_empty() {
        text += &format!("\nThe job:\n{}", story(&rest));
    }
    text
}

pub(crate) fn why_event(why: &EventWhy) -> String {
    let part = |heading: &str, steps: &[Step], if_none: &str| match steps {
        [] => format!("\n{if_none}\n"),
        _ => format!("\n{heading}:\n{}", story(steps)),
    };
    let Step { seq, time, kind, text, .. } = &why.event;
    let mut text = line(format!("Event {seq}, {kind} at {time}: {text}"));
    text += &part("What led to it", &why.causes, "No earlier event led to it.");
    text += &part("What it led to", &why.effects, "No later event was found that it led to.");
    if !why.complete {
        text += &format!("A limit ended the search for effects at seq {}.\n", why.searched_to);
    }
    text
}

/// What its host has measured of a task that has ended.
fn measures(task: &Task) -> Option<String> {
    let ran = run_time(task).filter(|_| task.state.has_ended())?;
    let mut text = format!("  Task {} ran for {ran} from {}", task.name, task.started_at?);
    text.extend(task.cpu_time_ms.map(|ms| format!("; processor time {}", roughly(ms))));
    text.extend(task.peak_memory_bytes.map(|peak| format!("; peak memory {}", format_bytes(peak))));
    Some(line(text))
}

pub(super) fn waiting(job: &str, wait: &Waiting, verb: &str) -> String {
    let needs: Vec<_> = wait.needs.iter().map(|(kind, amount)| kind.describe(*amount)).collect();
    let instances = counted(wait.instances.into(), "instance");
    let head = format!("{job}/{}: {instances} {verb}, each for {}", wait.group, needs.join(", "));
    format!("\n{}  {}", line(head), line(&wait.reason))
}

fn story(steps: &[Step]) -> String {
    let width = steps.last().map_or(0, |last| last.seq.to_string().len());
    let step =
        |Step { seq, time, text, .. }: &Step| line(format!("  {time}  seq {seq:<width$}  {text}"));
    steps.iter().map(step).collect()
}

fn placed(job: &str, placed: &Placed, with_bids: bool) -> String {
    let Placed { group, index, host, state, offer, invited, .. } = placed;
    let mut text = format!("\n{}", line(format!("{job}/{group}/{index}: {state} on {host}")));
    text.extend(placed.trouble.iter().map(|trouble| line(format!("  {trouble}"))));
    text += &story(&placed.story);
    text.extend(placed.tasks.iter().filter_map(measures));
    let Some(offer) = offer else { return text };
    let hosts = counted(*invited as u64, "host");
    text += &line(format!("  Offered to {hosts} at seq {offer}: {}", placed.verdict));
    if !with_bids {
        return text;
    }
    let row = |candidate: &Candidate| {
        let parts = candidate.parts().into_iter().filter(|(_, part)| *part != 0);
        let parts: Vec<_> =
            parts.map(|(name, part)| format!("{name} {}", format_score(part))).collect();
        [
            Cell::plain(&candidate.host),
            Cell::plain(if candidate.spare { "spare" } else { "first" }),
            Cell::plain(format_score(candidate.score.total)),
            Cell::plain(parts.join(", ")),
            Cell::plain(&candidate.answer),
        ]
    };
    text + &indented(
        ["HOST", "CHOICE", "SCORE", "PARTS", "ANSWER"],
        placed.candidates.iter().map(row),
    )
}

pub(crate) fn plan(plan: &Plan) -> String {
    let (job, version) = (&plan.job, plan.version);
    let mut text = line(match plan.next_version {
        None => format!("{job}: nothing would change from version {version}"),
        Some(_) if version == 0 => format!("{job}: a new job"),
        Some(next) => format!("{job}: version {version} would become {next}"),
    });
    text.extend(plan.diff.iter().map(difference));
    if plan.kept > 0 {
        text += &format!("\nIt would keep {} that succeeded.\n", counted(plan.kept, "instance"));
    }
    if !plan.totals.is_empty() {
        text += &changes(&plan.changes, &plan.totals);
    }
    text.extend(plan.waiting.iter().map(|wait| waiting(&job.name, wait, "would wait")));
    if plan.awaits_promotion {
        text += "\nThe rest would follow once the canaries are promoted.\n";
    }
    if !plan.complete {
        text += "\nThis plan is cut short: there is more than can be foreseen at once.\n";
    }
    if plan.next_version.is_some() {
        text +=
            &format!("\nTo apply it unless the job has changed, run with --if-version {version}\n");
    }
    text
}

pub(super) fn difference(difference: &Difference) -> String {
    let path = difference.path.join(".");
    let shown = |value: &Value| match value.as_u64() {
        Some(bytes) if path.ends_with("_bytes") => format_bytes(bytes),
        Some(millis) if path.ends_with("cpu_millis") => format!("{} cores", format_cores(millis)),
        Some(millis) if path.ends_with("_ms") => Millis(millis).to_string(),
        _ => match value.to_string() {
            long if long.chars().count() > SHOWN_VALUE_CHARS => {
                format!("{long:.SHOWN_VALUE_CHARS$}…")
            }
            short => short,
        },
    };
    let change = match (&difference.old, &difference.new) {
        (Value::Null, new) => format!("+ {path}: {}", shown(new)),
        (old, Value::Null) => format!("- {path}: {}", shown(old)),
        (old, new) => format!("~ {path}: {} → {}", shown(old), shown(new)),
    };
    line(format!("  {change}{}", if difference.restarts { "  (restarts)" } else { "" }))
}

pub(super) fn changes(
    changes: &[PlannedChange],
    totals: &BTreeMap<PlannedAction, usize>,
) -> String {
    let word = |action| match action {
        PlannedAction::Start => ("start", GOOD),
        PlannedAction::Move => ("move", BUSY),
        PlannedAction::Stop => ("stop", BUSY),
        PlannedAction::Preempt => ("preempt", BAD),
    };
    let counts: Vec<_> =
        totals.iter().map(|(action, count)| format!("{} {count}", word(*action).0)).collect();
    let mut text = format!("\nIt would {}:\n", counts.join(", "));
    let shown = &changes[..changes.len().min(SHOWN_CHANGES)];
    let rows = shown.iter().map(|change| {
        let job = JobKey { namespace: change.namespace.clone(), name: change.job.clone() };
        let (action, style) = word(change.action);
        let reason = change.reason.map(|reason| reason.as_str().replace('_', " "));
        [
            Cell::new(action, style),
            Cell::plain(format!("{job}/{}/{}", change.group, change.index)),
            Cell::plain(
                change
                    .from
                    .iter()
                    .fold(change.host.to_string(), |to, from| format!("{from} → {to}")),
            ),
            Cell::optional(change.message.clone().or(reason)),
        ]
    });
    text += &indented(["ACTION", "INSTANCE", "HOST", "WHY"], rows);
    match totals.values().sum::<usize>().saturating_sub(shown.len()) {
        0 => text,
        more => format!("{text}  and {more} more\n"),
    }
}

pub(crate) fn queues(queues: &[Queue]) -> String {
    let amounts = |amounts: &Amounts| {
        let each = amounts.iter().map(|(kind, amount)| kind.describe(*amount));
        Cell::plain(
            each.collect::<Vec<_>>().join(", ").replace(" of cpu", "").replace(" of memory", ""),
        )
    };
    let rows = queues.iter().map(|queue| {
        [
            Cell::plain(&queue.name),
            if queue.closed { Cell::new("closed", BUSY) } else { Cell::new("open", GOOD) },
            Cell::plain(queue.weight),
            amounts(&queue.used),
            amounts(&queue.waiting),
            amounts(&queue.deserved),
            amounts(&queue.cap),
            amounts(&queue.guarantee),
            Cell::plain(if queue.reclaimable { "yes" } else { "no" }),
        ]
    });
    let titles = [
        "QUEUE",
        "STATE",
        "WEIGHT",
        "USED",
        "WAITING",
        "DESERVED",
        "CAP",
        "GUARANTEE",
        "RECLAIMABLE",
    ];
    table(titles, rows, Stream::Stdout.has_colour())
}

pub(crate) fn queue(queue: &Queue, jobs: &[JobSummary]) -> String {
    let rows = jobs.iter().map(|job| {
        [job.key().to_string(), job.priority.to_string(), job.phase.to_string(), counts(job)]
            .map(Cell::plain)
    });
    let jobs = match jobs {
        [] => "No jobs.\n".into(),
        _ => table(["JOB", "PRIORITY", "PHASE", "INSTANCES"], rows, Stream::Stdout.has_colour()),
    };
    let settings = [
        ("Least running time", queue.min_runtime_ms),
        ("Half-life of past use", queue.half_life_ms),
    ];
    let set = settings.into_iter().filter(|(_, time)| time.0 > 0);
    let settings: String = set.map(|(what, time)| format!("{what}: {time}\n")).collect();
    format!("{}{settings}\n{jobs}", queues(std::slice::from_ref(queue)))
}
