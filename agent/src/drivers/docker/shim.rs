//! The process that stands for a container under an ordinary supervisor.
//!
//! It starts the container, copies its output, stops it, and holds it to the lease. So a container
//! has what a process has: one start for each run, and no need of the agent. What an exit code
//! cannot say, it writes in its notes.

use std::{
    cell::{Cell, OnceCell},
    env,
    fs::{self, File},
    io::{self, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use orch_core::{Millis, spec::Signal};
use orch_reconciler::run::{Launch, RunEnd, RunId};
use rustix::process::{
    Pid, PidfdFlags, Signal as OsSignal, pidfd_open, pidfd_send_signal,
    set_parent_process_death_signal,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{
    backlog::{Delivered, Output},
    engine::{Engine, EngineError, Reply},
    meter::Meter,
    mishaps::{Mishaps, out_of_memory},
    refusal::{self, start_failed},
    signals::{self, StopSignal},
};
use crate::{
    drivers::shim_code,
    supervisor::{doubt_output, is_host_halting, lease_remaining},
};

const FLAG: &str = "--keep-container";
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A lease can be cut short.
const REREAD_LEASE_EVERY: Duration = Duration::from_millis(500);
const KILL_PATIENCE: Duration = Duration::from_secs(2);
/// The supervisor's own kill comes this much after the shim's.
const BACKSTOP: Millis = Millis::seconds(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub engine: Engine,
    /// Its ID.
    pub container: String,
    pub notes: PathBuf,
    pub run: u32,
    pub stop_signal: StopSignal,
    pub output: Output,
    pub kill_timeout: Millis,
    /// The tasks folder, if the run is leased.
    pub lease_in: Option<PathBuf>,
}

/// One line of the notes. The next release must be able to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    /// Written before the container is started.
    Starting,
    Started {
        pid: u32,
    },
    Ended(RunEnd),
}

/// `None` if the run's container was never started.
pub(super) fn last_note(notes: &Path, id: RunId) -> Option<Note> {
    let bytes = fs::read(notes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let mut notes = text.lines().rev().filter_map(|line| serde_json::from_str(line).ok());
    notes.find_map(|(run, note): (u32, Note)| (run == id.run).then_some(note))
}

impl Orders {
    /// The process that carries these out for the container of `launch`.
    pub(super) fn shim_of(&self, launch: &Launch) -> io::Result<Launch> {
        let command = vec!["/proc/self/exe".into(), FLAG.into(), serde_json::to_string(self)?];
        let libraries = env::var("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH".into(), path));
        Ok(Launch {
            env: libraries.into_iter().collect(),
            stop_signal: Signal::Usr1,
            kill_timeout: Millis(self.kill_timeout.0.saturating_add(BACKSTOP.0)),
            output: launch.output,
            output_names: launch.output_names.clone(),
            time_limit: launch.time_limit,
            ..Launch::new(launch.id, command)
        })
    }
}

/// Never returns if this process was executed as a shim.
pub(crate) fn run_container_shim_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|argument| argument != FLAG) {
        return;
    }
    let mut keep = || -> io::Result<i32> {
        let orders =
            serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes())?;
        rustix::thread::set_name(c"orch-keeper")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(Shim::run(orders))
    };
    process::exit(keep().unwrap_or_else(|error| {
        eprintln!("orch cannot keep the container: {error}");
        126
    }));
}

struct Shim {
    orders: Orders,
    mishaps: Mishaps,
    meter: Meter,
    /// The container's first process, where this one can see it.
    first_process: OnceCell<OwnedFd>,
    /// Why it was killed, if not for a stop.
    verdict: Cell<Option<RunEnd>>,
    has_all_output: Cell<bool>,
}

impl Shim {
    async fn run(orders: Orders) -> io::Result<i32> {
        let mut stop = signal(SignalKind::user_defined1())?;
        let mut orphaned = signal(SignalKind::hangup())?;
        // It may get this along with every other orch process.
        let mut terminated = signal(SignalKind::terminate())?;
        set_parent_process_death_signal(Some(OsSignal::HUP))?;
        File::create(&orders.notes)?;
        let shim = Shim {
            orders,
            mishaps: Mishaps::default(),
            meter: Meter::default(),
            first_process: OnceCell::new(),
            verdict: Cell::new(None),
            has_all_output: Cell::new(true),
        };
        shim.note(&Note::Starting)?;
        let must_stop = async {
            tokio::select! { _ = stop.recv() => {}, () = shim.mishaps.watch(&shim.orders) => {} }
        };
        let police = async {
            let verdict = tokio::select! {
                () = shim.lease_ends() => Some(RunEnd::LeaseEnded),
                _ = orphaned.recv() => Some(RunEnd::SupervisorDied),
                () = async { must_stop.await; shim.stop_gently().await } => None,
            };
            shim.verdict.set(verdict);
            shim.kill().await
        };
        // The engine has gone by then, so waiting for its word would only hold the host up.
        let halting = async { while terminated.recv().await.is_some() && !is_host_halting() {} };
        let end = match shim.lease_left() {
            Some(Duration::ZERO) => Some(RunEnd::LeaseEnded),
            _ => tokio::select! {
                end = shim.meter.during(&shim.orders.container, shim.start_and_follow()) => match end {
                    Some(end) => Some(shim.mishaps.explain(&shim.orders, end).await),
                    None => None,
                },
                end = police => Some(end),
                () = halting => None,
            },
        };
        if !shim.has_all_output.get() {
            doubt_output(&shim.orders.notes.with_extension(""));
        }
        // Without a note, the agent takes the container for alive and removes it.
        let Some(end) = end.map(|end| shim.verdict.take().unwrap_or(end)) else { return Ok(0) };
        shim.meter.note(&shim.orders, Some(&end));
        shim.note(&Note::Ended(end.clone())).map(|()| shim_code(&end))
    }

    /// Gets through even if the file has been removed, or cut in the middle of a line.
    fn note(&self, note: &Note) -> io::Result<()> {
        let line = format!("\n{}\n", serde_json::to_string(&(self.orders.run, note))?);
        File::options()
            .create(true)
            .append(true)
            .open(&self.orders.notes)?
            .write_all(line.as_bytes())
    }

    async fn start_and_follow(&self) -> Option<RunEnd> {
        let Orders { engine, container, .. } = &self.orders;
        let mut output = match self.attach().await {
            Ok(output) => Some(output),
            Err(error) => return Some(start_failed(&error)),
        };
        let path = format!("/containers/{container}/start");
        match self.mishaps.during_start(container, engine.post(&path, &Value::Null)).await {
            Err(error @ EngineError::Refused { .. }) => {
                return Some(refusal::for_notes(engine, container, &error).await);
            }
            // It may have started all the same.
            Err(EngineError::Down(_)) => output = None,
            Ok(_) => {}
        }
        let (mut delivered, mut has_started) = (Delivered::of(self.orders.output), false);
        self.has_all_output.set(false);
        // Whether a connection has carried the output up to now.
        let mut was_connected = false;
        loop {
            let details = engine.get(&format!("/containers/{container}/json")).await;
            let state = details.as_ref().map_or(&Value::Null, |details| &details["State"]);
            self.meter.observe(state);
            let is_running = state["Running"] == true;
            if is_running && !std::mem::replace(&mut has_started, true) {
                let pid = state["Pid"].as_u64().unwrap_or(0) as u32;
                let _ = process_in(container, pid).map(|found| self.first_process.set(found));
                self.mishaps.started(container, pid);
                self.meter.note(&self.orders, None);
                let _ = self.note(&Note::Started { pid });
            }
            // A connection from before the start carries all output, even if it has exited already.
            if let Some(output) = output.take() {
                was_connected = delivered.copy(output).await;
                continue;
            }
            let backlog = match &details {
                Ok(_) if is_running => delivered.follow_log(engine, container, was_connected).await,
                Ok(details) => match delivered.finish(engine, details, was_connected).await {
                    Err(down @ EngineError::Down(_)) => Err(down),
                    whole => {
                        self.has_all_output.set(whole.is_ok_and(|is_whole| is_whole));
                        return Some(end_of(details));
                    }
                },
                Err(error) if error.is_not_found() => return None,
                Err(error) => Err(EngineError::Down(error.to_string())),
            };
            was_connected = backlog.is_ok();
            if let Err(EngineError::Refused { .. }) = backlog {
                delivered.doubt();
                output = self.attach().await.ok();
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn attach(&self) -> Reply<TokioIo<Upgraded>> {
        let Orders { engine, container, .. } = &self.orders;
        let path = format!("/containers/{container}/attach?stream=true&stdout=true&stderr=true");
        engine.hijack(&path, &Value::Null).await
    }

    fn lease_left(&self) -> Option<Duration> {
        self.orders.lease_in.as_deref().map(lease_remaining)
    }

    async fn lease_ends(&self) {
        loop {
            match self.lease_left() {
                None => std::future::pending().await,
                Some(Duration::ZERO) => return,
                Some(left) => sleep(left.min(REREAD_LEASE_EVERY)).await,
            }
        }
    }

    /// Returns when the kill is due.
    async fn stop_gently(&self) {
        let Orders { engine, container, stop_signal, kill_timeout, .. } = &self.orders;
        self.mishaps.is_stopping.set(true);
        let code = &self.mishaps.shell_code;
        let signal = async {
            // It is refused until the container has started.
            while signals::stop(engine, container, stop_signal, code).await.is_err() {
                sleep(RETRY_AFTER).await;
            }
            std::future::pending::<()>().await;
        };
        let _ = timeout(Duration::from_millis(kill_timeout.0), signal).await;
    }

    /// Returns only if the container is known to be dead and the engine cannot say so.
    async fn kill(&self) -> RunEnd {
        let Orders { engine, container, .. } = &self.orders;
        loop {
            let direct = self.first_process.get().map(|it| pidfd_send_signal(it, OsSignal::KILL));
            let asked = timeout(KILL_PATIENCE, engine.signal(container, "SIGKILL")).await;
            let is_down = matches!(asked, Err(_) | Ok(Err(EngineError::Down(_))));
            if is_down && direct == Some(Err(rustix::io::Errno::SRCH)) {
                return RunEnd::Exited { code: 128 + libc::SIGKILL };
            }
            sleep(RETRY_AFTER).await;
        }
    }
}

/// The engine's numbers name other processes if it is in another PID namespace.
pub(super) fn process_in(container: &str, pid: u32) -> Option<OwnedFd> {
    let pidfd = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
    fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?.contains(container).then_some(pidfd)
}

fn end_of(details: &Value) -> RunEnd {
    let state = &details["State"];
    let code = state["ExitCode"].as_i64().unwrap_or(-1) as i32;
    if state["Status"] == "created" {
        start_failed(&EngineError::refused("the Docker engine went away while it started"))
    } else if state["OOMKilled"] == true && code != 0 {
        out_of_memory(details)
    } else {
        RunEnd::Exited { code }
    }
}
