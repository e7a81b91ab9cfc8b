//! Keeps `nats-server` running for as long as this process does.

use std::{
    env,
    fs::{self, File},
    io,
    net::IpAddr,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::{
    fs::{Access, access},
    process::{Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal},
};

use super::{certificates::Certificates, config};

const PROGRAM: &str = "nats-server";
const MISSING: &str = "there is no nats-server beside orch or on the PATH. orch's release archive \
    and package have one; or install 2.10.27 or later from https://nats.io/download";
/// What it says before it has opened its log.
const OUTPUT_FILE: &str = "nats.out";
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// It has started well if it has run for this long.
const SETTLES_IN: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// To hand its streams over to the other nodes.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// What a running node cannot change.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Launch {
    pub folder: PathBuf,
    pub home: u64,
    pub is_replicated: bool,
    pub ip: IpAddr,
}

#[derive(Default)]
pub(crate) struct NatsProcess {
    running: Mutex<Option<Running>>,
    /// Held while the files are written.
    configuring: Mutex<Option<Certificates>>,
    problem: Arc<Mutex<Option<String>>>,
}

struct Running {
    launch: Launch,
    /// Dropping it stops the node.
    reload: mpsc::Sender<()>,
    /// A thread of its own, because the node gets its signal when the thread that started it ends.
    thread: JoinHandle<()>,
}

impl NatsProcess {
    pub(super) fn configuring(&self) -> MutexGuard<'_, Option<Certificates>> {
        lock(&self.configuring)
    }

    pub(super) fn is_started(&self) -> bool {
        lock(&self.running).is_some()
    }

    pub(super) fn runs_as(&self, launch: &Launch) -> bool {
        lock(&self.running).as_ref().is_some_and(|running| running.launch == *launch)
    }

    pub(super) fn run(&self, launch: Launch, has_new_files: bool) {
        match &mut *lock(&self.running) {
            Some(running) if has_new_files => drop(running.reload.send(())),
            Some(_) => {}
            none => {
                let ((reload, reloads), problem) = (mpsc::channel(), self.problem.clone());
                let its_launch = launch.clone();
                let thread = thread::spawn(move || supervise(&its_launch, &reloads, &problem));
                *none = Some(Running { launch, reload, thread });
            }
        }
    }

    /// Returns once the node has ended.
    pub(crate) fn stop(&self) {
        let running = lock(&self.running).take();
        if let Some(Running { reload, thread, .. }) = running {
            drop(reload);
            drop(thread.join());
        }
    }

    /// Why the node does not run, if it should.
    pub(crate) fn problem(&self) -> Option<String> {
        lock(&self.problem).clone()
    }
}

impl Drop for NatsProcess {
    fn drop(&mut self) {
        self.stop();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn find() -> Result<PathBuf, String> {
    let beside = env::current_exe().ok().and_then(|orch| Some(orch.parent()?.to_owned()));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(env::split_paths(&path).filter(|it| it.is_absolute()));
    let mut programs = folders.map(|folder| folder.join(PROGRAM));
    programs.find(|it| it.is_file() && access(it, Access::EXEC_OK).is_ok()).ok_or(MISSING.into())
}

/// Whether this machine has a program that can keep a log.
pub(crate) fn check_program() -> Result<(), String> {
    let program = find()?;
    let failed = |why: &dyn std::fmt::Display| format!("cannot use {}: {why}", program.display());
    let said = Command::new(&program).arg("--version").env_clear().output();
    let said = String::from_utf8_lossy(&said.map_err(|why| failed(&why))?.stdout).into_owned();
    let version = said.split_whitespace().last().unwrap_or_default();
    orch_log::check_nats_version(version).map_err(|why| failed(&why))
}

fn supervise(launch: &Launch, reloads: &Receiver<()>, problem: &Mutex<Option<String>>) {
    let mut pause = LOOK_EVERY;
    loop {
        let started = Instant::now();
        let why = match start(launch) {
            Ok(child) => match watch(child, reloads, problem) {
                Some(end) => format!("it ended ({end}){}", last_words(launch)),
                None => break,
            },
            Err(why) => why,
        };
        let said = format!("NATS is not running on this machine: {why}");
        if lock(problem).replace(said.clone()).as_ref() != Some(&said) {
            tracing::warn!("{said}; trying again");
        }
        pause = if started.elapsed() > SETTLES_IN { LOOK_EVERY } else { MAX_PAUSE.min(pause * 2) };
        if reloads.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
            break;
        }
    }
    *lock(problem) = None;
}

fn start(Launch { folder, .. }: &Launch) -> Result<Child, String> {
    let program = find()?;
    let create = |name: &str| {
        let path = folder.join(name);
        File::create(&path).map_err(|why| format!("cannot write {}: {why}", path.display()))
    };
    // The node holds the lock, as its input, so one that outlives its orch keeps the next away.
    let lock = create("lock")?;
    lock.try_lock().map_err(|_| "an earlier nats-server has yet to end")?;
    let (mut command, parent) = (Command::new(&program), getpid());
    command.args(["--config", config::FILE]).current_dir(folder).env_clear();
    // In a group of its own, Ctrl-C does not end it before this server has handed over.
    command.stdin(lock).stdout(Stdio::null()).stderr(create(OUTPUT_FILE)?).process_group(0);
    let end_with_parent = move || {
        set_parent_process_death_signal(Some(Signal::TERM))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(end_with_parent) };
    let child =
        command.spawn().map_err(|why| format!("cannot run {}: {why}", program.display()))?;
    tracing::info!("started NATS; its log is {}", folder.join(config::LOG_FILE).display());
    Ok(child)
}

/// How it ended, or None if it was told to.
fn watch(
    mut child: Child,
    reloads: &Receiver<()>,
    problem: &Mutex<Option<String>>,
) -> Option<String> {
    let (pid, started) = (Pid::from_child(&child), Instant::now());
    loop {
        match reloads.recv_timeout(LOOK_EVERY) {
            Ok(()) => drop(kill_process(pid, Signal::HUP)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        match child.try_wait() {
            Ok(None) if started.elapsed() > SETTLES_IN => *lock(problem) = None,
            Ok(None) => {}
            Ok(Some(status)) => return Some(status.to_string()),
            Err(error) => return Some(error.to_string()),
        }
    }
    let (_, deadline) = (kill_process(pid, Signal::TERM), Instant::now() + STOP_PATIENCE);
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(LOOK_EVERY / 10);
    }
    drop((child.kill(), child.wait()));
    None
}

fn last_words(Launch { folder, .. }: &Launch) -> String {
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let (output, log) = (read(OUTPUT_FILE), read(config::LOG_FILE));
    let fatal = || Some(log.lines().last()?.split_once("[FTL] ")?.1);
    output.lines().next().or_else(fatal).map(|line| format!(": {line:.300}")).unwrap_or_default()
}
