//! Whether the files hold all that a task wrote.
//!
//! A run's last word in its run file is the length of each stream. That needs no room on the disk,
//! so it shows what the files cannot: a gap that could not be marked, a file that was removed, and
//! what a power cut took.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use orch_core::protocol::session::{OutputChunk, OutputRead, OutputStream};
use orch_reconciler::run::RunId;
use serde::{Deserialize, Serialize};

use super::{chunk, if_found, read, start};
use crate::supervisor::{
    folders::Folders,
    procfs::BootId,
    run_file::{Begun, Step, frame},
};

const DOUBT_EXTENSION: &str = "incomplete";

/// The next release must be able to read it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::supervisor) struct Lengths {
    pub stdout: u64,
    pub stderr: u64,
}

impl Lengths {
    /// Where the run before this one left the streams.
    pub(in crate::supervisor) fn before(id: RunId, folders: &Folders) -> Lengths {
        let file = id.run.checked_sub(1).map(|run| folders.run_file(RunId { run, ..id }));
        file.and_then(|file| Run::read(&file).ok()).map(|run| run.lengths).unwrap_or_default()
    }

    pub(in crate::supervisor) fn of(self, stream: OutputStream) -> u64 {
        match stream {
            OutputStream::Stdout => self.stdout,
            OutputStream::Stderr => self.stderr,
        }
    }
}

/// What a run file says.
#[derive(Default)]
struct Run {
    begun: Option<Begun>,
    has_ended: bool,
    /// Zeros from a supervisor of format 1.
    lengths: Lengths,
}

impl Run {
    fn read(path: &Path) -> io::Result<Run> {
        let (bytes, mut run, mut number) = (fs::read(path)?, Run::default(), None);
        let mut rest = &bytes[..];
        // The steps of an earlier run may follow.
        while let Some((of, step)) = frame::take::<(u32, Step)>(&mut rest)
            && *number.get_or_insert(of) == of
        {
            if let Step::Begun(begun) = step {
                run.begun = Some(begun);
            } else if let Step::Ended(_) = step {
                let lengths = frame::take::<(u32, Lengths)>(&mut rest).filter(|it| it.0 == of);
                (run.has_ended, run.lengths) = (true, lengths.unwrap_or_default().1);
                break;
            }
        }
        Ok(run)
    }
}

/// Each after its task's position.
fn run_files(folder: &Path) -> io::Result<Vec<(u32, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let task = entry.file_name().to_str().and_then(|it| it.split_once(".run.")?.0.parse().ok());
        files.extend(task.map(|task| (task, entry.path())));
    }
    Ok(files)
}

/// Where in the [`tree`](super::tree) the attempt in this folder has its files.
pub(in crate::supervisor) fn branch_of(folder: &Path) -> Option<String> {
    run_files(folder).ok()?.iter().find_map(|(_, file)| Run::read(file).ok()?.begun?.branch)
}

/// Says that some of a task's output may not have reached its supervisor.
pub(crate) fn doubt_output(task_dir: &Path) {
    let _ = File::create(task_dir.with_extension(DOUBT_EXTENSION));
}

/// Whether a supervisor of the attempt in this folder lives, whatever the claims say.
pub(in crate::supervisor) fn is_being_written(folder: &Path, boot: &BootId) -> io::Result<bool> {
    for (_, file) in if_found(run_files(folder))?.unwrap_or_default() {
        if let Run { begun: Some(begun), has_ended: false, .. } = Run::read(&file)?
            && begun.boot == *boot
            && begun.supervisor.open()?.is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A chunk of an attempt that has ended, which says so if it is the last. Fails without a folder.
pub(in crate::supervisor) fn last_chunk(
    folders: &Folders,
    asked: &OutputRead,
) -> io::Result<OutputChunk> {
    let OutputRead { attempt, task, stream, offset, .. } = *asked;
    let path = folders.output(attempt, task, stream);
    let mut chunk = chunk(&path, offset)?;
    let next = chunk.offset + chunk.bytes.len() as u64;
    let has_bytes = !chunk.bytes.is_empty();
    if has_bytes && read(&path, next).map(|(at, more)| at > next || !more.is_empty())? {
        return Ok(chunk);
    }
    let files = run_files(&folders.attempt(attempt))?;
    let mut in_doubt =
        files.is_empty() || folders.task(attempt, task).with_extension(DOUBT_EXTENSION).exists();
    let mut length = 0;
    for (_, file) in files.iter().filter(|(of, _)| *of == task) {
        let run = Run::read(file)?;
        in_doubt |= !run.has_ended;
        length = length.max(run.lengths.of(stream));
    }
    if length > next {
        if has_bytes {
            return Ok(chunk);
        }
        (chunk.offset, chunk.lost) = (length, true);
    } else if !has_bytes && offset > length {
        // The reader has had more than there is, so the files have been begun anew.
        in_doubt |= offset > start::end(&path)?.map_or(0, |end| end.offset);
    }
    Ok(OutputChunk { ended: true, in_doubt, ..chunk })
}
