//! Containers on the machine's Docker engine. What all drivers share is in the agent's contract suite.

mod engine;
mod options;
mod podman;
mod registry;

use std::net::{Ipv4Addr, TcpListener};

use orch_harness::{
    Machine, docker, has_docker, is_running, raw_http, skip, unused_address, wait_for, wait_until,
};
use serde_json::Value;

/// Ends at once on the stop signal, which a container's first process ignores unless it traps it.
const IDLE: &str = "trap exit TERM; sleep 900 & wait";

fn submit(machine: &Machine, yaml: &str) {
    machine.submit(&yaml.replace("@IMAGE@", machine.sandbox.image()).replace("@IDLE@", IDLE));
}

#[track_caller]
fn output_of(machine: &Machine, job: &str) -> String {
    let status = machine.wait_for_end(job);
    let logs = machine.run(&["logs", job]);
    assert_eq!(status["phase"], "completed", "{status}\n{logs}");
    logs.stdout
}

/// The IDs of the containers or networks that the machine's agent has labelled.
fn made_by(machine: &Machine, listing: &[&str]) -> String {
    let label = format!("label=orch.folder={}/agent/tasks", machine.data_dir().display());
    docker(&[listing, &["--quiet", "--filter", &label]].concat())
}

#[track_caller]
fn wait_for_reason(machine: &Machine, job: &str, reason: &str) {
    for command in ["status", "why"] {
        machine.wait_for_text(&[command, job], reason);
    }
}

#[test]
fn a_container_is_found_without_its_claim_and_a_stop_from_outside_is_no_success() {
    if !has_docker() {
        return skip("Docker");
    }
    let mut machine = Machine::up();
    let script = "trap 'exit 0' TERM; echo up; sleep 900 & wait";
    submit(
        &machine,
        &format!("name: work\nkind: batch\nimage: @IMAGE@\nnetwork: host\ncommand: {script}"),
    );
    let pids = machine.wait_for_pids("work", 1);
    machine.daemon.kill();
    std::fs::remove_file(machine.data_dir().join("agent/claims")).unwrap();
    machine.start();
    wait_until("its adoption", || machine.run(&["exec", "work", "--", "true"]).code == 0);
    assert_eq!(machine.wait_for_pids("work", 1), pids);

    machine.wait_for_text(&["logs", "work"], "up");
    docker(&["stop", made_by(&machine, &["ps"]).trim()]);
    assert_eq!(machine.wait_for_end("work")["phase"], "failed");
    machine.run(&["logs", "work"]).says("stopped from outside");
}

#[test]
fn run_with_an_image_streams_the_output_and_exits_with_the_code() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let script = "grep guest /etc/passwd; echo $ORCH_TASK_DIR >&2; exit 7";
    let ran = machine.run(&["run", "--image", machine.sandbox.image(), "--", "sh", "-c", script]);
    assert!(ran.exits(7).says("/local").stdout.starts_with("guest:x:1234"));
}

#[test]
fn a_container_gets_what_its_job_file_asks_for() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    machine.sandbox.write("given", "from the host\n");
    submit(
        &machine,
        r#"
name: asks
kind: batch
image: "@IMAGE@"
entrypoint: [sh, -c]
args:
  - |
    id -u; pwd; hostname; ulimit -n; cat /given; head -c 2 /dev/nothing | wc -c
    grep CapBnd /proc/self/status; grep pinned /etc/hosts
    for file in /given /file /scratch/file /local/file /data/file; do touch $file 2>/dev/null && echo $file; done
    cd /sys/fs/cgroup
    cat pids.max pids/pids.max memory.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us 2>/dev/null
    cut -d' ' -f1 cpu.max 2>/dev/null; true
user: guest
workdir: /bin
read_only: true
binds: ["@SANDBOX@/given:/given:ro"]
volumes: {data: instance}
mounts: ["data:/data"]
tmpfs: [/scratch]
cap_drop: [ALL]
cap_add: [NET_ADMIN]
host_devices: [{source: /dev/zero, target: /dev/nothing}]
ulimits: {nofile: 321}
resources: {memory: 64MiB, cpu_max: 0.5, pids: 50}
network: {hostname: named, extra_hosts: {pinned: 127.0.0.9}}
"#,
    );
    let expected = "1234\n/bin\nnamed\n321\nfrom the host\n2\nCapBnd:\t0000000000001000\n\
                    127.0.0.9\tpinned\n/scratch/file\n/local/file\n/data/file\n50\n67108864\n50000\n";
    assert_eq!(output_of(&machine, "asks"), expected);
}

#[test]
fn a_restarted_container_keeps_its_folder_and_its_address() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let script = "hostname -i; ls /tmp; touch /tmp/gone; test -e /local/ran || ! touch /local/ran";
    let job = "name: again\nkind: batch\nimage: '@IMAGE@'\nrestart: {attempts: 1, delay: 10ms}";
    submit(&machine, &format!("{job}\ncommand: {script}"));
    let output = output_of(&machine, "again");
    let [first, second] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert_eq!(first, second);
}

#[test]
fn a_deploy_tokens_container_runs_as_nobody_and_gets_nothing_of_the_host() {
    if !has_docker() {
        return skip("Docker");
    }
    let listen = unused_address().to_string();
    let machine = Machine::up_in(Default::default(), &["--listen", &listen]);
    let token = machine.token("deploy", &["--namespace", "default"]);
    let deployer = machine.sandbox.cli("elsewhere").remote(&listen, &token);
    let image = machine.sandbox.image();
    let script = "id -u; grep -e CapBnd -e NoNewPrivs /proc/self/status; touch /local/file";
    let shown = deployer.ok(&["run", "--image", image, "--", "sh", "-c", script]);
    let user = orch_core::user_id_of(&orch_core::Name::DEFAULT);
    assert_eq!(shown, format!("{user}\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\n"));
    let bind = format!("binds: ['{}:/given']", machine.sandbox.root().display());
    for more in [
        "privileged: true",
        "network: host",
        &bind,
        "own_network: host",
        "network: {name: other}",
        "engine_volumes: ['other:/data']",
        "group_add: [0]",
        "host_ipc: true",
        "load: image.tar",
        "runtime: other",
        "security_opt: [seccomp=unconfined]",
        "logging: journald",
        "volumes: {data: instance}\nmounts: [{volume: data, destination: /data, propagation: rshared}]",
    ] {
        machine.sandbox.write("job.yaml", format!("name: more\nimage: '{image}'\n{more}"));
        let refused = deployer.run(&["run", "--detach", "job.yaml"]);
        assert_ne!(refused.says("unprivileged").code, 0);
    }
}

#[test]
fn a_container_over_its_memory_is_reported_as_out_of_memory() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let hog =
        "command: [dd, if=/dev/zero, of=/dev/null, bs=256M, count=1]\nresources: {memory: 16MiB}";
    submit(&machine, &format!("name: hog\nkind: batch\nimage: '@IMAGE@'\nnetwork: none\n{hog}"));
    let job = machine.wait_for_phase("hog", "failed");
    assert_eq!(job["instances"][0]["reason"], "out_of_memory", "{job}");
    wait_for_reason(&machine, "hog", "limit 16 MiB");
}

#[test]
fn tasks_share_a_network_and_reach_other_instances_by_name() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    submit(
        &machine,
        r#"
name: ring
kind: batch
groups:
  node:
    count: 2
    # A name that is not there yet is asked of no real server.
    network: {dns: [127.0.0.1]}
    tasks:
      serve:
        image: "@IMAGE@"
        command: hostname >/tmp/name; httpd -p 80 -h /tmp; @IDLE@
      ask:
        image: "@IMAGE@"
        command: |
          for to in 127.0.0.1 ring-node-$((1 - ORCH_INDEX)).ring; do
            until name=$(printf 'GET /name HTTP/1.0\r\n\r\n' | nc $to 80 2>/dev/null | grep ring-); do sleep 0.1; done
            found="$found $name"
          done
          echo found$found
"#,
    );
    wait_for("both to have asked", || {
        let logs = machine.run(&["logs", "ring"]).stdout;
        let lines = ["found ring-node-0 ring-node-1", "found ring-node-1 ring-node-0"];
        lines.iter().all(|line| logs.contains(line)).then_some(()).ok_or(logs)
    });
}

fn is_free(port: &u16) -> bool {
    TcpListener::bind(("0.0.0.0", *port)).is_ok()
}

fn get(port: &Value) -> std::io::Result<String> {
    raw_http((Ipv4Addr::LOCALHOST, port.as_u64().unwrap() as u16), "GET /passwd HTTP/1.0")
}

#[test]
fn a_service_answers_through_a_crash_of_the_agent_which_removes_only_its_own() {
    if !has_docker() {
        return skip("Docker");
    }
    let mut machine = Machine::up();
    // It has every label but the agent's identity, and the sandbox removes it by its folder.
    let folder = format!("orch.folder={}/other", machine.sandbox.root().display());
    let labels = ["--label", &folder, "--label", "orch.agent=other", "--label", "orch.attempt=1"];
    let bystander = docker(&[&["create"], &labels[..], &[machine.sandbox.image(), "sh"]].concat());
    let serve =
        "image: '@IMAGE@'\nshutdown_delay: 0\ncommand: httpd -p ${port.http} -h /etc; @IDLE@";
    let checks = "[{tcp: http, interval: 100ms}, {command: grep guest /etc/passwd, interval: 1s}]";
    let mapped =
        format!("ports: {{http: {{to: 80}}}}\ncontainer_labels: {{team: blue}}\nchecks: {checks}");
    submit(&machine, &format!("name: mapped\n{serve}\n{mapped}"));
    submit(&machine, &format!("name: direct\n{serve}\nnetwork: host\nports: {{http: dynamic}}"));
    let deaf = "image: '@IMAGE@'\nshutdown_delay: 0\ncommand: '@IDLE@'\nports: {http: {to: 80}}";
    submit(&machine, &format!("name: deaf\n{deaf}\nchecks: {{tcp: http, interval: 100ms}}"));

    machine.wait_for_job("mapped", "health", |job| job["instances"][0]["healthy"] == true);
    machine.wait_for_job("deaf", "a failing check", |job| {
        job["instances"][0]["message"].as_str().is_some_and(|it| it.contains("nothing listens"))
    });
    assert_eq!(made_by(&machine, &["ps", "--filter", "label=team=blue"]).lines().count(), 1);
    let jobs = ["mapped", "direct"];
    let pids = jobs.map(|job| machine.wait_for_pids(job, 1));
    let ports = jobs.map(|job| machine.job(job)["instances"][0]["ports"]["http"].clone());
    machine.daemon.kill();
    for port in &ports {
        wait_until("an answer", || get(port).is_ok_and(|reply| reply.contains("guest:x")));
    }
    machine.start();
    assert_eq!(jobs.map(|job| machine.wait_for_pids(job, 1)), pids);
    assert!(pids.iter().all(|pids| is_running(pids[0])));

    ["mapped", "direct", "deaf"].into_iter().for_each(|job| drop(machine.stop_job(job)));
    for listing in [["ps", "--all"], ["network", "ls"], ["image", "ls"]] {
        wait_until("nothing is left", || made_by(&machine, &listing).is_empty());
    }
    docker(&["inspect", bystander.trim()]);
}

#[test]
fn a_replacement_takes_over_a_fixed_port() {
    if !has_docker() {
        return skip("Docker");
    }
    // Below the ports that orch and the kernel hand out.
    let port = (18_000 + (std::process::id() % 1000) as u16..).find(is_free).unwrap();
    let (machine, port) = (Machine::up(), Value::from(port));
    for version in ["one", "two"] {
        let serve = format!("echo {version} >/tmp/passwd; httpd -h /tmp; @IDLE@");
        let ports = format!("ports: {{http: {{host: {port}, to: 80}}}}");
        submit(&machine, &format!("name: web\nimage: '@IMAGE@'\ncommand: {serve}\n{ports}"));
        wait_until(version, || get(&port).is_ok_and(|reply| reply.trim().ends_with(version)));
    }
    let updates = machine.events(&["--kind", "job_state_updated"]);
    assert!(updates.iter().all(|it| !it.to_string().contains("start_failed")), "{updates:?}");
}

#[test]
fn a_container_of_at_most_one_copy_dies_with_its_lease_while_the_agent_is_dead() {
    if !has_docker() {
        return skip("Docker");
    }
    let mut machine = Machine::up_in(Default::default(), &["--host-timeout", "5s"]);
    let idle = "image: '@IMAGE@'\nnetwork: host\ncommand: '@IDLE@'";
    submit(&machine, &format!("name: stays\n{idle}"));
    submit(&machine, &format!("name: single\nwhen_cut_off: stop\n{idle}"));
    let [stays, single] = ["stays", "single"].map(|job| machine.wait_for_pids(job, 1)[0]);
    machine.daemon.kill();
    wait_until("the lease has ended it", || !is_running(single));
    assert!(is_running(stays));
}
