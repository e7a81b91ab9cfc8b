//! A trace as CSV, in orch's words or those of Slurm's `sacct` or Alibaba's GPU traces.

use orch_core::Millis;

use super::{
    Trace, TraceJob, cells,
    table::{COUNT, Column, GPU, GPU_MODEL, Row, SIZES, Table},
};
use crate::problem::quoted;

const NAME: Column = &["name", "job"];
const SUBMIT: Column =
    &["submit", "submitted", "submit_time", "submit_s", "arrival", "creation_time"];
const START: Column = &["start", "started", "start_time", "scheduled_time"];
const END: Column = &["end", "ended", "end_time", "deletion_time"];
const WAIT: Column = &["wait", "wait_time", "wait_s"];
const RUN_TIME: Column = &["run_time", "run_time_s", "duration", "duration_s", "elapsed"];
const TIME_LIMIT: Column = &["time_limit", "time_limit_s"];
const GPU_MILLIS: Column = &["gpu_milli"];
const QUEUE: Column = &["queue"];
const PRIORITY: Column = &["priority"];
/// These are Slurm's, and count for the whole job.
const JOB_ID: Column = &["JobID"];
const PROCESSORS: Column = &["NCPUS", "AllocCPUS", "processors"];
const NODES: Column = &["NNodes", "nodes"];
const JOB_MEMORY: Column = &["ReqMem"];
const RESOURCES: Column = &["AllocTRES"];

pub(super) fn read(
    text: &str,
    queue_column: Option<&str>,
    trace: &mut Trace,
) -> Result<(), String> {
    let times = [SUBMIT, START, END, WAIT, RUN_TIME, TIME_LIMIT];
    let others =
        [NAME, GPU_MILLIS, QUEUE, PRIORITY, JOB_ID, PROCESSORS, NODES, JOB_MEMORY, RESOURCES];
    let table = Table::find(text, &[SUBMIT], &[&times[..], &others, &SIZES].concat())?.ok_or(
        "it is neither in the Standard Workload Format nor a CSV whose header names a `submit`",
    )?;
    if !(table.has(RUN_TIME) || (table.has(START) && table.has(END))) {
        return Err("the header needs a `run_time`, or a `start` and an `end`".into());
    }
    let named =
        |name| table.named(name).ok_or_else(|| format!("it has no column {}", quoted(name)));
    let queues = queue_column.map(named).transpose()?.or(table.place_of(QUEUE));
    let ignored = table.others().filter(|it| Some(it.0) != queues).map(|it| quoted(it.1));
    let ignored = Vec::from_iter(ignored);
    if !ignored.is_empty() {
        trace.cases.insert(
            format!("Columns that are not known are ignored: {}", ignored.join(", ")),
            ignored.len(),
        );
    }
    table.for_each(|row| {
        if row.get(JOB_ID, |id| Ok(id.contains('.') && table.has(PROCESSORS)))? == Some(true) {
            trace.note("Slurm's job steps are left out");
        } else if let Some(mut job) = timed(row, table.has(START))? {
            size(row, &mut job, trace)?;
            job.queue = queues.and_then(|at| row.at(at)).map(cells::name).transpose()?;
            job.priority = row.get(PRIORITY, priority)?;
            trace.add(job)?;
        } else {
            trace.note("Jobs that never started, or have no run time, are left out");
        }
        Ok(())
    })
}

fn priority(text: &str) -> Result<u8, String> {
    let priority = u8::try_from(cells::whole(text)?).ok().filter(|it| (1..=100).contains(it));
    priority.ok_or_else(|| format!("{} is not from 1 to 100", quoted(text)))
}

fn timed(row: &Row, has_starts: bool) -> Result<Option<TraceJob>, String> {
    let submitted = row.get(SUBMIT, cells::time)?.ok_or("it has no `submit`")?;
    let (start, end) = (row.get(START, cells::time)?, row.get(END, cells::time)?);
    let (run_time, waited) = (row.get(RUN_TIME, cells::duration)?, row.get(WAIT, cells::duration)?);
    if run_time.is_none() && start.zip(end).is_some_and(|(start, end)| end < start) {
        return Err("it ends before it starts".into());
    }
    // Slurm gives a job that never started a run time of 0.
    let run_time = run_time.filter(|it| *it > Millis(0) || start.is_some() || !has_starts);
    let Some(ran) = run_time.or_else(|| Some(end?.since(start?))) else { return Ok(None) };
    Ok(Some(TraceJob {
        line: row.line,
        submitted,
        waited: waited.or(start.map(|it| it.since(submitted))),
        ran,
        time_limit: row.get(TIME_LIMIT, cells::duration)?.filter(|it| *it > Millis(0)),
        ..TraceJob::default()
    }))
}

fn size(row: &Row, job: &mut TraceJob, trace: &mut Trace) -> Result<(), String> {
    let (cpu, nodes) = (row.cpu_millis()?, row.get(NODES, cells::whole)?.filter(|it| *it > 0));
    let gpus = row.get(GPU, |it| cells::scaled(it, 1000))?;
    let share = row.get(GPU_MILLIS, cells::whole)?;
    job.gpu_millis = match (gpus, share) {
        (Some(gpus), Some(share)) => gpus.saturating_mul(share) / 1000,
        _ => gpus.or(share).or(row.get(RESOURCES, cells::slurm_gpus)?).unwrap_or(0),
    };
    let models = |text: &str| Ok(text.split('|').map(|it| it.trim().to_owned()).collect());
    job.gpu_models = row.get(GPU_MODEL, models)?.unwrap_or_default();
    job.each.memory_bytes = row.memory_bytes()?.unwrap_or(0);
    if let Some(cores) = row.get(PROCESSORS, cells::whole)? {
        let memory =
            row.get(JOB_MEMORY, |it| cells::slurm_memory(it, cores, nodes.unwrap_or(1)))?;
        job.each.memory_bytes = memory.unwrap_or(job.each.memory_bytes);
        let with_a_gpu_each = Some(job.gpu_millis.div_ceil(1000)).filter(|it| *it > 0);
        trace.divide(job, cores, nodes.or(with_a_gpu_each));
        return Ok(());
    }
    if cpu.is_none() {
        trace.note("Jobs without a `cpu` ask for one core");
    }
    job.each.cpu_millis = cpu.unwrap_or(1000);
    let count = nodes.or(row.get(COUNT, cells::whole)?).unwrap_or(1);
    (job.count, job.is_gang) = (count.try_into().unwrap_or(u32::MAX), nodes > Some(1));
    if count == 0 { Err("a `count` is at least 1".into()) } else { Ok(()) }
}
