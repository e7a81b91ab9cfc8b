//! What is really on a host, whatever its agent or the log believe: processes, ports and a disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use orch_core::{AttemptId, Resources, Timestamp, state::Attempt};
use orch_reconciler::{
    Batch, Claim,
    run::{Launch, RunEnd, RunId, Trace, Traces},
};

use crate::{Checked, ensure, timeline::Timeline};

pub(crate) struct Process {
    pub pid: u32,
    pub kill_timeout_ms: u64,
    pub leased: bool,
    /// Job, group and index.
    pub instance: [String; 3],
    resources: Resources,
    ports: Vec<u16>,
    /// The GPU that it is told to use, and how many thousandths of it.
    gpu: Option<(String, u32)>,
}

#[derive(Default)]
pub(crate) struct Machine {
    pub capacity: Resources,
    pub outside_ports: Vec<RangeInclusive<u16>>,
    pub disk_full: bool,
    pub journal: Journal,
    /// As the supervisors read it, on the simulator's clock.
    pub lease_end: Timestamp,
    /// In place of a task's time limit, on the same clock.
    pub deadlines: BTreeMap<(AttemptId, u32), Timestamp>,
    running: BTreeMap<RunId, Process>,
    /// As the supervisors have recorded them.
    ends: BTreeMap<RunId, RunEnd>,
    pub stopped: BTreeSet<RunId>,
    before_reboot: BTreeSet<RunId>,
    /// The attempts that an agent has noted as over.
    pub past: BTreeSet<AttemptId>,
    /// Those that had started when the journal was lost. Their folders are still there.
    unjournaled: BTreeSet<AttemptId>,
    /// The checker's own memory, which no fault touches.
    ever_started: BTreeSet<RunId>,
    succeeded: BTreeSet<(AttemptId, u32)>,
    instances: BTreeMap<AttemptId, [String; 3]>,
}

impl Machine {
    pub(crate) fn resize(&mut self, time: &mut Timeline) {
        self.capacity = Resources {
            cpu_millis: time.pick(&[1000, 2000, 4000]),
            memory_bytes: time.pick(&[2, 4]) << 30,
            disk_bytes: 4 << 30,
        };
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = (RunId, &Process)> {
        self.running.iter().map(|(run, process)| (*run, process))
    }

    pub(crate) fn process(&self, run: RunId) -> Option<&Process> {
        self.running.get(&run)
    }

    pub(crate) fn recorded_end(&self, run: RunId) -> RunEnd {
        self.ends.get(&run).cloned().unwrap_or(RunEnd::NeverLaunched)
    }

    /// What the run files show of the attempts that are not known to be over.
    pub(crate) fn traces(&self) -> Traces {
        let mut traces = Traces::new();
        // In order, so that each task is left with its last run.
        for run in self.ends.keys().chain(self.running.keys()) {
            let trace = Trace {
                run: run.run,
                is_alive: self.running.contains_key(run),
                end: self.ends.get(run).cloned(),
                was_stopped: Some(self.stopped.contains(run)),
                is_of_earlier_boot: self.before_reboot.contains(run),
                ..Trace::default()
            };
            if trace.is_alive || !self.past.contains(&run.attempt) {
                traces.entry(run.attempt).or_default().insert(run.task, trace);
            }
        }
        traces
    }

    /// Leaves none of the claims, or those that the last agent started with.
    pub(crate) fn lose_journal(&mut self, time: &mut Timeline) {
        self.unjournaled.extend(self.ever_started.iter().map(|run| run.attempt));
        self.journal.unsynced.clear();
        self.journal.synced = std::mem::take(&mut self.journal.older_copy);
        let is_gone = time.rng.bool();
        self.journal.synced.retain(|id, _| !is_gone && !self.past.contains(id));
    }

    pub(crate) fn has_succeeded(&self, attempt: AttemptId, task: u32) -> bool {
        self.succeeded.contains(&(attempt, task))
    }

    pub(crate) fn has_succeeded_under_another_id(&self, attempt: &Attempt) -> bool {
        let instance =
            [&*attempt.job.name, &*attempt.group, &attempt.index.to_string()].map(String::from);
        let mut same = self.succeeded.iter().filter_map(|(id, _)| self.instances.get(id));
        !self.instances.contains_key(&attempt.id) && same.any(|it| *it == instance)
    }

    /// Refuses nothing, unlike the real driver: a start that should not happen fails the run.
    pub(crate) fn start(&mut self, launch: &Launch, resources: Resources, pid: u32) -> Checked {
        let id = launch.id;
        ensure(self.ever_started.insert(id), || format!("{id:?} started twice"))?;
        ensure(self.journal.synced.contains_key(&id.attempt), || format!("{id:?} has no claim"))?;
        ensure(!self.has_succeeded(id.attempt, id.task), || {
            format!("{id:?} redoes finished work")
        })?;
        let ports = launch.env.iter().filter(|(name, _)| name.starts_with("ORCH_PORT_"));
        let ports: Vec<u16> = ports.filter_map(|(_, port)| port.parse().ok()).collect();
        for (other, process) in &self.running {
            let clashes = if other.attempt == id.attempt {
                other.task == id.task
            } else {
                process.ports.iter().any(|port| ports.contains(port))
            };
            ensure(!clashes, || format!("{id:?} shares its task or a port with {other:?}"))?;
        }
        let kill_timeout_ms = launch.kill_timeout.0;
        let instance = ["ORCH_JOB", "ORCH_GROUP", "ORCH_INDEX"].map(|key| launch.env[key].clone());
        let leased = launch.leased;
        self.instances.insert(id.attempt, instance.clone());
        let share = launch.env.get("ORCH_GPU_SHARE").and_then(|it| it.parse::<f64>().ok());
        let millis = share.map(|it| (it * 1000.0).round() as u32);
        let gpu = launch.env.get("ORCH_DEVICE_GPU").cloned().zip(millis);
        if let Some((own, millis)) = &gpu {
            let others = self.running.values().filter_map(|it| it.gpu.as_ref());
            let used: u32 = others.filter(|it| it.0 == *own).map(|it| it.1).sum();
            ensure(used + millis <= 1000, || {
                format!("{id:?} takes GPU {own} past the whole of it")
            })?;
        }
        self.running
            .insert(id, Process { pid, kill_timeout_ms, leased, instance, resources, ports, gpu });
        let used: Resources = self.running.values().map(|process| process.resources).sum();
        ensure(used.fits_in(self.capacity), || format!("{id:?} takes its host past its capacity"))
    }

    /// The supervisor found no lease.
    pub(crate) fn refuse(&mut self, run: RunId) {
        self.ends.insert(run, RunEnd::LeaseEnded);
    }

    /// The runs that their supervisors kill at this time.
    pub(crate) fn past_the_lease(&self, now: Timestamp) -> Vec<RunId> {
        let lapsed = self.running().filter(|(_, process)| process.leased && self.lease_end <= now);
        lapsed.map(|(run, _)| run).collect()
    }

    /// False if the run was not running.
    pub(crate) fn end(&mut self, run: RunId, end: &RunEnd) -> bool {
        let was_running = self.running.remove(&run).is_some();
        if was_running {
            if *end == (RunEnd::Exited { code: 0 }) {
                self.succeeded.insert((run.attempt, run.task));
            }
            self.ends.insert(run, end.clone());
        }
        was_running
    }

    /// Kills everything. Supervisors do not sync, so any of their records may be lost.
    pub(crate) fn lose_power(&mut self, time: &mut Timeline) {
        self.lease_end = Timestamp::default();
        let killed = std::mem::take(&mut self.running).into_keys();
        self.ends.extend(killed.map(|run| (run, RunEnd::HostRestarted)));
        self.ends.retain(|_, _| time.rng.bool());
        self.before_reboot = self.ends.keys().copied().collect();
        self.journal.older_copy.clear();
    }
}

impl orch_reconciler::Host for Machine {
    fn port_is_free(&self, port: u16) -> bool {
        !self.outside_ports.iter().any(|taken| taken.contains(&port))
            && !self.running.values().any(|process| process.ports.contains(&port))
    }

    fn disk_has_room(&self) -> bool {
        !self.disk_full
    }

    /// Only after its loss, so that otherwise the journal alone has to prevent a second start.
    fn has_traces_of(&self, attempt: AttemptId) -> bool {
        self.unjournaled.contains(&attempt)
    }

    fn task_dir(&self, attempt: AttemptId, task: u32) -> String {
        format!("/{attempt}/{task}")
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    synced: BTreeMap<AttemptId, Claim>,
    /// Those being written, written without a sync, or failed. A later sync takes them all.
    unsynced: Vec<Batch>,
    older_copy: BTreeMap<AttemptId, Claim>,
}

impl Journal {
    pub(crate) fn write(&mut self, batch: Batch) {
        self.unsynced.push(batch);
    }

    pub(crate) fn finish_write(&mut self) {
        if self.unsynced.last().is_some_and(|batch| batch.sync) {
            self.sync();
        }
    }

    /// Only some first part of what was not synced survives.
    pub(crate) fn crash(&mut self, time: &mut Timeline) {
        self.unsynced.truncate(time.rng.usize(..=self.unsynced.len()));
        self.sync();
    }

    fn sync(&mut self) {
        for batch in self.unsynced.drain(..) {
            self.synced.extend(batch.saved.into_iter().map(|claim| (claim.id(), claim)));
            self.synced.retain(|id, _| !batch.released.contains(id));
        }
    }

    pub(crate) fn open(&mut self) -> Vec<Claim> {
        self.older_copy = self.synced.clone();
        self.synced.values().cloned().collect()
    }

    /// The attempts that it would hold after a sync.
    pub(crate) fn attempts(&self) -> BTreeSet<AttemptId> {
        let mut attempts: BTreeSet<_> = self.synced.keys().copied().collect();
        for batch in &self.unsynced {
            attempts.extend(batch.saved.iter().map(Claim::id));
            attempts.retain(|id| !batch.released.contains(id));
        }
        attempts
    }
}
