//! Which of a job's output is printed, and in what order.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Args;
use orch_api::{AttemptSummary, Instance, JobDetail};
use orch_client::Client;
use orch_core::{
    AttemptId, InstanceState, JobKey, Name, Seq, Timestamp, protocol::session::OutputStream,
};
use tokio::task::JoinSet;

use super::{
    JobWatch, attempts,
    reader::{Reader, Source},
    sink::{Format, Origin, Sink},
};
use crate::{exit::Exit, render};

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
    #[arg(long, value_name = "AGE|TIME", value_parser = crate::input::position::parse_time)]
    pub since: Option<Timestamp>,
}

impl TaskFilter {
    pub(crate) fn takes_instance(&self, instance: &Instance) -> bool {
        self.group.as_ref().is_none_or(|group| *group == instance.group)
            && self.index.is_none_or(|index| index == instance.index)
    }

    pub(crate) fn takes_task(&self, task: &Name) -> bool {
        self.task.as_ref().is_none_or(|name| name == task)
    }

    /// The instance's latest attempt, if that is wanted and may have output.
    fn attempt_of(&self, instance: &Instance) -> Option<AttemptSummary> {
        let attempt = self.takes_instance(instance).then(|| instance.clone());
        AttemptSummary::of_instance(attempt?).filter(attempts::is_worth_reading)
    }

    pub(super) fn readers(
        &self,
        source: &Source,
        of: &AttemptSummary,
        format: Format,
    ) -> Vec<Reader> {
        let mut readers = Vec::new();
        for task in of.tasks.iter().filter(|task| self.takes_task(&task.name)) {
            for stream in [OutputStream::Stdout, OutputStream::Stderr] {
                if self.stream.is_none_or(|only| only == stream) {
                    let origin = Origin {
                        job: source.job.name.clone(),
                        group: of.group.clone(),
                        index: of.index,
                        attempt: of.attempt,
                        task: task.name.clone(),
                        is_only_task: of.tasks.len() == 1,
                        stream,
                    };
                    let sink = Sink::new(origin, format);
                    readers.push(Reader::new(source.clone(), self.tail, self.since, sink));
                }
            }
        }
        readers
    }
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
    for attempt in job.instances.iter().filter_map(|instance| filter.attempt_of(instance)) {
        for reader in filter.readers(&source, &attempt, format) {
            complete &= reader.print_so_far(&attempt).await?;
        }
    }
    Ok(complete)
}

/// Prints a job's output as it is written, attempt after attempt.
pub(crate) struct OutputFollower {
    source: Source,
    filter: TaskFilter,
    followed: BTreeSet<AttemptId>,
    /// An attempt that was placed before this event has been followed, or is not wanted.
    unseen_from: Option<Seq>,
    readers: JoinSet<Result<bool>>,
    complete: bool,
}

impl OutputFollower {
    pub(crate) fn new(client: &Client, job: &JobKey, filter: TaskFilter) -> Self {
        let source = Source::new(client, job.clone());
        let (followed, readers) = Default::default();
        OutputFollower { source, filter, followed, unseen_from: None, readers, complete: true }
    }

    /// For the run that event `seq` submitted. Its output is a result, so no byte may be missing.
    pub(crate) fn of_run(client: &Client, job: &JobKey, seq: Option<Seq>) -> Self {
        let mut follower = OutputFollower::new(client, job, TaskFilter::default());
        (follower.source.needs_all, follower.unseen_from) = (true, seq);
        follower
    }

    /// Starts on the job's attempts that are new, and on those that they have replaced unseen.
    pub(crate) async fn include(&mut self, instances: &[Instance], format: Format) -> Result<()> {
        let missed = self.missed(instances).await;
        for instance in missed.iter().chain(instances) {
            let is_new = instance.attempt.is_some_and(|id| !self.followed.contains(&id));
            let Some(attempt) = is_new.then(|| self.filter.attempt_of(instance)).flatten() else {
                continue;
            };
            self.followed.insert(attempt.attempt);
            // Without prefixes, two attempts' bytes must not mix.
            if instances.len() == 1 && matches!(format, Format::Raw | Format::RawToStderr) {
                self.finish().await?;
            }
            self.add(&attempt, format);
        }
        let pending = instances.iter().filter(|it| it.state == InstanceState::Pending);
        let first_pending = pending.filter_map(|it| Some(it.attempt?.seq)).min();
        let after_last = instances.iter().filter_map(|it| Some(it.changed_seq? + 1)).max();
        self.unseen_from = self.unseen_from.max(first_pending.or(after_last));
        let latest: BTreeSet<_> = instances.iter().filter_map(|it| it.attempt).collect();
        self.followed.retain(|id| latest.contains(id) || Some(id.seq) >= self.unseen_from);
        // All that a later attempt writes is new.
        self.filter.tail = None;
        Ok(())
    }

    /// Starts on one attempt.
    pub(crate) fn add(&mut self, attempt: &AttemptSummary, format: Format) {
        for reader in self.filter.readers(&self.source, attempt, format) {
            self.readers.spawn(reader.follow());
        }
    }

    /// The attempts that came and went between two readings of the job, oldest first.
    async fn missed(&mut self, instances: &[Instance]) -> Vec<Instance> {
        let wanted = instances.iter().filter(|instance| self.filter.takes_instance(instance));
        let latest = wanted.filter_map(|instance| instance.attempt);
        let newest = latest.filter(|id| !self.followed.contains(id)).map(|id| id.seq).max();
        let Some((from, to)) = self.unseen_from.zip(newest).filter(|(from, to)| from < to) else {
            return Vec::new();
        };
        let Source { client, job, .. } = &self.source;
        let placed = attempts::placed(client, job, from..=to).await.unwrap_or_else(|error| {
            render::warn(format!("cannot tell whether {job} had other attempts: {error}"));
            self.complete = false;
            Vec::new()
        });
        let latest: BTreeMap<_, _> =
            instances.iter().map(|it| ((&it.group, it.index), it)).collect();
        let as_it_was = |placed: attempts::Placed| {
            let instance = *latest.get(&(&placed.group, placed.index))?;
            let (attempt, state) = (Some(placed.attempt), InstanceState::Running);
            (attempt != instance.attempt).then(|| Instance { attempt, state, ..instance.clone() })
        };
        placed.into_iter().filter_map(as_it_was).collect()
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

    /// Prints every stream to its end, and only then gives the run's `outcome`, unless that would
    /// claim success for output that is not whole.
    pub(crate) async fn settle(&mut self, outcome: impl FnOnce() -> Exit) -> Result<Exit> {
        match (self.finish().await?, outcome()) {
            (false, Exit::DONE) => {
                let job = &self.source.job;
                render::error(format!("{job} completed, but its output is not whole"));
                Ok(Exit::FAILED)
            }
            (_, exit) => Ok(exit),
        }
    }
}
