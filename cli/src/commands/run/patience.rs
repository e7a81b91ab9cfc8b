//! Gives up on following a service that comes no further. A rollout has the leader's deadline instead.

use std::time::Duration;

use orch_api::JobDetail;
use orch_core::Millis;
use tokio::time::{Instant, timeout_at};

use super::service::is_up;

#[derive(Default)]
pub(super) struct Patience {
    ends: Option<Instant>,
    /// The most instances that have been up, with nothing more to happen to them.
    done: usize,
    said: Option<String>,
}

impl Patience {
    pub(super) fn check(&mut self, job: &JobDetail) -> Result<(), String> {
        let summary = &job.summary;
        self.said = summary.message.clone().or(self.said.take());
        let done = job.instances.iter().filter(|it| is_up(it) && !it.replacing).count();
        // The wait for the jobs that it depends on has no deadline.
        let has_begun = summary.blocked || job.instances.iter().any(|it| it.attempt.is_some());
        let is_rolling = summary.rollout.as_ref().is_some_and(|it| it.state.is_under_way());
        let is_behind = done < job.instances.len().max(job.total).max(1) || summary.blocked;
        if done > self.done || is_rolling || !has_begun || !is_behind {
            (self.done, self.ends) = (done, None);
        }
        let within = job.groups.values().map(|it| it.progress_deadline_ms).max();
        let Some(within) = within.filter(|it| *it > Millis(0)) else { return Ok(()) };
        if *self.ends.get_or_insert_with(|| Instant::now() + Duration::from(within))
            > Instant::now()
        {
            return Ok(());
        }
        Err(format!("{} made no progress for {within}{}", summary.key(), self.last_said()))
    }

    pub(super) fn last_said(&self) -> String {
        self.said.as_ref().map_or(String::new(), |why| format!(": {why}"))
    }

    /// None if it is time to check again first.
    pub(super) async fn or_give_up<T>(&self, news: impl Future<Output = T>) -> Option<T> {
        match self.ends {
            Some(ends) => timeout_at(ends, news).await.ok(),
            None => Some(news.await),
        }
    }
}
