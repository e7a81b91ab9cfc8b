//! Reads and writes below a folder that a task can change at any time.
//!
//! Every step of a path is opened relative to the last and never through a link, so neither an
//! archive nor a running task can steer the agent out of the folder.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid},
    io::Errno,
};

use crate::host::fingerprint;

const A_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// The user and the group that get what is made.
pub(super) type Owner = Option<(u32, u32)>;

/// Who may use a file. Without a `uid` or `gid`, it has the folder's [`Owner`].
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) mode: u32,
    pub(super) uid: Option<u32>,
    pub(super) gid: Option<u32>,
}

impl From<u32> for Access {
    fn from(mode: u32) -> Access {
        Access { mode, uid: None, gid: None }
    }
}

pub(super) struct Dir {
    pub(super) fd: OwnedFd,
    owner: Owner,
}

impl Dir {
    /// `path` is the agent's own, and is trusted.
    pub(super) fn open(path: &Path, owner: Owner) -> io::Result<Dir> {
        Ok(Dir { fd: fs::open(path, A_FOLDER, Mode::empty())?, owner })
    }

    /// Makes what is missing of it.
    pub(super) fn folder(&self, path: &str) -> io::Result<Dir> {
        self.descend(&steps(path)?, true)
    }

    /// Makes a folder in this one. One that exists is left as it is.
    pub(super) fn make(&self, name: &str, mode: u32) -> io::Result<Dir> {
        let is_new = match fs::mkdirat(&self.fd, name, Mode::RWXU) {
            Err(Errno::EXIST) => false,
            other => other.map(|()| true)?,
        };
        let made = self.enter(name)?;
        if is_new {
            self.hand_over(&made.fd, mode)?;
        }
        Ok(made)
    }

    fn enter(&self, name: &str) -> io::Result<Dir> {
        match fs::openat(&self.fd, name, A_FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOTDIR | Errno::LOOP) => {
                Err(io::Error::other(format!("{name:?} is a link or a file, and not a folder")))
            }
            opened => Ok(Dir { fd: opened?, owner: self.owner }),
        }
    }

    pub(super) fn descend(&self, steps: &[&str], makes: bool) -> io::Result<Dir> {
        let start = Dir { fd: self.fd.try_clone()?, owner: self.owner };
        steps.iter().try_fold(start, |at, step| match makes {
            true => at.make(step, 0o755),
            false => at.enter(step),
        })
    }

    fn parent<'a>(&self, path: &'a str, makes: bool) -> io::Result<(Dir, &'a str)> {
        let steps = steps(path)?;
        let (name, way) = steps.split_last().ok_or_else(|| io::Error::other("it has no name"))?;
        Ok((self.descend(way, makes)?, name))
    }

    fn hand_over(&self, fd: impl std::os::fd::AsFd, mode: u32) -> io::Result<()> {
        if let Some((user, group)) = self.owner {
            fs::fchown(&fd, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))?;
        }
        Ok(fs::fchmod(&fd, Mode::from_raw_mode(mode & 0o777))?)
    }

    /// Replaces the file in one step, so that no reader sees a part. Gives its size.
    pub(super) fn write(&self, path: &str, content: impl Read, mode: u32) -> io::Result<u64> {
        self.write_with(path, content, mode.into())
    }

    pub(super) fn write_with(
        &self,
        path: &str,
        mut content: impl Read,
        access: Access,
    ) -> io::Result<u64> {
        let (parent, name) = self.parent(path, true)?;
        let draft = draft_name();
        let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&parent.fd, &draft, new, Mode::RUSR | Mode::WUSR)?);
        let written = io::copy(&mut content, &mut file).and_then(|size| {
            self.hand_over(&file, access.mode)?;
            if access.uid.or(access.gid).is_some() {
                std::os::unix::fs::fchown(&file, access.uid, access.gid)?;
            }
            fs::renameat(&parent.fd, &draft, &parent.fd, name)?;
            Ok(size)
        });
        if written.is_err() {
            let _ = fs::unlinkat(&parent.fd, &draft, AtFlags::empty());
        }
        written
    }

    /// Only a plain file is opened: a pipe would never answer.
    pub(super) fn read(&self, path: &str) -> io::Result<File> {
        let (parent, name) = self.parent(path, false)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let not_plain = || io::Error::other("it is not a plain file");
        let fd = match fs::openat(&parent.fd, name, flags, Mode::empty()) {
            Err(Errno::LOOP) => return Err(not_plain()),
            opened => opened?,
        };
        let is_plain = FileType::from_raw_mode(fs::fstat(&fd)?.st_mode) == FileType::RegularFile;
        is_plain.then(|| fd.into()).ok_or_else(not_plain)
    }

    /// In one step too.
    pub(super) fn link(&self, path: &str, target: &Path) -> io::Result<()> {
        let ((parent, name), draft) = (self.parent(path, true)?, draft_name());
        fs::symlinkat(target, &parent.fd, &draft)?;
        let renamed = fs::renameat(&parent.fd, &draft, &parent.fd, name);
        Ok(renamed.inspect_err(|_| drop(parent.remove(&draft)))?)
    }

    /// Gives all below it that one user or group has to another. It stays on its disk.
    pub(super) fn change_owner(&self, from: u32, to: u32) -> io::Result<()> {
        let disk = fs::fstat(&self.fd)?.st_dev;
        let mut open = vec![fs::Dir::read_from(&self.fd)?];
        while let Some(folder) = open.last_mut() {
            let Some(entry) = folder.next().transpose()? else {
                open.pop();
                continue;
            };
            let (at, name) = (folder.fd()?, entry.file_name());
            let found = match fs::statat(at, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                found => found?,
            };
            if name == c".." || found.st_dev != disk {
                continue;
            }
            let user = (found.st_uid == from).then(|| Uid::from_raw(to));
            let group = (found.st_gid == from).then(|| Gid::from_raw(to));
            if user.is_some() || group.is_some() {
                fs::chownat(at, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            if name != c"." && FileType::from_raw_mode(found.st_mode).is_dir() {
                let inner = fs::openat(at, name, A_FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
                open.push(fs::Dir::new(inner)?);
            }
        }
        Ok(())
    }

    /// Likewise, but it takes the place of nothing other than a link.
    pub(super) fn relink(&self, path: &str, target: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path, true)?;
        match fs::readlinkat(&parent.fd, name, Vec::new()) {
            Err(Errno::INVAL) => {
                Err(io::Error::other(format!("a file or a folder has taken its place at {path:?}")))
            }
            _ => self.link(path, target),
        }
    }

    pub(super) fn remove(&self, path: &str) -> io::Result<()> {
        let (parent, name) = self.parent(path, false)?;
        match fs::unlinkat(&parent.fd, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            other => Ok(other?),
        }
    }
}

fn draft_name() -> String {
    format!(".orch-{:08x}", fingerprint::random())
}

pub(super) fn steps(path: &str) -> io::Result<Vec<&str>> {
    let steps: Vec<&str> = path.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
    if path.starts_with('/') || steps.contains(&"..") {
        return Err(io::Error::other("it leads out of its folder"));
    }
    Ok(steps)
}
