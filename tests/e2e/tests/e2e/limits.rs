//! What a task may use of its host, and what the agent does when the host runs short.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use orch_harness::{Machine, Sandbox, files_under, skip, skip_even_in_ci, wait_for, wait_until};

use crate::{AWAIT_GO, idle_service, script_job};

/// It takes 100 MB, and so does no harm where a limit fails to hold.
const HOG: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1";

#[test]
fn a_kill_for_memory_is_reported_with_limit_and_peak_and_another_kill_is_not() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let machine = Machine::up();
    let end_of = |name, script| {
        machine.submit(&script_job(name, "batch", script, "resources: {memory: 16MiB}"));
        machine.wait_for_phase(name, "failed")["instances"][0].to_string()
    };
    let greedy = end_of("greedy", HOG);
    assert!(greedy.contains("out_of_memory"), "{greedy}");
    assert!(greedy.contains("(OOM: limit 16") && greedy.contains(", peak 1"), "{greedy}");
    let killed = end_of("killed", "kill -9 $$");
    assert!(killed.contains("code 137") && !killed.contains("out_of_memory"), "{killed}");
}

#[test]
fn a_kill_for_memory_fails_the_task_whose_process_it_took_and_no_other() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let machine = Machine::up();
    let run = ["run", "--memory", "16MiB", "--", "sh", "-c", &format!("{HOG} | wc -l")];
    machine.run(&run).exits(137).says("ran out of memory");

    machine.submit(&idle_service("web", "resources: {memory: 16MiB}"));
    let pids = machine.wait_for_pids("web", 1);
    machine.run(&["exec", "web", "--", "sh", "-c", &format!("exec {HOG}")]).exits(137);
    let job = machine.stop_job("web");
    assert!(!job.to_string().contains("memory (OOM"), "{job}");
    let task = &job["instances"][0]["tasks"][0];
    assert_eq!(task["exit_code"], 143, "process {pids:?} did not last until its stop: {job}");
}

/// The limit above the agent stands for the host's own memory.
#[test]
fn a_task_without_a_limit_fails_too_when_the_kernel_takes_one_of_its_processes() {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = own.lines().find_map(|line| line.split_once(":memory:/"));
    let (Some((_, own)), true) = (own, rustix::process::geteuid().is_root()) else {
        return skip_even_in_ci("root and the memory controller of cgroup v1");
    };
    let machine = Machine::up();
    let script = format!("{AWAIT_GO}; {HOG} | wc -l");
    machine.submit(&script_job("greedy", "batch", &script, ""));
    let pid = machine.wait_for_pids("greedy", 1)[0];
    let its = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let (_, its) = its.lines().find_map(|line| line.split_once(":memory:/")).unwrap();
    let above = Path::new(its).parent().filter(|it| it.parent() == Some(Path::new(own))).unwrap();
    let above = Path::new("/sys/fs/cgroup/memory").join(above);
    fs::write(above.join("memory.limit_in_bytes"), "32M").unwrap();
    let _not_every_kernel_counts_swap = fs::write(above.join("memory.memsw.limit_in_bytes"), "32M");
    machine.sandbox.write("go", "");
    let job = machine.wait_for_end("greedy");
    assert_eq!(job["phase"], "failed");
    assert!(job.to_string().contains("it has no limit, and its host ran short"), "{job}");
}

#[test]
fn variables_that_stand_for_too_much_fail_the_start() {
    let machine = Machine::up();
    let (value, uses) = ("a".repeat(120_000), "${env.A}".repeat(4000));
    let job = format!("name: big\nkind: batch\nenv: {{A: {value}}}\ncommand: ['true', '{uses}']");
    machine.sandbox.write("big.yaml", job);
    machine.run(&["run", "big.yaml"]).exits(126).says("stand for over 16 MiB");
}

#[test]
fn the_folder_of_an_ended_task_goes_after_its_time_and_a_running_ones_stays() {
    let machine = Machine::up_in(Sandbox::default(), &["--keep-output", "1s"]);
    machine.submit(&script_job("web", "service", "echo up; exec sleep 900", ""));
    machine.ok(&["run", "--", "echo", "done"]);
    wait_until("only the service's output is left", || {
        let files = files_under(&machine.data_dir().join("agent/tasks"));
        let outputs = files.iter().filter(|file| file.ends_with("0.stdout"));
        outputs.flat_map(fs::read_to_string).collect::<String>() == "up\n"
    });
}

#[test]
fn an_agent_with_a_full_disk_and_a_cut_journal_starts_and_takes_no_work_until_there_is_room() {
    let sandbox = Sandbox::default();
    fs::create_dir(sandbox.root().join("data")).unwrap();
    let Ok(disk) = sandbox.mount_small_disk("data/agent", 8 << 20) else {
        return skip("the right to mount");
    };
    let mut machine = Machine::up_in(sandbox, &[]);
    machine.submit(&script_job("old", "service", "echo start >>$S/old; exec sleep 900", ""));
    machine.sandbox.wait_for_lines("old", 1);
    machine.daemon.kill();
    let journal = File::options().write(true).open(disk.join("claims")).unwrap();
    journal.set_len(journal.metadata().unwrap().len() / 2).unwrap();
    drop(journal);
    let filled = io::copy(&mut io::repeat(1), &mut File::create(disk.join("filler")).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);

    machine.start();
    machine.submit(&script_job("new", "batch", "echo start >>$S/new", ""));
    machine.submit(&idle_service("later", ""));
    wait_for("the reason", || {
        let why = machine.run(&["why", "new"]);
        why.stdout.contains("disk").then_some(()).ok_or(why)
    });
    assert_eq!([machine.sandbox.lines("old").len(), machine.sandbox.lines("new").len()], [1, 0]);

    fs::remove_file(disk.join("filler")).unwrap();
    machine.wait_for_phase("new", "completed");
    machine.wait_for_pids("later", 1);
    assert_eq!(machine.sandbox.lines("new").len(), 1);
}
