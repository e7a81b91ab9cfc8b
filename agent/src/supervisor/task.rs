//! How a supervisor starts its task, and the commands that run beside it.

use std::{
    borrow::Cow,
    ffi::OsString,
    fs, io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use orch_reconciler::{
    gpus::CUDA_VARIABLE,
    run::{Launch, RunEnd},
};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::{
    cgroup::{self, Cgroup},
    confinement::Confinement,
    device_filter,
    exec_sessions::Request,
    limits,
    procfs::BootId,
    spawn::{Program, SpawnError, Stdio},
};

/// What the agent sends a new supervisor.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub launch: Launch,
    pub root: OsString,
    pub boot: BootId,
    pub cgroups: Vec<Cgroup>,
    pub open_files: Option<u64>,
}

pub(super) struct Task<'a> {
    /// With the paths that work for it.
    launch: Cow<'a, Launch>,
    confinement: Confinement,
    cgroups: &'a [Cgroup],
    open_files: Option<u64>,
}

impl<'a> Task<'a> {
    pub(super) fn prepare(
        orders: &'a Orders,
        folder: &Path,
        unenforced: &mut Vec<String>,
    ) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let mut launch = Cow::Borrowed(&orders.launch);
        let confinement = Confinement::prepare(&mut launch, folder, unenforced)?;
        Ok(Task { launch, confinement, cgroups: &orders.cgroups, open_files: orders.open_files })
    }

    /// A task that cannot get into its cgroups runs without them.
    pub(super) fn start(
        &mut self,
        [stdout, stderr]: &[OwnedFd; 2],
        unenforced: &mut Vec<String>,
    ) -> Result<Pid, RunEnd> {
        let streams = [None, Some(stdout.as_fd()), Some(stderr.as_fd())];
        let stdio = Stdio { streams, is_terminal: false };
        loop {
            let entrances: io::Result<Vec<_>> = self.cgroups.iter().map(Cgroup::create).collect();
            let spawned = entrances.map_err(SpawnError::Cgroup).and_then(|entrances| {
                let launch = self.restrained(unenforced);
                let program = Program::new(&launch, self.open_files, &self.confinement);
                let pid = program.map_err(SpawnError::Failed)?.spawn(&stdio, &entrances)?;
                Ok((pid, launch))
            });
            match spawned {
                Ok((pid, launch)) => {
                    self.launch = launch;
                    return Ok(pid);
                }
                Err(SpawnError::Failed(end)) => return Err(end),
                Err(SpawnError::Cgroup(error)) => {
                    self.cgroups = &[];
                    unenforced.push(cgroup::lack(&error.to_string()));
                }
            }
        }
    }

    /// Sets up its cgroups, and gives the launch that suits the result.
    fn restrained(&self, unenforced: &mut Vec<String>) -> Cow<'a, Launch> {
        let (mut launch, gpus) = (self.launch.clone(), &self.launch.gpus);
        unenforced.extend(limits::apply(&launch.limits, self.cgroups));
        if let Some(Err(error)) = limits::weigh(&launch, self.cgroups) {
            unenforced.push(format!("tasks get no CPU weights: {error}"));
        }
        if gpus.denied.is_empty() {
            return launch;
        }
        match device_filter::deny(&gpus.denied, self.cgroups) {
            Err(error) if !self.confinement.has_own_devices() => {
                unenforced.push(format!("only variables keep tasks from others' GPUs: {error}"));
            }
            _ => drop(launch.to_mut().env.insert(CUDA_VARIABLE.into(), gpus.renumbered())),
        }
        launch
    }

    pub(super) fn start_exec_session(
        &self,
        request: Request,
        streams: &[OwnedFd; 3],
    ) -> Result<Pid, String> {
        let failed = |error: io::Error| format!("cannot join the task: {error}");
        // If memory runs out, the kernel is to kill the command and not the task.
        let mut launch =
            Launch { command: request.command, oom_score_adj: 1000, ..Launch::clone(&self.launch) };
        launch.redirects = Default::default();
        let borrowed = request.like.map(Confinement::like).transpose().map_err(failed)?;
        if let Some(pid) = request.like {
            let env = fs::read(format!("/proc/{pid}/environ")).map_err(failed)?;
            let env = String::from_utf8_lossy(&env);
            let pairs = env.split('\0').filter_map(|pair| pair.split_once('='));
            launch.env = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        }
        if request.has_terminal {
            launch.env.entry("TERM".into()).or_insert_with(|| "xterm".into());
        }
        let entrances: io::Result<Vec<_>> = self.cgroups.iter().map(Cgroup::entrance).collect();
        let entrances = entrances.map_err(failed)?;
        let streams = streams.each_ref().map(|stream| Some(stream.as_fd()));
        let stdio = Stdio { streams, is_terminal: request.has_terminal };
        let confinement = borrowed.as_ref().unwrap_or(&self.confinement);
        let program =
            Program::new(&launch, self.open_files, confinement).map_err(SpawnError::Failed);
        let started = program.and_then(|program| program.spawn(&stdio, &entrances));
        started.map_err(|error| match error {
            SpawnError::Cgroup(error) => failed(error),
            SpawnError::Failed(RunEnd::StartFailed { message, .. }) => message,
            SpawnError::Failed(_) => "cannot start the command".into(),
        })
    }
}
