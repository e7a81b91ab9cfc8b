//! Output beyond the default limits. A batch task's output is its result, so it is kept for as long
//! as the disk has room.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use orch_reconciler::run::output_limits::default_limits;

use super::{if_found, mark_as_lost, rotated_ends, rotated_path};
use crate::host::disk::Disk;

/// How many rotated files of a stream are within the default limits.
pub(crate) fn counted_files() -> usize {
    default_limits().max_files as usize - 1
}

/// For a writer, which cannot count on an agent.
pub(super) fn leave_room(stream: &Path) {
    let Some(disk) = Disk::of(stream) else { return };
    if let Some(lacking) = disk.left_by_writers().checked_sub(disk.free_bytes) {
        let _ = trim(stream, counted_files(), lacking);
    }
}

/// The streams in an attempt's folder that have rotated files.
pub(crate) fn rotated_streams(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut streams = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let stream = path.with_extension("");
        if path.extension().and_then(|end| end.to_str()?.parse::<u64>().ok()).is_some()
            && stream.extension().is_some_and(|name| name == "stdout" || name == "stderr")
            && !streams.contains(&stream)
        {
            streams.push(stream);
        }
    }
    Ok(streams)
}

/// The sizes of a stream's rotated files that have contents, oldest first.
pub(crate) fn sizes(stream: &Path) -> io::Result<Vec<u64>> {
    Ok(files(stream)?.into_iter().map(|(_, size)| size).filter(|size| *size > 0).collect())
}

/// Frees `bytes` from the oldest files, short of the newest `keep`. Safe beside a writer.
pub(crate) fn trim(stream: &Path, keep: usize, mut bytes: u64) -> io::Result<()> {
    let files = files(stream)?;
    let mut spare = files.iter().filter(|(_, size)| *size > 0).count().saturating_sub(keep);
    let mut taken = Vec::new();
    for (path, size) in files {
        if spare == 0 || bytes == 0 {
            break;
        }
        (spare, bytes) = (spare - usize::from(size > 0), bytes.saturating_sub(size));
        taken.push(path);
    }
    // The last stays, empty, to hold its offset and to mark the loss.
    let Some(last) = taken.pop() else { return Ok(()) };
    let file = File::options().write(true).open(&last)?;
    mark_as_lost(&last)?;
    file.set_len(0)?;
    for path in taken {
        // The names that shippers read would otherwise hold on to its room.
        let file = File::options().write(true).open(&path);
        if_found(fs::remove_file(path))?;
        let _is_empty_if_read_only = file.and_then(|file| file.set_len(0));
    }
    Ok(())
}

fn files(stream: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    for path in rotated_ends(stream)?.into_iter().map(|end| rotated_path(stream, end)) {
        files.extend(if_found(fs::metadata(&path))?.map(|file| (path, file.len())));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use orch_core::spec::OutputLimits;

    use super::*;
    use crate::supervisor::output::{Writer, chunk};

    #[test]
    fn a_trim_beside_a_writer_is_a_loss_and_rotation_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("0.stdout");
        let mut writer =
            Writer::new(path.clone(), OutputLimits { max_file_bytes: 2, max_files: 5 });
        let first = |offset| chunk(&path, offset).map(|it| (it.offset, it.bytes, it.lost)).unwrap();
        writer.write(b"aabbccddeef");
        assert_eq!(first(0), (2, "bb".into(), false));
        assert_eq!(rotated_streams(folder.path()).unwrap(), std::slice::from_ref(&path));

        trim(&path, 0, 3).unwrap();
        assert_eq!([first(2), first(6)], [(6, "dd".into(), true), (6, "dd".into(), false)]);
        trim(&path, 1, 99).unwrap();
        assert_eq!(sizes(&path).unwrap(), [2]);
        trim(&path, 0, 99).unwrap();
        writer.write(b"fg");
        assert_eq!([first(0), first(12)], [(10, "ff".into(), true), (12, "g".into(), false)]);
    }
}
