//! Carries an instance's files from the attempt that last ran to the next, before any task starts.
//!
//! They are copied, so an attempt that fails to start loses nothing. They go as a tar archive that
//! holds each task's folder under a hash of its name, the instance's `data`, and notes of what was
//! [`cloned`].

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use orch_core::{
    AttemptId, Hash, Name,
    protocol::{
        query::{LONGEST_WAIT, Reply},
        session::OutputChunk,
        storage::{DiskHolder, DiskPiece},
    },
    spec::{Folder, StickyDisk, TaskSpec},
};
use orch_reconciler::run::folder_of;
use tokio::time::{sleep, timeout};

use super::{blocking, cloned, worker::Worker};
use crate::supervisor::{Processes, remove_folder};

// These lie beside the folders of an attempt's tasks.
const OUTGOING: &str = "disk.tar";
const INCOMING: &str = "disk.download";
const UNPACKED: &str = "disk.unpacked";
const DONE: &str = "disk.done";
/// orch makes these links in a task's folder for each attempt.
const OWN_LINKS: [&str; 3] = ["local", "secrets", "alloc"];
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// Each folder that is carried, after its name in the archive.
fn folders<'a>(
    processes: &Processes,
    attempt: AttemptId,
    tasks: impl Iterator<Item = &'a Name>,
) -> Vec<(String, PathBuf)> {
    let data = folder_of(&processes.task_dir(attempt, 0), Folder::Instance).join("data");
    let own = |(name, task): (&Name, u32)| {
        (format!("{:.16}", Hash::of(name.as_bytes())), processes.task_dir(attempt, task))
    };
    tasks.zip(0..).map(own).chain([("data".into(), data)]).collect()
}

fn beside(processes: &Processes, attempt: AttemptId, name: &str) -> PathBuf {
    processes.task_dir(attempt, 0).with_file_name(name)
}

impl Worker {
    pub(super) async fn carry_disk(&self) -> Result<(), String> {
        let (id, group, processes) =
            (self.recipe.id.attempt, self.recipe.claim.group(), self.drivers.processes());
        if group.sticky_disk == StickyDisk::No {
            return Ok(());
        }
        let turn = self.volumes.storage.turn(&id.to_string()).await;
        let [incoming, unpacked, done] =
            [INCOMING, UNPACKED, DONE].map(|it| beside(processes, id, it));
        if done.exists() {
            return Ok(());
        }
        let failed = |why: String| format!("cannot carry over its files: {why}");
        let has_any = self.fetch_disk(&incoming).await.map_err(failed)?;
        // Of a task's folder that is laid out as Nomad's, only `local` is kept.
        let only_local = group.tasks.values().map(|task| task.files.local_folder).chain([false]);
        let folders = folders(processes, id, group.tasks.keys()).into_iter().zip(only_local);
        let folders: Vec<_> = folders.map(|((name, path), only)| (name, path, only)).collect();
        let tasks: Vec<_> = group.tasks.values().cloned().collect();
        let finish = move || {
            let _turn = turn;
            if has_any {
                unpack(&incoming, &unpacked, &folders, &tasks)?;
            }
            let _ = fs::remove_file(incoming);
            fs::write(done, "")
        };
        blocking(move || finish().map_err(|error| failed(error.to_string()))).await
    }

    /// False if there is nothing to be had.
    async fn fetch_disk(&self, into: &Path) -> Result<bool, String> {
        let (id, storage, say) = (self.recipe.id.attempt, &self.volumes.storage, self.sayer());
        let mut file = tokio::fs::File::create(into).await.map_err(|error| error.to_string())?;
        let (mut offset, mut waits) = (0, 0);
        loop {
            let piece = timeout(ANSWER_TIMEOUT, storage.read_disk(id, offset)).await.ok().flatten();
            let awaited = match piece {
                Some(DiskPiece::Nothing(why)) => {
                    if let Some(why) = why {
                        tracing::warn!("attempt {id} starts with empty folders: {why}");
                        say(format!("it starts with empty folders: {why}"));
                    }
                    return Ok(false);
                }
                Some(DiskPiece::Here(holder)) if !storage.is_present(holder.attempt) => {
                    let (processes, file) =
                        (self.drivers.processes().clone(), file.into_std().await);
                    return blocking(move || {
                        pack(&processes, &holder, file).map_err(|it| it.to_string())
                    })
                    .await;
                }
                Some(DiskPiece::Bytes(bytes)) => {
                    use tokio::io::AsyncWriteExt;
                    let written = async { file.write_all(&bytes).await.and(file.flush().await) };
                    written.await.map_err(|error| error.to_string())?;
                    offset += bytes.len() as u64;
                    if bytes.is_empty() {
                        return Ok(true);
                    }
                    continue;
                }
                Some(DiskPiece::Here(holder)) => {
                    format!("attempt {}, which has its files, to end", holder.attempt)
                }
                Some(DiskPiece::NotYet(awaited)) => awaited,
                None => "a server to say where its files are".into(),
            };
            waits += 1;
            if waits == 3 {
                say(format!("waiting for {awaited}"));
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }
}

/// A piece of an ended attempt's files, for its instance's next host.
pub(crate) async fn read_disk(
    processes: Processes,
    holder: DiskHolder,
    offset: u64,
) -> Result<Reply, String> {
    let read = move || -> io::Result<Reply> {
        let archive = beside(&processes, holder.attempt, OUTGOING);
        if !archive.parent().is_some_and(Path::exists) {
            let why =
                format!("{} no longer has the folder of attempt {}", holder.host, holder.attempt);
            return Ok(Reply::Disk(DiskPiece::Nothing(Some(why))));
        }
        let guard = File::create(archive.with_extension("packing"))?;
        if guard.try_lock().is_err() {
            return Ok(Reply::NotYet);
        } else if !archive.exists() {
            let draft = archive.with_extension("partial");
            let packed = pack(&processes, &holder, File::create(&draft)?);
            packed
                .and_then(|_| fs::rename(&draft, &archive))
                .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        }
        let mut bytes = vec![0; OutputChunk::MAX_BYTES];
        let length = File::open(archive)?.read_at(&mut bytes, offset)?;
        bytes.truncate(length);
        Ok(Reply::Disk(DiskPiece::Bytes(bytes.into())))
    };
    let reading = blocking(move || read().map_err(|error| format!("cannot pack them: {error}")));
    timeout(Duration::from(LONGEST_WAIT) / 2, reading).await.unwrap_or(Ok(Reply::NotYet))
}

/// False if the attempt's folders are gone. It follows no link, and enters no mount. Blocks.
fn pack(processes: &Processes, holder: &DiskHolder, into: File) -> io::Result<bool> {
    let (mut archive, mut has_any) = (tar::Builder::new(io::BufWriter::new(into)), false);
    archive.follow_symlinks(false);
    for (name, top) in folders(processes, holder.attempt, holder.tasks.iter()) {
        let Some(disk) = top.symlink_metadata().ok().filter(|it| it.is_dir()).map(|it| it.dev())
        else {
            continue;
        };
        has_any = true;
        let mut left = vec![(PathBuf::from(name), top.clone())];
        while let Some((name, path)) = left.pop() {
            let found = path.symlink_metadata()?;
            let is_own = found.is_symlink() && OWN_LINKS.iter().any(|it| path == top.join(it));
            if found.is_dir() && found.dev() == disk {
                for entry in fs::read_dir(&path)? {
                    let entry = entry?;
                    left.push((name.join(entry.file_name()), entry.path()));
                }
            } else if is_own || !(found.is_file() || found.is_symlink()) {
                continue;
            }
            archive.append_path_with_name(&path, &name)?;
        }
    }
    let all = folders(processes, holder.attempt, holder.tasks.iter());
    for (name, task) in all.iter().take(holder.tasks.len()) {
        let (notes, mut header) = (cloned::untouched(task)?, tar::Header::new_gnu());
        header.set_size(notes.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        let name = Path::new(name).with_extension(cloned::EXTENSION);
        archive.append_data(&mut header, name, notes.as_bytes())?;
    }
    archive.into_inner()?.flush().map(|()| has_any)
}

/// No task has run yet, so nothing can change the folders meanwhile. Blocks.
fn unpack(
    archive: &Path,
    scratch: &Path,
    folders: &[(String, PathBuf, bool)],
    tasks: &[TaskSpec],
) -> io::Result<()> {
    remove_folder(scratch)?;
    let mut archive = tar::Archive::new(io::BufReader::new(File::open(archive)?));
    archive.set_preserve_ownerships(rustix::process::geteuid().is_root());
    archive.unpack(scratch)?;
    for ((name, ..), task) in folders.iter().zip(tasks) {
        cloned::discard(scratch, name, task)?;
    }
    for (name, to, is_only_local) in folders {
        let from = scratch.join(name);
        if !from.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            continue;
        }
        for path in fs::read_dir(&from)?.flatten().map(|entry| entry.path()) {
            if *is_only_local && !path.ends_with("local") {
                fs::remove_file(&path).or_else(|_| remove_folder(&path))?;
            }
        }
        merge(&from, to)?;
    }
    remove_folder(scratch)
}

/// What is there already stays: the agent has made it, or an earlier try has moved it there whole.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    match (from.symlink_metadata()?, to.symlink_metadata()) {
        (_, Err(_)) => fs::rename(from, to),
        (own, Ok(other)) if own.is_dir() && other.is_dir() => fs::read_dir(from)?
            .try_for_each(|it| it.and_then(|it| merge(&it.path(), &to.join(it.file_name())))),
        _ => Ok(()),
    }
}
