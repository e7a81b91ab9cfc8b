//! Changes to a mount namespace of one's own.

use std::{
    ffi::{CStr, CString, c_ulong},
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::{
    fs::{FileType, fstat, statvfs},
    io::Errno,
};

use super::syscalls::checked;

const OPEN_TREE_CLONE: i32 = 1;
const AT_RECURSIVE: i32 = 0x8000;
const FROM_DESCRIPTOR: i32 = 0x4;
const FOLLOW_TARGET: i32 = 0x10;
const MOUNT_ATTR_RDONLY: u64 = 1;

/// The host's later mounts still arrive in it, and none of its own leave.
pub(super) fn own_namespace() -> Result<(), Errno> {
    unshare(libc::CLONE_NEWNS)?;
    mount(c"none", Path::new("/"), libc::MS_REC | libc::MS_SLAVE, c"")
}

pub(super) fn unshare(namespaces: i32) -> Result<(), Errno> {
    // SAFETY: namespaces leave descriptors and memory as they are.
    checked(unsafe { libc::unshare(namespaces) }.into()).map(drop)
}

/// `source` is the file system's type too, where the flags need one.
pub(super) fn mount(source: &CStr, at: &Path, flags: c_ulong, options: &CStr) -> Result<(), Errno> {
    let (source, at) = (source.as_ptr(), c_path(at)?);
    // SAFETY: the strings outlive the call.
    let result =
        unsafe { libc::mount(source, at.as_ptr(), source, flags, options.as_ptr().cast()) };
    checked(result.into()).map(drop)
}

/// Makes `at` a folder in memory that only its owner may enter.
pub(crate) fn mount_memory(at: &Path) -> Result<(), Errno> {
    mount(c"tmpfs", at, libc::MS_NOSUID | libc::MS_NODEV, c"mode=700,size=128m,nr_inodes=8k")
}

/// Lets what a container mounts below `at` show on the host.
pub(crate) fn share_mounts(at: &Path) -> Result<(), Errno> {
    if !crate::host::disk::mounts_in(at).iter().any(|it| it.as_os_str().is_empty()) {
        mount(&c_path(at)?, at, libc::MS_BIND | libc::MS_REC, c"")?;
    }
    mount(c"none", at, libc::MS_SHARED | libc::MS_REC, c"")
}

pub(crate) fn unmount(at: &Path) -> Result<(), Errno> {
    let at = c_path(at)?;
    // SAFETY: the string outlives the call.
    let result = unsafe { libc::umount2(at.as_ptr(), libc::MNT_DETACH | libc::UMOUNT_NOFOLLOW) };
    checked(result.into()).map(drop)
}

/// Makes the working folder, which is a mount, the root, and lets go of the old one.
pub(super) fn pivot_here() -> Result<(), Errno> {
    rustix::process::pivot_root(c".", c".")?;
    // SAFETY: the string is static.
    checked(unsafe { libc::umount2(c".".as_ptr(), libc::MNT_DETACH) }.into())?;
    rustix::process::chdir(c"/")
}

/// A file or folder with all that is mounted in it. It stays usable when its path is hidden.
pub(super) struct Tree(OwnedFd);

impl Tree {
    pub(super) fn of(source: &Path) -> Result<Tree, Errno> {
        let (source, flags) = (c_path(source)?, OPEN_TREE_CLONE | AT_RECURSIVE | libc::O_CLOEXEC);
        // SAFETY: the string outlives the call, and a new descriptor has no other owner.
        unsafe {
            let fd = libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, source.as_ptr(), flags);
            Ok(Tree(OwnedFd::from_raw_fd(checked(fd)? as i32)))
        }
    }

    /// Makes `target` if it is missing.
    pub(super) fn attach(self, target: &Path, read_only: bool) -> io::Result<()> {
        if FileType::from_raw_mode(fstat(&self.0)?.st_mode).is_dir() {
            fs::create_dir_all(target)?;
        } else if !target.exists() {
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::create_new(target)?;
        }
        let (from, to) = (self.0.as_raw_fd(), c_path(target)?);
        let (empty, flags) = (c"".as_ptr(), FROM_DESCRIPTOR | FOLLOW_TARGET);
        // SAFETY: the strings outlive the call.
        checked(unsafe {
            libc::syscall(libc::SYS_move_mount, from, empty, libc::AT_FDCWD, to.as_ptr(), flags)
        })?;
        if !read_only {
            return Ok(());
        }
        let change = [MOUNT_ATTR_RDONLY, 0, 0, 0];
        let (flags, size) = (libc::AT_EMPTY_PATH | AT_RECURSIVE, size_of_val(&change));
        // SAFETY: the array has the layout of `struct mount_attr`.
        let changed =
            unsafe { libc::syscall(libc::SYS_mount_setattr, from, empty, flags, &change, size) };
        if checked(changed).is_err() {
            // Before Linux 5.12 only the topmost mount can be changed.
            let kept = statvfs(target)?.f_flag.bits() as c_ulong
                & (libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC);
            mount(c"none", target, libc::MS_REMOUNT | libc::MS_BIND | libc::MS_RDONLY | kept, c"")?;
        }
        Ok(())
    }
}

fn c_path(path: &Path) -> Result<CString, Errno> {
    CString::new(path.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)
}
