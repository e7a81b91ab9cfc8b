//! What an attempt has on the disk. All of it blocks, but for asking the drivers.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use orch_core::{
    AttemptId,
    protocol::session::OutputStream,
    spec::{Folder, TaskSpec},
};
use orch_reconciler::{Claim, run::folder_of, volumes::Marking};

use super::Tenant;
use crate::{
    host::disk::{reopen_folders, share_a_disk, walk},
    supervisor::{Processes, remove_folder},
};

/// Each file takes an inode, of which a disk has about one for so many bytes.
pub(super) const BYTES_AN_INODE: u64 = 16 << 10;

/// In bytes.
#[derive(Clone, Debug, Default)]
pub(super) struct DiskUse {
    /// By position: its folder, its container's layer, and deleted files that it keeps open.
    pub of_tasks: Vec<u64>,
    pub of_instance: u64,
    /// What would stay if it went: volumes, very large output, and files elsewhere that it writes.
    pub lasting: u64,
}

impl DiskUse {
    /// What goes with the attempt.
    pub(super) fn scratch(&self) -> u64 {
        self.of_tasks.iter().sum::<u64>() + self.of_instance
    }

    pub(super) fn total(&self) -> u64 {
        self.scratch() + self.lasting
    }
}

pub(super) struct Meter<'a> {
    pub processes: &'a Processes,
    /// None to leave out what is lasting.
    pub volumes: Option<&'a [(PathBuf, Marking)]>,
    /// The files in the host's temporary folders, by their owners.
    pub temporary: HashMap<u32, Vec<Metadata>>,
    /// The disk lacks inodes, so it is those that count.
    pub counts_files: bool,
}

impl Meter<'_> {
    /// `layers` are by position.
    pub(super) fn measure(&self, tenant: &Tenant, layers: &BTreeMap<u32, u64>) -> DiskUse {
        let (claim, disk) =
            (&tenant.claim, fs::metadata(self.processes.root()).map(|it| it.dev()).ok());
        // A file that is open is counted where the walk finds it, if it does.
        let mut open = HashMap::new();
        for (run, pid) in &tenant.runs {
            let files = self.processes.written_files(*run, *pid).into_iter();
            open.extend(
                files.filter(|it| Some(it.dev()) == disk).map(|it| (it.ino(), (run.task, it))),
            );
        }
        let shared_output = self.shared_output(claim);
        let mut size_of = |folder: &Path| {
            let mut bytes = 0;
            if !rustix::process::geteuid().is_root() {
                reopen_folders(folder.into());
            }
            walk(folder, |file| {
                open.remove(&file.ino());
                bytes += if shared_output.contains(&file.ino()) { 0 } else { self.size(file) };
                true
            });
            bytes
        };
        let folders =
            (0..claim.group().tasks.len() as u32).map(|it| self.processes.task_dir(claim.id(), it));
        let folders: Vec<_> = folders.collect();
        let own = |task: &PathBuf| scratch_of(task).iter().map(|it| size_of(it)).sum();
        let mut used =
            DiskUse { of_tasks: folders.iter().map(own).collect(), ..DiskUse::default() };
        used.of_instance =
            folders.first().map_or(0, |it| size_of(&folder_of(it, Folder::Instance)));
        let volumes = self.volumes.into_iter().flatten();
        let volumes = volumes
            .filter(|(path, it)| is_of(it, claim) && share_a_disk(path, self.processes.root()));
        used.lasting = volumes.map(|(path, _)| size_of(path)).sum();
        let usual = TaskSpec::native(Vec::new()).output.max_file_bytes;
        for task in folders.iter().filter(|_| self.volumes.is_some()) {
            let streams = [OutputStream::Stdout, OutputStream::Stderr]
                .map(|it| task.with_extension(it.as_str()));
            // Whole, though the names that shippers read are links to it.
            let sizes = streams.iter().flat_map(fs::metadata).map(|it| it.blocks() * 512);
            let beyond = sizes.map(|bytes| bytes.saturating_sub(usual)).sum::<u64>();
            used.lasting += if self.counts_files { 0 } else { beyond };
        }
        // Only its namespace has that user, so nobody else is charged for these.
        let temporary = claim.namespace_user().and_then(|user| self.temporary.get(&user));
        for file in temporary.into_iter().flatten() {
            open.remove(&file.ino());
            used.lasting += self.size(file);
        }
        for (task, file) in open.into_values() {
            let sum = if file.nlink() == 0 {
                &mut used.of_tasks[task as usize]
            } else {
                &mut used.lasting
            };
            *sum += self.size(&file);
        }
        layers.iter().for_each(|(task, bytes)| used.of_tasks[*task as usize] += bytes);
        used
    }

    /// The inodes of the output that the instance's folder shows too, where it does not count.
    fn shared_output(&self, claim: &Claim) -> HashSet<u64> {
        let sharing = claim.group().tasks.values().filter(|task| task.files.nomad_folders);
        let Some(limit) = sharing.map(|task| task.output.max_file_bytes).max() else {
            return HashSet::new();
        };
        let entries = fs::read_dir(self.processes.attempt_dir(claim.id())).into_iter().flatten();
        let files = entries.flatten().flat_map(|entry| entry.metadata());
        files.filter(|it| it.is_file() && it.len() <= limit).map(|it| it.ino()).collect()
    }

    pub(super) fn size(&self, file: &Metadata) -> u64 {
        match self.counts_files {
            true => BYTES_AN_INODE,
            false if file.is_dir() => file.blocks() * 512,
            false => file.blocks() * 512 / file.nlink().max(1),
        }
    }
}

/// What the host's temporary folders hold on the disk of the agent's folder, and outside that folder.
pub(super) fn temporary_files(agent: &Path) -> HashMap<u32, Vec<Metadata>> {
    let (mut files, mut own) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
    for folder in
        ["/tmp", "/var/tmp"].map(Path::new).into_iter().filter(|it| share_a_disk(it, agent))
    {
        if agent.starts_with(folder) {
            walk(agent, |file| (own.insert(file.ino()), true).1);
        }
        walk(folder, |file| {
            if !own.contains(&file.ino()) {
                files.entry(file.uid()).or_default().push(file.clone());
            }
            true
        });
    }
    files
}

fn scratch_of(task_dir: &Path) -> [PathBuf; 2] {
    [task_dir.into(), task_dir.with_extension("download")]
}

fn is_of(volume: &Marking, claim: &Claim) -> bool {
    let placement = &claim.progress.placement;
    let is_of_another = matches!(volume, Marking::Label(label)
        if label.name.group.as_ref().is_some_and(|it| (it, label.index) != (&placement.group, placement.index)));
    volume.job() == Some(&claim.spec.key()) && !is_of_another
}

/// Deletes the folders of an attempt that is over, and leaves its output.
pub(super) fn clear(processes: &Processes, attempt: AttemptId, tasks: u32) {
    let folders = (0..tasks).map(|task| processes.task_dir(attempt, task));
    for folder in folders.chain([folder_of(&processes.task_dir(attempt, 0), Folder::Instance)]) {
        let _ = fs::remove_file(folder.with_extension("download"));
        if let Err(error) = remove_folder(&folder) {
            tracing::warn!("cannot remove {}: {error}", folder.display());
        }
    }
}
