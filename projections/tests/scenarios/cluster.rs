//! A leader on a fake clock, with hosts that do as a scenario tells them.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use orch_core::{
    model::limits,
    state::{Attempt, invariants},
    *,
};
use orch_projections::{HostModel, Leader, Settings};
use serde::{Serialize, de::DeserializeOwned};

use crate::transcript;

/// Past this many events, what is stored is read back only each time that the log has doubled.
const ALWAYS_READ_BACK_EVENTS: usize = 32;

pub(crate) struct Cluster {
    leader: Leader,
    /// Those of the next leader.
    pub settings: Settings,
    pub now: Timestamp,
    /// Every committed event.
    pub log: Vec<Event>,
    /// The time of each.
    pub times: Vec<Timestamp>,
    /// How much of the log earlier expectations have covered.
    seen: usize,
    /// Hosts that send nothing at all.
    pub silent: BTreeSet<Name>,
    /// Hosts that send heartbeats, and leave bids and statuses to the scenario.
    pub manual: BTreeSet<Name>,
    /// Pieces of work that the controllers have done.
    pub steps: u64,
    hosts: HostModel,
    pub counters: metrics::Counters,
}

pub(crate) fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

pub(crate) fn job(text: &str) -> JobKey {
    JobKey { namespace: Name::DEFAULT, name: name(text) }
}

/// A job from the fields of a one-line job file, less its command.
pub(crate) fn spec(fields: &str) -> Arc<spec::JobSpec> {
    let has_command = fields.contains("command:");
    let file = format!("{{{fields}{}}}", if has_command { "" } else { ", command: [x]" });
    let read = orch_jobfile::read("job.yaml", file.as_bytes());
    Arc::new(read.unwrap_or_else(|problems| panic!("{problems}")).remove(0))
}

/// With as many GiB of memory as cores.
pub(crate) fn host_info(cores: u64, labels: &[(&str, &str)]) -> HostInfo {
    HostInfo {
        capacity: Resources {
            cpu_millis: cores * 1000,
            memory_bytes: cores << 30,
            disk_bytes: 100 << 30,
        },
        labels: labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        understands: FormatVersion::NEWEST,
        ..HostInfo::default()
    }
}

pub(crate) fn status(state: InstanceState, exit_code: Option<i32>) -> AttemptStatus {
    AttemptStatus { state, exit_code, ..AttemptStatus::default() }
}

/// The program `sick` runs, and never passes its checks.
fn is_sick(state: &State, attempt: &Attempt) -> bool {
    let spec = &state.job(&attempt.job).unwrap().version(attempt.version).unwrap().spec;
    spec.groups[&attempt.group].tasks.values().any(|task| task.command == ["sick"])
}

/// As records and snapshots store it.
fn assert_reads_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let read = rmp_serde::from_slice::<T>(&rmp_serde::to_vec_named(value).unwrap());
    assert_eq!(&read.expect("what is stored can be read"), value);
}

impl Cluster {
    /// Hosts by name and cores.
    pub(crate) fn of(hosts: &[(&str, u64)]) -> Self {
        Cluster::with_settings(Settings::default(), hosts)
    }

    /// As during a rolling upgrade, while something holds the log at format 1.
    pub(crate) fn at_format_1(hosts: &[(&str, u64)]) -> Self {
        let settings = Settings { understands: FormatVersion::FIRST, ..Settings::default() };
        Cluster::with_settings(settings, hosts)
    }

    pub(crate) fn with_settings(settings: Settings, hosts: &[(&str, u64)]) -> Self {
        let now = Timestamp(1_800_000_000_000);
        let leader = Leader::new(State::default(), name("server"), Generation(1), &settings, now);
        let (silent, manual) = Default::default();
        let mut cluster = Cluster {
            leader,
            settings,
            now,
            log: vec![],
            times: vec![],
            seen: 0,
            silent,
            manual,
            steps: 0,
            hosts: HostModel::default(),
            counters: Default::default(),
        };
        hosts.iter().for_each(|(host, cores)| cluster.join(host, host_info(*cores, &[])));
        cluster.settle();
        cluster.skip();
        cluster
    }

    pub(crate) fn state(&self) -> &State {
        self.leader.state()
    }

    pub(crate) fn request(
        &mut self,
        key: Option<&str>,
        command: Command,
    ) -> Result<Outcome, Refusal> {
        let request =
            Request { key: key.map(str::to_owned), ..Request::new(Actor::user("test"), command) };
        let outcome = self.leader.decide(request, self.now);
        self.settle();
        outcome
    }

    pub(crate) fn command(&mut self, command: Command) -> Outcome {
        self.request(None, command).unwrap()
    }

    /// The controllers see none of them before the last.
    pub(crate) fn at_once(&mut self, commands: impl IntoIterator<Item = Command>) {
        for command in commands {
            if self.leader.is_full() {
                self.settle();
            }
            let request = Request::new(Actor::user("test"), command);
            self.leader.decide(request, self.now).unwrap();
        }
        self.settle();
    }

    pub(crate) fn try_submit(&mut self, fields: &str) -> Result<Outcome, Refusal> {
        self.request(None, Command::submit(spec(fields), false))
    }

    pub(crate) fn submit(&mut self, fields: &str) -> Outcome {
        self.try_submit(fields).unwrap()
    }

    pub(crate) fn stop(&mut self, name: &str) {
        self.command(Command::StopJob { job: job(name), purge: false });
    }

    pub(crate) fn join(&mut self, host: &str, info: HostInfo) {
        self.rejoin(host, info, Vec::new());
    }

    pub(crate) fn rejoin(
        &mut self,
        host: &str,
        info: HostInfo,
        attempts: Vec<(AttemptId, AttemptStatus)>,
    ) {
        self.silent.remove(host);
        self.command(Command::JoinHost { host: name(host), info: Arc::new(info), attempts });
    }

    pub(crate) fn report(&mut self, host: &str, report: Report) -> Outcome {
        self.command(Command::Report { host: name(host), report })
    }

    /// The latest attempt of an instance of a job with one group.
    pub(crate) fn attempt(&self, of: &str, index: u32) -> Arc<Attempt> {
        let attempts = self.state().attempts_of_job(self.state().job(&job(of)).unwrap());
        attempts.filter(|attempt| attempt.index == index).last().unwrap().clone()
    }

    pub(crate) fn set_status(&mut self, of: &str, index: u32, status: AttemptStatus) {
        let attempt = self.attempt(of, index);
        self.report(
            &attempt.host,
            Report::Status { attempt: attempt.id, revision: attempt.revision + 1, status },
        );
    }

    pub(crate) fn exit(&mut self, of: &str, index: u32, code: i32) {
        let state = if code == 0 { InstanceState::Succeeded } else { InstanceState::Failed };
        self.set_status(of, index, status(state, Some(code)));
    }

    pub(crate) fn open_offer(&self, of: &str) -> Seq {
        self.state().job(&job(of)).unwrap().offers[0]
    }

    pub(crate) fn pass_seconds(&mut self, seconds: u64) {
        for _ in 0..seconds * 4 {
            self.now = self.now + Millis(250);
            let hosts: Vec<Name> = self.state().hosts().map(|host| host.name.clone()).collect();
            for host in hosts.iter().filter(|host| !self.silent.contains(*host)) {
                self.leader.heard(host, self.now);
            }
            self.settle();
        }
    }

    pub(crate) fn spare_hosts(&mut self, at_least: Millis) {
        self.leader.spare_hosts(self.now, at_least);
    }

    /// Another server takes over, with nothing but the state.
    pub(crate) fn fail_over(&mut self) {
        self.leader = Leader::new(
            self.state().clone(),
            name("other"),
            Generation(2),
            &self.settings,
            self.now,
        );
        self.settle();
    }

    /// A server takes over that does not believe the log's time.
    pub(crate) fn set_back(&mut self, to: Timestamp, fact: ClockSetBack) {
        let (state, settings) = (self.state().clone(), &self.settings);
        self.leader =
            Leader::starting(state, name("other"), Generation(2), settings, to, Some(fact));
        self.now = to;
        self.settle();
    }

    /// Runs the controllers and the hosts until neither has anything to do.
    pub(crate) fn settle(&mut self) {
        let (first_step, first_event) = (self.steps, self.log.len());
        loop {
            while self.leader.step(self.now) {
                self.steps += 1;
                assert!(self.steps - first_step < 200_000, "the leader steps without end");
            }
            assert!(self.log.len() - first_event < 20_000, "the leader decides without end");
            let sealed = self.leader.seal();
            if let Some(batch) = &sealed {
                let bytes: usize = batch.events.iter().map(Event::stored_bytes).sum();
                assert!(bytes < limits::MAX_RECORD_BYTES, "a record of {bytes} bytes");
                assert_eq!(invariants::check(&batch.state), Vec::<String>::new());
                let before = self.log.len();
                self.counters.add(&batch.counted);
                self.log.extend_from_slice(&batch.events);
                self.times.resize(self.log.len(), batch.time);
                if before < ALWAYS_READ_BACK_EVENTS || before.ilog2() < self.log.len().ilog2() {
                    assert_reads_back(&batch.events);
                    assert_reads_back(&state::Snapshot::of(&batch.state, &Default::default()));
                }
            }
            let reports = self.reports();
            if sealed.is_none() && reports.is_empty() {
                // A large state takes too long to read at every rest.
                if self.log.len() < ALWAYS_READ_BACK_EVENTS {
                    self.leader.check_at_rest().unwrap();
                }
                assert_eq!(self.leader.paused().next(), None);
                return;
            }
            for (host, report) in reports {
                let request = Request::new(Actor::host(&host), Command::Report { host, report });
                if !self.leader.is_full() {
                    self.leader.decide(request, self.now).unwrap();
                }
            }
        }
    }

    fn reports(&mut self) -> Vec<(Name, Report)> {
        let state = self.leader.state();
        let is_willing = |host: &Name| !self.silent.contains(host) && !self.manual.contains(host);
        let mut reports = Vec::new();
        for offer in state.offers() {
            reports.extend(self.hosts.bids(state, offer, is_willing));
        }
        // What a scenario has set a status for stays as it is.
        let is_due =
            |it: &Attempt| it.eviction.is_some() || it.status.state == InstanceState::Pending;
        for attempt in state.attempts().filter(|it| is_willing(&it.host) && is_due(it)) {
            reports.extend(HostModel::next_state(attempt).map(|next| {
                let unhealthy = is_sick(state, attempt);
                HostModel::report(attempt, AttemptStatus { unhealthy, ..status(next, None) })
            }));
        }
        for attempt in state.attempts().filter(|it| is_willing(&it.host) && !is_due(it)) {
            reports.extend(
                HostModel::after_preflight(attempt).map(|it| HostModel::report(attempt, it)),
            );
        }
        reports
    }

    /// Leaves the events so far out of the next expectation.
    pub(crate) fn skip(&mut self) {
        self.seen = self.log.len();
    }

    /// Asserts all that has happened since the last expectation, one event a line.
    #[track_caller]
    pub(crate) fn expect(&mut self, expected: &str) {
        self.expect_of(|_| true, expected);
    }

    #[track_caller]
    fn expect_of(&mut self, is_shown: impl Fn(&Fact) -> bool, expected: &str) {
        let facts = self.log[self.seen..].iter().map(|event| &event.fact);
        let actual: Vec<String> =
            facts.filter(|fact| is_shown(fact)).map(transcript::line).collect();
        let expected: Vec<&str> =
            expected.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        assert!(
            actual == expected,
            "expected:\n{}\n\nbut got:\n{}\n",
            expected.join("\n"),
            actual.join("\n")
        );
        self.skip();
    }

    /// Like [`Self::expect`], without the auctions and hosts' acknowledgements behind each decision.
    #[track_caller]
    pub(crate) fn expect_decisions(&mut self, expected: &str) {
        let is_decision = |fact: &Fact| match fact {
            Fact::JobSubmitted(_)
            | Fact::JobOffered(_)
            | Fact::JobBid(_)
            | Fact::JobUnblocked(_) => false,
            Fact::JobOfferClosed(closed) => !closed.silent.is_empty(),
            Fact::JobPhaseChanged(changed) => !changed.phase.is_active(),
            Fact::JobStateUpdated(updated) => {
                !matches!(updated.status.state, InstanceState::Running | InstanceState::Stopped)
            }
            _ => true,
        };
        self.expect_of(is_decision, expected);
    }
}
