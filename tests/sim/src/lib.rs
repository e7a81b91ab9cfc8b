//! Runs the real leader, fold and agent reconciler in one process, on a fake clock, under faults.
//!
//! A run has a storm, in which `workload` sends commands and `faults` break things, and then a
//! calm, in which the cluster must converge and fall silent. Safety is checked all along. A seed
//! decides everything, so it reproduces a run.
//!
//! To extend it, add a row to `faults::FAULTS` or a choice to `workload`, and say in
//! `convergence` what must then be true in the end, or in `promises` what must hold of each decision.

mod agent;
mod convergence;
mod faults;
mod messages;
mod names;
#[cfg(test)]
mod outages;
mod places;
mod promises;
mod server;
mod timeline;
mod workload;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use orch_core::{Command, FormatVersion, Hash, HostState, Millis, Timestamp};
use orch_record::StoredRecord;

use self::{messages::Happening, timeline::Timeline};
use crate::workload::{clients, inventory, lifecycle, pipelines, triggers, volumes};

const STORM: Millis = Millis::seconds(60);
/// Longer than any message can be late.
const AFTERMATH: Millis = Millis::seconds(30);
/// Longer than the longest back-off before a replacement.
const CONVERGES_WITHIN: Millis = Millis::seconds(600);
const LOOK_EVERY: Millis = Millis::seconds(5);
/// Longer than any timeout, and than the scheduler's longest pause.
const QUIET_FOR: Millis = Millis::seconds(70);
/// More than this at one instant is a livelock, beside what has piled up, as for a frozen server.
const MAX_HAPPENINGS_AT_ONCE: usize = 10_000;

pub struct Run {
    /// The final state's digest, or what went wrong.
    pub result: Result<Hash, String>,
    /// How often each fault, kind of event and end of an attempt occurred.
    pub counts: BTreeMap<&'static str, u64>,
    /// Empty unless asked for.
    pub transcript: Vec<String>,
    /// The log at its end.
    pub records: Vec<StoredRecord>,
}

pub fn simulate(seed: u64, with_transcript: bool) -> Run {
    let mut world = World::new(Timeline::new(seed, with_transcript));
    world.rollbacks = if seed % 8 == 7 && !world.bulky { 1 + seed / 8 % 2 } else { 0 };
    if seed % 4 == 3 {
        world.stateful = true;
        world.time.after(0, Happening::Volumes);
    }
    if seed % 8 == 5 {
        world.storages.are_used = true;
        world.time.after(0, Happening::Storages);
    }
    if seed % 10 == 1 {
        world.time.after(0, Happening::Inventory);
    }
    world.is_upgraded_later = seed % 50 == 4;
    world.breaks_a_gang = seed % 20 == 6;
    world.has_sweeps = seed % 5 == 2;
    world.has_a_wide_job = seed % 10 == 8;
    let result = catch_unwind(AssertUnwindSafe(|| world.run())).unwrap_or_else(|panic| {
        let literal = || panic.downcast_ref::<&str>().map(|text| text.to_string());
        let text = panic.downcast_ref::<String>().cloned().or_else(literal);
        Err(format!("panicked: {}", text.unwrap_or_default()))
    });
    let (counts, transcript) = world.time.into_records();
    Run { result, counts, transcript, records: world.servers.store.into_records() }
}

/// The records of a run, each with the state that was live after it.
pub fn history(seed: u64) -> Vec<orch_projections::Batch> {
    let mut world = World::new(Timeline::new(seed, false));
    // So that a real server can read them.
    world.servers.settings.understands = orch_core::FormatVersion::NEWEST;
    world.servers.store.batches = Some(Vec::new());
    world.run().expect("the run keeps its promises");
    world.servers.store.batches.unwrap_or_default()
}

/// Runs the seeds on every core, and adds up their counts. `inspect` may fault a run's log. Each
/// failure is told as it is found.
pub fn simulate_many(
    seeds: impl Iterator<Item = u64> + Send,
    inspect: impl Fn(&[StoredRecord]) -> Result<(), String> + Sync,
    failed: impl FnMut(u64, String) + Send,
) -> BTreeMap<&'static str, u64> {
    const SOUND: &str = "a run's panic is caught";
    let (seeds, totals) = (Mutex::new(seeds), Mutex::new((BTreeMap::new(), failed)));
    let next = || seeds.lock().expect(SOUND).next();
    let work = || {
        while let Some(seed) = next() {
            let run = simulate(seed, false);
            let result = run.result.and_then(|_| inspect(&run.records));
            let (counts, failed) = &mut *totals.lock().expect(SOUND);
            run.counts.into_iter().for_each(|(it, count)| *counts.entry(it).or_default() += count);
            if let Err(problem) = result {
                failed(seed, problem);
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    totals.into_inner().expect(SOUND).0
}

/// A broken promise, in words.
type Checked<T = ()> = Result<T, String>;

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(problem()) }
}

struct World {
    time: Timeline,
    servers: server::Servers,
    hosts: Vec<agent::Host>,
    clients: clients::Clients,
    faults: faults::Mix,
    /// Users send bursts of large jobs, which fill records.
    bulky: bool,
    /// Users give orders to jobs, and drain hosts.
    meddling: bool,
    /// Users have templates and watches.
    automated: bool,
    /// Users mostly release new versions of services, and leave them time to roll out.
    releasing: bool,
    /// How often the log goes back during the storm.
    rollbacks: u64,
    courier: triggers::Courier,
    /// Users also run a service that has a volume.
    stateful: bool,
    disks: volumes::Disks,
    storages: workload::named_volumes::Storages,
    source: Option<inventory::Source>,
    /// The servers are upgraded in the calm, but for one that never comes back.
    is_upgraded_later: bool,
    breaks_a_gang: bool,
    has_sweeps: bool,
    has_a_wide_job: bool,
}

impl World {
    fn new(mut time: Timeline) -> World {
        World::of(time.pick(&[1, 2, 3, 3]), time.rng.usize(1..=5), time)
    }

    fn of(servers: usize, hosts: usize, mut time: Timeline) -> World {
        let hosts = (0..hosts).map(|id| agent::Host::new(id, servers, &mut time)).collect();
        let clients = clients::Clients::new(servers);
        let servers = server::Servers::new(servers, &mut time);
        let bulky = time.rng.u32(..20) == 0;
        let faults = faults::Mix::new(&mut time);
        time.within(500, Happening::Work);
        time.within(5000, Happening::Fault);
        let (meddling, automated) = (time.rng.bool(), time.rng.u32(..3) == 0);
        let (releasing, courier) = (time.rng.u32(..3) == 0, triggers::Courier::default());
        World {
            time,
            servers,
            hosts,
            clients,
            faults,
            bulky,
            meddling,
            automated,
            releasing,
            rollbacks: 0,
            courier,
            stateful: false,
            disks: volumes::Disks::default(),
            storages: Default::default(),
            source: None,
            is_upgraded_later: false,
            breaks_a_gang: false,
            has_sweeps: false,
            has_a_wide_job: false,
        }
    }

    fn run(&mut self) -> Checked<Hash> {
        if self.is_upgraded_later {
            let (server, understands) = (names::name("gone"), FormatVersion::NEWEST);
            self.servers.settings.understands = understands;
            self.clients.send(
                Command::JoinServer { server, understands, exchange_key: None },
                &mut self.time,
            );
        }
        let part = Millis(STORM.0 / (self.rollbacks + 1));
        for _ in 0..self.rollbacks {
            self.run_for(part)?;
            let records = self.servers.store.records();
            let kept = self.time.rng.usize(records.min(1)..=records);
            self.roll_back_to(kept);
        }
        self.run_for(part)?;
        self.time.end_storm();
        self.run_for(AFTERMATH)?;
        let state = self.servers.store.state();
        if self.automated || state.hosts().any(|host| host.drain.is_some()) {
            self.run_for(AFTERMATH)?;
            let state = self.servers.store.state();
            convergence::check_deadlines(state, self.time.now())?;
            if let Some(command) = triggers::disable_schedule(state) {
                self.clients.send(command, &mut self.time);
            }
        }
        if self.is_upgraded_later {
            let settings = &mut self.servers.settings;
            // With fewer keys than before, since no client still repeats an old command.
            (settings.understands, settings.max_remembered_requests) = (messages::UPGRADED, 16);
            (0..self.servers.all.len()).for_each(|id| self.servers.crash(id, &mut self.time));
            self.run_for(AFTERMATH)?;
        }
        for host in &self.hosts {
            let uncordon = Command::CordonHost { host: host.name.clone(), cordoned: false };
            self.clients.send(uncordon, &mut self.time);
        }
        if self.breaks_a_gang {
            self.break_a_gang()?;
        }
        if self.has_a_wide_job {
            self.settle()?;
            self.let_a_wide_job_wait()?;
        }
        self.settle()
    }

    fn settle(&mut self) -> Checked<Hash> {
        self.run_for(AFTERMATH)?;
        self.converge_by(self.time.now() + CONVERGES_WITHIN)?;
        let settled = self.servers.store.state().next_seq();
        self.run_for(QUIET_FOR)?;
        let store = &self.servers.store;
        ensure(store.state().next_seq() == settled, || {
            format!("event {settled} was appended after convergence")
        })?;
        convergence::check(self)?;
        self.clients.check_acknowledged(store)?;
        ensure(store.state().time() <= self.time.now(), || "the log's time is ahead".into())?;
        promises::check(store)?;
        Ok(store.state().digest())
    }

    fn converge_by(&mut self, deadline: Timestamp) -> Checked {
        loop {
            let before = self.servers.store.state().next_seq();
            self.run_for(LOOK_EVERY)?;
            let still = self.servers.store.state().next_seq() == before;
            match convergence::check(self) {
                Ok(()) if still => return Ok(()),
                _ if self.time.now() < deadline => {}
                Ok(()) => return Err("events never stop".into()),
                Err(problem) => return Err(format!("never converged: {problem}")),
            }
        }
    }

    fn run_for(&mut self, duration: Millis) -> Checked {
        let until = self.time.now() + duration;
        let (mut instant, mut left) = (None, 0);
        while let Some(happening) = self.time.next_before(until) {
            if instant.replace(self.time.now()) != Some(self.time.now()) {
                left = MAX_HAPPENINGS_AT_ONCE + self.time.pending();
            }
            left -= 1;
            ensure(left > 0, || "time stands still".into())?;
            self.happen(happening)?;
        }
        Ok(())
    }

    fn happen(&mut self, happening: Happening) -> Checked {
        let time = &mut self.time;
        match happening {
            Happening::Server(id, input) => {
                self.servers.handle(id, input, time)?;
                if self.automated {
                    let reports = self.courier.deliver(self.servers.store.state(), time);
                    reports.into_iter().for_each(|report| self.clients.send(report, time));
                }
            }
            Happening::Host(id, input) => {
                let Some(input) = self.prepare(id, input)? else { return Ok(()) };
                let launches = input.is_launch();
                self.hosts[id].handle(input, &mut self.time)?;
                // A log that went back does not know what a host runs until it hears from it.
                if launches && self.servers.store.rollbacks == 0 {
                    convergence::check_one_copy(self, |process| process.leased)?;
                }
            }
            Happening::Client(input) => self.clients.handle(input, time),
            Happening::Volumes => self.tend_volumes()?,
            Happening::Storages => self.tend_storages()?,
            Happening::Inventory => self.poll_inventory(),
            Happening::Work if time.is_stormy() => self.work(),
            Happening::Fault if time.is_stormy() => faults::strike(self),
            Happening::Work | Happening::Fault => {}
        }
        Ok(())
    }

    fn work(&mut self) {
        let (state, hosts, time) = (self.servers.store.state(), self.hosts.len(), &mut self.time);
        let mut commands = match time.rng.u32(..8) {
            0..=2 if self.releasing => vec![workload::release(time)],
            3..=6 if self.releasing => Vec::new(),
            6 | 7 if !self.releasing => pipelines::stages(time).into(),
            _ => vec![workload::command(state, time)],
        };
        commands.extend((time.rng.u32(..10) == 0).then(|| workload::access_command(time)));
        commands.extend((time.rng.u32(..10) == 0).then(|| workload::secret_command(state, time)));
        commands.extend((time.rng.u32(..3) == 0).then(|| workload::operator_command(hosts, time)));
        let lost =
            state.hosts().find(|it| it.state == HostState::Lost && state.next_seq() % 3 == 0);
        commands.extend(lost.map(|it| Command::RemoveHost { host: it.name.clone() }));
        commands.extend(workload::members::command(state));
        let meddles = self.meddling && time.rng.bool();
        commands.extend(meddles.then(|| lifecycle::command(state, hosts, time)));
        let automates = self.automated && time.rng.bool();
        commands.extend(automates.then(|| triggers::command(state, time)));
        commands.extend(self.stateful.then(|| volumes::command(state, time)));
        commands
            .extend(self.storages.are_used.then(|| workload::named_volumes::command(state, time)));
        if self.meddling && self.releasing {
            commands.extend(workload::scaling::commands(state, time));
        }
        if self.has_sweeps {
            commands.extend(workload::sweeps::commands(time));
        }
        if self.bulky && time.rng.u32(..8) == 0 {
            commands.extend(workload::burst(state, time));
        }
        commands.into_iter().for_each(|command| self.clients.send(command, time));
        let pause = time.pick(&[2, 50, 3000, 6000]);
        time.within(pause, Happening::Work);
    }
}
