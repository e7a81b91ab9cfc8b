//! The harness's own promise.

use std::{fs, path::Path};

use orch_harness::{Machine, is_running, parent_of};

use crate::idle_service;

#[test]
fn a_dropped_machine_leaves_no_process_cgroup_or_file_and_spares_its_neighbour() {
    let [(machine, task), (_neighbour, neighbours_task)] = [(); 2].map(|()| {
        let machine = Machine::up();
        machine.submit(&idle_service("web", ""));
        let task = machine.wait_for_pids("web", 1)[0];
        (machine, task)
    });
    let supervisor = parent_of(task).unwrap();
    let forker = parent_of(supervisor).unwrap();
    let root = machine.sandbox.root().to_owned();
    let own_cgroups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let tasks_cgroups = fs::read_to_string(format!("/proc/{task}/cgroup")).unwrap();

    drop(machine);
    assert_eq!([task, supervisor, forker].map(is_running), [false; 3]);
    assert!(is_running(neighbours_task));
    assert!(!root.exists());
    for line in tasks_cgroups.lines().filter(|line| !own_cgroups.lines().any(|own| own == *line)) {
        let cgroup = line.split_once(":/").unwrap().1;
        for hierarchy in ["", "unified", "pids", "freezer"] {
            assert!(!Path::new("/sys/fs/cgroup").join(hierarchy).join(cgroup).exists(), "{line}");
        }
    }
}
