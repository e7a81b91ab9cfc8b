//! Unpacks an artifact. No entry is written outside its folder, and no link leads out of it.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use flate2::read::MultiGzDecoder;
use orch_core::{format_bytes, spec::Unpack};
use tar::EntryType;
use tokio_util::sync::CancellationToken;

use super::folder::{Dir, steps};

const MAX_UNPACKED_BYTES: u64 = 32 << 30;
const MAX_ENTRIES: usize = 500_000;
/// Of one entry, with its long names.
const MAX_TAR_HEADER_BYTES: u64 = 1 << 20;
const MAX_ZIP_DIRECTORY_BYTES: u64 = 128 << 20;
/// Linux opens no longer one.
const MAX_PATH_BYTES: usize = 4095;
const MAX_LINK_BYTES: u64 = 4096;
/// A lone file may well be the task's program.
const LONE_FILE_MODE: u32 = 0o755;

/// The format, and the name of the file that results if it is not an archive.
pub(super) fn format_of(asked: Unpack, name: &str) -> (Unpack, &str) {
    let endings = [
        (".tar.gz", Unpack::TarGz),
        (".tgz", Unpack::TarGz),
        (".tar", Unpack::Tar),
        (".zip", Unpack::Zip),
        (".gz", Unpack::Gz),
    ];
    let by_ending = endings.iter().find(|(ending, _)| name.ends_with(ending));
    match (asked, by_ending.map_or(Unpack::None, |(_, format)| *format)) {
        (Unpack::Auto, Unpack::Gz) | (Unpack::Gz, _) => {
            (Unpack::Gz, name.strip_suffix(".gz").unwrap_or(name))
        }
        (Unpack::Auto, format) | (format, _) => (format, name),
    }
}

pub(super) struct Download {
    pub file: File,
    /// A checksum has vouched for it.
    pub is_whole: bool,
    /// Nobody waits for it any more.
    pub ended: CancellationToken,
}

/// `name` is for a format that holds one file.
pub(super) fn unpack(
    Download { file, is_whole, ended }: Download,
    format: Unpack,
    into: &Dir,
    name: &str,
) -> io::Result<()> {
    let mut output = Output { into, bytes_left: MAX_UNPACKED_BYTES, entries: 0, is_whole };
    let file = Cancellable(BufReader::new(file), ended);
    match format {
        Unpack::Auto | Unpack::None => output.file(name, file, LONE_FILE_MODE),
        Unpack::Gz => output.file(name, MultiGzDecoder::new(file), LONE_FILE_MODE),
        Unpack::Tar => output.tar(file),
        Unpack::TarGz => {
            let mut archive = MultiGzDecoder::new(file);
            output.tar(&mut archive)?;
            // gzip's own checksum comes after the last entry.
            match io::copy(&mut archive.by_ref().take(output.bytes_left), &mut io::sink()) {
                // What follows it may be padding, which has no header.
                Err(error) if archive.header().is_some() => Err(error),
                _ => Ok(()),
            }
        }
        Unpack::Zip => output.zip(file),
        other => Err(io::Error::other(format!("this agent cannot unpack {other}"))),
    }
}

struct Output<'a> {
    into: &'a Dir,
    bytes_left: u64,
    entries: usize,
    is_whole: bool,
}

struct Cancellable(BufReader<File>, CancellationToken);

impl Read for Cancellable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() {
            Err(io::Error::other("its task has ended"))
        } else {
            self.0.read(buffer)
        }
    }
}

impl Seek for Cancellable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// The readers of both formats take into memory whatever size an archive declares for its headers,
/// so they get an allowance for those.
struct Watched<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
    /// The tar reader stops at the end mark, and just as quietly where its input ends before one.
    has_run_out: bool,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("its headers are too large"))?);
        self.has_run_out |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

impl<R: Seek> Seek for Watched<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek(to)
    }
}

impl Output<'_> {
    fn tar(&mut self, input: impl Read) -> io::Result<()> {
        let allowance = &Cell::new(MAX_TAR_HEADER_BYTES);
        let mut input = Watched { input, allowance, has_run_out: false };
        for entry in tar::Archive::new(&mut input).entries()? {
            let entry = entry?;
            allowance.set(u64::MAX);
            let path = text(&entry.path_bytes())?;
            let target = text(&entry.link_name_bytes().unwrap_or_default())?;
            let mode = entry.header().mode().unwrap_or(0o644);
            let done = match entry.header().entry_type() {
                EntryType::Directory => self.into.folder(&path).map(drop),
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.file(&path, entry, mode)
                }
                EntryType::Symlink => self.link(&path, &target),
                EntryType::Link => self.into.read(&target).and_then(|original| {
                    self.file(&path, &original, original.metadata()?.permissions().mode())
                }),
                EntryType::XGlobalHeader => Ok(()),
                _ => Err(io::Error::other("it is neither a file, a folder nor a link")),
            };
            self.count(&path, done)?;
            allowance.set(MAX_TAR_HEADER_BYTES);
        }
        if input.has_run_out && !self.is_whole {
            let fix = "if it is whole all the same, give its `checksum`";
            return Err(io::Error::other(format!("it has no end mark, so it is cut short; {fix}")));
        }
        Ok(())
    }

    fn zip(&mut self, input: Cancellable) -> io::Result<()> {
        let allowance = &Cell::new(MAX_ZIP_DIRECTORY_BYTES);
        let mut archive = zip::ZipArchive::new(Watched { input, allowance, has_run_out: false })?;
        allowance.set(u64::MAX);
        for position in 0..archive.len() {
            let entry = archive.by_index(position)?;
            let (path, mode) = (text(entry.name_raw())?, entry.unix_mode().unwrap_or(0o644));
            let done = if entry.is_dir() {
                self.into.folder(&path).map(drop)
            } else if entry.is_symlink() {
                io::read_to_string(entry.take(MAX_LINK_BYTES)).and_then(|to| self.link(&path, &to))
            } else {
                self.file(&path, entry, mode)
            };
            self.count(&path, done)?;
        }
        Ok(())
    }

    fn count(&mut self, path: &str, done: io::Result<()>) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
        }
        done.map_err(|error| io::Error::other(format!("entry {path:?}: {error}")))
    }

    fn file(&mut self, path: &str, content: impl Read, mode: u32) -> io::Result<()> {
        let size = self.into.write(path, content.take(self.bytes_left + 1), mode)?;
        let Some(left) = self.bytes_left.checked_sub(size) else {
            self.into.remove(path)?;
            let most = format_bytes(MAX_UNPACKED_BYTES);
            return Err(io::Error::other(format!("it unpacks to over {most}")));
        };
        self.bytes_left = left;
        Ok(())
    }

    /// `..` may only start the target: after another link, it could climb any distance.
    fn link(&self, path: &str, target: &str) -> io::Result<()> {
        let mut rest = target.split('/').filter(|step| !matches!(*step, "" | "."));
        let climbs = rest.clone().take_while(|step| *step == "..").count();
        let climbs_later = rest.by_ref().skip(climbs).any(|step| step == "..");
        if target.starts_with('/') || climbs_later || climbs >= steps(path)?.len() {
            return Err(io::Error::other(format!(
                "its link to {target:?} leads out of its folder"
            )));
        }
        self.into.link(path, Path::new(target))
    }
}

fn text(name: &[u8]) -> io::Result<String> {
    if name.len() > MAX_PATH_BYTES {
        return Err(io::Error::other(format!("a name has over {MAX_PATH_BYTES} bytes")));
    }
    let shown = || format!("the name {:?} is not UTF-8", String::from_utf8_lossy(name));
    str::from_utf8(name).map(str::to_owned).map_err(|_| io::Error::other(shown()))
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    fn download(file: File, is_whole: bool) -> Download {
        Download { file, is_whole, ended: CancellationToken::new() }
    }

    #[test]
    fn a_declared_size_takes_no_memory_and_an_ended_task_no_time() {
        let (root, mut file) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(EntryType::GNULongName);
        header.set_size(4 << 30);
        header.set_cksum();
        file.write_all(header.as_bytes()).and(file.set_len(5 << 30)).and(file.rewind()).unwrap();
        let [going, ended] = [(); 2].map(|()| download(file.try_clone().unwrap(), true));
        ended.ended.cancel();
        for (download, why) in [(going, "headers are too large"), (ended, "task has ended")] {
            let error = unpack(download, Unpack::Tar, &Dir::open(root.path(), None).unwrap(), "");
            assert!(error.unwrap_err().to_string().contains(why), "{why}");
        }
    }

    /// Each entry is a kind, a path and a link's target. Unpacks into `inner`, beside `outside`.
    fn unpacked(entries: &[(EntryType, &str, &str)]) -> (tempfile::TempDir, io::Result<()>) {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("outside"), "mine").unwrap();
        let mut archive = tar::Builder::new(tempfile::tempfile().unwrap());
        for (kind, path, target) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            let content: &[u8] = if kind.is_file() { b"new" } else { b"" };
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_mode(0o4755);
            header.set_cksum();
            archive.append(&header, content).unwrap();
        }
        let mut file = archive.into_inner().unwrap();
        file.rewind().unwrap();
        let inner = Dir::open(root.path(), None).unwrap().folder("inner").unwrap();
        let result = unpack(download(file, false), Unpack::Tar, &inner, "");
        (root, result)
    }

    #[test]
    fn files_and_links_that_stay_inside_are_unpacked_without_special_bits() {
        use EntryType::*;
        let entries =
            [(Regular, "./lib/a", ""), (Symlink, "bin/b", "../lib/a"), (Link, "c", "lib/a")];
        let (root, result) = unpacked(&entries);
        result.unwrap();
        for path in ["lib/a", "bin/b", "c"].map(|path| root.path().join("inner").join(path)) {
            assert_eq!(fs::read(&path).unwrap(), b"new");
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o7777, 0o755);
        }
    }

    #[test]
    fn an_archive_that_is_cut_short_or_damaged_fails() {
        let root = tempfile::tempdir().unwrap();
        let unpacks = |bytes: &[u8], format, is_whole| {
            fs::write(root.path().join("download"), bytes).unwrap();
            let file = File::open(root.path().join("download")).unwrap();
            unpack(download(file, is_whole), format, &Dir::open(root.path(), None).unwrap(), "")
                .is_ok()
        };
        let mut archive = tar::Builder::new(Vec::new());
        for name in ["a", "b"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(512);
            archive.append_data(&mut header, name, &[b'x'; 512][..]).unwrap();
        }
        let tar = archive.into_inner().unwrap();
        for end in (0..=2048).step_by(256) {
            assert!(!unpacks(&tar[..end], Unpack::Tar, false), "{end}");
        }
        assert!(unpacks(&tar, Unpack::Tar, false) && unpacks(&tar[..2048], Unpack::Tar, true));

        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        packer.write_all(&tar).unwrap();
        let mut packed = packer.finish().unwrap();
        assert!(unpacks(&packed, Unpack::TarGz, false));
        assert!(unpacks(&[&packed[..], &[0; 100]].concat(), Unpack::TarGz, false));
        assert!(!unpacks(&packed[..packed.len() - 4], Unpack::TarGz, false));
        packed[800] ^= 1;
        assert!(!unpacks(&packed, Unpack::TarGz, false));
    }

    #[test]
    fn no_entry_leaves_the_folder() {
        use EntryType::*;
        let cases: [(&[_], &str); 7] = [
            (&[(Regular, "../outside", "")], "leads out"),
            (&[(Symlink, "up", ".."), (Regular, "up/outside", "")], "leads out"),
            (&[(Symlink, "a/up", "../../outside")], "leads out"),
            (&[(Symlink, "here", "."), (Symlink, "up", "here/..")], "leads out"),
            (&[(Symlink, "here", "."), (Symlink, "here/up", "..")], "not a folder"),
            (&[(Link, "copy", "../outside")], "leads out"),
            (&[(Fifo, "pipe", "")], "neither a file"),
        ];
        for (entries, why) in cases {
            let (root, result) = unpacked(entries);
            let error = result.unwrap_err().to_string();
            assert!(error.contains(why), "{entries:?}: {error}");
            assert_eq!(fs::read(root.path().join("outside")).unwrap(), b"mine");
            assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
        }
    }
}
