//! Puts one event into words, without what the reader may not see.

use orch_api::Step;
use orch_core::{
    AttemptId, Event, Fact, JobKey, JobSubmitted, MoveStage, Name, Seq, State, Timestamp,
};
use orch_projections::FieldChange;

use super::{evicted, trouble};

/// Says whether the reader may see a job.
pub(super) type Sight<'a> = &'a dyn Fn(&JobKey) -> bool;

#[derive(Clone, Copy)]
pub(super) struct Narrator<'a> {
    pub state: &'a State,
    pub sees: Sight<'a>,
    /// The namespace that goes without saying.
    pub home: &'a Name,
}

/// The group, index and attempt that a fact is about.
pub(super) fn attempt_of(fact: &Fact) -> Option<(&Name, u32, AttemptId)> {
    match fact {
        Fact::JobScheduled(it) => Some((&it.group, it.index, it.attempt)),
        Fact::JobStateUpdated(it) => Some((&it.group, it.index, it.attempt)),
        Fact::JobEvicted(it) => Some((&it.group, it.index, it.attempt)),
        Fact::JobMoveChanged(it) => Some((&it.group, it.index, it.attempt)),
        _ => None,
    }
}

pub(super) fn is_auction(fact: &Fact) -> bool {
    matches!(fact, Fact::JobOffered(_) | Fact::JobBid(_) | Fact::JobOfferClosed(_))
}

impl Narrator<'_> {
    pub(super) fn step(&self, seq: Seq, time: Timestamp, event: &Event, text: String) -> Step {
        let job = event.fact.job().filter(|job| (self.sees)(job)).cloned();
        let (namespace, job) = job.map(|job| (job.namespace, job.name)).unzip();
        Step { seq, time, kind: event.fact.kind().into(), text, cause: event.cause, namespace, job }
    }

    /// None if it is hidden. `subject` stands for the name of the instance that it is about.
    pub(super) fn sentence(
        &self,
        seq: Seq,
        Event { actor, fact, .. }: &Event,
        subject: Option<&str>,
    ) -> Option<String> {
        use Fact::*;
        if fact.job().is_some_and(|other| !(self.sees)(other)) {
            return matches!(fact, JobSubmitted(_))
                .then(|| "a job of another namespace, or out of reach, was submitted".into());
        }
        let job = fact.job().map_or(String::new(), |job| match job.namespace == *self.home {
            true => job.name.to_string(),
            false => format!("{} (namespace {})", job.name, job.namespace),
        });
        let name = attempt_of(fact).map(|(group, index, _)| format!("{job}/{group}/{index} "));
        let whose = subject.or(name.as_deref()).unwrap_or_default();
        let (who, detail) = (actor.as_str(), |it: &Option<String>| {
            it.as_ref().map_or(String::new(), |it| format!(": {it}"))
        });
        let by = if who.starts_with("orch:") { String::new() } else { format!(", by {who}") };
        Some(match fact {
            JobScheduled(it) => {
                format!("{whose}was placed on {}, with version {}", it.host, it.version)
            }
            JobStateUpdated(it) => {
                let (state, host) = (it.status.state, &it.host);
                let has_exited = it
                    .status
                    .tasks
                    .iter()
                    .any(|task| task.state == state && task.exit_code.is_some());
                let verb = match state.as_str() {
                    "starting" if has_exited => "was waiting to restart".into(),
                    "lost" | "pending" | "starting" | "running" => format!("was {state}"),
                    ended => ended.into(),
                };
                // A busy host reports several changes at once, and the back-off goes unseen.
                let restarted = it.status.tasks.iter().find(|task| task.restarts > 0);
                let crash = restarted.filter(|_| !state.has_ended()).and_then(|task| {
                    Some(format!(
                        "restart {}, after a task exited with code {}",
                        task.restarts, task.exit_code?
                    ))
                });
                format!("{whose}{verb} on {host}{}", detail(&trouble(&it.status).or(crash)))
            }
            JobEvicted(it) => format!("{whose}was {}", evicted(it)),
            JobMoveChanged(it) => {
                let what = match it.stage {
                    _ if it.preflight.is_some() => {
                        format!("{} was asked to try what its replacement needs", it.host)
                    }
                    Some(MoveStage::Updating) => "its replacement by a new version began".into(),
                    Some(MoveStage::RestartRequested | MoveStage::Restarting) => {
                        format!("a restart was asked for{by}")
                    }
                    Some(_) => format!("a move off {} was asked for{by}", it.host),
                    None => "its move was called off".into(),
                };
                if whose.is_empty() { what } else { format!("{}: {what}", whose.trim_end()) }
            }
            JobBlocked(it) => format!("{job}/{} could not be placed: {}", it.group, it.message),
            JobSubmitted(it) if who.starts_with("host:") => {
                format!("{who} brought back version {} of {job} after a restore", it.version)
            }
            JobSubmitted(it) if it.forgives_failures => {
                format!("{who} retried what had failed of {job}, as version {}", it.version)
            }
            JobSubmitted(it) if it.keeps_results => {
                format!("{who} submitted version {} of {job}, which alters no result", it.version)
            }
            JobSubmitted(it) => {
                let news = self.news_of(it).unwrap_or_default();
                format!("{who} submitted version {} of {job}{news}", it.version)
            }
            JobScaled(it) => {
                format!(
                    "{job}/{} was scaled from {} to {}: {}",
                    it.group, it.from, it.to, it.message
                )
            }
            JobScalingHeld(it) if it.reason.is_some() => {
                format!("the scaling of {job}/{} was held: {}", it.group, it.message)
            }
            JobScalingHeld(it) => format!("the scaling of {job}/{} went on", it.group),
            JobHeld(_) => format!("{job} waited again for the jobs that it depends on"),
            JobRemembered(it) => {
                format!("{job}, which had retired, was found to have {}", it.record.phase)
            }
            JobStopRequested(it) => format!("{who} asked for {job} to stop{}", detail(&it.message)),
            JobStopped(_) => format!("{job} stopped"),
            JobPurged(_) => format!("{job} was purged{by}"),
            JobPhaseChanged(it) => format!("{job} became {}{by}{}", it.phase, detail(&it.message)),
            JobPartRestarted(it) => {
                let index = it.index.map(|index| format!("/{index}")).unwrap_or_default();
                format!("{job}/{}{index} was restarted{by}{}", it.group, detail(&it.message))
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
            HostLost(it) => {
                let heard = it.last_heard.map(|time| format!("; it was last heard at {time}"));
                format!("host {} was lost{}", it.host, heard.unwrap_or_default())
            }
            HostRemoved(it) => format!("{who} removed host {}", it.host),
            HostCordoned(it) if it.cordoned => format!("{who} cordoned host {}", it.host),
            HostCordoned(it) => format!("{who} uncordoned host {}", it.host),
            HostMarked(it) => format!("{who} changed the labels or taints of host {}", it.host),
            HostJoined(it) => format!("host {} joined", it.host),
            HostDrainStarted(it) => format!("{who} began to drain host {}", it.host),
            LeaderElected(it) if self.state.rewind().is_some_and(|rewind| rewind.seq == seq) => {
                format!("the log was restored, and {} began to lead", it.server)
            }
            LeaderElected(it) => format!("{} began to lead", it.server),
            other => {
                let subject = other.host().map_or(job, ToString::to_string);
                format!("{} {subject}", other.kind().replace('_', " ")).trim_end().to_owned() + &by
            }
        })
    }

    /// What makes a version a revert or a scaling, while the job remembers it.
    fn news_of(&self, submitted: &JobSubmitted) -> Option<String> {
        let versions = &self.state.job(&submitted.job)?.versions;
        let is_own = |it: &orch_core::state::JobVersion| {
            (it.number, it.spec_hash) == (submitted.version, submitted.spec_hash)
        };
        let (own, earlier) = versions[..=versions.iter().position(is_own)?].split_last()?;
        let before = earlier.last().filter(|before| before.number + 1 == own.number);
        let scaled = before.filter(|_| !submitted.scaled.is_empty()).and_then(|before| {
            let [change] = &FieldChange::between(&before.spec, &own.spec)[..] else { return None };
            let [_, group, field] = &change.path[..] else { return None };
            let count = own.spec.groups.get(group.as_str()).filter(|_| field == "count")?.count;
            Some(format!(", which scales {group} to {count}"))
        });
        let twin = || earlier.iter().rfind(|it| it.spec_hash == own.spec_hash);
        scaled.or_else(|| Some(format!(", the same as version {}", twin()?.number)))
    }
}
