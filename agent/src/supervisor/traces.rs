//! What the host itself shows of an agent's runs, whatever its journal says.
//!
//! There are three witnesses, and each can stand in for the others: the run files, the runs'
//! cgroups, and the supervisors, each of which holds its run file open for as long as it lives.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use orch_core::{AttemptId, spec::DriverKind};
use orch_reconciler::run::{RunEnd, RunId, Trace, Traces};

use super::{
    Processes, Shared,
    folders::{Folders, RUN_FILES_PER_TASK},
    procfs::{self, Identity},
    run_file::{self, Record},
};
use crate::lock;

/// A supervisor that an earlier agent left.
pub(super) struct Survivor {
    pub supervisor: Identity,
    /// The run file that it writes, if that has been removed or replaced.
    unlinked: Option<File>,
}

/// By the run with the lowest number that has the same run file.
pub(super) type Survivors = HashMap<RunId, Arc<Survivor>>;

pub(super) fn find_survivors(folders: &Folders) -> Survivors {
    let found = procfs::supervisors().filter_map(|supervisor| {
        let open_files = fs::read_dir(format!("/proc/{}/fd", supervisor.pid()?)).ok()?;
        open_files.flatten().map(|entry| entry.path()).find_map(|link| {
            let target = fs::read_link(&link).ok()?;
            let inside = target.strip_prefix(folders.root()).ok()?.to_str()?;
            let (attempt, name) = inside.trim_end_matches(" (deleted)").split_once('/')?;
            let id = Folders::run_of_file(attempt.parse().ok()?, name)?;
            let inode = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
            let is_unlinked = inode(&link) != inode(&folders.run_file(id));
            let unlinked = is_unlinked.then(|| File::open(&link).ok()).flatten();
            Some((id, Arc::new(Survivor { supervisor, unlinked })))
        })
    });
    found.collect()
}

pub(super) fn slot_of(id: RunId) -> RunId {
    RunId { run: id.run % RUN_FILES_PER_TASK, ..id }
}

impl Shared {
    pub(super) fn survivor(&self, id: RunId) -> Option<Arc<Survivor>> {
        lock(&self.survivors).get(&slot_of(id)).cloned()
    }

    /// Where the run's steps are read.
    pub(super) fn run_file(&self, id: RunId) -> PathBuf {
        match self.survivor(id).as_ref().and_then(|it| it.unlinked.as_ref()) {
            Some(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
            None => self.folders.run_file(id),
        }
    }

    /// `slots` are the task's run files, and `held` the last run that has a cgroup.
    fn trace(&self, slots: &BTreeSet<RunId>, held: Option<u32>) -> Option<Trace> {
        let (mut records, mut damaged) = (Vec::<Record>::new(), Vec::new());
        for slot in slots {
            let Ok(file) = File::open(self.run_file(*slot)) else { continue };
            match run_file::last_record(&file) {
                Ok(Some(record)) => records.push(record),
                _ if run_file::is_unused(&file).unwrap_or(false) => {}
                _ => damaged.push(slot.run),
            }
        }
        let recorded = records.iter().map(|record| record.run).max().max(held);
        let living = slots.iter().filter_map(|slot| {
            let mut runs = (slot.run..).step_by(RUN_FILES_PER_TASK as usize);
            Some((runs.find(|run| Some(*run) >= recorded)?, self.survivor(*slot)?.supervisor))
        });
        let living = living.max_by_key(|(run, _)| *run);
        // Once the files have all had a turn, a damaged one is taken for that of an earlier run.
        let run = living.map(|(run, _)| run).or(damaged.into_iter().max().max(recorded))?;
        let begun = records.iter().filter_map(|record| record.begun.as_ref());
        let supervisors = begun.map(|begun| begun.supervisor).chain(living.map(|(_, it)| it));
        let started_at = supervisors.map(Identity::started_at).min();
        let last = records.into_iter().find(|record| record.run == run).unwrap_or_default();
        let is_of_earlier_boot = last.begun.is_some_and(|begun| begun.boot != self.boot);
        let end = last.end.or(is_of_earlier_boot.then_some(RunEnd::HostRestarted));
        let RunId { attempt, task, .. } = *slots.first()?;
        let has = |extension| self.folders.task(attempt, task).with_extension(extension).exists();
        let drivers = [("container", DriverKind::Docker), ("unit", DriverKind::Systemd)];
        Some(Trace {
            run,
            is_alive: living.is_some() && end.is_none(),
            end,
            was_stopped: last.was_stopped,
            is_of_earlier_boot,
            started_at,
            driver: drivers.into_iter().find(|(mark, _)| has(*mark)).map(|(_, driver)| driver),
        })
    }
}

impl Processes {
    /// Of `attempts`, and of any other that still has a supervisor or a cgroup. Blocks.
    pub(crate) fn traces(&self, attempts: impl Iterator<Item = AttemptId>) -> io::Result<Traces> {
        let shared = &self.0;
        let held = shared.cgroups.runs();
        let mut found: Vec<RunId> = lock(&shared.survivors).keys().chain(&held).copied().collect();
        let attempts: BTreeSet<_> = attempts.chain(found.iter().map(|id| id.attempt)).collect();
        for attempt in attempts {
            found.extend(shared.folders.run_files(attempt)?);
        }
        let mut by_task = BTreeMap::<_, BTreeSet<RunId>>::new();
        for id in found {
            by_task.entry((id.attempt, id.task)).or_default().insert(slot_of(id));
        }
        let mut traces = Traces::new();
        for ((attempt, task), slots) in by_task {
            let runs = RunId { attempt, task, run: 0 }..=RunId { attempt, task, run: u32::MAX };
            let held = held.range(runs).next_back().map(|id| id.run);
            if let Some(trace) = shared.trace(&slots, held) {
                traces.entry(attempt).or_default().insert(task, trace);
            }
        }
        Ok(traces)
    }
}
