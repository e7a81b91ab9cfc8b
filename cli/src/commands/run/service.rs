//! Following a service until it is rolled out.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use orch_api::{Instance, JobDetail, JobSummary};
use orch_client::Client;
use orch_core::{
    AttemptId, InstanceState, JobKey, JobPhase, Name, RolloutState, Seq, spec::JobKind,
};
use tokio::time::{Instant, timeout_at};

use super::{WaitNotice, cause_of, patience::Patience, purged};
use crate::{
    exit::Exit,
    follow::{self, JobWatch},
    input::{args::Globals, position::now},
    render::{self, job_words, progress::Progress, views},
};

/// A program that exits at once is `running` for a moment too, so all must stay up this long.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// This many restarts of an instance during a rollout mean that it keeps crashing.
const MAX_RESTARTS: u32 = 3;
/// A rollout's progress is said at most this many times.
const PROGRESS_LINES: u64 = 10;

/// The version that a command waits to see running.
pub(crate) struct Goal {
    key: JobKey,
    version: u32,
    /// The command's first event; none if it changed nothing.
    pub seq: Option<Seq>,
    /// The group and the index to which a restart is held, if it is one.
    restart: Option<Part>,
}

type Part = (Option<Name>, Option<u32>);

impl Goal {
    /// After a command that makes a version. That may have been reverted by the time of the reply.
    pub(crate) fn submitted(job: &JobSummary, seq: Option<Seq>) -> Self {
        let reverted = seq.and(job.rollout.as_ref()).and_then(|rollout| rollout.reverts);
        Goal { version: reverted.unwrap_or(job.version), ..Goal::ordered(job, seq) }
    }

    pub(crate) fn ordered(job: &JobSummary, seq: Option<Seq>) -> Self {
        Goal { key: job.key(), version: job.version, seq, restart: None }
    }

    pub(crate) fn restarted(job: &JobSummary, seq: Option<Seq>, part: Part) -> Self {
        Goal { restart: Some(part), ..Goal::ordered(job, seq) }
    }

    /// An instance that a restart has given up on.
    fn passed_over<'a>(&self, job: &'a JobDetail) -> Option<&'a Instance> {
        let (group, index) = self.restart.as_ref()?;
        job.instances.iter().find(|it| {
            group.as_ref().is_none_or(|group| *group == it.group)
                && index.is_none_or(|index| index == it.index)
                && it.attempt.is_some_and(|id| Some(id.seq) < self.seq)
                && job.summary.phase.is_active()
                && !(it.replacing || it.evicted || it.state.has_ended())
        })
    }
}

pub(super) async fn roll_out(
    client: &Client,
    goal: &Goal,
    globals: &Globals,
) -> Result<(JobDetail, Exit)> {
    let key = &goal.key;
    let mut watch = JobWatch::new(client, key);
    let (mut notice, mut progress) = (WaitNotice::default(), Progress::of("instances running"));
    let is_restart = goal.restart.is_some();
    let mut rollout = Rollout { is_restart, ..Rollout::new(goal.version, goal.seq) };
    let mut said = String::new();
    let mut job = watch.detail().await?.ok_or_else(|| purged(key))?;
    let mut patience = Patience::default();
    let mut settled_at = (goal.seq.is_none()).then(Instant::now);
    loop {
        notice.consider(client, &job.summary).await;
        let verdict = match (goal.passed_over(&job), patience.check(&job)) {
            (Some(left), _) => {
                let name = views::instance_name(&key.name, left);
                Verdict::Failed(format!(
                    "the restart has halted, and {name} runs on as it was{}",
                    patience.last_said()
                ))
            }
            (_, Err(why)) => Verdict::Failed(why),
            _ => rollout.judge(&job),
        };
        let changed = match verdict {
            Verdict::Failed(why) => {
                render::error(why);
                follow::say_last_words(client, &job.summary, goal.seq).await;
                advise(&job, goal);
                return Ok((job, Exit::FAILED));
            }
            Verdict::Promotable => break,
            Verdict::Waiting => {
                settled_at = None;
                let up = job.instances.iter().filter(|it| is_up(it) && !it.outdated).count() as u64;
                if let Some(news) = news_of(&job.summary, up).filter(|news| *news != said) {
                    render::note(&news);
                    said = news;
                }
                progress.show(
                    up.min(job.summary.counts.wanted),
                    job.summary.counts.wanted,
                    "".into(),
                );
                patience.or_give_up(progress.or_tick(watch.detail())).await.flatten()
            }
            // The leader has seen each instance stay healthy.
            Verdict::AllUp if !said.is_empty() => break,
            Verdict::AllUp => {
                let deadline = *settled_at.get_or_insert_with(|| Instant::now() + SETTLE_TIME);
                let Ok(changed) = timeout_at(deadline, watch.detail()).await else { break };
                Some(changed)
            }
        };
        if let Some(changed) = changed {
            let changed = changed?.ok_or_else(|| purged(key))?;
            if !changed.instances.iter().map(life).eq(job.instances.iter().map(life)) {
                settled_at = None;
            }
            job = changed;
        }
    }
    drop(progress);
    if !globals.json {
        job.instances.truncate(views::SHOWN_INSTANCES);
        render::print(&views::job(&job, 0, now()))?;
    }
    Ok((job, Exit::DONE))
}

/// How a rollout stands, while one is under way. `up` counts the instances of its version.
fn news_of(job: &JobSummary, up: u64) -> Option<String> {
    let rollout = job.rollout.as_ref().filter(|rollout| rollout.state.is_under_way())?;
    let (key, version, wanted) = (job.key(), job.version, job.counts.wanted);
    if rollout.reverts.is_some() || rollout.state.is_unpromoted() || !rollout.awaits.is_empty() {
        return Some(format!("{key}: {}", render::rollout::describe(job)?));
    }
    let up = up.min(wanted);
    let up = if up == wanted { up } else { up - up % wanted.div_ceil(PROGRESS_LINES) };
    Some(format!("{key}: {up} of {wanted} instances are healthy at version {version}"))
}

fn advise(detail: &JobDetail, goal: &Goal) {
    let (job, words) = (&detail.summary, job_words(&goal.key));
    if job.rollout.as_ref().is_some_and(|it| it.reverts == Some(goal.version)) {
        render::note(format!("See the output of each attempt with: orch logs --all {words}"));
    }
    if job.version != goal.version || !job.phase.is_active() {
        return;
    }
    if detail.instances.iter().any(|it| !it.outdated && follow::has_output(it)) {
        render::note(format!("See its output with: orch logs {words}"));
    }
    if job.rollout.as_ref().is_some_and(|rollout| rollout.state == RolloutState::Failed) {
        render::note(format!("The rollout has halted. Go back with: orch job revert {words}"));
    } else {
        render::note(format!("orch keeps trying until: orch stop {words}"));
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Waiting,
    AllUp,
    Promotable,
    Failed(String),
}

struct Rollout {
    version: u32,
    /// What happened before this event is not the command's doing.
    from: Seq,
    /// Canaries that wait for their promotion are then not what the command waits for.
    is_restart: bool,
    /// Restarts from before the rollout say nothing about it.
    first_seen: Option<BTreeMap<AttemptId, Earlier>>,
}

#[derive(Clone, Copy, Default)]
struct Earlier {
    restarts: u32,
    had_ended: bool,
}

impl Rollout {
    fn new(version: u32, from: Option<Seq>) -> Self {
        Rollout { version, from: from.unwrap_or(0), is_restart: false, first_seen: None }
    }

    fn judge(&mut self, job: &JobDetail) -> Verdict {
        // A job that is submitted after a purge counts its versions anew.
        if self.from > 0 && job.first_seq > self.from {
            return Verdict::Failed(format!("{} was purged and submitted anew", job.summary.key()));
        }
        self.leaders_verdict(&job.summary).unwrap_or_else(|| self.judge_instances(job))
    }

    /// What the phase and the leader's own rollout settle. A first version has no such rollout.
    fn leaders_verdict(&self, job: &JobSummary) -> Option<Verdict> {
        let (key, own, rollout) = (job.key(), self.version, job.rollout.as_ref());
        let because =
            |why: &Option<String>| why.as_ref().map_or("".into(), |why| format!(": {why}"));
        let failure = match (rollout, job.phase) {
            (Some(revert), _) if revert.reverts == Some(own) => {
                let outcome = match revert.state {
                    state if state.is_under_way() => return Some(Verdict::Waiting),
                    RolloutState::Succeeded => "and was reverted",
                    _ => "and so did the revert",
                };
                format!("version {own} of {key} failed, {outcome}{}", because(&revert.message))
            }
            _ if job.version != own => {
                format!("version {} of {key} has replaced version {own}", job.version)
            }
            (_, phase) if phase.is_finished() => {
                format!("{key} has {phase}{}", because(&job.message))
            }
            (_, JobPhase::Suspending | JobPhase::Suspended) => {
                format!(
                    "{key} is {}; start it with: orch job resume {}",
                    job.phase,
                    job_words(&key)
                )
            }
            (_, phase) if !phase.is_active() => return Some(Verdict::Waiting),
            (rollout, _) => match rollout?.state {
                RolloutState::Promotable => {
                    return (!self.is_restart).then_some(Verdict::Promotable);
                }
                state if state.is_under_way() => return Some(Verdict::Waiting),
                RolloutState::Failed if rollout?.seq >= self.from => {
                    format!("version {own} of {key} failed{}", because(&rollout?.message))
                }
                _ => return None,
            },
        };
        Some(Verdict::Failed(failure))
    }

    fn judge_instances(&mut self, job: &JobDetail) -> Verdict {
        let summary = &job.summary;
        let first_seen = self.first_seen.get_or_insert_with(|| {
            let earlier = |instance: &Instance| {
                let is_old = instance.version != Some(self.version)
                    || instance.changed_seq.is_some_and(|seq| seq < self.from);
                let had_ended = instance.state.has_ended() && is_old;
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
        let all_up = job.instances.len() >= job.total
            && job.instances.iter().all(|it| is_up(it) && !(it.replacing && self.from > 0));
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
pub(super) fn is_up(instance: &Instance) -> bool {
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
            "first_seq": 0, "phase_seq": 0, "instances": [instance],
        });
        serde_json::from_value(job).unwrap()
    }

    #[test]
    fn an_older_attempt_counts_unless_it_is_being_replaced() {
        let judge = |changes| Rollout::new(2, None).judge(&job(0, changes));
        assert_eq!(judge(json!({"version": 1})), Verdict::AllUp);
        assert_eq!(judge(json!({"version": 1, "evicted": true})), Verdict::Waiting);
        assert_eq!(judge(json!({"version": 1, "state": "failed"})), Verdict::Waiting);
    }

    #[test]
    fn only_restarts_during_the_rollout_count_against_it() {
        let mut rollout = Rollout::new(2, None);
        let mut judge = |restarts| rollout.judge(&job(restarts, json!({"state": "starting"})));
        assert_eq!(judge(40), Verdict::Waiting);
        assert_eq!(judge(43), Verdict::Failed("web/api/0 keeps crashing: exit code 3".into()));
    }

    #[test]
    fn a_start_failure_ends_the_rollout_with_its_reason() {
        let failed =
            json!({"state": "failed", "reason": "start_failed", "message": "no such file"});
        assert_eq!(
            Rollout::new(2, None).judge(&job(0, failed)),
            Verdict::Failed("web/api/0 failed: no such file".into())
        );
    }
}
