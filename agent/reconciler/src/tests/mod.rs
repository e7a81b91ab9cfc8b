mod bidding;
mod health;
mod lease;
mod order;
mod recovery;
mod running;
mod unclaimed;
mod warning;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Generation, InstanceState,
    protocol::feed::Placement,
    spec::{JobKind, JobSpec, Port},
};

use super::*;
use crate::run::RunEnd;

#[derive(Default)]
struct FakeHost {
    busy_ports: BTreeSet<u16>,
    disk_full: bool,
    available_memory_bytes: Option<u64>,
    traces: BTreeSet<AttemptId>,
}

impl Host for FakeHost {
    fn port_is_free(&self, port: u16) -> bool {
        !self.busy_ports.contains(&port)
    }

    fn disk_has_room(&self) -> bool {
        !self.disk_full
    }

    fn available_memory_bytes(&self) -> Option<u64> {
        self.available_memory_bytes
    }

    fn has_image(&self, image: &str) -> bool {
        image == "present"
    }

    fn has_traces_of(&self, attempt: AttemptId) -> bool {
        self.traces.contains(&attempt)
    }

    fn task_dir(&self, attempt: AttemptId, task: u32) -> String {
        format!("/tasks/{}/{task}", attempt.seq)
    }
}

/// A reconciler with a journal that answers at once, and a record of all that it asked for.
struct Bench {
    reconciler: Reconciler,
    host: FakeHost,
    now: Timestamp,
    next_seq: Seq,
    journal: BTreeMap<AttemptId, Claim>,
    journal_fails: bool,
    launches: Vec<Launch>,
    stops: Vec<RunId>,
    probes: Vec<ProbeOrder>,
    adoptions: Vec<RunId>,
    reports: Vec<Report>,
    lease_ends: Vec<Timestamp>,
    deadlines: Vec<(Vec<u32>, Timestamp)>,
    warnings: Vec<RunId>,
    reconnects: u32,
}

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

pub(crate) fn id(seq: Seq) -> AttemptId {
    AttemptId { seq, generation: Generation(1) }
}

fn run(seq: Seq, task: u32, run: u32) -> RunId {
    RunId { attempt: id(seq), task, run }
}

/// With room for two native tasks.
fn settings(boot: &str) -> Settings {
    Settings {
        host: name("a"),
        capacity: Resources { cpu_millis: 200, memory_bytes: 1 << 30, disk_bytes: 0 },
        base_env: [("PATH".into(), "/bin".into())].into(),
        variables: Default::default(),
        gpus: None,
        memory_bytes: 1 << 40,
        private: Default::default(),
        boot: Hash::of(boot.as_bytes()),
        random: 0,
    }
}

fn job(kind: JobKind) -> JobSpec {
    JobSpec::of_one_task(name("web"), kind, vec!["serve".into()])
}

fn with_port(mut spec: JobSpec, port: u16) -> JobSpec {
    spec.groups.get_mut("web").unwrap().ports.insert(name("http"), Port::Static(port));
    spec
}

fn with_second_task(mut spec: JobSpec) -> JobSpec {
    let tasks = &mut spec.groups.get_mut("web").unwrap().tasks;
    tasks.insert(name("worker"), tasks["web"].clone());
    spec
}

fn assignment_of(seq: Seq, spec: JobSpec) -> FeedUpdate {
    let ports = spec.groups["web"].static_ports().map(|port| (name("http"), port)).collect();
    let placement = Placement {
        address: None,
        attempt: id(seq),
        spec_hash: spec.hash(),
        group: name("web"),
        index: 3,
        ports,
        devices: vec![],
        item: vec![],
    };
    FeedUpdate {
        specs: [(spec.hash(), Arc::new(spec))].into(),
        events: vec![FeedEvent::Scheduled(placement)],
        ..FeedUpdate::default()
    }
}

impl Bench {
    fn new() -> Bench {
        let mut bench = Bench {
            reconciler: Reconciler::new(settings("first"), [], Traces::new()),
            host: FakeHost::default(),
            now: Timestamp(1000),
            next_seq: 100,
            journal: BTreeMap::new(),
            journal_fails: false,
            launches: Vec::new(),
            stops: Vec::new(),
            probes: Vec::new(),
            adoptions: Vec::new(),
            reports: Vec::new(),
            lease_ends: Vec::new(),
            deadlines: Vec::new(),
            warnings: Vec::new(),
            reconnects: 0,
        };
        bench.connect(FeedUpdate::default());
        bench
    }

    fn restart(&mut self, boot: &str) {
        self.restart_with(boot, Traces::new());
    }

    fn restart_with(&mut self, boot: &str, traces: Traces) {
        self.reconciler = Reconciler::new(settings(boot), self.journal.values().cloned(), traces);
        (self.launches, self.reports) = (Vec::new(), Vec::new());
        self.settle();
    }

    fn connect(&mut self, slice: FeedUpdate) {
        self.reconciler.session_opened(self.now);
        self.update(FeedUpdate { reset: true, ..slice });
    }

    fn feed(&mut self, update: FeedUpdate) {
        self.next_seq += 1;
        let cursor = Cursor { generation: Generation(1), next_seq: self.next_seq };
        self.reconciler.slice_updated(&FeedUpdate { cursor, ..update }).unwrap();
    }

    fn update(&mut self, update: FeedUpdate) {
        self.feed(update);
        self.settle();
    }

    fn event(&mut self, event: FeedEvent) {
        self.update(FeedUpdate { events: vec![event], ..FeedUpdate::default() });
    }

    fn assign(&mut self, seq: Seq, spec: JobSpec) {
        self.update(assignment_of(seq, spec));
    }

    fn started(&mut self, id: RunId) {
        self.reconciler.run_changed(RunEvent::Started { id, pid: 40 + id.run }, self.now);
        self.settle();
    }

    fn ended(&mut self, id: RunId, end: RunEnd) {
        self.reconciler.run_changed(RunEvent::Ended { id, end }, self.now);
        self.settle();
    }

    fn exited(&mut self, id: RunId, code: i32) {
        self.ended(id, RunEnd::Exited { code });
    }

    /// Steps only when the reconciler has asked to be woken.
    fn wait(&mut self, millis: u64) {
        let until = self.now + Millis(millis);
        while let Some(wake) = self.reconciler.next_wake().filter(|wake| *wake <= until) {
            self.now = self.now.max(wake);
            self.settle();
        }
        self.now = until;
    }

    fn settle(&mut self) {
        loop {
            let effects = self.reconciler.step(self.now, &self.host);
            self.reports.extend(effects.reports);
            for action in effects.actions {
                match action {
                    Action::Launch(launch) => self.launches.push(launch),
                    Action::Adopt(run) => self.adoptions.push(run),
                    Action::Probe(order) => self.probes.push(order),
                    Action::Stop(run) | Action::Kill(run) => self.stops.push(run),
                    Action::Warn(run, _) => self.warnings.push(run),
                    Action::SetDeadline { tasks, at, .. } => self.deadlines.push((tasks, at)),
                    Action::RenewLease(end) => self.lease_ends.push(end),
                    Action::Reconnect => self.reconnects += 1,
                    Action::Preflight(..)
                    | Action::Ended(_)
                    | Action::Released(_)
                    | Action::Forgotten(_) => {}
                }
            }
            let Some(batch) = effects.batch else { return };
            if !self.journal_fails {
                self.journal.extend(batch.saved.into_iter().map(|claim| (claim.id(), claim)));
                self.journal.retain(|id, _| !batch.released.contains(id));
            }
            self.reconciler.batch_finished(!self.journal_fails, self.now);
        }
    }

    fn launched(&self) -> Vec<RunId> {
        self.launches.iter().map(|launch| launch.id).collect()
    }

    fn statuses(&self) -> impl Iterator<Item = (u32, &AttemptStatus)> {
        self.reports.iter().filter_map(|report| match report {
            Report::Status { revision, status, .. } => Some((*revision, status)),
            _ => None,
        })
    }

    fn states(&self) -> Vec<(u32, InstanceState)> {
        self.statuses().map(|(revision, status)| (revision, status.state)).collect()
    }

    fn last_status(&self) -> AttemptStatus {
        self.statuses().last().expect("a status was reported").1.clone()
    }

    fn log_last_status(&mut self) {
        let Some(Report::Status { attempt, revision, status }) = self.reports.last().cloned()
        else {
            panic!("the last report is not a status");
        };
        self.event(FeedEvent::StateUpdated { attempt, revision, status });
    }
}
