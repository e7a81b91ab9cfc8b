//! Writes a long log quickly: the real leader on a fake clock, with hosts that run nothing.
//!
//! Batch jobs of mixed sizes come and go, and every tenth job is a service that is stopped later.

use std::{collections::VecDeque, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use orch_core::{
    Actor, Command, Fact, Generation, HostInfo, InstanceState, JobKey, Millis, Name, Report,
    Request, State, Timestamp, spec::JobKind,
};
use orch_harness::is_interrupted;
use orch_log::RocksLog;
use orch_projections::{HostModel, Leader, Settings};
use orch_record::StoredRecord;
use orch_server::ClusterKey;

use crate::rig::{TASK, batch_job};

const HOSTS: u32 = 100;
const SLOTS_PER_HOST: u32 = 64;
const JOB_SIZES: [u32; 7] = [1, 1, 1, 3, 10, 30, 100];
const RUNNING_SERVICES: usize = 100;
const TICK: Millis = Millis(100);

pub(crate) struct Writer {
    leader: Leader,
    /// Open only while it writes, so that other programs can have the folder in between.
    log: Option<RocksLog>,
    now: Timestamp,
    hosts: Vec<Name>,
    model: HostModel,
    /// What the hosts will say next.
    reports: VecDeque<(Name, Report)>,
    services: VecDeque<JobKey>,
    jobs: usize,
    has_keys: bool,
    /// Batch tasks end with what they have used.
    measures: bool,
}

impl Writer {
    /// With idempotency keys, the state grows until it holds as many as it may.
    pub(crate) fn new(has_keys: bool) -> Result<Self> {
        Self::starting_at(Timestamp(1_800_000_000_000), has_keys)
    }

    pub(crate) fn measuring_from(now: Timestamp) -> Result<Self> {
        Ok(Writer { measures: true, ..Self::starting_at(now, false)? })
    }

    fn starting_at(now: Timestamp, has_keys: bool) -> Result<Self> {
        let settings = Settings::default();
        let mut writer = Writer {
            leader: Leader::new(State::default(), "bench".parse()?, Generation(1), &settings, now),
            log: None,
            now,
            hosts: Vec::new(),
            model: HostModel::default(),
            reports: VecDeque::new(),
            services: VecDeque::new(),
            jobs: 0,
            has_keys,
            measures: false,
        };
        let info = Arc::new(HostInfo {
            capacity: TASK * SLOTS_PER_HOST,
            understands: orch_core::FormatVersion::NEWEST,
            ..HostInfo::default()
        });
        for number in 0..HOSTS {
            let host: Name = format!("host-{number}").parse()?;
            let join =
                Command::JoinHost { host: host.clone(), info: info.clone(), attempts: vec![] };
            writer.decide(Actor::host(&host), None, join)?;
            writer.hosts.push(host);
        }
        Ok(writer)
    }

    /// Writes until the log has at least this many events, and returns the state that they add up to.
    pub(crate) fn extend(&mut self, data_dir: &Path, events: u64) -> Result<State> {
        self.log = Some(RocksLog::open(data_dir)?);
        if !ClusterKey::path_in(data_dir).exists() {
            std::fs::write(ClusterKey::path_in(data_dir), ClusterKey::generate().to_string())?;
        }
        self.commit()?;
        while self.leader.state().next_seq() < events {
            ensure!(!is_interrupted(), "interrupted");
            self.tick();
            self.submit(self.jobs)?;
            self.jobs += 1;
            for _ in 0..self.reports.len() {
                let Some((host, report)) = self.reports.pop_front() else { break };
                self.decide(Actor::host(&host), None, Command::Report { host, report })?;
            }
            while self.leader.step(self.now) {}
            self.commit()?;
        }
        self.log = None;
        // Opening moves the write-ahead log into tables, where all but the end of a long log is.
        RocksLog::open(data_dir)?;
        Ok(self.leader.state().clone())
    }

    fn tick(&mut self) {
        self.now = self.now + TICK;
        for host in &self.hosts {
            self.leader.heard(host, self.now);
        }
    }

    fn submit(&mut self, number: usize) -> Result<()> {
        let name = format!("job-{number}");
        let count = JOB_SIZES[number % JOB_SIZES.len()];
        let mut spec = batch_job(&name, count, &["/usr/bin/work", "--input", &name])?.spec;
        if number.is_multiple_of(10) {
            Arc::make_mut(&mut spec).kind = JobKind::Service;
            self.services.push_back(spec.key());
        }
        let user = Actor::user("bench");
        self.decide(user.clone(), self.has_keys.then_some(name), Command::submit(spec, false))?;
        if self.services.len() > RUNNING_SERVICES
            && let Some(job) = self.services.pop_front()
        {
            self.decide(user, None, Command::StopJob { job, purge: false })?;
        }
        Ok(())
    }

    fn decide(&mut self, actor: Actor, key: Option<String>, command: Command) -> Result<()> {
        if self.leader.is_full() {
            self.commit()?;
        }
        self.leader.decide(Request { key, ..Request::new(actor, command) }, self.now)?;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let Some(batch) = self.leader.seal() else { return Ok(()) };
        let log = self.log.as_ref().context("the log is not open")?;
        let head = log.last();
        let record = StoredRecord::seal(&head, batch.state.epoch(), batch.time, &batch.events)?;
        log.append_copies(&[record])?;
        for (seq, event) in (head.next_seq..).zip(&batch.events) {
            self.reports.extend(self.model.answers(&batch.state, seq, &event.fact));
            self.reports.extend(success(&batch.state, &event.fact, self.measures));
        }
        Ok(())
    }
}

/// Batch work succeeds as soon as it runs.
fn success(state: &State, fact: &Fact, measures: bool) -> Option<(Name, Report)> {
    let Fact::JobStateUpdated(updated) = fact else { return None };
    state.job(&updated.job).filter(|job| job.spec().kind == JobKind::Batch)?;
    let attempt = state.attempt(updated.attempt).filter(|it| it.is_live())?;
    let mut status = HostModel::status(state, attempt, InstanceState::Succeeded);
    for task in status.tasks.iter_mut().filter(|_| measures) {
        (task.cpu_time_ms, task.peak_memory_bytes) = (Some(5), Some(TASK.memory_bytes / 2));
    }
    Some(HostModel::report(attempt, status))
}
