//! The process that stays with one run from its start to its end, whatever becomes of the agent.
//!
//! It is a child subreaper, so every orphan of the task becomes its child, and the task's tree is
//! gone exactly when it has no children left.

mod stops;

use std::{
    fs::File,
    io::{self, Read, Write},
    mem::offset_of,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    time::Duration,
};

use orch_core::protocol::session::OutputStream;
use orch_reconciler::run::{Launch, RunEnd};
use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags, poll},
    io::{Errno, ioctl_fionread},
    pipe::{PipeFlags, pipe_with},
    process::{
        Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper,
        setsid, wait,
    },
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};

use super::{
    accounting,
    cgroup::Cgroup,
    exec_sessions::ExecSessions,
    folders::Folders,
    lease,
    limits::{self, Controller},
    memory_kills::MemoryWatch,
    output::{self, Lengths},
    procfs::{self, Identity},
    run_file::{self, Begun, Step, frame},
    shell::ShellStop,
    signals::signal_file,
    task::{Orders, Task},
    tripwire::Tripwire,
};
use crate::{host::fingerprint, prepare::scrubbed};

/// Not SIGTERM, which a supervisor may get along with every other orch process.
pub(super) const STOP: Signal = Signal::USR1;
pub(super) const REREAD_LEASE: Signal = Signal::USR2;

/// Carries a signal for the task's first process.
pub(super) fn pass_on_signal() -> i32 {
    libc::SIGRTMIN()
}

/// Carries the number of a socket on which the agent waits with a command.
pub(super) fn call_back_signal() -> i32 {
    libc::SIGRTMIN() + 1
}

const KILLED: i32 = 128 + libc::SIGKILL;
const COPY_BYTES: usize = 64 * 1024;
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// What a new process can do before it knows its run.
pub(super) fn get_ready() -> io::Result<Identity> {
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    let supervisor = Identity::own()?;
    // Only a hard limit forbids this. The mark matters only if the supervisor is killed.
    let _ = supervisor.mark_descendants();
    Ok(supervisor)
}

/// A failure quotes the program's name, and any variable that was filled into that may be a secret.
fn without_secrets(mut end: RunEnd, launch: &Launch) -> RunEnd {
    if let (RunEnd::StartFailed { message, .. }, Some(name)) = (&mut end, launch.command.first()) {
        let filled_in = launch.env.values().filter(|value| name.contains(value.trim()));
        *message = scrubbed(message, filled_in.map(String::as_bytes));
    }
    end
}

pub(super) fn run(ready: io::Result<Identity>, locked_run_file: File, mut agent: UnixStream) {
    let mut bytes = Vec::with_capacity(4096);
    let orders = agent.read_to_end(&mut bytes).ok().and_then(|_| frame::take(&mut &bytes[..]));
    drop(bytes);
    // Without them the agent died while it sent them, and the run has not begun.
    let Some(orders): Option<Orders> = orders else { return };
    let mut run_file = run_file::Writer::new(locked_run_file, orders.launch.id.run);
    let end = match ready.and_then(|own| begin(own, &orders, &mut run_file)) {
        Ok(begun) => {
            tell(&agent, &begun);
            let (end, lengths) = match Supervisor::start(&orders) {
                Ok((supervisor, started)) => {
                    let _ = run_file.append(&started);
                    let _ = run_file.unlock();
                    tell(&agent, &started);
                    supervisor.run_to_end(&mut run_file)
                }
                Err(end) => (end, Lengths::default()),
            };
            orders.cgroups.iter().for_each(Cgroup::destroy);
            let kept = Step::Ended(without_secrets(end.clone(), &orders.launch));
            // If this fails and the agent is away too, the result is reported as unknown.
            let _ = run_file.append(&kept).and_then(|()| run_file.append_lengths(lengths));
            Step::Ended(end)
        }
        Err(error) => Step::Ended(RunEnd::cannot_start(format!("cannot record the run: {error}"))),
    };
    drop(run_file);
    if !tell(&agent, &end) {
        orders.cgroups.iter().for_each(Cgroup::remove_parent_if_empty);
    }
}

/// False if the agent is gone. The next one reads the run file.
pub(super) fn tell(mut agent: &UnixStream, step: &Step) -> bool {
    frame::encode(step).and_then(|bytes| agent.write_all(&bytes)).is_ok()
}

fn begin(
    supervisor: Identity,
    orders: &Orders,
    run_file: &mut run_file::Writer,
) -> io::Result<Step> {
    rustix::thread::set_name(c"orch-supervisor")?;
    let mut cgroups = orders.cgroups.iter().cloned();
    let (cgroup, more_cgroups) = (cgroups.next(), cgroups.collect());
    let (boot, at) = (orders.boot.clone(), Some(fingerprint::date()));
    let branch = orders.launch.output_names.as_deref().map(output::tree::branch);
    let begun = Step::Begun(Begun { boot, supervisor, cgroup, more_cgroups, at, branch });
    run_file.append(&begun)?;
    Ok(begun)
}

fn started(pid: Pid, unenforced: Vec<String>, was_stopped: bool) -> Step {
    Step::Started { pid: pid.as_raw_pid() as u32, unenforced, was_stopped: Some(was_stopped) }
}

struct Supervisor<'a> {
    orders: &'a Orders,
    task: Task<'a>,
    exec_sessions: ExecSessions,
    /// The task's first process, until it has been reaped.
    main: Option<Pid>,
    streams: Vec<Stream>,
    buffer: Vec<u8>,
    signals: File,
    timer: OwnedFd,
    lease_path: PathBuf,
    /// This and `kill_at` are times since boot.
    lease_end: Option<Duration>,
    kill_at: Option<Duration>,
    /// The end of its time limit, until then.
    stop_at: Option<Duration>,
    /// The stop of a shell, and when it takes its next step.
    shell: Option<(ShellStop, Duration)>,
    /// The process group of a shell that a shutdown has signalled along with its programs.
    outliving: Option<Pid>,
    memory: Option<MemoryWatch>,
    /// Why it was stopped, if that outweighs the exit code.
    cut_short: Option<RunEnd>,
    /// Nothing else would hold a leased task's children to the lease if this process were killed.
    tripwire: Option<Tripwire>,
    /// Once this is known, whatever is left of the tree is killed.
    end: Option<RunEnd>,
}

struct Stream {
    pipe: OwnedFd,
    files: output::Writer,
    is_open: bool,
}

impl<'a> Supervisor<'a> {
    fn start(orders: &'a Orders) -> Result<(Self, Step), RunEnd> {
        let Orders { launch, boot, .. } = orders;
        let folders = Folders::new(orders.root.clone().into());
        let folder = folders.task(launch.id.attempt, launch.id.task);
        let unprepared = |error| RunEnd::cannot_start(format!("cannot prepare the task: {error}"));
        let mut unenforced = Vec::new();
        let task = Task::prepare(orders, &folder, &mut unenforced).map_err(unprepared)?;
        let (mut supervisor, output) =
            Supervisor::new(orders, task, &folders).map_err(unprepared)?;
        if launch.leased {
            let end = lease::end(&supervisor.lease_path, boot).filter(|end| *end > lease::now());
            supervisor.lease_end = Some(end.ok_or(RunEnd::LeaseEnded)?);
        }
        let pid = supervisor.task.start(&output, &mut unenforced)?;
        supervisor.main = Some(pid);
        if let Some(Err(error)) = supervisor.tripwire.as_ref().map(|wire| wire.aim_at(pid)) {
            supervisor.end = Some(RunEnd::cannot_start(format!("cannot guard the task: {error}")));
            supervisor.kill_at = Some(lease::now());
        }
        Ok((supervisor, started(pid, unenforced, false)))
    }

    /// Also returns the task's ends of the output pipes.
    fn new(
        orders: &'a Orders,
        task: Task<'a>,
        folders: &Folders,
    ) -> io::Result<(Self, [OwnedFd; 2])> {
        let Launch { id, output: limits, .. } = orders.launch;
        let (mut streams, before) = (Vec::new(), Lengths::before(id, folders));
        let mut open = |stream| -> io::Result<OwnedFd> {
            let (pipe, tasks_end) = pipe_with(PipeFlags::CLOEXEC)?;
            let files = output::Writer::new(folders.output(id.attempt, id.task, stream), limits);
            let links = output::Links::of(&orders.launch, folders, stream);
            let files = files.after(before.of(stream)).linked(links);
            streams.push(Stream { pipe, files, is_open: true });
            Ok(tasks_end)
        };
        let output = [open(OutputStream::Stdout)?, open(OutputStream::Stderr)?];
        let [child, stop, reread_lease] = [Signal::CHILD, STOP, REREAD_LEASE].map(Signal::as_raw);
        let supervisor = Supervisor {
            orders,
            task,
            exec_sessions: ExecSessions::default(),
            main: None,
            streams,
            buffer: Vec::new(),
            signals: signal_file(&[
                child,
                stop,
                reread_lease,
                libc::SIGTERM,
                pass_on_signal(),
                call_back_signal(),
            ])?,
            timer: timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?,
            lease_path: folders.lease(),
            lease_end: None,
            kill_at: None,
            stop_at: orders.launch.time_limit.map(|limit| lease::now() + limit.into()),
            shell: None,
            outliving: None,
            memory: limits::with(Controller::Memory, &orders.cgroups).map(MemoryWatch::new),
            cut_short: None,
            tripwire: orders.launch.leased.then(Tripwire::new).transpose()?,
            end: None,
        };
        Ok((supervisor, output))
    }

    fn run_to_end(mut self, run_file: &mut run_file::Writer) -> (RunEnd, Lengths) {
        self.set_timer();
        loop {
            let [signalled, timed_out] = self.wait_and_copy_output();
            if !signalled && !timed_out {
                continue;
            }
            let (signal, sender) = signalled.then(|| self.take_signal()).flatten().unzip();
            let is_shutdown =
                || procfs::is_host_halting() || sender.is_some_and(procfs::is_systemd);
            // Before reaping, since the task got the same signal and may have ended of it.
            if signal == Some(Signal::TERM) && is_shutdown() {
                self.yield_to_shutdown();
            }
            if !self.reap() {
                break;
            }
            if let Some(main) = self.main.filter(|_| signal == Some(STOP) && !self.is_stopping()) {
                // For an agent that has lost its own note of this.
                let _ = run_file.append(&started(main, Vec::new(), true));
                self.stop();
            }
            self.check_memory();
            if timed_out || signal == Some(REREAD_LEASE) {
                self.stop_at = super::deadline::of(self.orders)
                    .filter(|_| !self.is_stopping())
                    .or(self.stop_at);
            }
            if self.stop_at.take_if(|time| *time <= lease::now()).is_some() {
                self.cut_short_as(RunEnd::TimedOut);
                self.stop();
            }
            self.tend_shell();
            if timed_out || signal == Some(REREAD_LEASE) {
                self.check_lease();
            }
            if self.is_kill_due() {
                self.kill_tree();
                self.kill_at = Some(lease::now() + KILL_AGAIN_AFTER);
            }
            self.set_timer();
        }
        let measures = accounting::of_ended_run(&self.orders.cgroups, self.end.as_ref());
        let _ = run_file.append(&Step::Measured(measures));
        for stream in &mut self.streams {
            stream.drain(&mut self.buffer);
        }
        let [stdout, stderr] = [0, 1].map(|stream| self.streams[stream].files.length());
        (self.cut_short.or(self.end).unwrap_or(RunEnd::SupervisorDied), Lengths { stdout, stderr })
    }

    /// Returns whether a signal has come, and whether a timer has run out.
    fn wait_and_copy_output(&mut self) -> [bool; 2] {
        let mut fds = vec![
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::new(&self.timer, PollFlags::IN),
        ];
        fds.extend(self.memory.as_ref().and_then(MemoryWatch::alarm));
        let first_exec_session = fds.len();
        fds.extend(
            self.exec_sessions.sockets().map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)),
        );
        let first_stream = fds.len();
        let open = self.streams.iter().filter(|stream| stream.is_open);
        fds.extend(open.map(|stream| PollFd::new(&stream.pipe, PollFlags::IN)));
        // After a failure nothing is ready, and the caller comes back.
        let _ = poll(&mut fds, None);
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let open = self.streams.iter_mut().filter(|stream| stream.is_open);
        for (stream, _) in open.zip(&ready[first_stream..]).filter(|(_, ready)| **ready) {
            stream.copy(&mut self.buffer);
        }
        self.exec_sessions.serve(&ready[first_exec_session..first_stream], |request, streams| {
            match self.end {
                Some(_) => Err("the task has ended".into()),
                None => self.task.start_exec_session(request, &streams),
            }
        });
        let alarmed = self.memory.as_mut().filter(|_| ready[2..first_exec_session] == [true]);
        [ready[0], alarmed.map(MemoryWatch::alarm_rang).is_some() || ready[1]]
    }

    /// Acts on a signal that carries a value, and returns any other with its sender.
    fn take_signal(&mut self) -> Option<(Signal, i32)> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        self.signals.read_exact(&mut info).ok()?;
        let field = |offset: usize| info[offset..].first_chunk().copied().map(i32::from_ne_bytes);
        let (signal, value) = (field(0)?, field(offset_of!(libc::signalfd_siginfo, ssi_int))?);
        if signal == pass_on_signal() {
            kill_process(self.main?, Signal::from_named_raw(value)?).ok()?;
        } else if signal == call_back_signal() {
            self.exec_sessions.call_back(value).ok()?;
        }
        Signal::from_named_raw(signal).zip(field(offset_of!(libc::signalfd_siginfo, ssi_pid)))
    }

    /// Returns whether any process is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let by_signal = || 128 + status.terminating_signal().unwrap_or(0);
                    let code = status.exit_status().unwrap_or_else(by_signal);
                    if self.main.take_if(|main| *main == pid).is_some() {
                        let end = self.explained(code);
                        self.end.get_or_insert(end);
                    }
                    if self.exec_sessions.exited(pid, code) && code == KILLED {
                        self.memory.iter_mut().for_each(MemoryWatch::exec_session_was_killed);
                    }
                }
                other => return !matches!(other, Err(Errno::CHILD)),
            }
        }
    }

    /// There is no grace after the lease: another copy of the task may be starting by then.
    fn check_lease(&mut self) {
        let Some(known) = self.lease_end else { return };
        let end = lease::end(&self.lease_path, &self.orders.boot).unwrap_or(known);
        self.lease_end = (end > lease::now()).then_some(end);
        if self.lease_end.is_none() {
            self.end.get_or_insert(RunEnd::LeaseEnded);
            self.outliving = None;
        }
    }

    /// One round. Each death hands the supervisor that process's children, for the next.
    fn kill_tree(&self) {
        // These numbers cannot be reused before this process reaps them.
        if let Some(main) = self.main {
            let _ = kill_process_group(main, Signal::KILL);
        }
        // Only now, or the task could exit by itself over a fork that this forbids.
        self.orders.cgroups.first().into_iter().for_each(Cgroup::kill);
        for child in procfs::children(getpid()) {
            let _ = kill_process(child, Signal::KILL);
        }
    }

    /// Setting the timer also clears its last expiry.
    fn set_timer(&self) {
        let never = Timespec::default();
        let look_at = self.memory.as_ref().map(|memory| memory.look_at);
        let step_at = self.shell.as_ref().map(|(_, step_at)| *step_at);
        let next = [self.kill_at, self.lease_end, self.stop_at, look_at, step_at]
            .into_iter()
            .flatten()
            .min();
        let it_value = next.and_then(|time| time.try_into().ok()).unwrap_or(never);
        let setting = Itimerspec { it_interval: never, it_value };
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting);
    }
}

impl Stream {
    /// Blocks unless the pipe is ready.
    fn copy(&mut self, buffer: &mut Vec<u8>) -> usize {
        buffer.clear();
        buffer.reserve(COPY_BYTES);
        self.is_open = rustix::io::read(&self.pipe, spare_capacity(buffer)) != Ok(0);
        self.files.write(buffer);
        buffer.len()
    }

    /// Takes only what is there now: the task may have passed its pipe to a process that lives on.
    fn drain(&mut self, buffer: &mut Vec<u8>) {
        let mut left = ioctl_fionread(&self.pipe).unwrap_or(0) as usize;
        while left > 0 && self.is_open {
            left = left.saturating_sub(self.copy(buffer));
        }
        self.files.finish();
    }
}
