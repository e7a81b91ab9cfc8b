//! Starts a task's process, inside its cgroup from the first instruction.

use std::{
    ffi::{CStr, CString, c_char},
    fs::File,
    io::{self, Read},
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    ptr,
};

use orch_reconciler::run::{Launch, RunEnd};
use rustix::{
    fs::{Mode, OFlags, open, openat},
    io::Errno,
    pipe::{PipeFlags, pipe_with},
    process::{
        Pid, Resource, Rlimit, Signal, WaitOptions, chdir, getrlimit, ioctl_tiocsctty,
        set_parent_process_death_signal, setrlimit, setsid, waitpid,
    },
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout},
    thread::{CpuSet, sched_setaffinity},
};

use super::{
    cgroup::Entrance,
    confinement::Confinement,
    redirect::Redirect,
    syscalls::{close_all_but, fork, fork_into, last_errno, vfork},
};

/// For a task whose environment has no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const NOT_FOUND: &str = "the file, or the interpreter that it names, was not found";
const MAX_PROGRAM_CHARS_IN_MESSAGE: usize = 200;

pub(super) struct Program<'a> {
    name: &'a str,
    /// Where it may be, in the order of `PATH`.
    candidates: Vec<CString>,
    arguments: CStrings,
    env: CStrings,
    workdir: Option<&'a str>,
    /// For standard output and standard error.
    redirects: [Option<Redirect>; 2],
    redirect_paths: &'a orch_core::spec::Redirects,
    open_files: Option<u64>,
    oom_score_adj: Option<String>,
    cores: Option<CpuSet>,
    /// Nothing would hold a leased task to its lease without the supervisor.
    dies_with_supervisor: bool,
    confinement: &'a Confinement,
}

pub(super) struct Stdio<'a> {
    /// Input, output and errors. `None` leaves `/dev/null`.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    pub is_terminal: bool,
}

pub(super) enum SpawnError {
    Cgroup(io::Error),
    Failed(RunEnd),
}

#[derive(Clone, Copy)]
enum Stage {
    JoinCgroup,
    Prepare,
    EnterWorkdir,
    OpenStdout,
    OpenStderr,
    Execute,
}

impl<'a> Program<'a> {
    pub(super) fn new(
        launch: &'a Launch,
        open_files: Option<u64>,
        confinement: &'a Confinement,
    ) -> Result<Self, RunEnd> {
        let name = launch.command.first().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| RunEnd::cannot_start("the command is empty"))?;
        let candidates = if name.contains('/') {
            vec![name.clone()]
        } else {
            let path = launch.env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
            let folders = path.split(':').map(|entry| if entry.is_empty() { "." } else { entry });
            folders.map(|folder| format!("{folder}/{name}")).collect()
        };
        let of_user = confinement.variables().filter(|(name, _)| !launch.env.contains_key(*name));
        let env = launch.env.iter().map(|(name, value)| (name.as_str(), value)).chain(of_user);
        let env = env.map(|(name, value)| format!("{name}={value}"));
        Ok(Program {
            name,
            candidates: to_c_strings(candidates)?,
            arguments: CStrings::new(to_c_strings(launch.command.iter().cloned())?),
            env: CStrings::new(to_c_strings(env)?),
            workdir: launch.workdir.as_deref(),
            redirects: Redirect::both(launch)?,
            redirect_paths: &launch.redirects,
            open_files,
            oom_score_adj: (launch.oom_score_adj > 0).then(|| launch.oom_score_adj.to_string()),
            cores: (!launch.cores.is_empty()).then(|| {
                let mut cores = CpuSet::new();
                launch.cores.iter().for_each(|core| cores.set(*core as usize));
                cores
            }),
            dies_with_supervisor: launch.leased,
            confinement,
        })
    }

    /// Returns once the program runs. The caller must have one thread.
    pub(super) fn spawn(&self, stdio: &Stdio<'_>, cgroups: &[Entrance]) -> Result<Pid, SpawnError> {
        let cannot_prepare = |errno| self.explain(Stage::Prepare as i32, errno);
        let (failures, report) = pipe_with(PipeFlags::CLOEXEC).map_err(cannot_prepare)?;
        let child = |to_join: &[Entrance]| {
            let (stage, errno) = self.become_task(stdio, to_join, report.as_raw_fd());
            let _ = rustix::io::write(&report, &[stage as u8, errno.raw_os_error() as u8]);
            126
        };
        let pid = self.new_process(cgroups, &child).map_err(cannot_prepare)?;
        drop(report);
        let mut failure = [0; 2];
        if File::from(failures).read_exact(&mut failure).is_err() {
            return Ok(pid);
        }
        let _ = waitpid(Some(pid), WaitOptions::empty());
        Err(self.explain(failure[0].into(), Errno::from_raw_os_error(failure[1].into())))
    }

    /// Takes the quickest way that works. `child` gets the cgroups that it is not yet in.
    fn new_process(
        &self,
        cgroups: &[Entrance],
        child: &dyn Fn(&[Entrance]) -> i32,
    ) -> Result<Pid, Errno> {
        let (born_in, others) = match cgroups {
            [Entrance::Folder(folder), others @ ..] => (Some(folder), others),
            _ => (None, cgroups),
        };
        // A process with fewer rights must never share the supervisor's memory.
        if self.confinement.changes_nothing()
            && let Ok(pid) = vfork(born_in, &|| child(others))
        {
            return Ok(pid);
        }
        let (forked, to_join) = match born_in.map(fork_into) {
            Some(Ok(forked)) => (forked, others),
            _ => (fork()?, cgroups),
        };
        // SAFETY: ends the child without running the parent's destructors.
        Ok(forked.unwrap_or_else(|| unsafe { libc::_exit(child(to_join)) }))
    }

    /// Returns only on failure.
    fn become_task(
        &self,
        stdio: &Stdio<'_>,
        to_join: &[Entrance],
        report: RawFd,
    ) -> (Stage, Errno) {
        if let Err(errno) = to_join.iter().try_for_each(join) {
            return (Stage::JoinCgroup, errno);
        }
        if let Err(errno) = self.prepare(stdio) {
            return (Stage::Prepare, errno);
        }
        // A path through /proc/self/fd would lead to what the supervisor has open.
        if !self.confinement.changes_nothing() {
            close_all_but(report, self.confinement.folder_descriptor());
        }
        if let Some(Err(errno)) = self.workdir.map(chdir) {
            return (Stage::EnterWorkdir, errno);
        }
        let [stdout, stderr] = &self.redirects;
        if let Some(Err(errno)) = stdout.as_ref().map(|it| it.open().and_then(dup2_stdout)) {
            return (Stage::OpenStdout, errno);
        }
        if let Some(Err(errno)) = stderr.as_ref().map(|it| it.open().and_then(dup2_stderr)) {
            return (Stage::OpenStderr, errno);
        }
        let mut most_telling = Errno::NOENT;
        for candidate in &self.candidates {
            match self.execute(candidate) {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => most_telling = Errno::ACCESS,
                errno => return (Stage::Execute, errno),
            }
        }
        (Stage::Execute, most_telling)
    }

    fn prepare(&self, stdio: &Stdio<'_>) -> Result<(), Errno> {
        let [stdin, stdout, stderr] = stdio.streams;
        setsid()?;
        stdin.filter(|_| stdio.is_terminal).map_or(Ok(()), ioctl_tiocsctty)?;
        self.cores.as_ref().map_or(Ok(()), |cores| sched_setaffinity(None, cores))?;
        // While it is root, so that the task cannot lower it again.
        if let Some(score) = &self.oom_score_adj {
            let file = open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty());
            let _ = file.and_then(|file| rustix::io::write(file, score.as_bytes()));
        }
        // A change of user clears the death signal, so it comes first.
        self.confinement.enter(&stdio.streams)?;
        if self.dies_with_supervisor {
            set_parent_process_death_signal(Some(Signal::KILL))?;
        }
        stdin.map_or(Ok(()), dup2_stdin)?;
        stdout.map_or(Ok(()), dup2_stdout)?;
        stderr.map_or(Ok(()), dup2_stderr)?;
        let open_files = Rlimit { current: self.open_files, ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, open_files)?;
        let mut none = MaybeUninit::uninit();
        // SAFETY: the first call initialises the set that the second reads.
        unsafe {
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
        }
        Ok(())
    }

    fn execute(&self, path: &CStr) -> Errno {
        // SAFETY: both lists end in a null pointer, and `self` keeps their strings alive.
        unsafe {
            libc::execve(
                path.as_ptr(),
                self.arguments.pointers.as_ptr(),
                self.env.pointers.as_ptr(),
            )
        };
        last_errno()
    }

    fn explain(&self, stage: i32, errno: Errno) -> SpawnError {
        if stage == Stage::JoinCgroup as i32 {
            return SpawnError::Cgroup(errno.into());
        }
        let name: String = self.name.chars().take(MAX_PROGRAM_CHARS_IN_MESSAGE).collect();
        let (code, cause) = match errno {
            _ if stage == Stage::Prepare as i32 => (126, format!("cannot make a process: {errno}")),
            _ if stage == Stage::EnterWorkdir as i32 => {
                let workdir = self.workdir.unwrap_or_default();
                (126, format!("cannot enter the workdir {workdir:.200}: {errno}"))
            }
            _ if stage != Stage::Execute as i32 => {
                let (paths, is_stdout) = (self.redirect_paths, stage == Stage::OpenStdout as i32);
                let path = if is_stdout { &paths.stdout } else { &paths.stderr };
                let path = path.as_deref().unwrap_or_default();
                match errno {
                    Errno::NXIO => (126, format!("cannot write to {path:.200}: it is not a file")),
                    _ => (126, format!("cannot write to {path:.200}: {errno}")),
                }
            }
            Errno::NOENT if self.name.starts_with('/') => (127, NOT_FOUND.to_owned()),
            Errno::NOENT if self.name.contains('/') => {
                (127, format!("{NOT_FOUND}; a task starts in its own folder, so give a full path"))
            }
            Errno::NOENT => (127, "not found in the task's PATH".to_owned()),
            Errno::NOEXEC => (126, "not a program for this host, nor a script with #!".to_owned()),
            _ => (126, errno.to_string()),
        };
        let message = format!("cannot start {name:?}: {cause}");
        SpawnError::Failed(RunEnd::StartFailed { code, message })
    }
}

/// A list in the form that `execve` takes.
struct CStrings {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl CStrings {
    fn new(strings: Vec<CString>) -> Self {
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        CStrings { pointers, _strings: strings }
    }
}

pub(super) fn to_c_strings(
    strings: impl IntoIterator<Item = String>,
) -> Result<Vec<CString>, RunEnd> {
    let converted: Result<_, _> = strings.into_iter().map(CString::new).collect();
    converted.map_err(|_| RunEnd::cannot_start("the command or its environment holds a NUL byte"))
}

fn join(cgroup: &Entrance) -> Result<(), Errno> {
    match cgroup {
        Entrance::Tasks(tasks) => rustix::io::write(tasks, b"0"),
        // The slow way, where `clone3` is too old or filtered out.
        Entrance::Folder(folder) => {
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            rustix::io::write(openat(folder, c"cgroup.procs", flags, Mode::empty())?, b"0")
        }
    }
    .map(drop)
}
