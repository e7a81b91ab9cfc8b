//! Reading tasks' output by offset, so that each byte is shown once or its loss is reported.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use orch_client::{
    Client, ClientError,
    api::{DetailQuery, Instance, JobDetail, OutputQuery, OutputStartQuery, Task},
};
use orch_core::{
    AttemptId, InstanceState, JobKey, Millis, Name, Timestamp, format_bytes,
    link::{OutputChunk, OutputStream},
};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

use super::{
    JobWatch, Outage,
    sink::{Format, Origin, Sink},
    watch::is_gone,
};
use crate::terminal;

/// A request that waits for output holds a connection. Streams beyond these are polled.
const MAX_WAITING_READS: usize = 256;
const MAX_POLLING_READS: usize = 16;
const READ_WAIT: Millis = Millis::seconds(25);
const FIRST_STRIDE_BYTES: u64 = 4096;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long an ended attempt's host may be out of reach before its output is given up.
const HOST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Args)]
pub(crate) struct TaskFilter {
    /// Only this group
    #[arg(long, value_name = "NAME")]
    pub group: Option<Name>,
    /// Only the instances with this number
    #[arg(long, value_name = "N")]
    pub index: Option<u32>,
    /// Only this task
    #[arg(long, value_name = "NAME")]
    pub task: Option<Name>,
    /// Only stdout or only stderr
    #[arg(long)]
    pub stream: Option<OutputStream>,
    /// Only the last N lines of each task's stdout, and of its stderr
    #[arg(long, value_name = "N")]
    pub tail: Option<u64>,
    /// Only what was written since then: an age such as 10m, or a time
    #[arg(long, value_name = "AGE|TIME", value_parser = crate::position::parse_time)]
    pub since: Option<Timestamp>,
}

impl TaskFilter {
    pub(crate) fn takes_instance(&self, instance: &Instance) -> bool {
        self.group.as_ref().is_none_or(|group| *group == instance.group)
            && self.index.is_none_or(|index| index == instance.index)
    }

    fn takes_task(&self, task: &Task) -> bool {
        self.task.as_ref().is_none_or(|name| *name == task.name)
    }

    fn readers(&self, source: &Source, instance: &Instance, format: Format) -> Vec<Reader> {
        let Some(attempt) = attempt_with_output(instance) else { return Vec::new() };
        let mut readers = Vec::new();
        for task in instance.tasks.iter().filter(|task| self.takes_task(task)) {
            for stream in [OutputStream::Stdout, OutputStream::Stderr] {
                if self.takes_instance(instance) && self.stream.is_none_or(|only| only == stream) {
                    let origin = Origin {
                        job: source.job.name.clone(),
                        group: instance.group.clone(),
                        index: instance.index,
                        task: task.name.clone(),
                        is_only_task: instance.tasks.len() == 1,
                        stream,
                    };
                    let sink = Sink::new(origin, format);
                    let (source, tail, since) = (source.clone(), self.tail, self.since);
                    readers.push(Reader { source, attempt, offset: 0, tail, since, sink });
                }
            }
        }
        readers
    }
}

fn attempt_with_output(instance: &Instance) -> Option<AttemptId> {
    let never_began = match instance.state {
        InstanceState::Pending | InstanceState::Returned => true,
        InstanceState::Stopped => instance.tasks.iter().all(|task| task.exit_code.is_none()),
        _ => false,
    };
    instance.attempt.filter(|_| !never_began)
}

/// Prints what a job's tasks have written so far, one after the other. False if some could not be
/// read.
pub(crate) async fn print_output(
    client: &Client,
    job: &JobDetail,
    filter: &TaskFilter,
    format: Format,
) -> Result<bool> {
    let source = Source::new(client, job.summary.key());
    let mut complete = true;
    for instance in &job.instances {
        for reader in filter.readers(&source, instance, format) {
            complete &= reader.print_so_far().await?;
        }
    }
    Ok(complete)
}

/// Prints a job's output as it is written, attempt after attempt.
pub(crate) struct OutputFollower {
    source: Source,
    filter: TaskFilter,
    followed: BTreeSet<AttemptId>,
    readers: JoinSet<Result<bool>>,
    complete: bool,
}

impl OutputFollower {
    pub(crate) fn new(client: &Client, job: &JobKey, filter: TaskFilter) -> Self {
        let source = Source::new(client, job.clone());
        let (followed, readers) = Default::default();
        OutputFollower { source, filter, followed, readers, complete: true }
    }

    /// Starts on those of the job's latest attempts that are new.
    pub(crate) async fn include(&mut self, instances: &[Instance], format: Format) -> Result<()> {
        let known = std::mem::take(&mut self.followed);
        for instance in instances {
            let Some(attempt) = attempt_with_output(instance) else { continue };
            self.followed.insert(attempt);
            if known.contains(&attempt) {
                continue;
            }
            // Without prefixes, two attempts' bytes must not mix.
            if instances.len() == 1 && matches!(format, Format::Raw | Format::RawToStderr) {
                self.finish().await?;
            }
            for reader in self.filter.readers(&self.source, instance, format) {
                self.readers.spawn(reader.follow());
            }
        }
        // All that a later attempt writes is new.
        self.filter.tail = None;
        Ok(())
    }

    /// Goes on printing until the job changes.
    pub(crate) async fn until_change(&mut self, watch: &mut JobWatch) -> Result<Option<JobDetail>> {
        let mut change = std::pin::pin!(watch.detail());
        loop {
            tokio::select! {
                detail = &mut change => return Ok(detail?),
                Some(ended) = self.readers.join_next() => self.complete &= ended??,
            }
        }
    }

    /// Prints every stream to its end. False if some could not be read.
    pub(crate) async fn finish(&mut self) -> Result<bool> {
        while let Some(ended) = self.readers.join_next().await {
            self.complete &= ended??;
        }
        Ok(self.complete)
    }
}

#[derive(Clone)]
struct Source {
    client: Client,
    job: JobKey,
    waiting: Arc<Semaphore>,
    polling: Arc<Semaphore>,
}

impl Source {
    fn new(client: &Client, job: JobKey) -> Self {
        let [waiting, polling] =
            [MAX_WAITING_READS, MAX_POLLING_READS].map(|permits| Arc::new(Semaphore::new(permits)));
        Source { client: client.clone(), job, waiting, polling }
    }
}

/// One stream of one task.
struct Reader {
    source: Source,
    attempt: AttemptId,
    offset: u64,
    /// Each is none once the offset meets it.
    tail: Option<u64>,
    since: Option<Timestamp>,
    sink: Sink,
}

impl Reader {
    async fn print_so_far(mut self) -> Result<bool> {
        let (mut outage, mut bound) = (Outage::default(), None);
        loop {
            let next = async {
                self.skip_to_start().await?;
                self.read(self.offset, Millis(0)).await
            };
            match next.await {
                Ok(chunk) => {
                    outage.end();
                    self.print(&chunk)?;
                    let is_done = chunk.ended || chunk.bytes.is_empty();
                    if !is_done && bound.is_none() {
                        bound = Some(self.offset_not_yet_written().await?);
                    }
                    if is_done || bound.is_some_and(|bound| self.offset >= bound) {
                        return self.sink.finish_line().map(|()| true);
                    }
                }
                // An agent needs a moment to come back after its server has.
                Err(error) if error.is_transient() && outage.length() < POLL_INTERVAL => {
                    outage.pause().await;
                }
                Err(error) if error.refusal().is_some() => {
                    return self.give_up(&error).map(|_| false);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Where to stop at the latest, since a task that writes without pause is never caught up with.
    async fn offset_not_yet_written(&self) -> Result<u64, ClientError> {
        let (mut offset, mut stride) = (self.offset, FIRST_STRIDE_BYTES);
        while offset < u64::MAX && !self.read(offset, Millis(0)).await?.bytes.is_empty() {
            (offset, stride) = (self.offset.saturating_add(stride), stride.saturating_mul(2));
        }
        Ok(offset)
    }

    async fn follow(mut self) -> Result<bool> {
        let (mut server_outage, mut host_outage) = (Outage::default(), Outage::default());
        loop {
            match self.read_when_there_is_more().await {
                Ok(chunk) => {
                    server_outage.end();
                    host_outage.end();
                    self.print(&chunk)?;
                    if chunk.ended {
                        return self.sink.finish_line().map(|()| true);
                    }
                }
                Err(error) if !error.is_transient() => return self.give_up(&error),
                Err(error) if error.refusal().is_none() => {
                    host_outage.end();
                    server_outage.pause().await;
                }
                Err(error) => {
                    if host_outage.length() > HOST_PATIENCE {
                        if self.attempt_is_over().await {
                            return self.give_up(&error);
                        }
                        host_outage.end();
                    }
                    host_outage.pause().await;
                }
            }
        }
    }

    async fn skip_to_start(&mut self) -> Result<(), ClientError> {
        if self.tail.is_none() && self.since.is_none() {
            return Ok(());
        }
        let Source { client, job, polling, .. } = &self.source;
        let query = OutputStartQuery {
            namespace: job.namespace.clone(),
            attempt: self.attempt,
            task: self.sink.origin.task.clone(),
            stream: self.sink.origin.stream,
            tail: self.tail,
            since: self.since,
        };
        let _permit = polling.acquire().await;
        self.offset = client.output_start(&job.name, &query).await?;
        (self.tail, self.since) = (None, None);
        Ok(())
    }

    async fn read_when_there_is_more(&mut self) -> Result<OutputChunk, ClientError> {
        self.skip_to_start().await?;
        loop {
            if let Ok(_permit) = self.source.waiting.try_acquire() {
                return self.read(self.offset, READ_WAIT).await;
            }
            let permit = self.source.polling.acquire().await;
            let chunk = self.read(self.offset, Millis(0)).await?;
            drop(permit);
            if chunk.ended || !chunk.bytes.is_empty() {
                return Ok(chunk);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn read(&self, offset: u64, wait_ms: Millis) -> Result<OutputChunk, ClientError> {
        let Source { client, job, .. } = &self.source;
        let query = OutputQuery {
            namespace: job.namespace.clone(),
            attempt: self.attempt,
            task: self.sink.origin.task.clone(),
            stream: self.sink.origin.stream,
            offset,
            wait_ms,
        };
        client.output(&job.name, &query).await
    }

    fn print(&mut self, chunk: &OutputChunk) -> Result<()> {
        if chunk.offset > self.offset {
            self.sink.finish_line()?;
            let missing = format_bytes(chunk.offset - self.offset);
            terminal::warn(format!("{missing} of {} were dropped by rotation", self.subject()));
        }
        self.offset = chunk.offset.checked_add(chunk.bytes.len() as u64).context("bad offset")?;
        self.sink.write(&chunk.bytes)
    }

    async fn attempt_is_over(&self) -> bool {
        let is_live = |instance: &Instance| {
            instance.attempt == Some(self.attempt) && !instance.state.has_ended()
        };
        let Source { client, job, .. } = &self.source;
        let (namespace, attempt) = (job.namespace.clone(), Some(self.attempt));
        let query = DetailQuery { namespace, attempt, ..DetailQuery::default() };
        match client.job_part(&job.name, &query).await {
            Ok(job) => !job.instances.iter().any(is_live),
            Err(error) => is_gone(&error),
        }
    }

    /// True if the attempt was replaced or purged, which a follower has to expect.
    fn give_up(&mut self, error: &ClientError) -> Result<bool> {
        self.sink.finish_line()?;
        terminal::warn(format!("cannot read {}: {error}", self.subject()));
        Ok(is_gone(error))
    }

    fn subject(&self) -> String {
        format!("the {} of {}", self.sink.origin.stream, self.sink.origin.label())
    }
}
