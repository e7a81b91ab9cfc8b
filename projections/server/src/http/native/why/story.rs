//! Follows causes back to their roots, and tells what it finds from the beginning.

use std::collections::{BTreeMap, BTreeSet};

use orch_api::Step;
use orch_core::{
    AttemptId, AttemptStatus, Event, Fact, InstanceState, JobScheduled, JobStateUpdated, Name,
    Refusal, Seq, state::Attempt,
};

use super::{
    sentence::{Narrator, attempt_of, is_auction},
    trail::Trail,
    unless_gone,
};

/// An instance's earlier attempts are left out beyond this many.
const MAX_ATTEMPTS: usize = 10;
/// Of one line of causes. An attempt that restarts for ever has no shorter one.
pub(super) const MAX_CAUSES: usize = 256;

pub(super) struct Story<'a, 't> {
    trail: &'a mut Trail<'t>,
    narrator: Narrator<'a>,
    /// The latest attempt of the instance that is being told.
    latest: Option<&'a Attempt>,
    /// Its attempts that were to take over from a running one, and never did.
    dropped: BTreeSet<AttemptId>,
    steps: BTreeMap<Seq, Step>,
}

/// Where a line of causes ends.
enum Root {
    /// At the `job_scheduled` of the attempt that it began with.
    Placement(Seq),
    Told(Option<String>),
}

impl<'a, 't> Story<'a, 't> {
    pub(super) fn of(trail: &'a mut Trail<'t>, narrator: Narrator<'a>) -> Self {
        Story { trail, narrator, latest: None, dropped: BTreeSet::new(), steps: BTreeMap::new() }
    }

    /// These events with their causes.
    pub(super) fn behind(mut self, events: &[Seq]) -> Result<Vec<Step>, Refusal> {
        for seq in events {
            unless_gone(self.follow(*seq, false).map(drop))?;
        }
        Ok(self.steps.into_values().collect())
    }

    pub(super) fn of_instance(mut self, latest: &'a Attempt) -> Result<Vec<Step>, Refusal> {
        self.latest = Some(latest);
        let mut line = BTreeSet::from([latest.id]);
        unless_gone(self.attempts(latest, &mut line))?;
        for seq in latest.bookmarks.all() {
            unless_gone(self.bookmark(*seq, &line))?;
        }
        Ok(self.steps.into_values().collect())
    }

    /// Goes from each attempt to the one that it replaces, and gathers them in `line`.
    fn attempts(
        &mut self,
        latest: &Attempt,
        line: &mut BTreeSet<AttemptId>,
    ) -> Result<(), Refusal> {
        let mut placed = self.placement_behind(latest.updated_seq)?.0;
        if placed != Some(latest.seq) {
            placed = self.trail.placement_of(latest.id)?.or(placed);
        }
        for _ in 0..MAX_ATTEMPTS {
            let Some(seq) = placed else { break };
            let event = self.trail.event(seq)?.clone();
            let Fact::JobScheduled(scheduled) = &event.fact else { break };
            line.insert(scheduled.attempt);
            let host = &scheduled.host;
            let Some(earlier) = scheduled.replaces else {
                self.add(seq, format!("placed on {host}"))?;
                return event.cause.map_or(Ok(()), |bid| self.origin(bid));
            };
            self.add(seq, format!("placed again, on {host}"))?;
            let from = self.trail.event(earlier)?.fact.host().cloned().filter(|from| from != host);
            let reason;
            (placed, reason) = self.placement_behind(earlier)?;
            let mut text = from.map_or(format!("placed again on {host}"), |from| {
                format!("moved from {from} to {host}")
            });
            if self.placement(placed)?.is_some_and(|it| it.version != scheduled.version) {
                text += &format!(" with version {}", scheduled.version);
            }
            text.extend(reason.map(|reason| format!(", because {reason}")));
            self.add(seq, text)?;
        }
        Ok(())
    }

    fn placement(&mut self, seq: Option<Seq>) -> Result<Option<JobScheduled>, Refusal> {
        Ok(match seq.map(|seq| self.trail.event(seq)).transpose()? {
            Some(Event { fact: Fact::JobScheduled(scheduled), .. }) => Some(scheduled.clone()),
            _ => None,
        })
    }

    fn bookmark(&mut self, seq: Seq, line: &BTreeSet<AttemptId>) -> Result<(), Refusal> {
        let event = self.trail.event(seq)?.clone();
        let Some((.., id)) = attempt_of(&event.fact) else { return Ok(()) };
        let placed = self.trail.placement_of(id)?;
        // One from before the line began is only too old to be in it.
        let is_later = placed.is_some() && line.iter().any(|own| own.seq < id.seq);
        if is_later && !line.contains(&id) && self.dropped.insert(id) {
            placed.map(|placed| self.tell(placed)).transpose()?;
        }
        if let Fact::JobStateUpdated(update) = &event.fact {
            self.restarts((seq, event.cause), update, placed)?;
            if !update.status.state.has_ended() {
                let crash =
                    update.status.message.clone().filter(|_| update.status.is_backing_off());
                let crash = crash.filter(|_| !self.steps.contains_key(&seq));
                return crash
                    .map_or(Ok(()), |said| self.add(seq, format!("{said}, on {}", update.host)));
            }
        }
        self.follow(seq, true).map(drop)
    }

    /// Tells each task whose count of restarts this update raises.
    fn restarts(
        &mut self,
        (seq, cause): (Seq, Option<Seq>),
        update: &JobStateUpdated,
        placed: Option<Seq>,
    ) -> Result<(), Refusal> {
        let before = match cause.map(|cause| self.trail.event(cause)).transpose()? {
            Some(Event { fact: Fact::JobStateUpdated(it), .. }) if it.attempt == update.attempt => {
                it.status.clone()
            }
            // It was lost with its host, which says nothing of its tasks.
            _ if update.status.state == InstanceState::Lost => return Ok(()),
            _ => AttemptStatus::default(),
        };
        let version = self.placement(placed)?.map(|it| it.version);
        let spec = version.and_then(|it| self.narrator.state.job(&update.job)?.version(it));
        let group = spec.and_then(|version| version.spec.groups.get(&update.group));
        let names: Vec<&Name> = group.iter().flat_map(|group| group.tasks.keys()).collect();
        let waiting = before.tasks.iter().position(|task| task.state == InstanceState::Starting);
        let whose =
            if self.dropped.contains(&update.attempt) { "in its replacement, " } else { "" };
        let mut told: BTreeMap<Seq, Vec<String>> = BTreeMap::new();
        for (position, task) in update.status.tasks.iter().enumerate() {
            let earlier = before.tasks.get(position).cloned().unwrap_or_default();
            let number = match task.restarts.saturating_sub(earlier.restarts) {
                0 => continue,
                1 => format!("restart {}", task.restarts),
                _ => format!("restarts {} to {}", earlier.restarts + 1, task.restarts),
            };
            // While it backed off, its host said why: it may have run out of memory.
            let said = before.message.as_ref().zip(earlier.exit_code).zip(cause);
            let (at, text) = match said.filter(|_| waiting == Some(position)) {
                Some(((said, code), cause)) if said.contains(&format!("code {code}")) => {
                    (cause, said.clone())
                }
                Some(((said, code), cause)) => (cause, format!("{said}; exit code {code}")),
                None => {
                    let name =
                        names.get(position).map_or("a task".into(), |it| format!("task {it}"));
                    let code = task.exit_code.map(|code| format!(" exited with code {code} and"));
                    (seq, format!("{name}{} was restarted", code.unwrap_or_default()))
                }
            };
            let text = format!("{whose}{text} ({number} in place, on {})", update.host);
            told.entry(at).or_default().push(text);
        }
        told.into_iter().try_for_each(|(at, texts)| self.add(at, texts.join("; ")))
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
            Fact::JobScheduled(_) => None,
            fact => attempt_of(fact).map(|(.., id)| id),
        };
        let Some(id) = id else { return Ok((Some(last), None)) };
        Ok(match self.follow(last, true)? {
            Root::Placement(seq) => {
                (Some(seq), self.steps.get(&last).map(|it| format!("it {}", it.text)))
            }
            Root::Told(root) => (self.trail.placement_of(id)?, root),
        })
    }

    fn follow(&mut self, from: Seq, stop_at_placement: bool) -> Result<Root, Refusal> {
        let (mut seq, mut root, mut is_own) = (from, None, stop_at_placement);
        // What led a client to its command is told, and the command stays the reason.
        let mut is_settled = false;
        for _ in 0..MAX_CAUSES {
            let Event { fact, cause, prompted, .. } = self.trail.event(seq)?;
            let is_a_command = *prompted;
            let (cause, is_update) = (*cause, matches!(fact, Fact::JobStateUpdated(_)));
            let is_machinery = match fact {
                Fact::JobScheduled(_) if is_own => return Ok(Root::Placement(seq)),
                Fact::JobScheduled(_) => true,
                Fact::JobStateUpdated(it) => {
                    seq != from
                        && !it.status.state.has_ended()
                        && (is_own || it.status.message.is_none())
                }
                fact => is_auction(fact),
            };
            if !is_machinery {
                let told = self.tell(seq)?;
                // How the instance itself was doing is told, and does not stand for the decision on it.
                let is_a_symptom = is_update && root.is_some() && self.is_about_it(seq)?;
                root = told.filter(|_| !is_a_symptom && !is_settled).or(root);
            }
            is_settled |= is_a_command;
            is_own &= is_update;
            // How another attempt came to its host is that attempt's story.
            let is_anothers = is_update && !is_own;
            match cause.filter(|cause| *cause < seq) {
                Some(cause) if !is_anothers || self.is_about_a_host(cause)? => seq = cause,
                _ => break,
            }
        }
        Ok(Root::Told(root))
    }

    fn is_about_it(&mut self, seq: Seq) -> Result<bool, Refusal> {
        let fact = &self.trail.event(seq)?.fact;
        Ok(self.latest.zip(attempt_of(fact)).is_some_and(|(own, (group, index, _))| {
            (fact.job(), group, index) == (Some(&own.job), &own.group, own.index)
        }))
    }

    fn is_about_a_host(&mut self, seq: Seq) -> Result<bool, Refusal> {
        Ok(self.trail.event(seq)?.fact.job().is_none())
    }

    /// Gives what it has told. The instance that the story is about goes unnamed.
    fn tell(&mut self, seq: Seq) -> Result<Option<String>, Refusal> {
        let event = self.trail.event(seq)?;
        let own = self.latest.filter(|latest| event.fact.job() == Some(&latest.job));
        let subject = own.zip(attempt_of(&event.fact)).and_then(|(latest, (group, index, id))| {
            let subject = if self.dropped.contains(&id) { "its replacement " } else { "" };
            ((group, index) == (&latest.group, latest.index)).then_some(subject)
        });
        let text = self.narrator.sentence(seq, event, subject);
        text.clone().map(|text| self.add(seq, text)).transpose()?;
        Ok(text)
    }

    fn add(&mut self, seq: Seq, text: String) -> Result<(), Refusal> {
        let (time, event) = self.trail.timed_event(seq)?;
        self.steps.insert(seq, self.narrator.step(seq, time, event, text));
        Ok(())
    }
}
