//! Gets orch's signals past `sh -c` to the programs that it runs.
//!
//! A shell passes on no signal. It dies of one and leaves its programs behind, or, as a container's
//! first process, ignores it and goes on. Traps put into the script would change what it means, so
//! all of this is done from outside, by what `/proc` shows.

use std::{
    collections::HashMap,
    fs, io,
    time::{Duration, Instant},
};

use orch_core::spec::{self, shell_script};
use rustix::process::{Pid, Signal};

use super::{
    procfs::{self, Identity, Stat},
    signals::os_signal,
};

/// For a `cat` to pass on the last of what its program wrote, before it gets the signal too.
const DRAIN_FOR: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// Deeper shells count as programs.
const MAX_NESTING: u32 = 32;

/// A signal that is to be sent.
pub(crate) type Delivery = (Identity, Signal);

/// A signal that is to leave the task running.
#[derive(Clone, Copy, Debug)]
pub struct Reload {
    pub signal: spec::Signal,
    /// It must end no program behind a shell, which would go on and report a success.
    pub is_batch: bool,
}

/// A process that has not exited, as it stands to one signal.
struct Process {
    id: Identity,
    pid: Pid,
    stat: Stat,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Also a script that traps the signal and waits, and so passes it on as it sees fit.
    Program,
    Shell,
    /// Its script traps the signal, and the trap runs once the present command has ended.
    TrappingShell,
}

impl Process {
    fn of(id: Identity, signal: spec::Signal) -> Option<Self> {
        let (pid, stat) = (id.pid()?, id.stat().filter(|stat| !stat.has_exited)?);
        let words = procfs::command_line(pid);
        let role = match shell_script(&words).map(|position| &words[position]) {
            None => Role::Program,
            Some(script) if !traps(script, &stat, signal) => Role::Shell,
            Some(script) if has_command(script, "wait") => Role::Program,
            Some(_) => Role::TrappingShell,
        };
        Some(Process { id, pid, stat, role })
    }

    /// Oldest first.
    fn children(&self) -> Vec<Identity> {
        procfs::children(self.pid).into_iter().filter_map(Identity::of).collect()
    }

    /// The programs that it stands for, and the shells among them that have a trap.
    fn receivers(self, signal: spec::Signal, nesting: u32) -> Vec<Process> {
        if self.role == Role::Program || nesting == MAX_NESTING {
            return vec![self];
        }
        let children = self.children().into_iter().filter_map(|id| Process::of(id, signal));
        let mut all: Vec<_> = children.flat_map(|it| it.receivers(signal, nesting + 1)).collect();
        all.extend((self.role == Role::TrappingShell).then_some(self));
        all
    }

    /// It has a handler for the signal, or takes it by `signalfd` or `sigwait`.
    fn handles(&self, signal: Signal) -> bool {
        let waits_in = || fs::read_to_string(format!("/proc/{}/wchan", self.pid));
        self.stat.caught.has(signal)
            || self.stat.blocked.has(signal)
            || waits_in().is_ok_and(|function| function.contains("sigtimedwait"))
    }

    /// `None` without the right to look.
    fn reads_a_pipe(&self) -> Option<bool> {
        let input = fs::read_link(format!("/proc/{}/fd/0", self.pid)).ok()?;
        Some(input.as_os_str().as_encoded_bytes().starts_with(b"pipe:"))
    }
}

/// Shells catch or ignore a few signals by themselves, and bash nearly all once there is a trap for
/// `EXIT`. For those, the script has to name the signal.
fn traps(script: &str, stat: &Stat, signal: spec::Signal) -> bool {
    let (name, signal) = (signal.as_str(), os_signal(signal));
    let catches_all = stat.caught.has(Signal::XCPU);
    let is_in_doubt = catches_all || [Signal::INT, Signal::QUIT, Signal::WINCH].contains(&signal);
    let is_named = has_word(script, name)
        || has_word(script, name.trim_start_matches("SIG"))
        || (!catches_all && has_word(script, &signal.as_raw().to_string()));
    (stat.caught.has(signal) || stat.ignored.has(signal))
        && (!is_in_doubt || (has_word(script, "trap") && is_named))
}

fn has_word(script: &str, word: &str) -> bool {
    let mut words = script.split(|c: char| c.is_whitespace() || ";&|(){}'\"".contains(c));
    words.any(|it| it.eq_ignore_ascii_case(word))
}

fn has_command(script: &str, command: &str) -> bool {
    const LEADING: [&str; 8] = ["if", "then", "elif", "else", "while", "until", "do", "!"];
    script.split(|c| "\n;&|(){}".contains(c)).any(|simple| {
        let first = simple.split_whitespace().find(|word| !LEADING.contains(word));
        first.is_some_and(|word| word.trim_end_matches(['\'', '"']) == command)
    })
}

/// Whether one process's input is a pipe that takes another's output.
fn reads_from(reader: Identity, writer: Identity) -> bool {
    let link = |id: Identity, fd| fs::read_link(format!("/proc/{}/fd/{fd}", id.pid()?)).ok();
    link(reader, 0).is_some_and(|input| {
        input.as_os_str().as_encoded_bytes().starts_with(b"pipe:")
            && [1, 2].into_iter().any(|fd| link(writer, fd).as_ref() == Some(&input))
    })
}

/// The stop of a program that has taken its shell's place after `exec > >(tee log)`. `None` unless
/// it has such a reader, which ends by itself.
pub(crate) fn stop_sparing_readers(
    first: Identity,
    top: Pid,
    signal: spec::Signal,
) -> Option<Vec<Delivery>> {
    let group = first.stat()?.group;
    let all = procfs::trees(procfs::children(top)).filter(|(_, stat)| stat.group == group);
    let (readers, others): (Vec<_>, Vec<_>) = all.partition(|(id, _)| reads_from(*id, first));
    let deliveries = others.into_iter().map(|(id, _)| (id, os_signal(signal)));
    (!readers.is_empty()).then(|| deliveries.collect())
}

fn shell(first: Identity, signal: spec::Signal) -> Option<Process> {
    Process::of(first, signal).filter(|it| it.role != Role::Program && signal != spec::Signal::Kill)
}

/// Who gets it. `None` unless `first` is a shell.
///
/// Those that handle it do. Only if none does, it goes to the programs that head a pipeline or
/// stand alone.
pub(crate) fn reload(first: Identity, asked: Reload) -> Option<io::Result<Vec<Delivery>>> {
    let all = shell(first, asked.signal)?.receivers(asked.signal, 0);
    let signal = os_signal(asked.signal);
    let (mut chosen, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.handles(signal));
    if chosen.is_empty() && asked.is_batch {
        let why = format!("no program behind its shell handles {}", asked.signal);
        return Some(Err(io::Error::other(why)));
    } else if chosen.is_empty() {
        chosen.extend(others.into_iter().filter(|it| it.reads_a_pipe() != Some(true)));
    }
    Some(Ok(chosen.into_iter().map(|process| (process.id, signal)).collect()))
}

/// The stop of a task whose first process is a shell.
///
/// Each shell is held with SIGSTOP, so that it neither ends nor starts its next command. Its
/// programs then get the signal, and it is ended once they have exited.
pub(crate) struct ShellStop {
    signal: spec::Signal,
    first: Identity,
    group: i32,
    shells: Vec<Shell>,
    /// What the programs have started, if it got the signal and does not ignore it.
    awaited: Vec<Identity>,
    /// Of the shells that were ended here: that of the last command of each.
    codes: HashMap<Identity, i32>,
    due: Vec<Delivery>,
    pause: Duration,
}

struct Shell {
    id: Identity,
    is_held: bool,
    /// Those that it ran when the stop reached it. `None` until it stands still.
    commands: Option<Vec<Command>>,
}

struct Command {
    id: Identity,
    is_signalled: bool,
    /// Its descendants in the task's process group, which write to its output and may outlive it.
    started: Vec<Identity>,
    /// When it was last seen to read from a program that is still finishing.
    fed_at: Option<Instant>,
}

impl ShellStop {
    /// `None` unless `first` is a shell. The task's orphans descend from `top`.
    pub(crate) fn begin(first: Identity, top: Pid, signal: spec::Signal) -> Option<Self> {
        let shell = shell(first, signal)?;
        let mut stop = ShellStop {
            signal,
            first,
            group: shell.stat.group,
            shells: Vec::new(),
            awaited: Vec::new(),
            codes: HashMap::new(),
            due: Vec::new(),
            pause: FIRST_PAUSE,
        };
        if top != shell.pid {
            let mut orphans = procfs::children(top);
            orphans.retain(|pid| *pid != shell.pid);
            stop.signal_group_from(orphans, None);
        }
        stop.reach(shell);
        Some(stop)
    }

    /// What to send now, in this order, and when to call again.
    pub(crate) fn step(&mut self) -> (Vec<Delivery>, Duration) {
        for shell in std::mem::take(&mut self.shells) {
            let kept = self.tend(shell);
            self.shells.extend(kept);
        }
        self.pause = if self.due.is_empty() { MAX_PAUSE.min(self.pause * 2) } else { FIRST_PAUSE };
        (std::mem::take(&mut self.due), self.pause)
    }

    /// What stands for the exit code of a shell that was ended here.
    pub(crate) fn exit_code(&self) -> Option<i32> {
        self.codes.get(&self.first).copied()
    }

    fn reach(&mut self, process: Process) {
        let (id, signal) = (process.id, os_signal(self.signal));
        match process.role {
            Role::Shell => {
                self.due.push((id, Signal::STOP));
                self.shells.push(Shell { id, is_held: true, commands: None });
            }
            Role::TrappingShell => {
                self.due.push((id, signal));
                let commands = Some(Command::all_of(&process));
                self.shells.push(Shell { id, is_held: false, commands });
            }
            Role::Program => {
                // A shell starts a background job with both of these ignored.
                let keys = [Signal::INT, Signal::QUIT];
                let is_deaf =
                    keys.contains(&signal) && keys.iter().all(|it| process.stat.ignored.has(*it));
                self.due.push((id, if is_deaf { Signal::TERM } else { signal }));
                self.due.extend(process.stat.is_stopped.then_some((id, Signal::CONT)));
                let started = self.signal_group_from(procfs::children(process.pid), Some(id));
                self.awaited.extend(started);
            }
        }
    }

    /// Signals these and their descendants, as far as they are in the task's process group. Gives
    /// those that do not ignore it. One that reads the program's output ends with that.
    fn signal_group_from(&mut self, tops: Vec<Pid>, program: Option<Identity>) -> Vec<Identity> {
        let (signal, mut listening) = (os_signal(self.signal), Vec::new());
        for (id, stat) in procfs::trees(tops).filter(|(_, stat)| stat.group == self.group) {
            let is_spared = program.is_some_and(|program| reads_from(id, program));
            self.due.extend((!is_spared).then_some((id, signal)));
            listening.extend((!stat.ignored.has(signal)).then_some(id));
        }
        listening
    }

    /// Gives the shell back, unless it needs nothing more.
    fn tend(&mut self, mut shell: Shell) -> Option<Shell> {
        let process = Process::of(shell.id, self.signal)?;
        if shell.commands.is_none() {
            // Until then it could reap a program, and with it the exit code.
            if !process.stat.is_stopped {
                self.due.push((shell.id, Signal::STOP));
                return Some(shell);
            }
            // It has executed a program, or set a trap, just before it was held.
            if process.role != Role::Shell {
                self.reach(process);
                self.due.push((shell.id, Signal::CONT));
                return None;
            }
        }
        let commands = shell.commands.get_or_insert_with(|| Command::all_of(&process));
        if self.signal_commands(commands) {
            return Some(shell);
        }
        self.awaited.retain(|id| id.stat().is_some_and(|stat| !stat.has_exited));
        if shell.id == self.first && !self.awaited.is_empty() {
            return Some(shell);
        }
        if shell.is_held {
            self.end(&process, commands.last().map(|last| last.id));
        }
        None
    }

    /// A command that would only die of the signal is spared while it reads from one that outlives
    /// it, whose last words would otherwise meet a closed pipe. Says whether any still runs.
    fn signal_commands(&mut self, commands: &mut [Command]) -> bool {
        let (asked, signal) = (self.signal, os_signal(self.signal));
        let outlives_it = |id| {
            let receivers = Process::of(id, asked).map(|it| it.receivers(asked, 0));
            receivers.iter().flatten().any(|it| it.handles(signal) || it.stat.ignored.has(signal))
        };
        let (mut any_runs, mut is_fed) = (false, false);
        // After `exec > >(tee log)`, the reader is older than what it reads from.
        let writers: Vec<_> =
            commands.iter().map(|it| it.id).filter(|id| outlives_it(*id)).collect();
        for command in commands {
            let process = Process::of(command.id, asked);
            if let Some(process) = process.as_ref().filter(|_| !command.is_signalled) {
                let tree = procfs::trees(procfs::children(process.pid));
                let in_group = tree.filter(|(_, stat)| stat.group == self.group);
                command.started = in_group.map(|(id, _)| id).collect();
            }
            let outlives = command.started.iter().chain([&command.id]).copied().any(outlives_it);
            is_fed |= outlives;
            let Some(process) = process else { continue };
            any_runs = true;
            let reads_one = is_fed && process.reads_a_pipe() != Some(false);
            if !outlives && (reads_one || writers.iter().any(|it| reads_from(command.id, *it))) {
                command.fed_at = Some(Instant::now());
            }
            if !command.is_signalled && command.fed_at.is_none_or(|at| at.elapsed() > DRAIN_FOR) {
                command.is_signalled = true;
                self.reach(process);
            }
        }
        any_runs
    }

    fn end(&mut self, shell: &Process, last_command: Option<Identity>) {
        let signal = os_signal(self.signal);
        let code = last_command.and_then(|id| self.codes.get(&id).copied().or(id.exit_code()));
        self.codes.insert(shell.id, code.unwrap_or(128 + signal.as_raw()));
        // bash then runs its trap for `EXIT`. After the other two it would go on.
        if shell.stat.caught.has(signal) && ![Signal::INT, Signal::WINCH].contains(&signal) {
            self.due.extend([(shell.id, signal), (shell.id, Signal::CONT)]);
        } else {
            self.due.push((shell.id, Signal::KILL));
        }
    }
}

impl Command {
    fn all_of(shell: &Process) -> Vec<Command> {
        let command = |id| Command { id, is_signalled: false, started: Vec::new(), fed_at: None };
        shell.children().into_iter().map(command).collect()
    }
}
