//! Judges a version that has no rollout, such as a job's first, by how its instances came up.
//!
//! The state cannot tell an instance that has never been healthy from one that is ill just now, so
//! that is read from the log.

use std::collections::BTreeMap;

use orch_core::{
    AttemptId, Fact, JobPhase, Millis, Name, State, Timestamp,
    spec::UpdateStrategy,
    state::{Job, JobVersion},
};

use super::{Viewer, deployment};

const PAGE_BYTES: usize = 1 << 20;
const MAX_PAGES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Startup {
    UnderWay,
    Healthy,
    /// No further instance became healthy within the progress deadline.
    Late,
}

/// As of `end`, when the version was replaced or stopped, or else now.
pub(super) fn of(
    viewer: &Viewer,
    (state, job): (&State, &Job),
    version: &JobVersion,
    end: Timestamp,
) -> Startup {
    let groups = version.spec.groups.iter().map(|(name, group)| {
        let wanted = deployment::wanted(state, job, version, name);
        let (update, proofs) = (group.life.update, BTreeMap::new());
        (name, Group { update, wanted, carried: 0, proofs, last_progress: version.time })
    });
    let mut reading = Reading { groups: groups.collect(), healthy: BTreeMap::new() };
    let is_alike = |group| !job.differs_from(version.number, group);
    for attempt in state.attempts_of_job(job).filter(|it| deployment::is_proven(job, it, end)) {
        let group = reading.groups.get_mut(&attempt.group);
        if let Some(group) = group.filter(|_| !job.is_outdated(attempt) && is_alike(&attempt.group))
        {
            group.prove(attempt.index, attempt.health_time + group.update.min_healthy_ms);
        }
    }
    if reading.verdict(end) == Startup::Healthy {
        return Startup::Healthy;
    }
    let has_read_all = reading.read(viewer, (state, job), version, end).is_some();
    match reading.verdict(end) {
        // It has outlasted the log's word on it.
        Startup::Late if !has_read_all => Startup::Healthy,
        verdict => verdict,
    }
}

struct Reading<'a> {
    groups: BTreeMap<&'a Name, Group>,
    /// With their groups, their indexes and their restarts, and since when.
    healthy: BTreeMap<AttemptId, (Name, u32, u64, Timestamp)>,
}

struct Group {
    update: UpdateStrategy,
    wanted: u32,
    /// The instances below this index go on from a version that was healthy.
    carried: u32,
    proofs: BTreeMap<u32, Timestamp>,
    last_progress: Timestamp,
}

impl Group {
    fn prove(&mut self, index: u32, time: Timestamp) {
        self.proofs.entry(index).or_insert(time);
        self.last_progress = self.last_progress.max(time);
    }

    fn verdict(&self, now: Timestamp) -> Startup {
        let proven = self.carried as usize + self.proofs.range(self.carried..).count();
        match deployment::progress_deadline(&self.update) {
            _ if proven >= self.wanted as usize => Startup::Healthy,
            deadline if now > self.last_progress + deadline => Startup::Late,
            _ => Startup::UnderWay,
        }
    }
}

impl Reading<'_> {
    fn verdict(&self, now: Timestamp) -> Startup {
        let all = Vec::from_iter(self.groups.values().map(|it| it.verdict(now)));
        let worst = [Startup::Late, Startup::UnderWay].into_iter().find(|it| all.contains(it));
        worst.unwrap_or(Startup::Healthy)
    }

    /// None if the log no longer tells, or takes too long to.
    fn read(
        &mut self,
        viewer: &Viewer,
        (state, job): (&State, &Job),
        version: &JobVersion,
        end: Timestamp,
    ) -> Option<()> {
        let (store, first) = (&viewer.node.store, version.seq);
        let mut number = store.record_at_seq(first).ok()?;
        let mut is_first = true;
        for _ in 0..MAX_PAGES {
            let page = store.read_blocking(number, PAGE_BYTES).ok()?;
            number += page.len() as u64;
            let is_last = page.is_empty();
            for record in page {
                let record = record.decode().ok()?;
                if record.first_seq >= state.next_seq() || record.time > end {
                    self.pass_time(end);
                    return Some(());
                }
                self.pass_time(record.time);
                if !is_first && self.verdict(record.time) != Startup::UnderWay {
                    return Some(());
                }
                let events = (record.first_seq..).zip(&record.events);
                let own =
                    events.filter(|(seq, it)| *seq > first && it.fact.job() == Some(&job.key));
                let mut is_afresh = false;
                for (_, event) in own {
                    is_afresh |= matches!(&event.fact, Fact::JobPhaseChanged(it)
                        if event.cause == Some(first) && it.phase != JobPhase::Running);
                    self.see(&event.fact, record.time);
                }
                if std::mem::take(&mut is_first) && !is_afresh {
                    self.carry_over(viewer, (state, job), version);
                }
            }
            if is_last {
                self.pass_time(end);
                return Some(());
            }
        }
        None
    }

    fn carry_over(&mut self, viewer: &Viewer, (state, job): (&State, &Job), version: &JobVersion) {
        let before = job.versions.iter().rfind(|it| it.number < version.number);
        let is_first = version.seq == job.id;
        let was_healthy =
            before.map_or(!is_first, |it| deployment::is_stable(viewer, state, job, it));
        for (name, group) in self.groups.iter_mut().filter(|_| was_healthy) {
            let counted = before.unwrap_or(version);
            group.carried = deployment::wanted(state, job, counted, name);
        }
    }

    fn see(&mut self, fact: &Fact, time: Timestamp) {
        let Fact::JobStateUpdated(update) = fact else { return };
        let restarts = update.status.tasks.iter().map(|it| u64::from(it.restarts)).sum();
        let known = self.healthy.remove(&update.attempt).filter(|it| it.2 == restarts);
        if update.status.is_healthy() {
            let new = (update.group.clone(), update.index, restarts, time);
            self.healthy.insert(update.attempt, known.unwrap_or(new));
        }
    }

    fn pass_time(&mut self, now: Timestamp) {
        self.healthy.retain(|_, (name, index, _, since)| {
            let Some(group) = self.groups.get_mut(name) else { return false };
            let proven = *since + group.update.min_healthy_ms.max(Millis(1));
            if proven <= now {
                group.prove(*index, proven);
            }
            proven > now
        });
    }
}
