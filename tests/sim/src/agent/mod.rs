//! An agent around the real [`Reconciler`], on a simulated [`Machine`].

pub(crate) mod machine;
mod runs;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    AttemptId, Hash, HostInfo, Millis, Name, Preflight, PreflightResult, Report, Resources,
    Timestamp,
    protocol::{
        feed::{FeedEvent, FeedUpdate},
        session::Hello,
    },
};
use orch_reconciler::{
    Action, Reconciler, Settings,
    run::{News, RunEnd, RunEvent, RunId},
};

use super::{
    Checked,
    agent::machine::Machine,
    messages::{Ask, Happening, HostInput, OwnInput, Peer, ServerInput, UPGRADED},
    names::name,
    server::rollbacks::Memory,
    timeline::{Alarm, Timeline},
    workload::is_sick_probe,
};

const HEARTBEAT_EVERY_MS: u64 = 2000;
/// How long a silent session lasts before the agent gives it up.
const PATIENCE_MS: u64 = 5000;

pub(crate) struct Host {
    pub id: usize,
    pub name: Name,
    pub machine: Machine,
    pub(crate) memory: Memory,
    servers: usize,
    agent: Option<Agent>,
    booted_at: Timestamp,
    boot: u64,
    cut_off_until: Timestamp,
    /// What each task of each attempt sent here needs.
    needs: BTreeMap<AttemptId, Vec<Resources>>,
    sidecars: BTreeSet<(AttemptId, usize)>,
}

struct Agent {
    life: u64,
    reconciler: Reconciler,
    session: Option<u64>,
    recalled_in: Option<u64>,
    opened_at: Timestamp,
    server: usize,
    heard_at: Timestamp,
    /// Runs that it launched or adopted, and those among them to stop as soon as they start.
    watched: BTreeSet<RunId>,
    doomed: BTreeSet<RunId>,
    last_message: Timestamp,
    last_run_event: Timestamp,
    alarm: Alarm,
}

impl Host {
    pub(crate) fn new(id: usize, servers: usize, time: &mut Timeline) -> Host {
        let mut machine = Machine::default();
        machine.resize(time);
        let joins_within = time.pick(&[100, 100, 30_000]);
        time.within(joins_within, Happening::Host(id, HostInput::StartAgent));
        Host {
            id,
            name: name(&format!("h{id}")),
            machine,
            memory: Memory::default(),
            servers,
            agent: None,
            booted_at: time.now(),
            boot: 0,
            cut_off_until: time.now(),
            needs: BTreeMap::new(),
            sidecars: BTreeSet::new(),
        }
    }

    pub(crate) fn crash_agent(&mut self, time: &mut Timeline) {
        let longest = time.pick(&[10, 3000, 25_000]);
        self.kill_agent_for(time.rng.u64(..=longest), time);
    }

    pub(crate) fn kill_agent_for(&mut self, millis: u64, time: &mut Timeline) {
        if self.agent.take().is_some() {
            self.machine.journal.crash(time);
            time.after(millis, Happening::Host(self.id, HostInput::StartAgent));
        }
    }

    pub(crate) fn lose_claims(&mut self, time: &mut Timeline) {
        self.crash_agent(time);
        self.machine.lose_journal(time);
    }

    /// The host may come back with another size.
    pub(crate) fn reboot(&mut self, time: &mut Timeline) {
        self.crash_agent(time);
        self.machine.lose_power(time);
        (self.boot, self.booted_at) = (self.boot + 1, time.now());
        if time.rng.bool() {
            self.machine.resize(time);
        }
    }

    pub(crate) fn break_session(&mut self, time: &mut Timeline) {
        if let Some(session) = self.agent.as_ref().and_then(|agent| agent.session) {
            time.after(0, Happening::Host(self.id, HostInput::Closed { session }));
        }
    }

    /// Nothing gets through for a while, and the agent is slow to notice.
    pub(crate) fn cut_off(&mut self, time: &mut Timeline) {
        self.cut_off_for(time.rng.u64(PATIENCE_MS + 1..30_000), time);
    }

    pub(crate) fn cut_off_for(&mut self, millis: u64, time: &mut Timeline) {
        self.cut_off_until = self.cut_off_until.max(time.now() + Millis(millis));
        if let Some(session) = self.agent.as_ref().and_then(|agent| agent.session) {
            time.after(PATIENCE_MS, Happening::Host(self.id, HostInput::Closed { session }));
        }
    }

    pub(crate) fn is_connected(&self, time: &Timeline) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.session.is_some()) && !self.is_cut_off(time)
    }

    /// Whether the agent that ordered a launch still lives, and has not ordered a stop.
    pub(crate) fn still_wants(&self, life: u64, run: RunId) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.life == life && !agent.doomed.contains(&run))
    }

    fn is_cut_off(&self, time: &Timeline) -> bool {
        time.now() < self.cut_off_until
    }

    /// The agent's clock starts again at each boot.
    fn clock(&self, time: &Timeline) -> Timestamp {
        Timestamp(time.now().since(self.booted_at).0)
    }

    pub(crate) fn handle(&mut self, input: HostInput, time: &mut Timeline) -> Checked {
        let (clock, cut_off) = (self.clock(time), self.is_cut_off(time));
        match (input, &mut self.agent) {
            (HostInput::StartAgent, _) => self.start_agent(time),
            (HostInput::Exit(run, end), _) => self.end_run(run, end, time),
            (HostInput::LeaseDue, _) => {
                for run in self.machine.past_the_lease(time.now()) {
                    time.count("killed at the lease's end");
                    self.end_run(run, RunEnd::LeaseEnded, time);
                }
            }
            (HostInput::FreePorts, _) => drop(self.machine.outside_ports.pop()),
            (HostInput::FreeDisk, _) => self.machine.disk_full = false,
            (HostInput::Own { life, input }, Some(agent)) if life == agent.life => {
                self.own(input, time)?
            }
            (HostInput::Update { session, update }, Some(agent))
                if agent.has(session) && !cut_off =>
            {
                agent.reconciler.slice_updated(&update).map_err(|error| error.to_string())?;
                agent.heard_at = time.now();
                self.memory.receipt = update.receipt;
                self.note_needs(&update);
            }
            (HostInput::Recall { session, question }, Some(agent))
                if agent.has(session) && !cut_off =>
            {
                let mut page = self.memory.answer(&question, agent.reconciler.recollections());
                // All fits in one page, and an empty one ends the answer.
                if agent.recalled_in.replace(session) == Some(session) {
                    page.clear();
                }
                let volumes = self.memory.volumes.clone();
                self.send(|peer| Ask::Recalled(peer, page.clone(), volumes.clone()), time);
            }
            (HostInput::Lease { session, sent, duration }, Some(agent))
                if agent.has(session) && !cut_off =>
            {
                agent.heard_at = time.now();
                agent.reconciler.lease_granted(sent, duration, clock);
            }
            (HostInput::Closed { session }, Some(agent)) if agent.has(session) => {
                agent.session = None;
                agent.reconciler.session_closed();
                time.within(1000, agent.own(self.id, OwnInput::Connect));
            }
            (HostInput::Heartbeat { session }, Some(agent)) if agent.has(session) => {
                if time.now().since(agent.heard_at).0 >= PATIENCE_MS {
                    self.break_session(time);
                }
                self.send(|peer| Ask::Heartbeat(peer, clock), time);
                time.after(
                    HEARTBEAT_EVERY_MS,
                    Happening::Host(self.id, HostInput::Heartbeat { session }),
                );
                return Ok(());
            }
            _ => return Ok(()),
        }
        self.step(time);
        Ok(())
    }

    fn start_agent(&mut self, time: &mut Timeline) {
        let settings = Settings {
            host: self.name.clone(),
            capacity: self.machine.capacity,
            base_env: BTreeMap::new(),
            variables: Default::default(),
            gpus: None,
            memory_bytes: 1 << 40,
            private: Default::default(),
            boot: Hash::of(&self.boot.to_le_bytes()),
            // Narrow, so that a restarted agent bids the ports of its last life again.
            random: time.rng.u32(..4),
        };
        let agent = self.agent.insert(Agent {
            life: time.fresh_id(),
            reconciler: Reconciler::new(
                settings,
                self.machine.journal.open(),
                self.machine.traces(),
            ),
            session: None,
            recalled_in: None,
            opened_at: time.now(),
            server: 0,
            heard_at: time.now(),
            watched: BTreeSet::new(),
            doomed: BTreeSet::new(),
            last_message: time.now(),
            last_run_event: time.now(),
            alarm: Alarm::default(),
        });
        time.soon(agent.own(self.id, OwnInput::Connect));
    }

    pub(crate) fn is_sidecar(&self, attempt: AttemptId, task: usize) -> bool {
        self.sidecars.contains(&(attempt, task))
    }

    fn note_needs(&mut self, update: &FeedUpdate) {
        for event in &update.events {
            if let FeedEvent::Scheduled(placement) = event {
                let tasks =
                    update.specs[&placement.spec_hash].groups[&placement.group].tasks.values();
                let sidecars = tasks.clone().enumerate().filter(|(_, task)| task.role.sidecar);
                self.sidecars.extend(sidecars.map(|(task, _)| (placement.attempt, task)));
                self.needs.insert(placement.attempt, tasks.map(|task| task.resources).collect());
            }
        }
    }

    fn own(&mut self, input: OwnInput, time: &mut Timeline) -> Checked {
        let (clock, cut_off) = (self.clock(time), self.is_cut_off(time));
        let Some(agent) = &mut self.agent else { return Ok(()) };
        match input {
            OwnInput::Wake => {}
            OwnInput::Connect if cut_off => time.after(1000, agent.own(self.id, OwnInput::Connect)),
            OwnInput::Connect => {
                let session = *agent.session.insert(time.fresh_id());
                agent.opened_at = time.now();
                agent.server = time.rng.usize(..self.servers);
                (agent.last_message, agent.heard_at) = (time.now(), time.now());
                let (cursor, attempts) = agent.reconciler.session_opened(clock);
                let mut attributes = crate::workload::named_volumes::attributes(&self.name);
                attributes.insert("driver.docker".into(), "true".into());
                let info = Arc::new(HostInfo {
                    capacity: self.machine.capacity,
                    understands: UPGRADED,
                    attributes,
                    devices: self
                        .id
                        .is_multiple_of(2)
                        .then(|| (name("gpu"), ["0", "1"].map(name).into()))
                        .into_iter()
                        .collect(),
                    ..Default::default()
                });
                let receipt = self.memory.receipt;
                let hello = Hello { host: self.name.clone(), info, cursor, attempts, receipt };
                self.send_maybe_twice(|peer| Ask::Hello(peer, hello.clone()), time);
                time.after(0, Happening::Host(self.id, HostInput::Heartbeat { session }));
            }
            OwnInput::Written => {
                let written = !self.machine.disk_full && !time.mishap("failed journal write", 8);
                if written {
                    self.machine.journal.finish_write();
                }
                agent.reconciler.batch_finished(written, clock);
            }
            OwnInput::Launch(launch) => self.launch(&launch, time)?,
            OwnInput::Adopt(id) => {
                agent.watched.insert(id);
                let event = match self.machine.process(id) {
                    Some(process) => RunEvent::Started { id, pid: process.pid },
                    None => RunEvent::Ended { id, end: self.machine.recorded_end(id) },
                };
                agent.tell(self.id, event, time);
            }
            OwnInput::Preflight(id, version) => {
                time.count("preflight");
                let mut result = PreflightResult::Passed;
                if time.mishap("failed preflight", 150) {
                    result = PreflightResult::Failed("status 404".into());
                    time.within(30_000, agent.own(self.id, OwnInput::Preflight(id, version)));
                }
                agent
                    .reconciler
                    .files_changed(News::Preflight(id, Preflight { version, result }), clock);
            }
            OwnInput::Probed { id, is_sick } => {
                let fails = is_sick || time.mishap("failed probe", 100);
                let result = if fails { Err("status 500".into()) } else { Ok(()) };
                agent.reconciler.probe_finished(id, result, clock);
            }
            OwnInput::Run(event) => {
                let started =
                    if let RunEvent::Started { id, .. } = event { Some(id) } else { None };
                agent.reconciler.run_changed(event, clock);
                if let Some(run) = started.filter(|_| time.mishap("overrun", 5)) {
                    agent.reconciler.overran(run.attempt, None, "it filled the disk".into());
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, time: &mut Timeline) {
        let clock = self.clock(time);
        let Some(agent) = &mut self.agent else { return };
        let effects = agent.reconciler.step(clock, &self.machine);
        if let Some(wake) = agent.reconciler.next_wake() {
            let happening = agent.own(self.id, OwnInput::Wake);
            agent.alarm.set(time.now() + wake.since(clock), time, happening);
        }
        self.memory.ended.extend(effects.released);
        let busy = effects.batch.is_some() || !effects.actions.is_empty();
        if let Some(batch) = effects.batch {
            self.machine.journal.write(batch);
            time.soon(agent.own(self.id, OwnInput::Written));
        }
        let mut stops = Vec::new();
        for action in effects.actions {
            match action {
                Action::Launch(launch) => {
                    time.soon(agent.own(self.id, OwnInput::Launch(launch.into())))
                }
                Action::Adopt(run) => time.soon(agent.own(self.id, OwnInput::Adopt(run))),
                Action::Stop(run) | Action::Kill(run) => stops.push(run),
                Action::Probe(order) => {
                    let (id, is_sick) = (order.id, is_sick_probe(&order.probe));
                    time.soon(agent.own(self.id, OwnInput::Probed { id, is_sick }));
                }
                Action::RenewLease(end) => {
                    self.machine.lease_end = self.booted_at + Millis(end.0);
                    time.at(self.machine.lease_end, Happening::Host(self.id, HostInput::LeaseDue));
                }
                // Its programs ignore the signal.
                Action::Warn(..) => {}
                Action::SetDeadline { attempt, tasks, at } => {
                    time.count("changed time limit");
                    let at = self.booted_at + Millis(at.0);
                    self.machine
                        .deadlines
                        .extend(tasks.into_iter().map(|task| ((attempt, task), at)));
                }
                Action::Reconnect => {
                    let closed = agent.session.map(|session| HostInput::Closed { session });
                    closed.into_iter().for_each(|it| time.after(0, Happening::Host(self.id, it)));
                }
                Action::Released(attempt) => drop(self.machine.past.insert(attempt)),
                Action::Preflight(id, Some(version)) => {
                    time.soon(agent.own(self.id, OwnInput::Preflight(id, version)))
                }
                Action::Preflight(_, None) | Action::Ended(_) | Action::Forgotten(_) => {}
            }
        }
        stops.into_iter().for_each(|run| self.stop(run, time));
        self.report(effects.reports, time);
        // Crashes at random times would seldom fall in the few milliseconds that matter.
        if busy && time.mishap("agent crash in mid-step", 3) {
            if time.rng.bool() { self.crash_agent(time) } else { self.reboot(time) }
        }
    }

    pub(crate) fn report(&mut self, mut reports: Vec<Report>, time: &mut Timeline) {
        reports.retain(|_| !time.mishap("lost report", 15));
        if !reports.is_empty() {
            self.send_maybe_twice(|peer| Ask::Reports(peer, reports.clone()), time);
        }
    }

    /// The second copy arrives out of order, as one held up in a forwarding server would.
    fn send_maybe_twice(&mut self, message: impl Fn(Peer) -> Ask, time: &mut Timeline) {
        if let Some(peer) = self.send(&message, time)
            && time.mishap("duplicated and late message", 30)
        {
            let lateness = time.pick(&[50, 4000, 30_000]);
            let (from, ask) = (time.rng.usize(..self.servers), message(peer));
            let to = time.rng.usize(..self.servers);
            time.within(lateness, Happening::Server(to, ServerInput::Forwarded { from, ask }));
        }
    }

    fn send(&mut self, message: impl Fn(Peer) -> Ask, time: &mut Timeline) -> Option<Peer> {
        let cut_off = self.is_cut_off(time);
        let agent = self.agent.as_mut().filter(|_| !cut_off)?;
        let (session, opened) = (agent.session?, agent.opened_at);
        let peer = Peer { host: self.id, name: self.name.clone(), session, opened };
        let input = ServerInput::Ask(message(peer.clone()));
        time.in_order(&mut agent.last_message, Happening::Server(agent.server, input));
        Some(peer)
    }
}

impl Agent {
    fn has(&self, session: u64) -> bool {
        self.session == Some(session)
    }

    fn own(&self, host: usize, input: OwnInput) -> Happening {
        Happening::Host(host, HostInput::Own { life: self.life, input })
    }

    fn tell(&mut self, host: usize, event: RunEvent, time: &mut Timeline) {
        let happening = self.own(host, OwnInput::Run(event));
        time.in_order(&mut self.last_run_event, happening);
    }
}
