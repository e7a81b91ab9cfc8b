//! A task's own PID and mount namespaces.
//!
//! Their first process is orch's. It builds the task's root and reaps orphans, so the task takes
//! signals like any other process. The task and the commands run beside it stay the supervisor's
//! own children: they are born in its new PID namespace, and join the mount namespace.

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, Read},
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio, exit},
};

use libc::{MS_MOVE, MS_NODEV, MS_NOEXEC, MS_NOSUID};
use orch_core::{Name, user_id_of};
use orch_reconciler::run::{LOCAL_FOLDER, Mount, TASK_DIR_INSIDE, WHOLE_TASK_DIR_INSIDE};
use rustix::{
    fs::{Mode, StatVfsMountFlags, statvfs},
    io::Errno,
    pipe::{PipeFlags, pipe_with},
    process::{Signal, chdir, getegid, geteuid, set_parent_process_death_signal, umask},
};

use super::{
    account::Account,
    mounts::{self, Tree, mount},
    syscalls::{self, fork},
};

/// What the task sees of the host, read-only.
const SYSTEM: [&str; 9] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/sbin",
    "/usr",
    "/run/resolvconf",
    "/run/systemd/resolve",
];
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
const KERNEL_SETTINGS: [&str; 2] = ["/proc/sys", "/proc/sysrq-trigger"];

const TRIAL_FLAG: &str = "--try-isolation";

/// What a task's root has beside the system.
#[derive(Default)]
pub(super) struct Root<'a> {
    pub mounts: &'a [Mount],
    /// More of the host, read-only.
    pub also_shown: &'a [&'a str],
    pub devices: Vec<&'a Path>,
    /// Covered, if they lie in what is shown of the host.
    pub hidden: &'a [PathBuf],
    pub account: Option<&'a Account>,
}

/// Whether this agent can keep an unprivileged task from itself. Blocks.
pub(crate) fn can_confine() -> bool {
    if geteuid().is_root() {
        // The root of a container may have only the first few user IDs.
        let id = u64::from(user_id_of(&Name::DEFAULT));
        let holds_it = |line: &str| {
            let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
            matches!(numbers[..], [first, _, count] if (first..first + count).contains(&id))
        };
        return fs::read_to_string("/proc/self/uid_map")
            .map_or(true, |it| it.lines().any(holds_it));
    }
    // A host can allow each step but the last, so only the whole tells.
    let trial = Command::new("/proc/self/exe").arg(TRIAL_FLAG).stdin(Stdio::null()).status();
    trial.is_ok_and(|status| status.success())
}

/// Never returns if this process was executed for that trial.
pub(crate) fn try_if_asked() {
    if env::args_os().nth(1).is_some_and(|argument| argument == TRIAL_FLAG) {
        let made = begin().and_then(|()| start(Path::new("/dev"), &Root::default()));
        exit(made.is_err().into());
    }
}

/// Puts the caller's later children in a new PID namespace. An ordinary user needs a user
/// namespace for that, in which it stays itself.
pub(super) fn begin() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid().as_raw());
    if user.is_root() {
        return Ok(mounts::unshare(libc::CLONE_NEWPID)?);
    }
    mounts::unshare(libc::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(mounts::unshare(libc::CLONE_NEWPID)?)
}

/// Starts the first process, and gives its mount namespace. `folder` is any that exists.
pub(super) fn start(folder: &Path, root: &Root) -> io::Result<OwnedFd> {
    let (failures, report) = pipe_with(PipeFlags::CLOEXEC)?;
    let Some(first) = fork()? else { be_first_process(folder, root, &report) };
    drop(report);
    let mut failure = String::new();
    File::from(failures).read_to_string(&mut failure)?;
    if !failure.is_empty() {
        return Err(io::Error::other(failure));
    }
    Ok(File::open(format!("/proc/{first}/ns/mnt"))?.into())
}

fn be_first_process(folder: &Path, root: &Root, report: &OwnedFd) -> ! {
    let _ = rustix::thread::set_name(c"orch-init");
    syscalls::set_child_disposition(libc::SIG_IGN);
    let built = set_parent_process_death_signal(Some(Signal::KILL))
        .map_err(io::Error::from)
        .and_then(|()| build_root(folder, root))
        .and_then(|()| syscalls::close_inherited_files());
    if let Err(error) = built {
        let _ = rustix::io::write(report, error.to_string().as_bytes());
        // SAFETY: ends the child without running the parent's destructors.
        unsafe { libc::_exit(126) }
    }
    loop {
        rustix::event::pause();
    }
}

fn build_root(folder: &Path, root: &Root) -> io::Result<()> {
    let in_place =
        |path: &Path, read_only| path.exists().then(|| Mount::new(path, path, read_only));
    let shown = SYSTEM.iter().chain(root.also_shown).map(Path::new);
    let mut all: Vec<_> = shown.filter_map(|path| in_place(path, true)).collect();
    let devices = DEVICES.iter().map(Path::new).chain(root.devices.iter().copied());
    all.extend(devices.filter_map(|path| in_place(path, false)));
    let of_host = all.len();
    all.extend_from_slice(root.mounts);
    all[of_host..].sort_by(|a, b| a.target.cmp(&b.target));
    umask(Mode::from_raw_mode(0o022));
    mounts::own_namespace()?;
    let trees: Vec<_> = all.iter().map(|mount| Tree::of(&mount.source)).collect();

    mount(c"tmpfs", folder, MS_NOSUID | MS_NODEV, c"mode=755")?;
    chdir(folder)?;
    for name in ["proc", "dev/pts", "dev/shm", "tmp"] {
        fs::create_dir_all(name)?;
    }
    for shared in ["dev/shm", "tmp"] {
        fs::set_permissions(shared, Permissions::from_mode(0o1777))?;
    }
    mount(c"proc", Path::new("proc"), MS_NOSUID | MS_NODEV | MS_NOEXEC, c"")?;
    mount(c"devpts", Path::new("dev/pts"), MS_NOSUID | MS_NOEXEC, c"newinstance,ptmxmode=666")?;
    // From here on no link in a target can lead to the host.
    mounts::pivot_here()?;

    LINKS.iter().try_for_each(|(link, to)| symlink(to, link))?;
    for path in KERNEL_SETTINGS.map(Path::new).into_iter().filter(|path| path.exists()) {
        Tree::of(path)?.attach(path, true)?;
    }
    let mut trees = all.iter().zip(trees);
    trees.by_ref().take(of_host).try_for_each(attach)?;
    root.hidden.iter().try_for_each(|path| hide(path))?;
    let _it_can_run_without_a_name = root.account.map(|it| it.list_through(Path::new("/")));
    trees.try_for_each(attach)?;
    let whole = Path::new(WHOLE_TASK_DIR_INSIDE);
    match root.mounts.iter().any(|it| it.source == folder && it.target == whole) {
        true => link_from_root(whole),
        false => Ok(()),
    }
}

/// Nomad makes a task's folder its root, so what is there at the start has an absolute path too.
fn link_from_root(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let at_root = Path::new("/").join(entry.file_name());
        if at_root.symlink_metadata().is_err() {
            symlink(entry.path(), at_root)?;
        }
    }
    // With the volumes that are mounted in it.
    Tree::of(Path::new(TASK_DIR_INSIDE))?.attach(&folder.join(LOCAL_FOLDER), false)
}

fn attach((mount, tree): (&Mount, Result<Tree, Errno>)) -> io::Result<()> {
    let Mount { source, target, read_only, .. } = mount;
    let attached = make_room_for(target).and_then(|()| tree?.attach(target, *read_only));
    attached.map_err(|error| {
        let [source, target] = [source, target].map(|path| path.display());
        io::Error::other(format!("cannot mount {source} at {target}: {error}"))
    })
}

fn hide(path: &Path) -> io::Result<()> {
    match path.metadata().map(|found| found.is_dir()) {
        Ok(true) => Ok(mount(c"tmpfs", path, MS_NOSUID | MS_NODEV, c"mode=755")?),
        Ok(false) => Tree::of(Path::new("/dev/null"))?.attach(path, false),
        Err(_) => Ok(()),
    }
}

/// Nothing can be made in a read-only folder such as `/etc`. So one that lacks the way to `target`
/// is covered by a folder in memory, into which each of its entries is mounted.
fn make_room_for(target: &Path) -> io::Result<()> {
    let Some(folder) = target.ancestors().find(|path| path.exists()) else { return Ok(()) };
    if folder == target || !statvfs(folder)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    let (cover, original) = (Path::new("/.cover"), folder.metadata()?);
    fs::create_dir(cover)?;
    mount(c"tmpfs", cover, MS_NOSUID | MS_NODEV, c"")?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, copy) = (entry.path(), cover.join(entry.file_name()));
        match entry.file_type()?.is_symlink() {
            true => symlink(fs::read_link(path)?, copy)?,
            // It is read-only already, unless it is one of the task's own mounts.
            false => Tree::of(&path)?.attach(&copy, false)?,
        }
    }
    // An agent that is not root has only one user to give it to.
    if geteuid().is_root() {
        chown(cover, Some(original.uid()), Some(original.gid()))?;
    }
    fs::set_permissions(cover, original.permissions())?;
    mount(c"/.cover", folder, MS_MOVE, c"")?;
    fs::remove_dir(cover)
}
