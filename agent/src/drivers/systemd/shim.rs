//! The process that stands for a unit under an ordinary supervisor.
//!
//! It installs the unit, starts it, copies its output, stops it, holds it to the lease and removes
//! it. So a unit has what a process has: one start for each run, and no need of the agent.

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    process, thread,
    time::{Duration, Instant},
};

use orch_core::{Millis, spec::Signal};
use orch_reconciler::run::{Launch, RunEnd};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Signal as OsSignal, set_parent_process_death_signal},
};
use serde::{Deserialize, Serialize};

use super::{
    Folder, HELD, Notes,
    files::{Claims, UnitFiles},
    manager::{Manager, Properties, is_refusal},
    meter::Meter,
    result::{end_of, memory_cgroup, out_of_memory},
};
use crate::{
    drivers::shim_code,
    supervisor::{is_host_halting, lease_remaining, signal_file},
};

const FLAG: &str = "--keep-unit";
/// Holds the orders. Unlike an argument, other users cannot read it.
const VARIABLE: &str = "ORCH_UNIT";
/// For a lease that is cut short, a name that comes free, and a systemd that comes back.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The supervisor's own kill. A unit's stop may have many steps, each with its own timeout.
const BACKSTOP: Millis = Millis::seconds(24 * 3600);
/// For a kill for memory that systemd does not see, and for notes that have been damaged.
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub name: String,
    pub files: UnitFiles,
    pub folder: Folder,
    pub run: u32,
    pub held: bool,
    /// The tasks folder, if the run is leased.
    pub lease_in: Option<PathBuf>,
}

impl Orders {
    pub(super) fn shim_of(&self, launch: &Launch) -> io::Result<Launch> {
        let libraries = env::var("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH".into(), path));
        let orders = (VARIABLE.into(), serde_json::to_string(self)?);
        Ok(Launch {
            env: libraries.into_iter().chain([orders]).collect(),
            stop_signal: Signal::Usr1,
            kill_timeout: BACKSTOP,
            output: launch.output,
            output_names: launch.output_names.clone(),
            time_limit: launch.time_limit.filter(|_| !self.held),
            ..Launch::new(launch.id, vec!["/proc/self/exe".into(), FLAG.into(), self.name.clone()])
        })
    }
}

/// Never returns if this process was executed as a shim.
pub(crate) fn run_unit_shim_if_asked() {
    if env::args_os().nth(1).is_none_or(|argument| argument != FLAG) {
        return;
    }
    process::exit(Shim::new().and_then(Shim::run).unwrap_or_else(|error| {
        eprintln!("orch cannot keep the unit: {error}");
        126
    }));
}

struct Shim {
    orders: Orders,
    notes: Notes,
    meter: Meter,
    signals: File,
    /// The named pipes of standard output and error.
    streams: [File; 2],
    must_stop: bool,
    /// How it ends, once it has lost a process that systemd knows nothing of.
    memory_kill: Option<RunEnd>,
    /// Why the unit must be killed at once.
    verdict: Option<RunEnd>,
}

impl Shim {
    fn new() -> io::Result<Self> {
        // It may get SIGTERM along with every other orch process.
        let signals = signal_file(&[libc::SIGUSR1, libc::SIGHUP, libc::SIGTERM])?;
        set_parent_process_death_signal(Some(OsSignal::HUP))?;
        rustix::thread::set_name(c"orch-keeper")?;
        let orders: Orders = serde_json::from_str(&env::var(VARIABLE).map_err(io::Error::other)?)?;
        let [stdout, stderr] = orders.folder.streams().map(|path| Folder::open_pipe(&path));
        let (name, all_names) = (orders.name.clone(), orders.files.names());
        let notes = Notes { run: orders.run, name, all_names, ..Notes::default() };
        orders.folder.write(&notes)?;
        let streams = [stdout?, stderr?];
        Ok(Shim {
            orders,
            notes,
            meter: Meter::default(),
            signals,
            streams,
            must_stop: false,
            memory_kill: None,
            verdict: None,
        })
    }

    fn run(mut self) -> io::Result<i32> {
        let mut claims = Claims::default();
        let end = match self.start(&mut claims) {
            Ok(Some(systemd)) => self.follow(systemd),
            Ok(None) => RunEnd::Exited { code: 0 },
            Err(error) => {
                let message = format!("cannot start {}: {error}", self.orders.name);
                RunEnd::cannot_start(message)
            }
        };
        self.meter.ended(&self.orders, &end);
        let _ = Manager::connect().and_then(|mut systemd| claims.kill(&mut systemd));
        claims.remove()?;
        while self.copy_output() {}
        let code =
            shim_code(self.notes.end.insert(self.verdict.or(self.memory_kill).unwrap_or(end)));
        self.orders.folder.write(&self.notes).map(|()| code)
    }

    fn is_over(&self) -> bool {
        self.must_stop || self.verdict.is_some()
    }

    /// `None` if it was stopped first.
    fn start(&mut self, claims: &mut Claims) -> io::Result<Option<Manager>> {
        let mut systemd = Manager::connect()?;
        for name in self.orders.files.names() {
            while !claims.take(&name, &mut systemd)? {
                let why = format!("waiting, because another task on this host has the unit {name}");
                self.note(|notes| notes.waiting = Some(why));
                self.wait(None, LOOK_EVERY)?;
                if self.is_over() {
                    return Ok(None);
                }
            }
        }
        self.orders.files.write(claims)?;
        // A shim that was killed may have left them running.
        claims.kill(&mut systemd)?;
        systemd.call("Reload", &())?;
        let (name, held) = (self.orders.name.clone(), self.orders.held);
        systemd.watch(&name)?;
        let loaded = systemd.properties(&name)?;
        if loaded.text("LoadState") != "loaded" {
            self.note(|notes| notes.state = Some(loaded.state()));
            let cause = loaded.0["LoadError"][1].as_str().unwrap_or_default();
            return Err(io::Error::other(format!("{cause} `journalctl --unit {name}` says more")));
        }
        self.note(|notes| notes.waiting = held.then(|| HELD.into()));
        self.wait(None, Duration::ZERO)?;
        if !held && !self.is_over() {
            self.meter.started(&self.orders);
            systemd.call("StartUnit", &(&name, "replace"))?;
        }
        Ok(Some(systemd))
    }

    fn follow(&mut self, mut systemd: Manager) -> RunEnd {
        loop {
            if let Ok(end) = self.follow_on(&mut systemd) {
                return end;
            }
            // Restarting the bus or systemd ends the connection, and not the unit.
            let _ = self.wait(None, LOOK_EVERY);
            let _ = Manager::connect().and_then(|new| {
                systemd = new;
                systemd.watch(&self.orders.name)
            });
        }
    }

    fn follow_on(&mut self, systemd: &mut Manager) -> io::Result<RunEnd> {
        let name = self.orders.name.clone();
        let (mut has_stopped, mut looked_at) = (false, Instant::now());
        loop {
            if self.is_over() && !std::mem::replace(&mut has_stopped, true) {
                self.stop_all(systemd)?;
            }
            if self.verdict.is_some() {
                // The caller kills whatever is left.
                return Ok(RunEnd::SupervisorDied);
            }
            systemd.has_news = false;
            let unit = systemd.properties(&name)?;
            self.observe(&unit);
            if unit.is_at_rest() && (has_stopped || !self.orders.held) {
                // To systemd, a unit that it stopped for a shutdown has succeeded.
                if !has_stopped && systemd.is_shutting_down()? {
                    return Ok(RunEnd::HostRestarted);
                }
                let end = end_of(&name, &unit, &systemd.job_results, has_stopped);
                self.await_companions(systemd)?;
                return Ok(end);
            }
            let cgroup = memory_cgroup(&name, &unit);
            while !systemd.has_news && has_stopped == self.is_over() && self.verdict.is_none() {
                let patience =
                    if self.orders.lease_in.is_some() { LOOK_EVERY } else { LOOK_AT_LEAST_EVERY };
                self.wait(Some(systemd), patience)?;
                if looked_at.elapsed() < LOOK_AT_LEAST_EVERY && !systemd.has_news {
                    continue;
                }
                looked_at = Instant::now();
                self.meter.sample();
                if cgroup.as_ref().is_some_and(|cgroup| cgroup.kills() > Some(0)) {
                    (self.must_stop, self.memory_kill) = (true, Some(out_of_memory(&unit)));
                }
                if self.orders.folder.read(self.orders.run).as_ref() != Some(&self.notes) {
                    let _ = self.orders.folder.write(&self.notes);
                }
            }
        }
    }

    /// The unit goes first, so that it triggers no companion again.
    fn stop_all(&self, systemd: &mut Manager) -> io::Result<()> {
        for name in [&self.orders.name].into_iter().chain(&self.notes.all_names) {
            match systemd.call("StopUnit", &(name, "replace")) {
                // One that is not loaded needs no stop, and one that refuses it gets none.
                Err(error) if is_refusal(&error) => drop(systemd.kill(name, "all", libc::SIGKILL)),
                other => drop(other?),
            }
        }
        Ok(())
    }

    fn await_companions(&mut self, systemd: &mut Manager) -> io::Result<()> {
        let Notes { name: own, all_names, .. } = self.notes.clone();
        for name in all_names.iter().filter(|name| **name != own) {
            let _ = systemd.call("StopUnit", &(name, "replace"));
            while self.verdict.is_none() && !systemd.properties(name)?.is_at_rest() {
                self.wait(None, LOOK_EVERY)?;
            }
        }
        Ok(())
    }

    fn observe(&mut self, unit: &Properties) {
        let (state, pid) = (unit.state(), unit.main_pid());
        // A one-shot service does all its work while it is activating.
        let runs = state.active == "active" || (unit.text("Type") == "oneshot" && pid != 0);
        if runs {
            self.meter.started(&self.orders);
        }
        self.meter.observe(&self.orders.name, unit);
        self.note(|notes| {
            notes.pid = (runs || notes.pid.is_some()).then_some(pid);
            notes.state = Some(state);
        });
    }

    /// A full disk must not disturb the unit.
    fn note(&mut self, change: impl FnOnce(&mut Notes)) {
        let before = self.notes.clone();
        change(&mut self.notes);
        if self.notes != before {
            let _ = self.orders.folder.write(&self.notes);
        }
    }

    /// Handles one round of output, signals, systemd's messages and the lease.
    fn wait(&mut self, systemd: Option<&mut Manager>, patience: Duration) -> io::Result<()> {
        let lease = || self.orders.lease_in.as_deref().map_or(Duration::MAX, lease_remaining);
        let [stdout, stderr] = &self.streams;
        let mut fds =
            Vec::from([&self.signals, stdout, stderr].map(|it| PollFd::new(it, PollFlags::IN)));
        fds.extend(systemd.as_deref().map(|it| PollFd::new(it, PollFlags::IN)));
        if poll(&mut fds, patience.min(lease()).try_into().ok().as_ref()).is_err() {
            thread::sleep(LOOK_EVERY);
        }
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        if lease().is_zero() {
            self.verdict.get_or_insert(RunEnd::LeaseEnded);
        }
        if ready[0] {
            let mut info = [0; size_of::<libc::signalfd_siginfo>()];
            self.signals.read_exact(&mut info)?;
            if info.starts_with(&libc::SIGTERM.to_ne_bytes()) && is_host_halting() {
                // Nobody is left to ask, and the unit's files go with /run.
                process::exit(0);
            }
            self.must_stop |= info.starts_with(&libc::SIGUSR1.to_ne_bytes());
            if info.starts_with(&libc::SIGHUP.to_ne_bytes()) {
                self.verdict.get_or_insert(RunEnd::SupervisorDied);
            }
        }
        self.copy_output();
        systemd.filter(|_| ready[3]).map_or(Ok(()), |systemd| systemd.receive().map(drop))
    }

    /// Returns whether there was any.
    fn copy_output(&self) -> bool {
        let mut bytes = [0; 16 * 1024];
        let ours: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
        let copies = self.streams.iter().zip(ours).map(|(mut theirs, ours)| {
            let length = theirs.read(&mut bytes).unwrap_or(0);
            // This fails only without a supervisor, and then the unit is being killed.
            let _ = ours.write_all(&bytes[..length]).and_then(|()| ours.flush());
            length
        });
        copies.sum::<usize>() > 0
    }
}
