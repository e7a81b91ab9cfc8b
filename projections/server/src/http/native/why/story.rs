//! Follows causes back to their roots, and tells what it finds from the beginning.

use orch_core::MoveStage;
use std::collections::BTreeMap;

use orch_api::Step;
use orch_core::{Event, Fact, JobKey, Refusal, Seq};

use super::{evicted, trail::Trail, trouble, unless_gone};

/// An instance's earlier attempts are left out beyond this many.
const MAX_ATTEMPTS: usize = 10;
/// Of one line of causes. An attempt that restarts for ever has no shorter one.
const MAX_CAUSES: usize = 256;

pub(super) struct Story<'a, 't> {
    trail: &'a mut Trail<'t>,
    job: &'a JobKey,
    steps: BTreeMap<Seq, Step>,
}

/// Where a line of causes ends.
enum Root {
    /// At the `job_scheduled` of the attempt that it began with.
    Placement(Seq),
    Told(Option<String>),
}

impl<'a, 't> Story<'a, 't> {
    pub(super) fn of(trail: &'a mut Trail<'t>, job: &'a JobKey) -> Self {
        Story { trail, job, steps: BTreeMap::new() }
    }

    /// These events with their causes.
    pub(super) fn behind(mut self, events: &[Seq]) -> Result<Vec<Step>, Refusal> {
        for seq in events {
            unless_gone(self.follow(*seq, false).map(drop))?;
        }
        Ok(self.steps.into_values().collect())
    }

    /// An instance's attempts, from the last event of its latest.
    pub(super) fn of_instance(mut self, last: Seq) -> Result<Vec<Step>, Refusal> {
        unless_gone(self.attempts(last))?;
        Ok(self.steps.into_values().collect())
    }

    fn attempts(&mut self, last: Seq) -> Result<(), Refusal> {
        let mut placed = self.placement_behind(last)?.0;
        for _ in 0..MAX_ATTEMPTS {
            let Some(seq) = placed else { break };
            let event = self.trail.event(seq)?.clone();
            let Fact::JobScheduled(scheduled) = &event.fact else { break };
            let host = &scheduled.host;
            let Some(earlier) = scheduled.replaces else {
                self.add(seq, format!("placed on {host}"))?;
                return event.cause.map_or(Ok(()), |bid| self.origin(bid));
            };
            self.add(seq, format!("placed again, on {host}"))?;
            let from = self.trail.event(earlier)?.fact.host().cloned().filter(|from| from != host);
            let reason;
            (placed, reason) = self.placement_behind(earlier)?;
            let what = from.map_or(format!("placed again on {host}"), |from| {
                format!("moved from {from} to {host}")
            });
            self.add(
                seq,
                reason.map_or(what.clone(), |reason| format!("{what}, because {reason}")),
            )?;
        }
        Ok(())
    }

    /// Tells what led to a first placement. One offer serves many instances and names the cause of
    /// one, which is left out if it is another's attempt.
    fn origin(&mut self, mut seq: Seq) -> Result<(), Refusal> {
        loop {
            let event = self.trail.event(seq)?;
            match (&event.fact, event.cause) {
                (Fact::JobBid(_) | Fact::JobOffered(_), Some(cause)) if cause < seq => seq = cause,
                (fact, _) if fact.job().and(fact.host()).is_some() => return Ok(()),
                _ => return self.follow(seq, false).map(drop),
            }
        }
    }

    /// Tells how an attempt came to this event. Gives its `job_scheduled`, and the root cause.
    fn placement_behind(&mut self, last: Seq) -> Result<(Option<Seq>, Option<String>), Refusal> {
        let id = match &self.trail.event(last)?.fact {
            Fact::JobStateUpdated(it) => it.attempt,
            Fact::JobEvicted(it) => it.attempt,
            Fact::JobMoveChanged(it) => it.attempt,
            _ => return Ok((Some(last), None)),
        };
        Ok(match self.follow(last, true)? {
            Root::Placement(seq) => {
                (Some(seq), self.steps.get(&last).map(|it| format!("it {}", it.text)))
            }
            Root::Told(root) => (self.trail.placement_of(id)?, root),
        })
    }

    fn follow(&mut self, from: Seq, stop_at_placement: bool) -> Result<Root, Refusal> {
        let (mut seq, mut root, mut is_own) = (from, None, stop_at_placement);
        for _ in 0..MAX_CAUSES {
            let event = self.trail.event(seq)?.clone();
            if is_own && matches!(event.fact, Fact::JobScheduled(_)) {
                return Ok(Root::Placement(seq));
            }
            let is_update = matches!(event.fact, Fact::JobStateUpdated(_));
            if let Some(text) = self.sentence(&event, is_own, seq == from) {
                root = Some(text.clone());
                self.add(seq, text)?;
            }
            is_own &= is_update;
            // How another attempt came to its host is that attempt's story.
            let is_anothers = is_update && !is_own;
            match event.cause.filter(|cause| *cause < seq) {
                Some(cause) if !is_anothers || self.is_about_a_host(cause)? => seq = cause,
                _ => break,
            }
        }
        Ok(Root::Told(root))
    }

    fn is_about_a_host(&mut self, seq: Seq) -> Result<bool, Refusal> {
        Ok(self.trail.event(seq)?.fact.job().is_none())
    }

    fn add(&mut self, seq: Seq, text: String) -> Result<(), Refusal> {
        let (time, event) = self.trail.timed_event(seq)?;
        self.steps.insert(seq, Step { seq, time, kind: event.fact.kind().into(), text });
        Ok(())
    }

    /// None for a step that is only machinery. `is_own`: it is of the attempt being told.
    fn sentence(
        &self,
        Event { actor, fact, .. }: &Event,
        is_own: bool,
        is_last: bool,
    ) -> Option<String> {
        use Fact::*;
        let job = fact.job().map(|job| &job.name).map_or(String::new(), ToString::to_string);
        if fact.job().is_some_and(|other| other.namespace != self.job.namespace) {
            return matches!(fact, JobSubmitted(_))
                .then(|| "a job of another namespace was submitted".into());
        }
        let (who, detail) = (actor.as_str(), |it: &Option<String>| {
            it.as_ref().map_or(String::new(), |it| format!(": {it}"))
        });
        let by = if who.starts_with("orch:") { String::new() } else { format!(", by {who}") };
        Some(match fact {
            JobOffered(_) | JobBid(_) | JobOfferClosed(_) | JobScheduled(_) => return None,
            JobStateUpdated(it) if !is_last && !it.status.state.has_ended() => return None,
            JobStateUpdated(it) => {
                let whose = if is_own {
                    String::new()
                } else {
                    format!("{job}/{}/{} ", it.group, it.index)
                };
                let (state, host) = (it.status.state, &it.host);
                let verb = match state.as_str() {
                    "lost" | "pending" | "starting" | "running" => format!("was {state}"),
                    ended => ended.into(),
                };
                format!("{whose}{verb} on {host}{}", detail(&trouble(&it.status)))
            }
            JobEvicted(it) => format!("was {}", evicted(it)),
            JobMoveChanged(it) => match it.stage {
                _ if it.preflight.is_some() => {
                    format!("{} was asked to try what its replacement needs", it.host)
                }
                Some(MoveStage::Updating) => "its replacement by a new version began".into(),
                Some(MoveStage::RestartRequested | MoveStage::Restarting) => {
                    format!("a restart was asked for{by}")
                }
                Some(_) => format!("a move off {} was asked for{by}", it.host),
                None => "its move was called off".into(),
            },
            JobSubmitted(it) if who.starts_with("host:") => {
                format!("{who} brought back version {} of {job} after a restore", it.version)
            }
            JobSubmitted(it) if it.keeps_results => {
                format!("{who} submitted version {} of {job}, which alters no result", it.version)
            }
            JobSubmitted(it) => format!("{who} submitted version {} of {job}", it.version),
            JobHeld(_) => format!("{job} waited again for the jobs that it depends on"),
            JobRemembered(it) => {
                format!("{job}, which had retired, was found to have {}", it.record.phase)
            }
            JobStopRequested(it) => format!("{who} asked for {job} to stop{}", detail(&it.message)),
            JobStopped(_) => format!("{job} stopped"),
            JobPurged(_) => format!("{job} was purged{by}"),
            JobPhaseChanged(it) => format!("{job} became {}{by}{}", it.phase, detail(&it.message)),
            JobPartRestarted(it) => {
                format!("{job}/{} was restarted{by}{}", it.group, detail(&it.message))
            }
            JobRolloutChanged(it) => {
                let rollout = &it.rollout;
                format!(
                    "the rollout of version {} became {}{by}{}",
                    rollout.version,
                    rollout.state,
                    detail(&rollout.message)
                )
            }
            JobRunRequested(it) => match it.tick {
                Some(tick) => format!("{job} was due at {tick}"),
                None => format!("{who} dispatched {job}"),
            },
            HostLost(it) => format!("host {} was lost", it.host),
            HostMarked(it) => format!("{who} changed the labels or taints of host {}", it.host),
            HostJoined(it) => format!("host {} joined", it.host),
            HostDrainStarted(it) => format!("{who} began to drain host {}", it.host),
            LeaderElected(_) => "the log was restored, and its host told of it".into(),
            other => {
                let subject = other.host().map_or(job, ToString::to_string);
                format!("{} {subject}", other.kind().replace('_', " ")).trim_end().to_owned() + &by
            }
        })
    }
}
