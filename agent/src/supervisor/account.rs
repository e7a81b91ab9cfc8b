//! Who a task runs as.

use std::{
    ffi::{CStr, CString},
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use orch_reconciler::run::NOBODY;
use rustix::{
    fs::{Gid, Uid},
    io::Errno,
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use super::mounts::Tree;

const MAX_GROUPS: usize = 1024;

pub(super) struct Account {
    pub user: Uid,
    pub group: Gid,
    pub groups: Vec<Gid>,
    /// Its name and home.
    pub entry: Option<(String, String)>,
    /// The host does not know it, so that is orch's own.
    is_unlisted: bool,
}

impl Account {
    pub(super) fn nobody() -> Self {
        Account::of_numbers(NOBODY, NOBODY)
    }

    pub(super) fn of_numbers(user: u32, group: u32) -> Self {
        let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
        Account { user, group, groups: Vec::new(), entry: None, is_unlisted: false }
    }

    /// From `USER` or `USER:GROUP`. No other look-up may run meanwhile.
    pub(super) fn find(text: &str) -> io::Result<Self> {
        let (user, group) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let unknown = |kind, name| io::Error::other(format!("this host has no {kind} {name:?}"));
        let mut account = find_user(user).ok_or_else(|| unknown("user", user))?;
        if let Some(group) = group {
            account.group = find_group(group).ok_or_else(|| unknown("group", group))?;
            account.groups.clear();
        }
        Ok(account)
    }

    pub(super) fn with_groups(self, groups: Vec<Gid>) -> Self {
        Account { groups, ..self }
    }

    pub(super) fn name_if_unlisted(&mut self, name: &str, home: &str) {
        self.is_unlisted = self.entry.is_none();
        self.entry.get_or_insert_with(|| (name.into(), home.into()));
    }

    /// Many programs refuse a user that has no name. This adds it to the caller's mount namespace,
    /// with the help of a folder in memory.
    pub(super) fn list_through(&self, scratch: &Path) -> io::Result<()> {
        let Some((name, home)) = self.entry.as_ref().filter(|_| self.is_unlisted) else {
            return Ok(());
        };
        let (user, group, copy) = (self.user.as_raw(), self.group.as_raw(), scratch.join(".copy"));
        let home = if home.contains([':', '\n']) { "/" } else { home };
        let passwd = format!("{name}:x:{user}:{group}::{home}:/bin/sh");
        for (file, line) in [("/etc/passwd", passwd), ("/etc/group", format!("{name}:x:{group}:"))]
        {
            fs::write(
                &copy,
                [fs::read(file)?.trim_ascii_end(), b"\n", line.as_bytes(), b"\n"].concat(),
            )?;
            let attached = Tree::of(&copy)?.attach(Path::new(file), false);
            fs::remove_file(&copy).and(attached)?;
        }
        Ok(())
    }

    pub(super) fn may_enter(&self, folder: &Metadata) -> bool {
        let is_member =
            self.groups.iter().chain([&self.group]).any(|it| it.as_raw() == folder.gid());
        let bit = match folder.uid() == self.user.as_raw() {
            true => 0o100,
            false if is_member => 0o010,
            false => 0o001,
        };
        folder.mode() & bit != 0
    }

    /// In a process with one thread.
    pub(super) fn assume(&self) -> Result<(), Errno> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.group, self.group, self.group)?;
        set_thread_res_uid(self.user, self.user, self.user)
    }
}

/// The user's and the group's numbers, or those of `nobody`. Any thread may call it.
pub(crate) fn numbers_of(user: Option<&str>) -> Option<(u32, u32)> {
    static LOOKING_UP: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = crate::lock(&LOOKING_UP);
    let account = user.map_or_else(|| Some(Account::nobody()), |user| Account::find(user).ok())?;
    Some((account.user.as_raw(), account.group.as_raw()))
}

/// To the kernel the largest number means "no change", which would leave the task root.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|number| *number != u32::MAX)
}

fn find_user(user: &str) -> Option<Account> {
    let name = CString::new(user).ok()?;
    // SAFETY: the result is null or valid until the next look-up, and callers take turns.
    let entry = unsafe {
        number(user).map_or_else(|| libc::getpwnam(name.as_ptr()), |id| libc::getpwuid(id)).as_ref()
    };
    let Some(entry) = entry else { return number(user).map(|id| Account::of_numbers(id, id)) };
    // SAFETY: an entry's strings are valid as long as it is.
    let [name, home] =
        [entry.pw_name, entry.pw_dir].map(|it| unsafe { CStr::from_ptr(it) }.to_owned());
    let mut account = Account::of_numbers(entry.pw_uid, entry.pw_gid);
    let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as i32);
    // SAFETY: `count` is the length of the list.
    unsafe {
        libc::getgrouplist(name.as_ptr(), account.group.as_raw(), groups.as_mut_ptr(), &mut count)
    };
    account.groups = groups.into_iter().take(count as usize).map(Gid::from_raw).collect();
    account.entry = Some((name.to_string_lossy().into(), home.to_string_lossy().into()));
    Some(account)
}

fn find_group(group: &str) -> Option<Gid> {
    let name = CString::new(group).ok()?;
    // SAFETY: as for a user.
    let by_name = || unsafe { libc::getgrnam(name.as_ptr()).as_ref() }.map(|entry| entry.gr_gid);
    number(group).or_else(by_name).map(Gid::from_raw)
}
