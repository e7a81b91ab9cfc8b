//! Gives up on following a job that comes no further. A rollout has the leader's deadline instead.

use std::time::Duration;

use orch_api::{JobDetail, JobSummary, WhyQuery};
use orch_client::Client;
use orch_core::Millis;
use tokio::time::{Instant, timeout_at};

use super::service::is_up;

/// For a service.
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
        before(self.ends, news).await
    }
}

/// For a batch job. It waits its turn for however long that takes, but not for a host that is not there.
pub(super) struct BatchPatience {
    within: Millis,
    /// When to ask the server again whether any host could take it.
    next_look: Option<Instant>,
    fitted_nowhere: bool,
}

impl BatchPatience {
    pub(super) fn of(job: &orch_core::spec::JobSpec) -> Self {
        let within = job.groups.values().map(|it| it.life.update.progress_deadline_ms).max();
        BatchPatience { within: within.unwrap_or_default(), next_look: None, fitted_nowhere: false }
    }

    pub(super) async fn check(&mut self, client: &Client, job: &JobSummary) -> Result<(), String> {
        let look = async || {
            let namespace = job.namespace.clone();
            let query = WhyQuery { namespace, limit: 0, ..Default::default() };
            let waiting = client.why(&job.name, &query).await.ok()?.waiting;
            waiting.into_iter().find(|it| it.fits_nowhere).map(|it| it.reason)
        };
        let is_stuck = job.blocked && job.counts.running == 0;
        let Some(why) = self.judge(is_stuck, Instant::now(), look).await else { return Ok(()) };
        Err(format!("no host could take {} for {}: {why}", job.key(), self.within))
    }

    /// It takes two looks, a deadline apart, so that a host that restarts ends no wait.
    async fn judge(
        &mut self,
        is_stuck: bool,
        now: Instant,
        look: impl AsyncFnOnce() -> Option<String>,
    ) -> Option<String> {
        if !is_stuck {
            (self.next_look, self.fitted_nowhere) = (None, false);
        }
        if !is_stuck || self.next_look.is_some_and(|at| now < at) {
            return None;
        }
        self.next_look = Some(now + Duration::from(self.within));
        let why = look().await;
        let did_before = std::mem::replace(&mut self.fitted_nowhere, why.is_some());
        why.filter(|_| did_before)
    }

    /// None if it is time to check again first.
    pub(super) async fn or_give_up<T>(&self, news: impl Future<Output = T>) -> Option<T> {
        before(self.next_look, news).await
    }
}

async fn before<T>(end: Option<Instant>, news: impl Future<Output = T>) -> Option<T> {
    match end {
        Some(end) => timeout_at(end, news).await.ok(),
        None => Some(news.await),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Each step is its minute, whether the job is stuck, and whether it fits nowhere.
    fn gives_up_at(steps: &[(u64, bool, bool)]) -> Option<u64> {
        let (within, start) = (Millis::seconds(600), Instant::now());
        let mut patience = BatchPatience { within, next_look: None, fitted_nowhere: false };
        steps.iter().find_map(|&(minute, is_stuck, fits_nowhere)| {
            let now = start + Duration::from_secs(minute * 60);
            let verdict = patience.judge(is_stuck, now, async || fits_nowhere.then(String::new));
            verdict.now_or_never().unwrap().map(|_| minute)
        })
    }

    #[test]
    fn a_batch_job_is_given_up_only_after_a_whole_deadline_without_a_host_for_it() {
        assert_eq!(gives_up_at(&[(0, true, true), (9, true, true), (10, true, true)]), Some(10));
        assert_eq!(gives_up_at(&[(0, true, false), (10, true, false), (999, true, false)]), None);
        assert_eq!(gives_up_at(&[(0, true, false), (10, true, true), (20, true, false)]), None);
        assert_eq!(gives_up_at(&[(0, true, true), (5, false, false), (10, true, true)]), None);
    }
}
