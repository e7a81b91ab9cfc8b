//! Takes root's rights from a task, and still lets it reach its own folder.
//!
//! That folder lies below ones that only root may enter. In the task's own mount namespace the
//! topmost of these is covered by an empty tree, in which the task's folder alone appears. The
//! agent's files for the task lie beside that folder and not in it, so no link planted there is
//! ever followed.

use std::{
    ffi::{CStr, CString, c_ulong},
    fs::{self, Permissions},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::PermissionsExt},
    },
    path::{Path, PathBuf},
    ptr,
};

use rustix::{
    fs::{Gid, Mode, OFlags, Uid, chmod, chown, fchown, mkdir, open},
    io::Errno,
    process::{chdir, geteuid},
    thread::{
        CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities,
        set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
    },
};

use super::{Launch, spawn::last_errno};

/// The user and the group `nobody`.
const NOBODY: u32 = 65_534;
/// Leads to the task's folder where nothing can be mounted. Above those that shells use.
const FOLDER_DESCRIPTOR: i32 = 200;
const OTHERS_MAY_ENTER: u32 = 0o001;

pub(super) enum Confinement {
    /// The agent is not root, and cannot become anyone else.
    SameUser,
    /// `covered` is the topmost folder that is closed to `nobody`.
    Mounted { covered: PathBuf },
    /// Root without `CAP_SYS_ADMIN`, as in a container.
    Unmounted,
}

impl Confinement {
    /// In the supervisor, once the task's folder exists.
    pub(super) fn prepare(folder: &Path) -> io::Result<Self> {
        if !geteuid().is_root() {
            return Ok(Confinement::SameUser);
        }
        let attempt = folder.parent().unwrap_or(folder);
        fs::set_permissions(attempt, Permissions::from_mode(0o700))?;
        chown(folder, Some(Uid::from_raw(NOBODY)), Some(Gid::from_raw(NOBODY)))?;
        if own_mount_namespace().is_err() {
            return Ok(Confinement::Unmounted);
        }
        let is_closed = |folder: &&Path| {
            folder.metadata().is_ok_and(|found| found.permissions().mode() & OTHERS_MAY_ENTER == 0)
        };
        let covered = attempt.ancestors().filter(is_closed).last().unwrap_or(attempt);
        Ok(Confinement::Mounted { covered: covered.to_owned() })
    }

    /// The launch with a path to its folder that works, if its own does not.
    pub(super) fn reworded(&self, launch: &Launch, folder: &Path) -> Option<Launch> {
        let mut launch = matches!(self, Confinement::Unmounted).then(|| launch.clone())?;
        let (closed, open) =
            (folder.to_string_lossy(), format!("/proc/self/fd/{FOLDER_DESCRIPTOR}"));
        for text in launch.command.iter_mut().chain(launch.env.values_mut()) {
            *text = text.replace(&*closed, &open);
        }
        Some(launch)
    }

    /// In the task's process, which has one thread and is in its folder.
    pub(super) fn enter(&self, folder: &Path, output: &[OwnedFd; 2]) -> Result<(), Errno> {
        match self {
            Confinement::SameUser => {}
            Confinement::Mounted { covered } => {
                show_only(folder, covered)?;
                become_nobody(output)?;
            }
            Confinement::Unmounted => {
                let here = open(c".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                // SAFETY: the process is about to execute, and uses no descriptor of this number.
                checked(unsafe { libc::dup2(here.as_raw_fd(), FOLDER_DESCRIPTOR) })?;
                become_nobody(output)?;
            }
        }
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        set_no_new_privs(true)
    }
}

fn become_nobody(output: &[OwnedFd; 2]) -> Result<(), Errno> {
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    // Opening /dev/stdout checks the pipe's owner.
    output.iter().try_for_each(|pipe| fchown(pipe, Some(user), Some(group)))?;
    for capability in CapabilitySet::all().iter_names() {
        // An older kernel lacks some, and `no_new_privs` keeps all of them out of reach anyway.
        let _ = remove_capability_from_bounding_set(capability.1);
    }
    set_thread_groups(&[])?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)
}

fn show_only(folder: &Path, covered: &Path) -> Result<(), Errno> {
    own_mount_namespace()?;
    mount(c"tmpfs", covered, libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC)?;
    let way: Vec<_> = folder.ancestors().take_while(|step| step.starts_with(covered)).collect();
    for step in way.into_iter().rev() {
        if step != covered {
            mkdir(step, Mode::empty())?;
        }
        chmod(step, Mode::from_raw_mode(0o755))?;
    }
    mount(c".", folder, libc::MS_BIND)?;
    chdir(folder)
}

/// The host's later mounts still arrive in it, and none of its own leave.
fn own_mount_namespace() -> Result<(), Errno> {
    // SAFETY: this flag leaves descriptors and memory as they are.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
    mount(c"none", Path::new("/"), libc::MS_REC | libc::MS_SLAVE)
}

/// `source` is the file system's type too, where the flags need one.
fn mount(source: &CStr, target: &Path, flags: c_ulong) -> Result<(), Errno> {
    let target = CString::new(target.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?;
    let source = source.as_ptr();
    // SAFETY: the strings outlive the call, and the data may be null.
    checked(unsafe { libc::mount(source, target.as_ptr(), source, flags, ptr::null()) })
}

fn checked(result: i32) -> Result<(), Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(()) }
}
