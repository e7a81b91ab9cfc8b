//! The rows of attempts, and when each began and ended. A row is written once for all its changes
//! in a transaction.
//!
//! A report can come late, and a host's clock can be wrong. So how long an attempt ran is taken from
//! its host, and held between its placement and the report by the log's time.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use orch_core::{
    AttemptStatus, EndReason, InstanceState, Seq, TaskStatus, Timestamp, spec::JobSpec,
    state::Attempt,
};
use rusqlite::{Connection, OptionalExtension, params};

use super::rows::{Moment, integer, names};
use crate::tables::{
    schema::{ATTEMPTS, UNSETTLED},
    spans::{self, Owner, Span},
};

pub(super) struct Attempts<'a> {
    db: &'a Connection,
    changed: BTreeMap<Seq, Row>,
}

struct Row {
    job_id: Seq,
    spec: Arc<JobSpec>,
    user: Option<Arc<str>>,
    attempt: Attempt,
    past: Past,
    ended: Option<Moment>,
}

/// What only earlier events have told.
#[derive(Clone, Copy, Default)]
struct Past {
    queued: Option<Timestamp>,
    started: Option<Timestamp>,
    /// The same moment by its host's clock.
    host_started: Option<Timestamp>,
    /// An earlier transaction has its span.
    is_settled: bool,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(db: &'a Connection) -> Self {
        Attempts { db, changed: BTreeMap::new() }
    }

    /// `queued` is given for an attempt that is placed just now.
    pub(super) fn note(
        &mut self,
        (job_id, spec, user): (Seq, &Arc<JobSpec>, Option<Arc<str>>),
        attempt: Attempt,
        now: Moment,
        queued: Option<Timestamp>,
    ) -> rusqlite::Result<()> {
        let entry = self.changed.entry(attempt.seq);
        let mut past = match (&entry, queued) {
            (Entry::Occupied(row), _) => row.get().past,
            (_, Some(queued)) => Past { queued: Some(queued.min(now.time)), ..Past::default() },
            (_, None) => Past::read(self.db, attempt.seq)?,
        };
        past.note_start(&attempt.status, attempt.placed_time, now.time);
        let end = || Moment { time: past.end(&attempt.status, now.time), ..now };
        let ended = (!attempt.is_live()).then(end);
        entry.insert_entry(Row { job_id, spec: spec.clone(), user, attempt, past, ended });
        Ok(())
    }

    pub(super) fn write(self) -> rusqlite::Result<()> {
        let (mut series, mut closed) = (BTreeMap::<Owner, Vec<Span>>::new(), 0);
        for row in self.changed.values() {
            let owner = row.owner();
            row.write(self.db, &owner)?;
            if let Some((span, ended)) = row.span().zip(row.ended) {
                series.entry(owner).or_default().push(span);
                closed = closed.max(ended.seq);
            }
        }
        spans::append(self.db, closed, &Vec::from_iter(series))
    }
}

impl Past {
    fn read(db: &Connection, seq: Seq) -> rusqlite::Result<Self> {
        let select = format!(
            "SELECT queued, started, host_started, NOT {UNSETTLED} FROM orch$attempts WHERE seq = ?"
        );
        let found = db.prepare_cached(&select)?.query_row([seq], |row| {
            let time = |column| row.get::<_, Option<u64>>(column).map(|it| it.map(Timestamp));
            let (queued, started, host_started) = (time(0)?, time(1)?, time(2)?);
            Ok(Past { queued, started, host_started, is_settled: row.get(3)? })
        });
        Ok(found.optional()?.unwrap_or_default())
    }

    fn note_start(&mut self, status: &AttemptStatus, placed: Timestamp, now: Timestamp) {
        let by_host = status.tasks.iter().filter_map(|it| it.started_at).min();
        let has_run = by_host.is_some()
            || matches!(status.state, InstanceState::Running | InstanceState::Succeeded)
            || status.tasks.iter().any(|it| it.exit_code.is_some())
                && status.reason != Some(EndReason::StartFailed);
        // A host tells only of each task's latest run.
        let is_first_run = status.tasks.iter().all(|it| it.restarts == 0);
        if !has_run || self.is_settled || self.started.is_some() && !is_first_run {
            return;
        }
        if is_first_run {
            self.host_started = self.host_started.into_iter().chain(by_host).min();
        }
        let ran = self.host_started.zip(host_ended(status)).map(|(from, to)| to.since(from));
        let latest = Timestamp(now.0.saturating_sub(ran.unwrap_or_default().0));
        let unmeasured = if status.state.has_ended() || !is_first_run { placed } else { now };
        let told = self.host_started.or(self.started).unwrap_or(unmeasured);
        self.started = Some(told.min(latest).min(self.started.unwrap_or(now)).max(placed));
    }

    fn end(&self, status: &AttemptStatus, now: Timestamp) -> Timestamp {
        let measured = || Some(self.started? + host_ended(status)?.since(self.host_started?));
        measured().unwrap_or(now).min(now).max(self.started.unwrap_or_default())
    }
}

/// None unless the attempt has ended, and its host has seen the end of each task that it started.
fn host_ended(status: &AttemptStatus) -> Option<Timestamp> {
    let is_seen = |task: &TaskStatus| task.ended_at >= task.started_at;
    let is_known = status.state.has_ended()
        && status.state != InstanceState::Lost
        && status.tasks.iter().all(is_seen);
    status.tasks.iter().filter_map(|it| it.ended_at).max().filter(|_| is_known)
}

impl Row {
    fn owner(&self) -> Owner<'_> {
        let ((namespace, job), load) = (names(&self.attempt.job), self.attempt.load());
        let amount = |it: u64| integer(it) as u64;
        Owner {
            namespace: namespace.into(),
            job: job.into(),
            template: self.spec.origin.as_ref().map_or("", |it| &it.template).into(),
            group: (*self.attempt.group).into(),
            queue: (*self.spec.scheduling.queue).into(),
            user: self.user.as_deref().unwrap_or_default().into(),
            cpu_millis: amount(load.resources.cpu_millis),
            memory_bytes: amount(load.resources.memory_bytes),
            gpu_millis: amount(load.gpu_millis()),
        }
    }

    /// Of all its tasks, once it has ended in its host's sight.
    fn used(&self, measure: impl Fn(&TaskStatus) -> Option<u64>) -> Option<u64> {
        let status = &self.attempt.status;
        self.ended.filter(|_| status.state != InstanceState::Lost)?;
        status.tasks.iter().filter_map(measure).reduce(u64::saturating_add)
    }

    fn span(&self) -> Option<Span> {
        let state = self.attempt.status.state;
        let ended = self.ended.filter(|_| !self.past.is_settled && state != InstanceState::Lost)?;
        Some(Span {
            started: self.past.started?,
            ended: ended.time,
            cpu_ms: self.used(|it| it.cpu_time_ms),
            peak_bytes: self.used(|it| it.peak_memory_bytes),
            has_failed: state == InstanceState::Failed,
        })
    }

    fn write(&self, db: &Connection, owner: &Owner) -> rusqlite::Result<()> {
        let Row { job_id, attempt, past, ended, .. } = self;
        let (status, time) = (&attempt.status, |it: Option<Timestamp>| it.map(|it| integer(it.0)));
        #[rustfmt::skip]
        let row = params![
            attempt.seq, attempt.id.to_string(), owner.namespace, owner.job, job_id,
            attempt.version, owner.group, attempt.index, self.user, owner.queue, &*attempt.host,
            status.state.as_str(), status.exit_code, status.reason.map(|it| it.as_str()),
            attempt.eviction.map(|it| it.as_str()), status.message, attempt.restarts(),
            time(past.queued), attempt.placed_time.0, time(past.started), ended.map(|it| it.time.0),
            owner.cpu_millis, owner.memory_bytes, owner.gpu_millis,
            self.used(|it| it.cpu_time_ms).map(integer),
            self.used(|it| it.peak_memory_bytes).map(integer),
            owner.template, time(past.host_started), ended.map(|it| it.seq),
        ];
        ATTEMPTS.put(db, row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start and end of an attempt that is placed at 100. Each report has the log's time, and
    /// then the start and end of its task's latest run by the host's clock, and its restarts.
    fn times(reports: &[(u64, Option<u64>, Option<u64>, u32)]) -> (u64, u64) {
        let (mut past, mut end) = (Past::default(), Timestamp(0));
        for (number, &(now, started, ended, restarts)) in reports.iter().enumerate() {
            let is_last = number + 1 == reports.len();
            let state = if is_last { InstanceState::Succeeded } else { InstanceState::Running };
            let (started_at, ended_at) = (started.map(Timestamp), ended.map(Timestamp));
            let tasks = vec![TaskStatus { started_at, ended_at, restarts, ..Default::default() }];
            let status = AttemptStatus { state, tasks, ..Default::default() };
            past.note_start(&status, Timestamp(100), Timestamp(now));
            end = past.end(&status, Timestamp(now));
        }
        (past.started.unwrap().0, end.0)
    }

    #[test]
    fn neither_a_late_report_nor_a_wrong_clock_changes_how_long_an_attempt_ran() {
        let by_clock = |start, heard| {
            times(&[(112, Some(start), None, 0), (heard, Some(start), Some(start + 50), 0)])
        };
        assert_eq!(by_clock(110, 162), (110, 160));
        assert_eq!(by_clock(110, 9000), (110, 160));
        assert_eq!(by_clock(5, 162), (100, 150));
        assert_eq!(by_clock(7000, 162), (112, 162));
        assert_eq!(times(&[(9000, Some(110), Some(160), 0)]), (110, 160));
    }

    #[test]
    fn restarts_in_place_and_hosts_that_measure_nothing_keep_the_first_start() {
        let restarted = [(112, Some(110), None, 0), (302, Some(250), Some(300), 1)];
        assert_eq!(times(&restarted), (110, 300));
        assert_eq!(times(&[(112, None, None, 0), (162, None, None, 0)]), (112, 162));
        assert_eq!(times(&[(162, None, None, 0)]), (100, 162));
    }
}
