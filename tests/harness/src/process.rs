use std::{
    fmt, fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::wait_for;

/// A child whose output goes to files, so that it never blocks. It is killed when dropped.
pub struct Process {
    child: Child,
    command_line: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// What a command has printed, and how it ended.
pub struct Output {
    command_line: String,
    /// 128 + N after signal N.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// The two files may be one.
    pub(super) fn start(mut command: Command, stdout: PathBuf, stderr: PathBuf) -> Self {
        let open = |path| fs::File::options().create(true).append(true).open(path).unwrap();
        let child = command.stdout(open(&stdout)).stderr(open(&stderr)).spawn().unwrap();
        let command_line = format!("orch {:?}", command.get_args().collect::<Vec<_>>());
        Process { child, command_line, stdout, stderr }
    }

    /// So far.
    pub fn stdout(&self) -> String {
        read_text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    pub fn signal(&mut self, signal: Signal) {
        // Until it is reaped, its PID cannot pass to another process.
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// None while it runs.
    pub fn output(&mut self) -> Option<Output> {
        let status = self.child.try_wait().unwrap()?;
        Some(Output {
            command_line: self.command_line.clone(),
            code: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap(),
            stdout: self.stdout(),
            stderr: read_text(&self.stderr),
        })
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        wait_for(&format!("{} to exit", self.command_line), || {
            self.output().ok_or_else(|| tail(&self.stderr))
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error of {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Output { command_line, code, stdout, stderr } = self;
        writeln!(f, "{command_line}, exit code {code}")?;
        write!(f, "stdout: {stdout:.4000}\nstderr: {stderr:.4000}")
    }
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The last lines of a file.
pub(super) fn tail(path: &Path) -> String {
    const LINES: usize = 40;
    let text = read_text(path);
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A field of `/proc/PID/stat`, counted from the one after the program's name.
fn stat_field(pid: u32, position: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').nth(position)?.to_owned())
}

/// A zombie does not count: in a container, nothing may ever reap it.
pub fn is_running(pid: u32) -> bool {
    stat_field(pid, 0).is_some_and(|state| state != "Z" && state != "X")
}

pub fn parent_of(pid: u32) -> Option<u32> {
    stat_field(pid, 1)?.parse().ok()
}

/// Sends SIGKILL to a process that may have ended already.
pub fn kill(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid.cast_signed()) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
