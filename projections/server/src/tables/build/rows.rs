//! The rows that each event gives. What a job or a host is like is copied from the state, so no rule
//! of the fold is repeated here.

use std::{collections::HashMap, sync::Arc};

use orch_core::{
    Event, Fact, InstanceState, JobEvicted, JobKey, JobScheduled, Name, Obstacle, Seq, State,
    Timestamp,
    metrics::wanted_since,
    state::{Attempt, Host, Job, JobVersion, SetBacks},
};
use orch_record::{LogError, Record};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::json;

use super::attempts::Attempts;
use crate::tables::{
    Failure,
    schema::{BIDS, EVENTS, HOSTS, JOBS, OFFERS, ROLLOUTS, VERSIONS},
};

type Done<T = ()> = rusqlite::Result<T>;

/// For one transaction.
pub(super) struct Rows<'a> {
    db: &'a Connection,
    set_backs: &'a SetBacks,
    attempts: Attempts<'a>,
    /// By the `seq` of a version.
    users: HashMap<Seq, Option<Arc<str>>>,
}

/// An event's `seq` and date.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub seq: Seq,
    pub time: Timestamp,
}

impl<'a> Rows<'a> {
    pub(super) fn new(db: &'a Connection, set_backs: &'a SetBacks) -> Self {
        Rows { db, set_backs, attempts: Attempts::new(db), users: HashMap::new() }
    }

    pub(super) fn finish(self) -> Done {
        self.attempts.write()
    }

    fn at(&self, seq: Seq, recorded: Timestamp) -> Moment {
        Moment { seq, time: self.set_backs.date(seq, recorded) }
    }

    /// The record's rows in `events` alone.
    pub(super) fn list(&self, record: &Record) -> Done {
        for (seq, event) in (record.first_seq..).zip(&record.events) {
            let Event { cause, actor, fact, .. } = event;
            let (time, host) = (self.at(seq, record.time).time.0, fact.host().map(|it| &**it));
            let (namespace, job) = fact.job().map(names).unzip();
            // Some that are about no job, such as a secret's, name a namespace all the same.
            let flat = job.is_none().then(|| event.to_json(seq, record.time));
            let namespace = namespace.or_else(|| flat.as_ref()?["namespace"].as_str());
            let (kind, actor) = (fact.kind(), actor.as_str());
            let row = params![seq, time, kind, cause, actor, namespace, job, host, record.number];
            EVENTS.put(self.db, row)?;
        }
        Ok(())
    }

    /// Applies the record to the state, and writes all its rows.
    pub(super) fn fold(&mut self, state: &mut State, record: &Record) -> Result<(), Failure> {
        self.list(record)?;
        for (seq, event) in (record.first_seq..).zip(&record.events) {
            let now = self.at(seq, record.time);
            let queued = self.before(state, now, &event.fact)?;
            state.apply(record.time, event).map_err(LogError::from)?;
            self.after(state, now, event, queued)?;
        }
        Ok(())
    }

    /// For what the event takes out of the state. Gives since when a new attempt has waited.
    fn before(&mut self, state: &State, now: Moment, fact: &Fact) -> Done<Option<Timestamp>> {
        let Some(job) = fact.job().and_then(|key| state.job(key)) else { return Ok(None) };
        match fact {
            Fact::JobScheduled(it) => return Ok(wanted_since(state, it)),
            Fact::JobStateUpdated(it) => {
                if let Some(attempt) = state.attempt(it.attempt) {
                    let mut attempt = (**attempt).clone();
                    attempt.status = it.status.clone();
                    self.attempt(job, attempt, now, None)?;
                }
            }
            Fact::JobSubmitted(it) => {
                let forgotten = |old: &&JobVersion| it.forget_versions.contains(&old.number);
                for version in job.versions.iter().filter(forgotten) {
                    self.close_version(version, now.seq)?;
                }
            }
            Fact::JobRetired(_) | Fact::JobPurged(_) => self.remove(job, now)?,
            _ => {}
        }
        Ok(None)
    }

    fn after(
        &mut self,
        state: &State,
        now: Moment,
        event: &Event,
        queued: Option<Timestamp>,
    ) -> Done {
        let fact = &event.fact;
        let Some(key) = fact.job() else {
            return fact.host().and_then(|it| state.host(it)).map_or(Ok(()), |it| self.host(it));
        };
        let Some(job) = state.job(key) else { return Ok(()) };
        let (namespace, name) = names(key);
        match fact {
            Fact::JobSubmitted(_) => {
                let user = self.submitter(state, job, event)?;
                self.version(job, job.current(), Some(&user))?;
            }
            Fact::JobScheduled(JobScheduled { attempt, .. })
            | Fact::JobEvicted(JobEvicted { attempt, .. }) => {
                if let Some(attempt) = state.attempt(*attempt).filter(|it| it.is_live()) {
                    self.attempt(job, (**attempt).clone(), now, queued)?;
                }
            }
            Fact::JobRolloutChanged(it) => {
                if let Some(version) = job.version(it.rollout.version) {
                    self.rollout(job, version, Some(now.time))?;
                }
            }
            Fact::JobOffered(it) => {
                let first_choices = it.invitations.iter().filter(|to| !to.spare);
                let instances: u64 = first_choices.map(|to| u64::from(to.count)).sum();
                let (invited, deadline, open) = (it.invitations.len(), it.deadline.0, None::<u64>);
                let (seq, time) = (now.seq, now.time.0);
                #[rustfmt::skip]
                OFFERS.put(self.db, params![
                    seq, namespace, name, job.id, it.version, instances, invited, open, time,
                    deadline, open,
                ])?;
            }
            Fact::JobOfferClosed(it) => {
                let close = "UPDATE orch$offers SET ended = ?, silent = ? WHERE seq = ?";
                let values = params![now.time.0, it.silent.len(), it.offer];
                self.db.prepare_cached(close)?.execute(values)?;
            }
            Fact::JobBid(it) => {
                let answer = (it.count, it.penalty, None);
                self.bid(state, now, (it.offer, &it.host, &it.group), answer)?;
            }
            Fact::JobDeclined(it) => {
                let answer = (0, 0, Some(&it.obstacle));
                self.bid(state, now, (it.offer, &it.host, &it.group), answer)?;
            }
            _ => {}
        }
        match job.phase_seq == now.seq || job.current().seq == now.seq {
            true => self.job(job, None),
            false => Ok(()),
        }
    }

    /// Writes what a state holds, where the events that led to it are not there. Of the attempts
    /// that have ended, it takes those that did so from `since` on.
    pub(super) fn take_state(&mut self, state: &State, since: Seq) -> Done {
        state.hosts().try_for_each(|host| self.host(host))?;
        for job in state.jobs() {
            for version in &job.versions {
                self.version(job, version, None)?;
                if job.changed_seq >= since || since >= state.next_seq() {
                    self.rollout(job, version, None)?;
                }
            }
            self.job(job, None)?;
            for it in
                state.attempts_of_job(job).filter(|it| it.is_live() || it.updated_seq >= since)
            {
                self.attempt(job, (**it).clone(), self.at(it.updated_seq, it.updated_time), None)?;
            }
        }
        Ok(())
    }

    /// Ends what has left the state in a gap of the log.
    pub(super) fn give_up(&mut self, before: &State, after: &State) -> Done {
        let last = self.at(before.next_seq().saturating_sub(1), before.time());
        for job in before.jobs() {
            let has_left = |it: &&Arc<Attempt>| after.attempt(it.id).is_none();
            for attempt in before.attempts_of_job(job).filter(|it| it.is_live()).filter(has_left) {
                let mut attempt = (**attempt).clone();
                attempt.status.state = InstanceState::Lost;
                attempt.status.message = Some("its end is in a gap of the log".into());
                self.attempt(job, attempt, last, None)?;
            }
            let Some(later) = after.job(&job.key).filter(|it| it.id == job.id) else {
                self.remove(job, last)?;
                continue;
            };
            for version in job.versions.iter().filter(|it| later.version(it.number).is_none()) {
                self.close_version(version, last.seq)?;
            }
        }
        Ok(())
    }

    fn attempt(
        &mut self,
        job: &Job,
        mut attempt: Attempt,
        now: Moment,
        queued: Option<Timestamp>,
    ) -> Done {
        attempt.placed_time = self.at(attempt.seq, attempt.placed_time).time;
        let version = job.version(attempt.version).unwrap_or(job.current());
        let user = self.user(version)?;
        self.attempts.note((job.id, &version.spec, user), attempt, now, queued)
    }

    /// What orch submits by itself belongs to whoever asked for the run, or else to whoever
    /// submitted the template or the version before.
    fn submitter(&mut self, state: &State, job: &Job, event: &Event) -> Done<Arc<str>> {
        if event.actor.is_client() {
            return Ok(event.actor.as_str().into());
        }
        let origin = job.spec().origin.as_deref();
        let of_request = "SELECT actor FROM orch$events \
            WHERE seq = ? AND (actor GLOB 'user:*' OR actor GLOB 'token:*')";
        if let Some(origin) = origin {
            let mut select = self.db.prepare_cached(of_request)?;
            if let Some(user) = select.query_row([origin.request], |it| it.get(0)).optional()? {
                return Ok(user);
            }
        }
        let template = origin.and_then(|it| state.job(&job.key.sibling(&it.template)));
        let earlier = job.versions.iter().nth_back(1).or(template.map(|it| it.current()));
        let user = earlier.map(|version| self.user(version)).transpose()?.flatten();
        Ok(user.unwrap_or_else(|| event.actor.as_str().into()))
    }

    fn user(&mut self, version: &JobVersion) -> Done<Option<Arc<str>>> {
        if let Some(user) = self.users.get(&version.seq) {
            return Ok(user.clone());
        }
        let mut select = self.db.prepare_cached("SELECT user FROM orch$versions WHERE seq = ?")?;
        let user: Option<Arc<str>> =
            select.query_row([version.seq], |row| row.get(0)).optional()?.flatten();
        self.users.insert(version.seq, user.clone());
        Ok(user)
    }

    fn job(&mut self, job: &Job, removed: Option<Moment>) -> Done {
        let ((namespace, name), spec, first) = (names(&job.key), job.spec(), &job.versions[0]);
        let template = spec.origin.as_ref().map(|it| &*it.template);
        let finished = job.phase.is_finished().then(|| self.at(job.phase_seq, job.phase_time));
        let user = self.user(job.current())?;
        #[rustfmt::skip]
        let row = params![
            job.id, namespace, name, spec.kind.as_str(), template,
            user, &*spec.scheduling.queue, spec.scheduling.priority, job.current().number,
            spec.instances(), job.phase.as_str(), job.message,
            self.at(first.seq, first.time).time.0, finished.map(|it| it.time.0),
            removed.map(|it| it.time.0), removed.map(|it| it.seq),
        ];
        JOBS.put(self.db, row)
    }

    fn remove(&mut self, job: &Job, now: Moment) -> Done {
        job.versions.iter().try_for_each(|version| self.close_version(version, now.seq))?;
        self.job(job, Some(now))
    }

    fn version(&self, job: &Job, version: &JobVersion, user: Option<&str>) -> Done {
        let (JobVersion { seq, number, spec, .. }, (namespace, name)) = (version, names(&job.key));
        let (time, hash) = (self.at(*seq, version.time).time.0, version.spec_hash.to_string());
        let (spec, open) = (rmp_serde::to_vec_named(spec).expect("it encodes"), None::<Seq>);
        let row = params![seq, namespace, name, job.id, number, user, time, hash, open, spec];
        VERSIONS.put(self.db, row)
    }

    fn close_version(&self, version: &JobVersion, now: Seq) -> Done {
        let mut close =
            self.db.prepare_cached("UPDATE orch$versions SET closed = ? WHERE seq = ?")?;
        close.execute([now, version.seq])?;
        let mut close =
            self.db.prepare_cached("UPDATE orch$rollouts SET closed = ? WHERE seq = ?")?;
        close.execute([now, version.seq]).map(drop)
    }

    fn rollout(&self, job: &Job, version: &JobVersion, changed: Option<Timestamp>) -> Done {
        let (Some(it), (namespace, name)) = (&version.rollout, names(&job.key)) else {
            return Ok(());
        };
        #[rustfmt::skip]
        let row = params![
            version.seq, namespace, name, job.id, version.number, it.state.as_str(), it.fallback,
            it.reverts, it.message, self.at(version.seq, version.time).time.0,
            changed.map(|it| it.0), None::<Seq>,
        ];
        ROLLOUTS.put(self.db, row)
    }

    fn bid(
        &self,
        state: &State,
        now: Moment,
        (offer, host, group): (Seq, &Name, &Name),
        (count, penalty, obstacle): (u32, u16, Option<&Obstacle>),
    ) -> Done {
        let Some(offer) = state.offer(offer) else { return Ok(()) };
        let place =
            offer.invitations.binary_search_by(|to| (&to.host, &to.group).cmp(&(host, group)));
        let Ok(to) = place.map(|place| &offer.invitations[place]) else { return Ok(()) };
        let (namespace, name) = names(&offer.job);
        #[rustfmt::skip]
        let row = params![
            now.seq, offer.id, now.time.0, namespace, name, &**group, &**host, to.count, to.spare,
            to.score.total, count, penalty, obstacle.map(Obstacle::kind),
        ];
        BIDS.put(self.db, row)
    }

    fn host(&self, host: &Host) -> Done {
        let state = if host.removed { "removed" } else { host.state.as_str() };
        let (size, mut labels) = (host.info.size(), host.info.labels.clone());
        labels.extend(host.marks.labels.clone());
        let whole = |millis: u64| millis as f64 / 1000.0;
        #[rustfmt::skip]
        let row = params![
            &*host.name, state, self.at(host.state_seq, host.state_time).time.0,
            whole(size.resources.cpu_millis), integer(size.resources.memory_bytes),
            integer(size.resources.disk_bytes), whole(size.gpu_millis()),
            json!(labels).to_string(), json!(host.info.attributes).to_string(),
        ];
        HOSTS.put(self.db, row)
    }
}

pub(super) fn names(job: &JobKey) -> (&str, &str) {
    (&job.namespace, &job.name)
}

/// For an amount that a host or a user has given, which may be more than SQLite holds.
pub(super) fn integer(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}
