//! Reads another cluster's history for a simulation: its jobs, as CSV or in the Standard Workload
//! Format, and its hosts, as CSV.

mod cells;
mod hosts;
mod jobs;
mod swf;
mod table;

use std::collections::BTreeMap;

pub use hosts::read_trace_hosts;
use orch_core::{
    Millis, Name, Resources, Timestamp,
    spec::{JobKind, JobSpec},
};

use crate::read::text;

/// A caller need read only one byte more than this to have a larger file refused.
pub const MAX_TRACE_BYTES: usize = 256 << 20;
/// Each takes about 500 bytes in a simulation.
const MAX_TASKS: u64 = 10_000_000;
/// A wider job gets several cores in each member, since a gang has to fit in one record.
const MAX_GANG: u64 = 1024;
const LEAST_MEMORY: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// Those that ran, in the file's order.
    pub jobs: Vec<TraceJob>,
    /// What had to be assumed or left out, with how often.
    cases: BTreeMap<String, usize>,
    tasks: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceJob {
    line: usize,
    pub submitted: Timestamp,
    pub waited: Option<Millis>,
    pub ran: Millis,
    time_limit: Option<Millis>,
    count: u32,
    is_gang: bool,
    /// Of each instance, as are the GPUs.
    each: Resources,
    gpu_millis: u64,
    gpu_models: Vec<String>,
    queue: Option<Name>,
    priority: Option<u8>,
}

/// The format is recognised by the content. `queue_column` names the field that has the queues.
pub fn read_trace(bytes: &[u8], queue_column: Option<&str>) -> Result<Trace, String> {
    let (text, mut trace) = (decode(bytes)?, Trace::default());
    match swf::recognises(&text) {
        true => swf::read(&text, queue_column, &mut trace)?,
        false => jobs::read(&text, queue_column, &mut trace)?,
    }
    if trace.jobs.is_empty() { Err("it has no job that ran".into()) } else { Ok(trace) }
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_TRACE_BYTES {
        let limit = orch_core::format_bytes(MAX_TRACE_BYTES as u64);
        return Err(format!("the file is too large: the limit is {limit}"));
    }
    text::decode_any_size(bytes).map_err(|fault| {
        let fix = "unpack it if it is compressed, or save it as UTF-8";
        format!("line {}: this is not UTF-8 or UTF-16 text; {fix}", fault.at.line)
    })
}

impl Trace {
    /// A sentence for each.
    pub fn assumptions(&self) -> impl Iterator<Item = String> {
        self.cases.iter().map(|(case, count)| format!("{case} ({count})."))
    }

    fn note(&mut self, case: &str) {
        *self.cases.entry(case.into()).or_default() += 1;
    }

    fn add(&mut self, mut job: TraceJob) -> Result<(), String> {
        if job.time_limit.is_some_and(|limit| limit < job.ran) {
            self.note("Jobs that ran past their time limit have their run time as their limit");
            job.time_limit = Some(job.ran);
        }
        self.tasks += u64::from(job.count);
        if self.tasks > MAX_TASKS {
            return Err(format!(
                "a trace can have at most {MAX_TASKS} tasks; take a shorter period"
            ));
        }
        job.checked_spec()?.check().map_err(|refusal| refusal.message)?;
        self.jobs.push(job);
        Ok(())
    }

    /// Makes the job a gang of `members`, or else of single cores, which share the amounts.
    fn divide(&mut self, job: &mut TraceJob, cores: u64, members: Option<u64>) {
        let wanted = members.unwrap_or(cores).max(1);
        let together = wanted.div_ceil(MAX_GANG);
        if together > 1 {
            self.note(&format!("Jobs of over {MAX_GANG} tasks have fewer and larger ones"));
        }
        let count = wanted.div_ceil(together);
        (job.count, job.is_gang) = (count as u32, count > 1);
        job.each.cpu_millis = cores.saturating_mul(1000) / count;
        job.each.memory_bytes /= count;
        job.gpu_millis = job.gpu_millis.div_ceil(count.saturating_mul(1000)) * 1000;
    }
}

impl TraceJob {
    /// It is named after its line.
    pub fn spec(&self) -> JobSpec {
        self.checked_spec().expect("it was checked when it was read")
    }

    fn checked_spec(&self) -> Result<JobSpec, String> {
        let name = Name::new(&format!("line-{}", self.line)).expect("it is short and plain");
        let mut spec = JobSpec::of_one_task(name, JobKind::Batch, vec!["true".into()]);
        let scheduling = &mut spec.scheduling;
        scheduling.queue = self.queue.clone().unwrap_or(Name::DEFAULT);
        scheduling.priority = self.priority.unwrap_or(scheduling.priority);
        scheduling.min_available = if self.is_gang { self.count } else { 0 };
        for group in spec.groups.values_mut() {
            group.count = self.count;
            group.time_limit_ms = self.time_limit.map(|it| it.max(Millis::seconds(1)));
            for task in group.tasks.values_mut() {
                task.resources.cpu_millis = self.each.cpu_millis.max(1);
                task.resources.memory_bytes = self.each.memory_bytes.max(LEAST_MEMORY);
                task.ask_for_gpus(self.gpu_millis)?;
                if self.gpu_millis > 0 {
                    task.gpu.models.clone_from(&self.gpu_models);
                }
            }
        }
        Ok(spec)
    }
}
