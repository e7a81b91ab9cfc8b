//! What makes the folder of an ended task go, and what does not.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::UNIX_EPOCH,
};

use orch_harness::{Machine, Sandbox, Stalled, files_under, skip, wait_until};

fn folders(machine: &Machine) -> Vec<PathBuf> {
    let entries = fs::read_dir(machine.data_dir().join("agent/tasks")).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

/// Each round lists the new folders before it removes any, so a second listing ends a whole round.
fn wait_for_a_round(machine: &Machine) {
    let listed = || fs::metadata(machine.data_dir().join("agent/kept")).map_or(0, |it| it.len());
    for _ in 0..2 {
        let before = listed();
        machine.ok(&["run", "--", "true"]);
        wait_until("the agent to list a folder", || listed() != before);
    }
}

/// With a result in the namespace `a`.
fn machine_on_disk_of(bytes: u64) -> Option<(Machine, PathBuf)> {
    let sandbox = Sandbox::default();
    fs::create_dir(sandbox.root().join("data")).unwrap();
    let disk = sandbox.mount_small_disk("data/agent", bytes).ok()?;
    let machine = Machine::up_in(sandbox, &[]);
    machine.ok(&["run", "-n", "a", "--name", "result", "--", "echo", "42"]);
    Some((machine, disk))
}

fn free_bytes(disk: &Path) -> u64 {
    rustix::fs::statvfs(disk).map(|disk| disk.f_bavail * disk.f_frsize).unwrap()
}

#[test]
fn neither_the_number_of_folders_nor_the_times_of_their_files_remove_output() {
    let mut machine = Machine::up();
    machine.ok(&["run", "--name", "result", "--", "echo", "42"]);
    machine.daemon.terminate();
    let first = folders(&machine).remove(0);
    let (generation, _) = first.file_name().unwrap().to_str().unwrap().split_once('-').unwrap();
    let other = u32::from_str_radix(generation, 16).unwrap() ^ 1;
    for seq in 0..10_100 {
        fs::create_dir(first.with_file_name(format!("{other:08x}-{seq}"))).unwrap();
    }
    // As if the clock had leapt ahead since they were written.
    for path in files_under(first.parent().unwrap()) {
        File::open(path).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }
    machine.start();
    wait_for_a_round(&machine);
    assert_eq!(folders(&machine).len(), 10_103);
    assert_eq!(machine.ok(&["logs", "result"]), "42\n");
}

#[test]
fn a_flood_of_output_costs_only_its_own_namespace_and_leaves_the_disk_room() {
    let Some((machine, disk)) = machine_on_disk_of(200 << 20) else {
        return skip("the right to mount");
    };
    machine.ok(&["run", "-d", "--name", "flood", "--", "head", "-c", "400000000", "/dev/zero"]);
    machine.wait_for_phase("flood", "completed");
    wait_for_a_round(&machine);
    assert!(free_bytes(&disk) >= 16 << 20);
    assert_eq!(machine.ok(&["logs", "-n", "a", "result"]), "42\n");
    let (code, stdout, stderr) = Stalled::start(&machine, &["logs", "flood"]).finish();
    assert!(code == 1 && stderr.contains("lost on the host"), "{code}: {stderr}");
    assert!(stdout.len() > 100 << 20, "{}", stdout.len());
}

#[test]
fn a_folder_in_which_something_is_mounted_outlives_its_time() {
    let machine = Machine::up_in(Sandbox::default(), &["--keep-output", "1s"]);
    machine.submit(&crate::idle_service("web", ""));
    machine.wait_for_pids("web", 1);
    let (point, data) = (folders(&machine)[0].join("0/data"), machine.sandbox.root().join("mine"));
    [&point, &data].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    machine.sandbox.write("mine/file", "kept");
    if !Command::new("mount").arg("--bind").args([&data, &point]).status().unwrap().success() {
        return skip("the right to mount");
    }
    let mount = Mount(point);
    machine.stop_job("web");
    wait_until("a warning", || machine.daemon.log().contains("something is mounted in it"));
    drop(mount);
    wait_until("the folder to go", || folders(&machine).is_empty());
    assert_eq!(machine.sandbox.lines("mine/file"), ["kept"]);
}

struct Mount(PathBuf);

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
