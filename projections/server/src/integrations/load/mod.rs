//! Measures the load of the groups that scale by it, while this server leads, and hands that to the
//! autoscaler. Without such a group it asks nobody anything.

mod prometheus;
mod usage;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use orch_core::{
    Actor, Command, JobKey, LoadReport, Name, Request, State,
    spec::{Metric, Number, Scaling},
    state::Job,
};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub use self::prometheus::Prometheus;
use self::usage::Sample;
use crate::runtime::{clock, node::Node};

/// Commits that come closer together than this are looked at together.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A host gives a rate since it was last asked, if that was this recent.
const LONGEST_SAMPLE: Duration = Duration::from_secs(10);
/// Of a longer interval, the last hour counts.
const MAX_SAMPLES: usize = 360;

/// Runs until it is dropped.
pub(crate) async fn measure(node: Arc<Node>, prometheus: Option<Prometheus>) {
    let (mut commits, mut elected) = (node.commits(), node.tenure.elected.subscribe());
    let (mut seen, mut meters) = (State::default(), BTreeMap::<JobKey, BTreeMap<_, _>>::new());
    loop {
        let leads = *elected.borrow_and_update();
        let state =
            if leads { commits.borrow_and_update().state.clone() } else { State::default() };
        for change in state.jobs_changed_since(&seen) {
            let job = &change.either().key;
            let mut earlier = meters.remove(job).unwrap_or_default();
            for (group, scaling) in change.new.into_iter().flat_map(Job::autoscaled) {
                let same = earlier.remove(group).filter(|(then, _)| then == scaling);
                let meter = same.unwrap_or_else(|| {
                    let (node, prometheus) = (node.clone(), prometheus.clone());
                    let (job, group, policy) = (job.clone(), group.clone(), scaling.clone());
                    let meter = Meter { node, prometheus, job, group, scaling: policy };
                    (scaling.clone(), AbortOnDropHandle::new(tokio::spawn(meter.run())))
                });
                meters.entry(job.clone()).or_default().insert(group.clone(), meter);
            }
        }
        seen = state;
        tokio::select! {
            _ = commits.changed(), if leads => sleep(LOOK_EVERY).await,
            _ = elected.changed() => {}
        }
    }
}

struct Meter {
    node: Arc<Node>,
    prometheus: Option<Prometheus>,
    job: JobKey,
    group: Name,
    scaling: Scaling,
}

impl Meter {
    async fn run(self) {
        let interval = Duration::from(self.scaling.interval_ms);
        let parts = interval.as_millis().div_ceil(LONGEST_SAMPLE.as_millis()).max(1) as u32;
        // The first rate is of a moment only.
        self.sample().await;
        loop {
            let mut samples = Vec::<Sample>::new();
            for _ in 0..parts {
                sleep(interval / parts).await;
                let Some(sample) = self.sample().await else { continue };
                // The same load was shared otherwise before.
                samples.retain(|it| it.healthy == sample.healthy && it.instances.is_ok());
                samples.drain(..samples.len().saturating_sub(MAX_SAMPLES - 1));
                samples.push(sample);
            }
            let Some(load) = self.report(&samples).await else { continue };
            let command = Command::ReportLoad(Box::new(load));
            // The next report takes the place of one that is lost.
            drop(self.node.command(Request::new(Actor::AUTOSCALER, command)).await);
        }
    }

    async fn sample(&self) -> Option<Sample> {
        let reads_usage =
            self.scaling.rules.iter().any(|it| matches!(it.metric, Metric::Usage { .. }));
        Sample::take(&self.node, &self.job, &self.group, reads_usage).await
    }

    async fn report(&self, samples: &[Sample]) -> Option<LoadReport> {
        let &Sample { version, healthy, .. } = samples.last()?;
        let metrics = self.scaling.rules.iter().map(|rule| self.points(&rule.metric, samples));
        let metrics = join_all(metrics).await;
        let job = self.node.committed().state.job(&self.job)?.clone();
        let policy = job.version(version)?.spec.groups.get(&self.group)?.life.scaling.as_deref();
        let (job, group) = (self.job.clone(), self.group.clone());
        (policy == Some(&self.scaling)).then_some(LoadReport {
            job,
            group,
            version,
            healthy,
            metrics,
        })
    }

    async fn points(&self, metric: &Metric, samples: &[Sample]) -> Result<Vec<Number>, String> {
        let (query, window, offset) = match metric {
            Metric::Usage { of, across } => return Ok(vec![usage::of(samples, *of, *across)?]),
            Metric::Query { query, window_ms, offset_ms } => (query, *window_ms, *offset_ms),
        };
        let prometheus = self.prometheus.as_ref();
        let prometheus = prometheus.ok_or("the leading server was started without --prometheus")?;
        let now = {
            let state = &self.node.committed().state;
            let is_confined = state.job(&self.job).is_none_or(|it| it.spec().unprivileged);
            if is_confined && !state.grants_of(&self.job.namespace).prometheus {
                return Err("its namespace no longer has the grant --prometheus".into());
            }
            clock::now_in(state)
        };
        prometheus.query(query, now, (window, offset)).await
    }
}
