//! Following a service until it is rolled out.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use orch_client::{
    Client,
    api::{Instance, JobDetail},
};
use orch_core::{AttemptId, InstanceState, JobPhase, spec::JobKind};
use tokio::time::{Instant, timeout_at};

use super::{Submitted, WaitNotice, cause_of, purged};
use crate::{
    args::Globals,
    exit::Exit,
    follow::JobWatch,
    position::now,
    terminal::{self, job_words, progress::Progress, views},
};

/// A program that exits at once is `running` for a moment too, so all must stay up this long.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// This many restarts of an instance during a rollout mean that it keeps crashing.
const MAX_RESTARTS: u32 = 3;

pub(super) async fn roll_out(
    client: &Client,
    submitted: &Submitted,
    globals: &Globals,
) -> Result<(JobDetail, Exit)> {
    let key = submitted.spec.key();
    let mut watch = JobWatch::new(client, &key);
    let (mut notice, mut progress) = (WaitNotice::default(), Progress::of("instances running"));
    let mut rollout = Rollout::new(submitted.summary.version);
    let mut job = watch.detail().await?.ok_or_else(|| purged(&key))?;
    let mut settled_at = (submitted.seq.is_none()).then(Instant::now);
    loop {
        notice.consider(&job.summary);
        let changed = match rollout.judge(&job) {
            Verdict::Failed(why) => {
                terminal::error(why);
                if job.summary.phase.is_active() {
                    let words = job_words(&key);
                    terminal::note(format!("See its output with: orch logs {words}"));
                    terminal::note(format!("orch keeps trying until: orch stop {words}"));
                }
                return Ok((job, Exit::FAILED));
            }
            Verdict::Waiting => {
                settled_at = None;
                let up = job.instances.iter().filter(|instance| is_up(instance)).count();
                progress.show(up as u64, job.summary.counts.wanted, String::new());
                progress.or_tick(watch.detail()).await
            }
            Verdict::AllUp => {
                let deadline = *settled_at.get_or_insert_with(|| Instant::now() + SETTLE_TIME);
                let Ok(changed) = timeout_at(deadline, watch.detail()).await else { break };
                Some(changed)
            }
        };
        if let Some(changed) = changed {
            let changed = changed?.ok_or_else(|| purged(&key))?;
            if !changed.instances.iter().map(life).eq(job.instances.iter().map(life)) {
                settled_at = None;
            }
            job = changed;
        }
    }
    drop(progress);
    if !globals.json {
        job.instances.truncate(views::SHOWN_INSTANCES);
        terminal::print(&views::job(&job, 0, now()))?;
    }
    Ok((job, Exit::DONE))
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Waiting,
    AllUp,
    Failed(String),
}

struct Rollout {
    version: u32,
    /// Restarts from before the rollout say nothing about it.
    first_seen: Option<BTreeMap<AttemptId, Earlier>>,
}

#[derive(Clone, Copy, Default)]
struct Earlier {
    restarts: u32,
    had_ended: bool,
}

impl Rollout {
    fn new(version: u32) -> Self {
        Rollout { version, first_seen: None }
    }

    fn judge(&mut self, job: &JobDetail) -> Verdict {
        let (summary, key) = (&job.summary, job.summary.key());
        if summary.version != self.version {
            let (newer, own) = (summary.version, self.version);
            return Verdict::Failed(format!("version {newer} of {key} has replaced version {own}"));
        }
        if summary.phase.is_finished() {
            let why = summary.message.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            return Verdict::Failed(format!("{key} has {}{why}", summary.phase));
        }
        let first_seen = self.first_seen.get_or_insert_with(|| {
            let earlier = |instance: &Instance| {
                let had_ended =
                    instance.state.has_ended() && instance.version != Some(self.version);
                Some((instance.attempt?, Earlier { restarts: restarts(instance), had_ended }))
            };
            job.instances.iter().filter_map(earlier).collect()
        });
        for instance in job.instances.iter().filter(|instance| !instance.evicted) {
            let earlier = instance.attempt.and_then(|id| first_seen.get(&id).copied());
            if let Some(trouble) = trouble_of(instance, earlier.unwrap_or_default()) {
                let name = views::instance_name(&summary.name, instance);
                return Verdict::Failed(format!("{name} {trouble}: {}", cause_of(instance)));
            }
        }
        let wants_none = summary.kind == JobKind::Service && summary.counts.wanted == 0;
        let has_begun = summary.phase == JobPhase::Running || wants_none;
        let all_up = job.instances.len() >= job.total && job.instances.iter().all(is_up);
        if has_begun && all_up { Verdict::AllUp } else { Verdict::Waiting }
    }
}

fn trouble_of(instance: &Instance, earlier: Earlier) -> Option<&'static str> {
    if earlier.had_ended {
        None
    } else if instance.state == InstanceState::Failed {
        Some("failed")
    } else if restarts(instance) >= earlier.restarts + MAX_RESTARTS && !is_up(instance) {
        Some("keeps crashing")
    } else {
        None
    }
}

/// The version does not tell: an attempt whose group did not change keeps its older one.
fn is_up(instance: &Instance) -> bool {
    instance.state == InstanceState::Running && !instance.evicted && instance.healthy != Some(false)
}

fn restarts(instance: &Instance) -> u32 {
    instance.tasks.iter().map(|task| task.restarts).sum()
}

/// Changes whenever one of the instance's tasks starts anew.
fn life(instance: &Instance) -> (Option<AttemptId>, u32) {
    (instance.attempt, restarts(instance))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Version 2 of a service whose one instance runs, unless `changes` say otherwise.
    fn job(restarts: u32, changes: Value) -> JobDetail {
        let mut instance = json!({
            "group": "api", "index": 0, "state": "running", "attempt": "00000001-5", "version": 2,
            "evicted": false, "ports": {},
            "tasks": [{"name": "t", "state": "running", "exit_code": 3, "restarts": restarts}],
        });
        instance.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let job = json!({
            "namespace": "default", "name": "web", "kind": "service", "phase": "running",
            "version": 2, "since": "2026-12-25T10:00:00Z", "spec_hash": "0".repeat(64),
            "counts": {"wanted": 1, "running": 1, "succeeded": 0, "failed": 0},
            "instances": [instance],
        });
        serde_json::from_value(job).unwrap()
    }

    #[test]
    fn an_older_attempt_counts_unless_it_is_being_replaced() {
        let judge = |changes| Rollout::new(2).judge(&job(0, changes));
        assert_eq!(judge(json!({"version": 1})), Verdict::AllUp);
        assert_eq!(judge(json!({"version": 1, "evicted": true})), Verdict::Waiting);
        assert_eq!(judge(json!({"version": 1, "state": "failed"})), Verdict::Waiting);
    }

    #[test]
    fn only_restarts_during_the_rollout_count_against_it() {
        let mut rollout = Rollout::new(2);
        let mut judge = |restarts| rollout.judge(&job(restarts, json!({"state": "starting"})));
        assert_eq!(judge(40), Verdict::Waiting);
        assert_eq!(judge(43), Verdict::Failed("web/api/0 keeps crashing: exit code 3".into()));
    }

    #[test]
    fn a_start_failure_ends_the_rollout_with_its_reason() {
        let failed =
            json!({"state": "failed", "reason": "start_failed", "message": "no such file"});
        assert_eq!(
            Rollout::new(2).judge(&job(0, failed)),
            Verdict::Failed("web/api/0 failed: no such file".into())
        );
    }
}
