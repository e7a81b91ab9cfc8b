//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, with -1
//! for what is not known.

use orch_core::Millis;

use super::{Trace, TraceJob, cells};
use crate::problem::quoted;

const FIELDS: usize = 18;
const SUBMIT: usize = 1;
const WAIT: usize = 2;
const RUN_TIME: usize = 3;
const PROCESSORS: usize = 4;
const REQUESTED_PROCESSORS: usize = 7;
const REQUESTED_TIME: usize = 8;
/// For each processor.
const REQUESTED_KIB: usize = 9;
const STATUS: usize = 10;
/// The parts of a job that was interrupted, which has a line for the whole as well.
const PARTIAL: [&str; 3] = ["2", "3", "4"];
const QUEUE_FIELDS: [(&str, usize); 4] =
    [("user", 11), ("group", 12), ("queue", 14), ("partition", 15)];

/// Those that are not comments, each with its number.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines().map(|it| it.split(';').next().unwrap_or_default().trim()));
    lines.filter(|(_, line)| !line.is_empty())
}

pub(super) fn recognises(text: &str) -> bool {
    lines(text).next().is_some_and(|(_, line)| {
        let numbers = line.split_whitespace().take_while(|it| it.parse::<f64>().is_ok());
        numbers.count() > PROCESSORS
    })
}

pub(super) fn read(text: &str, queue_field: Option<&str>, trace: &mut Trace) -> Result<(), String> {
    let field = |name: &str| {
        let known = QUEUE_FIELDS.into_iter().find(|it| it.0.eq_ignore_ascii_case(name));
        let fix = "take its queues from user, group, queue or partition";
        known.ok_or_else(|| format!("it has no field {}; {fix}", quoted(name)))
    };
    let queues = queue_field.map(field).transpose()?;
    lines(text).try_for_each(|(number, line)| {
        read_line(number, line, queues, trace).map_err(|why| format!("line {number}: {why}"))
    })
}

fn read_line(
    line: usize,
    text: &str,
    queues: Option<(&str, usize)>,
    trace: &mut Trace,
) -> Result<(), String> {
    let fields: Vec<&str> = text.split_whitespace().collect();
    if fields.len() < FIELDS {
        return Err(format!("it has {} fields, and a job has {FIELDS}", fields.len()));
    }
    let known = |at: usize| Some(fields[at]).filter(|it| !it.starts_with('-'));
    let duration = |at| known(at).map(cells::duration).transpose();
    let amount = |at, unit| known(at).map_or(Ok(0), |it| cells::scaled(it, unit));
    let cores = match amount(PROCESSORS, 1)? {
        0 => amount(REQUESTED_PROCESSORS, 1)?,
        cores => cores,
    };
    if PARTIAL.contains(&fields[STATUS]) {
        trace.note("Lines for a part of an interrupted job are left out");
        return Ok(());
    }
    let Some(ran) = duration(RUN_TIME)?.filter(|_| cores > 0) else {
        trace.note("Jobs without a run time or processors are left out");
        return Ok(());
    };
    let requested = duration(REQUESTED_TIME)?.filter(|it| *it > Millis(0));
    if requested.is_none() {
        trace.note("Jobs without a requested time have their run time as their limit");
    }
    let queue = queues.and_then(|(word, at)| Some(format!("{word}-{}", known(at)?)));
    let mut job = TraceJob {
        line,
        submitted: cells::time(fields[SUBMIT])?,
        waited: duration(WAIT)?,
        ran,
        time_limit: requested.or(Some(ran)),
        queue: queue.as_deref().map(cells::name).transpose()?,
        ..TraceJob::default()
    };
    job.each.memory_bytes = amount(REQUESTED_KIB, 1024)?.saturating_mul(cores);
    trace.divide(&mut job, cores, None);
    trace.add(job)
}
