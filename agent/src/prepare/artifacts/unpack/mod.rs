//! Unpacks an artifact. No entry is written outside its folder, or through a link.

#[cfg(test)]
mod tests;

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use bzip2::read::MultiBzDecoder;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use orch_core::{format_bytes, spec::Unpack};
use tar::EntryType;
use tokio_util::sync::CancellationToken;

use crate::prepare::folder::{Dir, steps};

const MAX_UNPACKED_BYTES: u64 = 32 << 30;
pub(super) const MAX_ENTRIES: usize = 500_000;
/// Of one entry, with its long names.
const MAX_TAR_HEADER_BYTES: u64 = 1 << 20;
const MAX_ZIP_DIRECTORY_BYTES: u64 = 128 << 20;
/// Twice what `xz -9` needs.
const MAX_XZ_MEMORY_KIB: u32 = 130 << 10;
/// Linux opens no longer one.
const MAX_PATH_BYTES: usize = 4095;
const MAX_LINK_BYTES: u64 = 4096;

pub(super) struct Download {
    pub file: File,
    /// A checksum has vouched for it.
    pub is_whole: bool,
    /// Nobody waits for it any more.
    pub ended: CancellationToken,
}

/// What is taken of an artifact.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted<'a> {
    /// A glob of the one entry that is taken, with all below it.
    pub subdir: Option<&'a str>,
    /// It is one file, which gets this path.
    pub file: Option<&'a str>,
    /// Of a file that comes in no archive.
    pub mode: u32,
}

/// Gives the paths of the files and links that it has made.
pub(super) fn unpack(
    Download { file, is_whole, ended }: Download,
    format: Unpack,
    into: &Dir,
    wanted: Wanted,
) -> io::Result<Vec<String>> {
    let mut output = Output {
        into,
        wanted,
        chosen: None,
        bytes_left: MAX_UNPACKED_BYTES,
        entries: 0,
        files: 0,
        made: Vec::new(),
        is_whole,
    };
    let file = Cancellable(BufReader::new(file), ended);
    match format {
        Unpack::Auto | Unpack::None | Unpack::Tar => output.stream(format, file),
        Unpack::Zip => output.zip(file),
        Unpack::Gz | Unpack::TarGz => {
            let mut content = MultiGzDecoder::new(file);
            output.stream(format, &mut content)?;
            // What follows the last member may be padding, which has no header.
            output
                .drain(&mut content)
                .or_else(|error| content.header().map_or(Ok(()), |_| Err(error)))
        }
        Unpack::Xz | Unpack::TarXz => {
            output.whole(format, XzReader::new_mem_limit(file, true, MAX_XZ_MEMORY_KIB))
        }
        Unpack::Bz2 | Unpack::TarBz2 => output.whole(format, MultiBzDecoder::new(file)),
        Unpack::Zst | Unpack::TarZst => output.whole(format, zstd::Decoder::new(file)?),
    }?;
    match wanted {
        Wanted { subdir: Some(subdir), .. } if output.chosen.is_none() => {
            Err(io::Error::other(format!("it has nothing at {subdir:?}")))
        }
        Wanted { file: Some(_), .. } if output.files == 0 => {
            Err(io::Error::other("it has no file"))
        }
        _ => Ok(output.made),
    }
}

struct Output<'a> {
    into: &'a Dir,
    wanted: Wanted<'a>,
    /// What the wanted `subdir` has matched.
    chosen: Option<String>,
    bytes_left: u64,
    entries: usize,
    files: usize,
    made: Vec<String>,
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
    fn stream(&mut self, format: Unpack, content: impl Read) -> io::Result<()> {
        match self.wanted.file {
            Some(path) if !format.is_archive() => self.file(path, content, self.wanted.mode),
            _ => self.tar(content),
        }
    }

    /// A compression's own checksum comes after the last entry.
    fn drain(&self, rest: impl Read) -> io::Result<()> {
        io::copy(&mut rest.take(self.bytes_left), &mut io::sink()).map(drop)
    }

    fn whole(&mut self, format: Unpack, mut content: impl Read) -> io::Result<()> {
        self.stream(format, &mut content).and_then(|()| self.drain(content))
    }

    /// Where an entry goes, if it is wanted.
    fn place_of(&mut self, path: &str, is_folder: bool) -> io::Result<Option<String>> {
        let (all, pattern) = (steps(path)?, steps(self.wanted.subdir.unwrap_or_default())?);
        let Some((top, rest)) = all.split_at_checked(pattern.len()) else { return Ok(None) };
        let matches = |(glob, name): (&&str, &&str)| {
            glob == name || glob::Pattern::new(glob).is_ok_and(|it| it.matches(name))
        };
        if !pattern.iter().zip(top).all(matches) {
            return Ok(None);
        }
        let chosen = self.chosen.get_or_insert_with(|| top.join("/"));
        if *chosen != top.join("/") {
            return Err(io::Error::other(format!("`subdir` matches both this and {chosen:?}")));
        }
        Ok(match (self.wanted.file, rest) {
            (Some(_), _) if is_folder => None,
            (Some(_), _) if self.files > 0 => {
                return Err(io::Error::other("`as_file` takes one file, and it is a second"));
            }
            (Some(path), _) => Some(path.into()),
            (None, []) if !is_folder => Some(top.last().copied().unwrap_or_default().into()),
            (None, _) => Some(rest.join("/")),
        })
    }

    fn tar(&mut self, input: impl Read) -> io::Result<()> {
        let allowance = &Cell::new(MAX_TAR_HEADER_BYTES);
        let mut input = Watched { input, allowance, has_run_out: false };
        for entry in tar::Archive::new(&mut input).entries()? {
            let entry = entry?;
            allowance.set(u64::MAX);
            let path = text(&entry.path_bytes())?;
            let target = text(&entry.link_name_bytes().unwrap_or_default())?;
            let mode = entry.header().mode().unwrap_or(0o644);
            let kind = entry.header().entry_type();
            let is_note = kind == EntryType::XGlobalHeader;
            let place = if is_note { Ok(None) } else { self.place_of(&path, kind.is_dir()) };
            let done = place.and_then(|place| match (place, kind) {
                (None, _) => Ok(()),
                (Some(path), EntryType::Directory) => self.into.folder(&path).map(drop),
                (Some(path), EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse) => {
                    self.file(&path, entry, mode)
                }
                (Some(path), EntryType::Symlink) => self.link(&path, &target),
                (Some(path), EntryType::Link) => {
                    let unwanted =
                        || io::Error::other("it is a hard link to a file outside `subdir`");
                    let original =
                        self.into.read(&self.place_of(&target, false)?.ok_or_else(unwanted)?)?;
                    self.file(&path, &original, original.metadata()?.permissions().mode())
                }
                _ => Err(io::Error::other("it is neither a file, a folder nor a link")),
            });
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
            let done = self.place_of(&path, entry.is_dir()).and_then(|place| match place {
                None => Ok(()),
                Some(path) if entry.is_dir() => self.into.folder(&path).map(drop),
                Some(path) if entry.is_symlink() => io::read_to_string(entry.take(MAX_LINK_BYTES))
                    .and_then(|to| self.link(&path, &to)),
                Some(path) => self.file(&path, entry, mode),
            });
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
        (self.bytes_left, self.files) = (left, self.files + 1);
        self.made.push(path.into());
        Ok(())
    }

    /// An absolute target is one of the task's own files, such as its interpreter, and the agent
    /// follows no link. In any other, `..` may only come first: after a link, it could climb any
    /// distance.
    fn link(&mut self, path: &str, target: &str) -> io::Result<()> {
        let mut rest = target.split('/').filter(|step| !matches!(*step, "" | "."));
        let climbs = rest.clone().take_while(|step| *step == "..").count();
        let climbs_later = rest.by_ref().skip(climbs).any(|step| step == "..");
        if !target.starts_with('/') && (climbs_later || climbs >= steps(path)?.len()) {
            return Err(io::Error::other(format!(
                "its link to {target:?} leads out of its folder"
            )));
        }
        self.made.push(path.into());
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
