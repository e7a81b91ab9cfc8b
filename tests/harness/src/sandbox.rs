use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
    thread,
};

use tempfile::TempDir;

use super::{Cli, contract, docker, leftovers::Leftovers, process::tail, wait_for};

/// Holds what commands have printed. Files that end in `.daemon` are shown after a failure.
pub(super) const OUTPUT_FOLDER: &str = "printed";
const INSTALLED: &str = "installed-orch";

/// A temporary folder. Dropping it ends every process that was started from it, however indirectly,
/// and validates the events of the logs in it.
pub struct Sandbox {
    root: PathBuf,
    leftovers: Leftovers,
    image: OnceLock<String>,
    folder: TempDir,
}

impl Default for Sandbox {
    fn default() -> Self {
        Sandbox::under(&std::env::temp_dir())
    }
}

impl Sandbox {
    pub fn under(parent: &Path) -> Self {
        let folder = TempDir::with_prefix_in("orch-test-", parent).unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join(OUTPUT_FOLDER)).unwrap();
        let leftovers = Leftovers::of(&root);
        Sandbox { leftovers, root, image: OnceLock::new(), folder }
    }

    /// Whether its files stay when it is dropped. Its processes end either way.
    pub fn keeping_files(mut self, keep: bool) -> Self {
        self.folder.disable_cleanup(keep);
        self
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// For commands on the data folder of this name.
    pub fn cli(&self, data_folder: &str) -> Cli {
        let (cli, installed) = (Cli::new(&self.root, data_folder), self.root.join(INSTALLED));
        if installed.exists() { cli.of_program(installed) } else { cli }
    }

    /// Makes this program the sandbox's `orch`, as a package would: what runs goes on as it is.
    pub fn install(&self, program: &Path) {
        self.cli("").of_program(program.to_owned()).installed_at(&self.root.join(INSTALLED));
    }

    /// The name of an image with busybox, which takes Docker. From now on, dropping the sandbox
    /// also removes its agents' containers and networks.
    pub fn image(&self) -> &str {
        self.image.get_or_init(|| docker::make_image(&self.root))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.root.join(name), content).unwrap();
    }

    /// None if there is no such file.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.root.join(name)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_lines(&self, name: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{count} lines in {name}"), || {
            let lines = self.lines(name);
            if lines.len() >= count { Ok(lines) } else { Err(format!("{lines:?}")) }
        })
    }

    pub fn daemon_logs(&self) -> Vec<PathBuf> {
        files_ending_in(&self.root.join(OUTPUT_FOLDER), "daemon")
    }

    /// Makes a folder that is a disk of its own, which takes root's rights.
    pub fn mount_small_disk(&self, name: &str, bytes: u64) -> Result<PathBuf, String> {
        let folder = self.root.join(name);
        fs::create_dir(&folder).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={bytes},mode=700"), "tmpfs"]).arg(&folder);
        let output = mount.output().map_err(|error| error.to_string())?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).trim().to_owned());
        }
        Ok(folder)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.leftovers.remove();
        self.image.get().into_iter().for_each(|image| docker::remove_leftovers(&self.root, image));
        if thread::panicking() && !super::is_interrupted() {
            for log in self.daemon_logs() {
                eprintln!("--- the end of {}\n{}", log.display(), tail(&log));
            }
        }
        // Benchmarks are optimised, and their logs are long.
        let is_checked = cfg!(debug_assertions) && !thread::panicking() && !super::is_interrupted();
        let misfits = if is_checked { contract::misfits_under(&self.root) } else { Vec::new() };
        // Agents mount memory for their tasks' secrets, beside the disks that the test has made.
        let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let points = table.lines().rev().filter_map(|line| line.split(' ').nth(1));
        for folder in points.filter(|point| Path::new(point).starts_with(&self.root)) {
            let _ = Command::new("umount").arg("--lazy").arg(folder).status();
        }
        assert!(misfits.is_empty(), "events do not fit their schema: {misfits:#?}");
    }
}

/// Everything below a folder, folders included, in order. Links are not followed.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        found.push(entry.path());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(files_under(&entry.path()));
        }
    }
    found.sort();
    found
}

/// Those of [`files_under`] with this extension.
pub fn files_ending_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files = files_under(folder);
    files.retain(|path| path.extension() == Some(extension.as_ref()));
    files
}
