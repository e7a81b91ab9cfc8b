//! A task's user and rights, and what it sees of the file system.
//!
//! Its folder lies below ones that only root may enter. For another user the topmost of these is
//! covered, in the task's own mount namespace, by an empty tree in which the task's folders alone
//! appear. The agent's files for the task lie beside its folder and not in it, so no link planted
//! there is ever followed.
//!
//! An agent that is not root has no other user to give, so it isolates an unprivileged task instead.

use std::{
    borrow::Cow,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use orch_reconciler::run::{Launch, Mount, TASK_DIR_INSIDE, WHOLE_TASK_DIR_INSIDE};
use rustix::{
    fs::{Mode, OFlags, chown, fchown, open},
    io::Errno,
    process::{chdir, geteuid, umask},
    thread::{
        CapabilitySet, CapabilitySets, LinkNameSpaceType, move_into_link_name_space,
        remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
    },
};

use super::{
    account::Account,
    isolation,
    mounts::{self, Tree},
    syscalls::checked,
};

/// Leads to the task's folder where nothing can be mounted. Above those that shells use.
const FOLDER_DESCRIPTOR: i32 = 200;
/// What root keeps in an isolated task: its rights over files, users and low ports.
const KEPT_IN_ISOLATION: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::AUDIT_WRITE);

pub(super) struct Confinement {
    /// As the task sees it.
    folder: PathBuf,
    /// `None` to stay the agent's user.
    account: Option<Account>,
    view: View,
    /// The most that it can ever have.
    capabilities: Option<CapabilitySet>,
}

enum View {
    Host,
    /// `covered` is the topmost folder that is closed to the user.
    Covered {
        covered: PathBuf,
        shown: Vec<Mount>,
    },
    /// For another user, where root lacks `CAP_SYS_ADMIN`, as in a container.
    ByDescriptor,
    /// A mount namespace that is ready.
    Joined(OwnedFd),
}

impl Confinement {
    /// In the supervisor, once the task's folder exists. Fits the launch's paths and variables to
    /// the result, and adds what it cannot do to `unenforced`.
    pub(super) fn prepare(
        launch: &mut Cow<'_, Launch>,
        folder: &Path,
        unenforced: &mut Vec<String>,
    ) -> io::Result<Self> {
        let account = account_for(launch, unenforced)?;
        let capabilities = match (launch.unprivileged, launch.isolated) {
            (true, _) => Some(CapabilitySet::empty()),
            (false, isolated) => isolated.then_some(KEPT_IN_ISOLATION),
        };
        let attempt = folder.parent().unwrap_or(folder);
        if let Some(account) = &account {
            fs::set_permissions(attempt, Permissions::from_mode(0o700))?;
            chown(folder, Some(account.user), Some(account.group))?;
        }
        let mut confinement =
            Confinement { folder: folder.into(), account, view: View::Host, capabilities };
        let is_agents_user = launch.unprivileged && confinement.account.is_none();
        if launch.isolated || is_agents_user {
            match isolation::begin() {
                Ok(()) => return confinement.isolated(launch),
                Err(error) if is_agents_user => {
                    return Err(io::Error::other(format!(
                        "cannot keep it from the agent: {error}"
                    )));
                }
                Err(error) => {
                    unenforced
                        .push(format!("isolated tasks get no namespaces of their own: {error}"));
                    for mount in with_own_folder(&launch.mounts, folder).iter().rev() {
                        reword(launch.to_mut(), &mount.target, &mount.source.to_string_lossy());
                    }
                }
            }
        }
        let Some(account) = confinement.account.as_ref().filter(|it| !it.user.is_root()) else {
            return Ok(confinement);
        };
        confinement.view = if mounts::own_namespace().is_ok() {
            let is_closed = |path: &&Path| path.metadata().is_ok_and(|it| !account.may_enter(&it));
            let covered = attempt.ancestors().filter(is_closed).last().unwrap_or(attempt);
            let mut shown = with_own_folder(&launch.mounts, folder);
            shown.retain(|mount| mount.source.starts_with(covered));
            View::Covered { covered: covered.into(), shown }
        } else {
            reword(launch.to_mut(), folder, &format!("/proc/self/fd/{FOLDER_DESCRIPTOR}"));
            View::ByDescriptor
        };
        Ok(confinement)
    }

    /// A task that has not asked for it finds its folders at their paths on the host, and `/opt`.
    fn isolated(self, launch: &Launch) -> io::Result<Self> {
        let mut mounts = with_own_folder(&launch.mounts, &self.folder);
        if !launch.isolated {
            mounts[0].target.clone_from(&self.folder);
        }
        let root = isolation::Root {
            mounts: &mounts,
            also_shown: if launch.isolated { &[] } else { &["/opt"] },
            devices: launch.gpus.files().collect(),
            hidden: &launch.private,
            account: self.account.as_ref(),
        };
        let view = View::Joined(isolation::start(&self.folder, &root)?);
        Ok(Confinement { view, folder: mounts[0].target.clone(), ..self })
    }

    pub(super) fn folder_descriptor(&self) -> Option<i32> {
        matches!(self.view, View::ByDescriptor).then_some(FOLDER_DESCRIPTOR)
    }

    pub(super) fn has_own_devices(&self) -> bool {
        matches!(self.view, View::Joined(_))
    }

    /// The user, the mounts and the working folder of a process that orch did not start.
    pub(super) fn like(pid: u32) -> io::Result<Self> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let status = fs::read_to_string(process.join("status"))?;
        let numbers = |name: &str| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
        };
        let (Some(&user), Some(&group)) = (numbers("Uid:").first(), numbers("Gid:").first()) else {
            return Err(io::Error::other("its user is not known"));
        };
        let groups = numbers("Groups:").into_iter().map(rustix::fs::Gid::from_raw).collect();
        let namespace = File::open(process.join("ns/mnt"))?;
        let is_shared = namespace.metadata()?.ino() == fs::metadata("/proc/self/ns/mnt")?.ino();
        Ok(Confinement {
            folder: fs::read_link(process.join("cwd"))?,
            account: Some(Account::of_numbers(user, group).with_groups(groups)),
            view: if is_shared { View::Host } else { View::Joined(namespace.into()) },
            capabilities: None,
        })
    }

    pub(super) fn changes_nothing(&self) -> bool {
        self.account.is_none() && self.capabilities.is_none() && matches!(self.view, View::Host)
    }

    /// The variables that name the user, for a task that does not set them.
    pub(super) fn variables(&self) -> impl Iterator<Item = (&str, &String)> {
        let entry = self.account.as_ref().and_then(|account| account.entry.as_ref());
        entry
            .into_iter()
            .flat_map(|(name, home)| [("HOME", home), ("LOGNAME", name), ("USER", name)])
    }

    /// In the task's process, which has one thread. Leaves it in its folder.
    pub(super) fn enter(&self, streams: &[Option<BorrowedFd<'_>>]) -> Result<(), Errno> {
        match &self.view {
            View::Host | View::ByDescriptor => {}
            View::Covered { covered, shown } => {
                show_only(shown, covered, self.account.as_ref())?;
                if self.capabilities.is_some() {
                    hide_others_processes();
                }
            }
            View::Joined(namespace) => {
                move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
            }
        }
        chdir(&self.folder)?;
        if matches!(self.view, View::ByDescriptor) {
            let here = open(c".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            // SAFETY: the process is about to execute, and uses no descriptor of this number.
            checked(unsafe { libc::dup2(here.as_raw_fd(), FOLDER_DESCRIPTOR) }.into())?;
        }
        let lost = self.capabilities.map(|kept| CapabilitySet::all().difference(kept));
        for (_, capability) in lost.iter().flat_map(|lost| lost.iter_names()) {
            // An older kernel lacks some, and an ordinary user has none to lose.
            let _ = remove_capability_from_bounding_set(capability);
        }
        if let Some(account) = &self.account {
            // Opening /dev/stdout checks the pipe's owner.
            for stream in streams.iter().flatten() {
                fchown(stream, Some(account.user), Some(account.group))?;
            }
            account.assume()?;
        }
        if let Some(none) = self.capabilities.filter(CapabilitySet::is_empty) {
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            set_capabilities(None, sets)?;
            set_no_new_privs(true)?;
        }
        Ok(())
    }
}

fn account_for(launch: &Launch, unenforced: &mut Vec<String>) -> io::Result<Option<Account>> {
    let mut account = match &launch.user {
        _ if launch.unprivileged && !geteuid().is_root() => return Ok(None),
        Some(user) => Account::find(user)?,
        None if launch.unprivileged => Account::nobody(),
        None => return Ok(None),
    };
    if let Some((name, home)) = launch.user_name.as_ref().zip(launch.env.get("HOME")) {
        account.name_if_unlisted(name, home);
    }
    if !geteuid().is_root() && geteuid() != account.user {
        unenforced
            .push("tasks run as the agent's user, whatever their `user`: it is not root".into());
    }
    Ok(geteuid().is_root().then_some(account))
}

fn with_own_folder(mounts: &[Mount], folder: &Path) -> Vec<Mount> {
    let own = Mount::new(folder, TASK_DIR_INSIDE, false);
    let is_whole =
        |it: &&Mount| it.source == folder && it.target == Path::new(WHOLE_TASK_DIR_INSIDE);
    let own = mounts.iter().find(is_whole).cloned().unwrap_or(own);
    let others = mounts.iter().filter(|mount| mount.target != own.target).cloned();
    [own.clone()].into_iter().chain(others).collect()
}

/// Replaces a path wherever the command, a variable or the working folder has it whole.
fn reword(launch: &mut Launch, from: &Path, to: &str) {
    let from = from.to_string_lossy();
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let texts = launch.command.iter_mut().chain(launch.env.values_mut()).chain(&mut launch.workdir);
    let texts = texts.chain(&mut launch.redirects.stdout).chain(&mut launch.redirects.stderr);
    for text in texts {
        let places: Vec<usize> = text.match_indices(&*from).map(|(at, _)| at).collect();
        for (at, end) in places.into_iter().rev().map(|at| (at, at + from.len())) {
            if !text[..at].ends_with(is_in_name) && !text[end..].starts_with(is_in_name) {
                text.replace_range(at..end, to);
            }
        }
    }
}

/// Each stays at its own path.
fn show_only(shown: &[Mount], covered: &Path, account: Option<&Account>) -> Result<(), Errno> {
    mounts::own_namespace()?;
    let trees: Vec<_> = shown.iter().map(|mount| Tree::of(&mount.source)).collect();
    let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    mounts::mount(c"tmpfs", covered, flags, c"mode=755")?;
    let mask = umask(Mode::from_raw_mode(0o022));
    for (mount, tree) in shown.iter().zip(trees) {
        let attached = tree?.attach(&mount.source, mount.read_only);
        attached.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    }
    let _it_can_run_without_a_name = account.map(|it| it.list_through(covered));
    umask(mask);
    Ok(())
}

/// Any user can read a command line that it can see. Linux knows this option since 5.8.
fn hide_others_processes() {
    let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    let _ = mounts::mount(c"proc", Path::new("/proc"), flags, c"hidepid=invisible");
}
