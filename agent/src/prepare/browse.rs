//! Shows a user the files in a task's folder.

use std::{
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::Path,
};

use orch_core::{
    Refusal, RefusalKind, Timestamp,
    protocol::query::{FileInfo, FileQuestion, Reply},
    spec::Folder,
};
use orch_reconciler::run::{LINKED_FILES, folder_of};
use rustix::fs::{self, AtFlags, FileType};

use super::folder::{Dir, steps};

const CHUNK_BYTES: u64 = 256 * 1024;
/// With the longest names, a reply still fits in a message.
const MAX_ENTRIES: usize = 2000;

/// `task_dir` is the folder of the task that is asked about, or of any. Blocks.
pub(crate) fn browse(task_dir: &Path, asked: &FileQuestion) -> Result<Reply, Refusal> {
    let folder = if asked.task.is_some() { Folder::Task } else { Folder::Instance };
    let found = Dir::open(&folder_of(task_dir, folder), None).and_then(|top| match asked.offset {
        Some(offset) => read(&top, &asked.path, offset),
        None => describe(&top, &asked.path),
    });
    found.map_err(|error| {
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        let kind = if is_missing { RefusalKind::NotFound } else { RefusalKind::Invalid };
        Refusal::new(kind, format!("cannot read {:?}: {error}", asked.path))
    })
}

fn read(top: &Dir, path: &str, offset: u64) -> io::Result<Reply> {
    if is_kept_with_secrets(top, path) {
        return Err(io::Error::other("it is withheld, since its template reads a secret"));
    }
    let (mut file, mut bytes) = (top.read(path)?, Vec::new());
    if file.metadata()?.nlink() > 1 {
        return Err(io::Error::other("it has another name too, so it may not be the task's own"));
    }
    file.seek(SeekFrom::Start(offset))?;
    file.take(CHUNK_BYTES).read_to_end(&mut bytes)?;
    Ok(Reply::Bytes(bytes.into()))
}

/// Such a file is a link into the task's secrets folder.
fn is_kept_with_secrets(top: &Dir, path: &str) -> bool {
    let target = || {
        let steps = steps(path).ok()?;
        let (name, way) = steps.split_last()?;
        fs::readlinkat(&top.descend(way, false).ok()?.fd, *name, Vec::new())
            .ok()?
            .into_string()
            .ok()
    };
    target().is_some_and(|it| Path::new(&it).ends_with(Path::new(LINKED_FILES).join(path)))
}

fn describe(top: &Dir, path: &str) -> io::Result<Reply> {
    let steps = steps(path)?;
    let (name, way) = steps.split_last().unwrap_or((&".", &[]));
    let own = info(&top.descend(way, false)?, name)?;
    let mut entries = Vec::new();
    if FileType::from_raw_mode(own.mode).is_dir() {
        let folder = top.descend(&steps, false)?;
        for entry in fs::Dir::read_from(&folder.fd)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            // The task may remove it meanwhile.
            entries.extend(info(&folder, &name).ok().filter(|_| name != "." && name != ".."));
            if entries.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
            }
        }
    }
    Ok(Reply::File(own, entries))
}

fn info(folder: &Dir, name: &str) -> io::Result<FileInfo> {
    let found = fs::statat(&folder.fd, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let modified = Timestamp(u64::try_from(found.st_mtime).unwrap_or(0).saturating_mul(1000));
    Ok(FileInfo { name: name.into(), mode: found.st_mode, bytes: found.st_size as u64, modified })
}
