//! Reading a task's output by offset, so that each byte is shown once or its loss is reported.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use orch_api::{AttemptSummary, DetailQuery, Instance, OutputQuery, OutputStartQuery};
use orch_client::{Client, ClientError};
use orch_core::{
    AttemptId, InstanceState, JobKey, Millis, Timestamp, format_bytes,
    protocol::session::OutputChunk,
};
use tokio::{sync::Semaphore, time::sleep};

use super::{Outage, attempts, sink::Sink, watch::is_gone};
use crate::render;

/// A request that waits for output holds a connection. Streams beyond these are polled.
const MAX_WAITING_READS: usize = 256;
const MAX_POLLING_READS: usize = 16;
const READ_WAIT: Millis = Millis::seconds(25);
const FIRST_STRIDE_BYTES: u64 = 4096;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long an ended attempt's host may be out of reach before its output is given up.
const HOST_PATIENCE: Duration = Duration::from_secs(30);
/// The same for an attempt that is lost, or whose successor waits to be printed.
const LOST_HOST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Source {
    pub client: Client,
    pub job: JobKey,
    /// Even what the job's own limits have dropped, or a purge, counts as missing.
    pub needs_all: bool,
    waiting: Arc<Semaphore>,
    polling: Arc<Semaphore>,
}

impl Source {
    pub(super) fn new(client: &Client, job: JobKey) -> Self {
        let [waiting, polling] =
            [MAX_WAITING_READS, MAX_POLLING_READS].map(|permits| Arc::new(Semaphore::new(permits)));
        Source { client: client.clone(), job, needs_all: false, waiting, polling }
    }
}

/// One stream of one task.
pub(super) struct Reader {
    source: Source,
    attempt: AttemptId,
    offset: u64,
    /// Each is none once the offset meets it.
    tail: Option<u64>,
    since: Option<Timestamp>,
    sink: Sink,
    is_whole: bool,
}

impl Reader {
    pub(super) fn new(
        source: Source,
        tail: Option<u64>,
        since: Option<Timestamp>,
        sink: Sink,
    ) -> Self {
        Reader {
            source,
            attempt: sink.origin.attempt,
            offset: 0,
            tail,
            since,
            sink,
            is_whole: true,
        }
    }

    /// Whether the host has the attempt's output. It transfers none.
    pub(super) async fn is_kept(&self) -> Result<bool, ClientError> {
        match self.read(u64::MAX, Millis(0)).await {
            Err(error) if is_gone(&error) => Ok(false),
            read => read.map(|_| true),
        }
    }

    /// False if some is missing.
    pub(super) async fn print_so_far(mut self, attempt: &AttemptSummary) -> Result<bool> {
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
                        if chunk.in_doubt && attempt.has_run {
                            // That a lost task was cut off in mid-word is no news.
                            let is_whole = self.is_whole && attempt.state == InstanceState::Lost;
                            return self.doubt().map(|()| is_whole);
                        }
                        return self.sink.finish_line().map(|()| self.is_whole);
                    }
                }
                Err(error) if is_gone(&error) && !attempt.has_run => return Ok(true),
                // An agent needs a moment to come back after its server has.
                Err(error) if error.is_transient() && outage.length() < POLL_INTERVAL => {
                    outage.pause().await;
                }
                Err(error) if error.refusal().is_some() => {
                    return self.give_up(&error).map(|()| false);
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

    /// False if some is missing.
    pub(super) async fn follow(mut self) -> Result<bool> {
        let (mut server_outage, mut host_outage) = (Outage::default(), Outage::default());
        loop {
            match self.read_when_there_is_more().await {
                Ok(chunk) => {
                    server_outage.end();
                    host_outage.end();
                    self.print(&chunk)?;
                    if chunk.in_doubt && self.has_run().await {
                        return self.doubt().map(|()| false);
                    }
                    if chunk.ended {
                        return self.sink.finish_line().map(|()| self.is_whole);
                    }
                }
                Err(error) if is_gone(&error) => {
                    if !self.has_run().await {
                        return Ok(true);
                    }
                    self.give_up(&error)?;
                    let is_purged = self.instance().await.is_err_and(|error| is_gone(&error));
                    return Ok(self.is_whole && is_purged && !self.source.needs_all);
                }
                Err(error) if !error.is_transient() => return self.give_up(&error).map(|()| false),
                Err(error) if error.refusal().is_none() => {
                    host_outage.end();
                    server_outage.pause().await;
                }
                Err(error) => {
                    if host_outage.length() > LOST_HOST_PATIENCE {
                        match self.patience().await {
                            None => host_outage.end(),
                            Some(patience) if host_outage.length() <= patience => {}
                            Some(_) if !self.has_run().await => return Ok(true),
                            Some(_) => return self.give_up(&error).map(|()| false),
                        }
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
            let fate = match chunk.lost {
                true => "lost on the host: its disk was short of room, or it lost the files",
                false => "dropped by rotation; a task's `output` sets how much is kept",
            };
            let missing = format_bytes(chunk.offset - self.offset);
            render::warn(format!("{missing} of {} were {fate}", self.subject()));
            self.is_whole &= !chunk.lost && !self.source.needs_all;
        }
        self.offset = chunk.offset.checked_add(chunk.bytes.len() as u64).context("bad offset")?;
        self.sink.write(&chunk.bytes)
    }

    /// None once the attempt has been replaced.
    async fn instance(&self) -> Result<Option<Instance>, ClientError> {
        let Source { client, job, .. } = &self.source;
        let (namespace, attempt) = (job.namespace.clone(), Some(self.attempt));
        let query = DetailQuery { namespace, attempt, ..DetailQuery::default() };
        let instances = client.job_part(&job.name, &query).await?.instances;
        Ok(instances.into_iter().find(|instance| instance.attempt == attempt))
    }

    /// How long to wait for its host. None while the attempt may still write.
    async fn patience(&self) -> Option<Duration> {
        match self.instance().await.map(|instance| instance.map(|it| it.state)) {
            Ok(None | Some(InstanceState::Lost)) => Some(LOST_HOST_PATIENCE),
            Ok(Some(state)) => state.has_ended().then_some(HOST_PATIENCE),
            Err(error) => is_gone(&error).then_some(LOST_HOST_PATIENCE),
        }
    }

    /// A host has no output of an attempt that never ran, and none is missing then.
    async fn has_run(&self) -> bool {
        let Source { client, job, polling, .. } = &self.source;
        let _permit = polling.acquire().await;
        self.offset > 0 || attempts::has_run(client, job, self.attempt).await
    }

    fn doubt(&mut self) -> Result<()> {
        self.sink.finish_line()?;
        let why = "its host, its supervisor or its Docker engine went away, or files were removed";
        render::warn(format!("some of {} may be missing: {why}", self.subject()));
        Ok(())
    }

    fn give_up(&mut self, error: &ClientError) -> Result<()> {
        self.sink.finish_line()?;
        let rest = match self.offset {
            0 => String::new(),
            offset => format!(" beyond its first {}", format_bytes(offset)),
        };
        render::warn(format!("cannot read {}{rest}: {error}", self.subject()));
        Ok(())
    }

    fn subject(&self) -> String {
        format!("the {} of {}", self.sink.origin.stream, self.sink.origin.label())
    }
}
