//! A task's unit files, in systemd's folder for units that last until the host restarts.
//!
//! A file that orch wrote starts with a mark, and is locked while a shim uses it. No other file is
//! ever changed, and no other unit is ever stopped.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use orch_reconciler::run::Launch;
use serde::{Deserialize, Serialize};

use super::{Folder, manager::Manager};

pub(super) const UNITS: &str = "/run/systemd/system";
const MARK: &str = "# Installed by orch, which removes it when its task ends.\n";
const V1_MEMORY: &str = "/sys/fs/cgroup/memory";
/// Under cgroup v1 systemd knows nothing of kills for memory, and removes their count with the
/// unit's cgroup. So the unit's last command saves it, and its peak. `$0` is the unit, `$1` the memory
/// tree, and `$2` and `$3` the files. In a container the tree may be mounted from part of the way down.
const SAVE_KILLS: &str = r#"
    while IFS=: read -r _ tree own && [ "$tree" != memory ]; do :; done </proc/self/cgroup;
    case $own in *"$0") ;; *) exit 0 ;; esac;
    until [ -e "$1/$own" ] || [ "$own" = "${own#*/}" ]; do own=${own#*/}; done;
    read -r peak <"$1/$own/memory.max_usage_in_bytes" && echo "$peak" >"$3";
    while read -r key count; do [ "$key" != oom_kill ] || echo "$count" >"$2"; done
    <"$1/$own/memory.oom_control""#;
const CHECK_STOP_EVERY: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(super) struct UnitFiles {
    /// Each unit's text and what orch adds to it, by name.
    units: BTreeMap<String, (String, Option<String>)>,
    environment: String,
}

impl UnitFiles {
    pub(super) fn of(launch: &Launch, folder: &Folder, task_dir: &Path) -> Result<Self, String> {
        let unit = launch.unit.as_ref().ok_or("the task has no unit")?;
        let mut units = BTreeMap::new();
        for (name, text) in unit.companions.iter().chain([(&unit.name, &unit.text)]) {
            let added =
                name.ends_with(".service").then(|| drop_in(launch, (name, text), folder, task_dir));
            units.insert(name.clone(), (text.clone(), added.transpose()?));
        }
        // systemd has its own for these, and the unit may too.
        let inherited = crate::host::fingerprint::base_env();
        let own = launch.env.iter().filter(|(name, value)| inherited.get(*name) != Some(value));
        let environment = own.map(|(name, value)| format!("{name}=\"{}\"\n", quoted(value)));
        Ok(UnitFiles { units, environment: environment.collect() })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.units.keys().cloned().collect()
    }

    /// The caller has claimed all the names.
    pub(super) fn write(&self, claims: &Claims) -> io::Result<()> {
        for (name, file) in &claims.0 {
            let (text, added) = &self.units[name];
            file.set_len(MARK.len() as u64)?;
            file.write_all_at(text.as_bytes(), MARK.len() as u64)?;
            if let Some(added) = added {
                let [settings, environment, kills, peak] = additions(name);
                let _of_an_abandoned_unit = [kills, peak].map(fs::remove_file);
                settings.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(settings, added)?;
                let mut private = File::options();
                private.write(true).create(true).truncate(true).mode(0o600);
                private.open(environment)?.write_all(self.environment.as_bytes())?;
            }
        }
        Ok(())
    }
}

fn additions(name: &str) -> [PathBuf; 4] {
    let folder = Path::new(UNITS).join(format!("{name}.d"));
    ["orch.conf", "orch.env", "orch.kills", "orch.peak"].map(|file| folder.join(file))
}

/// What [`SAVE_KILLS`] found when the unit last stopped.
pub(super) fn saved_kills(name: &str) -> Option<u64> {
    number_in(&additions(name)[2])
}

pub(super) fn saved_peak(name: &str) -> Option<u64> {
    number_in(&additions(name)[3])
}

fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// For between double quotes in an `EnvironmentFile=`.
fn quoted(value: &str) -> String {
    value
        .chars()
        .flat_map(|c| "\"\\`$".contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

fn drop_in(
    launch: &Launch,
    (name, text): (&str, &str),
    folder: &Folder,
    task_dir: &Path,
) -> Result<String, String> {
    let sets =
        |key: &str| text.lines().any(|line| line.split('=').next().map(str::trim) == Some(key));
    let unless_set = |keys: &[&str], value| (!keys.iter().any(|key| sets(key))).then_some(value);
    let [stdout, stderr] = folder.streams().map(|pipe| format!("file:{}", pipe.display()));
    let (user, limits) = (launch.user.as_deref(), launch.limits);
    let timeout = format!("{}ms", launch.kill_timeout.0.max(1));
    let settings = [
        ("EnvironmentFile", Some(additions(name)[1].display().to_string())),
        ("StandardOutput", unless_set(&["StandardOutput"], stdout)),
        ("StandardError", unless_set(&["StandardError"], stderr)),
        ("KillSignal", unless_set(&["KillSignal"], launch.stop_signal.as_str().into())),
        ("TimeoutStopSec", unless_set(&["TimeoutStopSec", "TimeoutSec"], timeout)),
        ("User", user.and_then(|it| it.split(':').next()).map(Into::into)),
        ("Group", user.and_then(|it| it.split(':').nth(1)).map(Into::into)),
        (
            "WorkingDirectory",
            launch.workdir.as_ref().map(|it| task_dir.join(it).display().to_string()),
        ),
        ("MemoryMax", limits.memory_bytes.map(|bytes| bytes.to_string())),
        ("MemorySwapMax", limits.memory_bytes.map(|_| "0".into())),
        ("OOMPolicy", unless_set(&["OOMPolicy"], "stop".into())),
        (
            "CPUWeight",
            launch
                .cpu_weight()
                .and_then(|it| unless_set(&["CPUWeight", "CPUShares"], it.to_string())),
        ),
        ("OOMScoreAdjust", unless_set(&["OOMScoreAdjust"], launch.oom_score_adj.to_string())),
        ("CPUAffinity", orch_reconciler::run::core_list(&launch.cores)),
        ("TasksMax", limits.pids.map(|count| count.to_string())),
    ];
    let mut lines = String::from("[Service]\n");
    for (key, value) in settings.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        if value.contains(char::is_control) || value.ends_with('\\') {
            return Err(format!("a unit file cannot hold {value:?} as its {key}"));
        }
        lines += &format!("{key}={}\n", value.replace('%', "%%"));
    }
    lines.extend(limits.cpu_millis.map(|it| format!("CPUQuota={}.{}%\n", it / 10, it % 10)));
    if Path::new(V1_MEMORY).join("memory.oom_control").exists() {
        let script = SAVE_KILLS.replace('$', "$$").replace("\n   ", "");
        let arguments = format!("%n {V1_MEMORY} {UNITS}/%n.d/orch.kills {UNITS}/%n.d/orch.peak");
        lines += "CPUAccounting=yes\nMemoryAccounting=yes\n";
        lines += &format!("ExecStopPost=-+/bin/sh -c '{script}' {arguments}\n");
    }
    Ok(lines)
}

/// Unit files that are orch's, and that no other shim has.
#[derive(Default)]
pub(super) struct Claims(Vec<(String, File)>);

impl Claims {
    /// False while another shim has it. Shims take names in order, so none waits for ever.
    pub(super) fn take(&mut self, name: &str, systemd: &mut Manager) -> io::Result<bool> {
        let path = Path::new(UNITS).join(name);
        let foreign = || io::Error::other(format!("the host has a unit {name} of its own"));
        let found = systemd.properties(name)?;
        let fragment = Path::new(found.text("FragmentPath"));
        if (fragment != path && fragment.exists()) || path.is_symlink() {
            return Err(foreign());
        }
        // Whoever holds the folder's lock sees no file that is made and not yet marked.
        let folder = File::open(UNITS)?;
        folder.lock()?;
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made?.write_all(MARK.as_bytes())?,
        }
        self.lock(name)?.ok_or_else(foreign)
    }

    /// Those that a shim has left behind: among `names`, or among all if those are not known.
    pub(super) fn abandoned(names: Option<&[String]>) -> io::Result<Self> {
        let (mut claims, folder) = (Claims::default(), File::open(UNITS)?);
        folder.lock()?;
        for entry in fs::read_dir(UNITS)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type()?.is_file() && names.is_none_or(|names| names.contains(&name)) {
                claims.lock(&name)?;
            }
        }
        Ok(claims)
    }

    /// `None` unless it is orch's.
    fn lock(&mut self, name: &str) -> io::Result<Option<bool>> {
        let mut file = File::options().read(true).write(true).open(Path::new(UNITS).join(name))?;
        let mut start = [0; MARK.len()];
        if file.read_exact(&mut start).is_err() || start != MARK.as_bytes() {
            return Ok(None);
        }
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(Some(false)),
            other => other?,
        }
        self.0.push((name.into(), file));
        Ok(Some(true))
    }

    /// Kills what still runs of them, and returns once it is gone.
    pub(super) fn kill(&self, systemd: &mut Manager) -> io::Result<()> {
        for (name, _) in &self.0 {
            while !systemd.properties(name)?.is_at_rest() {
                let _ = systemd.call("StopUnit", &(name, "replace"));
                let _ = systemd.kill(name, "all", libc::SIGKILL);
                thread::sleep(CHECK_STOP_EVERY);
            }
            let _unless_it_is_not_loaded = systemd.call("ResetFailedUnit", &name);
        }
        Ok(())
    }

    pub(super) fn remove(self) -> io::Result<()> {
        let folder = File::open(UNITS)?;
        folder.lock()?;
        for (name, _) in &self.0 {
            for file in additions(name) {
                let _ = fs::remove_file(&file);
                let _unless_others_have_added_to_it = file.parent().map(fs::remove_dir);
            }
            fs::remove_file(Path::new(UNITS).join(name))?;
        }
        Ok(())
    }
}
