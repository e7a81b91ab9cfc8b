//! Who gives way when a host's processors, memory or disk run short.

use std::{fs, path::PathBuf};

use orch_harness::{
    Daemon, ListeningServer, Machine, Sandbox, binary, has_docker, skip, skip_even_in_ci, wait_for,
    wait_until,
};

use crate::{AWAIT_GO, idle_service, script_job};

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The folder of a process's cgroup for a controller, and whether that is of v1.
fn cgroup_of(pid: &str, controller: &str) -> (PathBuf, bool) {
    let listed = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let mut trees = listed.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
    let of_v1 = trees.clone().find(|it| it[1].split(',').any(|name| name == controller));
    let tree = of_v1.or_else(|| trees.find(|it| it[1].is_empty())).unwrap();
    (format!("/sys/fs/cgroup/{}{}", tree[1], tree[2]).into(), !tree[1].is_empty())
}

fn on_a_small_disk() -> Option<Machine> {
    let sandbox = Sandbox::default();
    sandbox.mount_small_disk("data", 100 << 20).inspect_err(|_| skip("the right to mount")).ok()?;
    Some(Machine::up_in(sandbox, &["--no-docker"]))
}

#[track_caller]
fn assert_fails(machine: &Machine, job: &str, why: &str) {
    let job = machine.wait_for_end(job);
    assert!(job["phase"] == "failed" && job.to_string().contains(why), "{job}");
}

#[test]
fn a_tasks_cpu_weight_follows_its_request() {
    if !is_root() {
        return skip("root");
    }
    let machine = Machine::up();
    for (name, cores, shares, weight) in
        [("small", "0.1", "102", "10"), ("large", "4", "4096", "400")]
    {
        machine.submit(&idle_service(name, &format!("resources: {{cpu: {cores}}}")));
        let (cgroup, is_v1) = cgroup_of(&machine.wait_for_pids(name, 1)[0].to_string(), "cpu");
        let (file, expected) = if is_v1 { ("cpu.shares", shares) } else { ("cpu.weight", weight) };
        assert_eq!(fs::read_to_string(cgroup.join(file)).unwrap().trim(), expected);
    }
}

#[test]
fn a_task_past_its_disk_limit_is_killed_wherever_it_keeps_the_data() {
    let machine = Machine::up();
    let (fill, limit) = ("head -c 3000000 /dev/zero", "resources: {disk: 2MiB}\nkill_timeout: 1h");
    let mut ways = vec![
        (format!("{fill} > big"), limit.to_owned()),
        (format!("exec 3> big; rm big; {fill} >&3"), limit.to_owned()),
        (format!("{fill} > ${{instance.dir}}/big"), limit.to_owned()),
    ];
    match has_docker() {
        true => ways.push((
            format!("{fill} > /big"),
            format!("{limit}\nimage: {}", machine.sandbox.image()),
        )),
        false => skip("Docker"),
    }
    let within = format!("head -c 1000000 /dev/zero > fits; {fill}; exec sleep 900");
    machine.submit(&script_job("within", "service", &within, "resources: {disk: 2MiB}"));
    let pids = machine.wait_for_pids("within", 1);
    for (number, (script, more)) in ways.iter().enumerate() {
        let (name, script) =
            (format!("past-{number}"), format!("trap '' TERM; echo up; {script}; sleep 900"));
        machine.submit(&script_job(&name, "batch", &script, more));
        assert_fails(&machine, &name, "past its disk limit");
        assert_eq!(machine.ok(&["logs", &name]), "up\n");
    }
    assert_eq!(machine.wait_for_pids("within", 1), pids);
}

#[test]
fn on_a_short_disk_the_task_that_is_furthest_over_its_request_goes() {
    let Some(machine) = on_a_small_disk() else { return };
    let asked = "resources: {disk: 45MiB}";
    machine.submit(&script_job(
        "large",
        "service",
        "head -c 40M /dev/zero > a; echo up; exec sleep 900",
        asked,
    ));
    machine.wait_for_text(&["logs", "large"], "up");
    let pids = machine.wait_for_pids("large", 1);
    machine.submit(&script_job(
        "greedy",
        "batch",
        "while :; do head -c 1M /dev/zero >> a; done",
        "",
    ));
    assert_fails(&machine, "greedy", "furthest over its request");
    assert_eq!(machine.ok(&["run", "--", "echo", "room"]), "room\n");
    assert_eq!(machine.wait_for_pids("large", 1), pids);
}

#[test]
fn a_task_that_fills_the_disk_through_its_volume_leaves_the_log_working() {
    let Some(machine) = on_a_small_disk() else { return };
    let script = format!("{AWAIT_GO}; while :; do cat /dev/zero >> data/a; done");
    machine.submit(&script_job(
        "db",
        "batch",
        &script,
        "volumes: {v: instance}\nmounts: ['v:data']",
    ));
    wait_until("the agent has its reserve", || machine.data_dir().join("agent/reserve").exists());
    machine.sandbox.write("go", "");
    assert_fails(&machine, "db", "ran out of disk");
    let padded =
        ["run", "--detach", "--env", &format!("PAD={}", "x".repeat(100_000)), "--", "true"];
    wait_for("a submission", || {
        Some(machine.run(&padded)).filter(|it| it.code == 0).ok_or("a refusal")
    });
    machine.ok(&["volume", "delete", "--job", "db"]);
    assert_eq!(machine.ok(&["run", "--", "echo", "room"]), "room\n");
}

#[test]
fn what_a_team_puts_into_the_hosts_temporary_folder_counts_against_it() {
    let server = ListeningServer::start();
    let Ok(disk) = server.sandbox.mount_small_disk("host", 100 << 20) else {
        return skip("the right to mount");
    };
    let script = format!(
        "cd {} && mkdir -m 1777 tmp && mount --bind tmp /var/tmp && exec \"$0\" agent --no-docker",
        disk.display()
    );
    let cli = server.sandbox.cli("host").remote(&server.url(), &server.token("agent", &[]));
    let binary = binary();
    let args = ["--mount", "sh", "-c", &script, binary.to_str().unwrap()];
    let mut agent = Daemon::new(&cli.of_program("unshare".into()), &args);
    agent.spawn();
    let team = server.remote(&server.token("deploy", &["--namespace", "lab"]));
    let fill = "for it in $(seq 200); do head -c 1M /dev/zero > /var/tmp/$it; sleep 0.02; done";
    let ended = team.run(&["run", "--", "sh", "-c", fill]);
    assert!(ended.code != 0 && ended.stderr.contains("ran out of disk"), "{ended}");
}

/// A limit above the agent stands for the host's own memory.
#[test]
fn out_of_memory_the_task_that_is_furthest_over_its_request_goes() {
    let (own, is_v1) = cgroup_of("self", "memory");
    if !is_root() {
        return skip("root");
    }
    let sandbox = Sandbox::default();
    let above =
        if is_v1 { own } else { "/sys/fs/cgroup".into() }.join(sandbox.root().file_name().unwrap());
    if fs::create_dir_all(above.join("agent")).is_err() {
        return skip_even_in_ci("the right to make cgroups");
    }
    let settings: &[_] = match is_v1 {
        true => &[("memory.limit_in_bytes", "500M")],
        false => &[("memory.max", "500M"), ("cgroup.subtree_control", "+memory")],
    };
    settings.iter().for_each(|(file, value)| fs::write(above.join(file), value).unwrap());
    let _removal = Removal(above.clone());
    let (cli, sandbox) = (sandbox.cli("data"), sandbox);
    let script =
        format!("echo $$ > {}/agent/cgroup.procs; exec \"$0\" up --no-docker", above.display());
    let binary = binary();
    let mut daemon =
        Daemon::new(&cli.of_program("sh".into()), &["-c", &script, binary.to_str().unwrap()]);
    daemon.spawn();
    wait_for("the server", || cli.status());
    // Each `dd` holds its block while nobody reads it.
    let hold =
        |size| format!("dd if=/dev/zero bs={size} count=1 | (head -c 1; echo; exec sleep 900) &");
    let asked = "resources: {memory: 250MiB, memory_max: unlimited}";
    cli.submit(&script_job("large", "service", &format!("{} wait", hold("200M")), asked));
    cli.wait_for_text(&["logs", "large"], "\n");
    let pids = cli.wait_for_pids("large", 1);
    let many = format!("for it in $(seq 200); do {} sleep 0.05; done; wait", hold("4M"));
    cli.submit(&script_job(
        "many",
        "batch",
        &many,
        "resources: {memory: 16MiB, memory_max: unlimited}",
    ));
    assert_eq!(cli.wait_for_end("many")["instances"][0]["reason"], "out_of_memory");
    assert_eq!(cli.wait_for_pids("large", 1), pids);
    drop((daemon, sandbox));
}

struct Removal(PathBuf);

impl Drop for Removal {
    fn drop(&mut self) {
        let is_gone = |it: &PathBuf| fs::remove_dir(it).is_ok() || !it.exists();
        wait_until("the cgroups to be empty", || {
            [self.0.join("agent"), self.0.clone()].iter().all(is_gone)
        });
    }
}
