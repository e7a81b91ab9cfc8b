//! The engine's own options, volumes and networks, natively and from Nomad's files.

use std::{fs, process::Command};

use orch_harness::{Machine, docker, has_docker, printed_by, skip, wait_until};

use super::{IDLE, get, made_by, output_of, submit, wait_for_reason};

/// The label by which the sandbox removes what a test has made in the engine.
fn label(machine: &Machine) -> String {
    format!("--label=orch.folder={}/test", machine.sandbox.root().display())
}

/// A name that no other test has.
fn own_name(machine: &Machine) -> &str {
    machine.sandbox.image().split(':').next().unwrap()
}

fn nomad_task(machine: &Machine, name: &str, script: &str, config: &str) -> String {
    let (image, script) = (machine.sandbox.image(), serde_json::json!(script));
    format!(
        "task \"{name}\" {{\ndriver = \"docker\"\nresources {{ memory = 32 }}\n\
         config {{\nimage = \"{image}\"\nargs = [\"sh\", \"-c\", {script}]\n{config}\n}}\n}}\n"
    )
}

fn submit_nomad(machine: &Machine, name: &str, kind: &str, group: &str) {
    let job = format!("job \"{name}\" {{\ntype = \"{kind}\"\ngroup \"g\" {{\n{group}}}\n}}\n");
    machine.sandbox.write("job.nomad", job);
    machine.ok(&["run", "--detach", "job.nomad"]);
}

#[test]
fn the_images_stop_signal_is_sent_unless_the_job_names_one() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let traps =
        "for s in 3 15 37; do trap \"echo got $s; exit\" $s; done; echo up; sleep 900 & wait";
    let cases = [("QUIT", "", 3), ("3", "stop_signal: SIGTERM", 15), ("SIGRTMIN+3", "", 37)];
    for (signal, more, number) in cases {
        let image = format!("{}:{number}", own_name(&machine));
        let made = docker(&[
            "create",
            &label(&machine),
            "--stop-signal",
            signal,
            machine.sandbox.image(),
            "sh",
        ]);
        docker(&["commit", made.trim(), &image]);
        let command = serde_json::json!(traps);
        submit(
            &machine,
            &format!(
                "name: s{number}\nimage: '{image}'\nnetwork: host\ncommand: {command}\n{more}"
            ),
        );
    }
    for (_, _, number) in cases {
        let job = format!("s{number}");
        machine.wait_for_text(&["logs", &job], "up");
        machine.stop_job(&job);
        assert_eq!(machine.ok(&["logs", &job]), format!("up\ngot {number}\n"));
    }
}

struct Volume(String);

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["volume", "rm", "--force", &self.0]).output();
    }
}

#[test]
fn a_nomad_task_gets_its_engine_options_and_its_volume_outlasts_it() {
    if !has_docker() {
        return skip("Docker");
    }
    let (mut volume, machine) = (Volume(String::new()), Machine::up());
    volume.0 = own_name(&machine).into();
    let (name, root) = (&volume.0, machine.sandbox.root().display());
    let mount =
        format!("network_mode = \"host\"\nmount {{\nsource = \"{name}\"\ntarget = \"/kept\"\n}}");
    let config = format!(
        r#"{mount}
        volumes = ["{root}/new/deep:/new:rw,rprivate", "local/made:/made", "{root}/new:/seen:ro,z"]
        mount {{
          type = "tmpfs"
          target = "/scratch"
          tmpfs_options {{ mode = 448 }}
        }}
        group_add = [77]
        security_opt = ["no-new-privileges"]
        oom_score_adj = 123
        ipc_mode = "host"
        uts_mode = "host"
        runtime = "runc"
        "#
    );
    let script = "echo data | tee /kept/a /new/a >/made/a; cat /local/made/a; stat -c %a /scratch
        touch /seen/b 2>/dev/null; id -G | grep -o 77; grep NoNewPrivs /proc/self/status
        cat /proc/self/oom_score_adj; readlink /proc/self/ns/ipc; readlink /proc/self/ns/uts";
    submit_nomad(&machine, "first", "batch", &nomad_task(&machine, "t", script, &config));
    let [ipc, uts] = ["ipc", "uts"].map(|it| fs::read_link(format!("/proc/self/ns/{it}")).unwrap());
    let expected =
        format!("data\n700\n77\nNoNewPrivs:\t1\n123\n{}\n{}\n", ipc.display(), uts.display());
    assert_eq!(output_of(&machine, "first"), expected);
    assert_eq!(machine.sandbox.lines("new/deep/a"), ["data"]);
    assert!(!machine.sandbox.root().join("new/b").exists());

    let (script, config) = (
        "cat /kept/a; test -t 0 && echo open >&2",
        format!("{mount}\ntty = true\ninteractive = true"),
    );
    submit_nomad(&machine, "second", "batch", &nomad_task(&machine, "t", script, &config));
    assert_eq!(output_of(&machine, "second"), "data\r\nopen\r\n");
}

#[test]
fn a_containers_mount_shows_on_the_host_if_its_bind_is_shared() {
    if !has_docker() || !rustix::process::geteuid().is_root() {
        return skip("root and Docker");
    }
    let machine = Machine::up();
    let disk = machine.sandbox.mount_small_disk("disk", 1 << 20).unwrap();
    printed_by(Command::new("mount").arg("--make-shared").arg(&disk)).unwrap();
    for propagation in ["rprivate", "rshared"] {
        let script = format!(
            "mkdir /d/{propagation}; mount -t tmpfs none /d/{propagation}; echo > /d/{propagation}/a"
        );
        let bind = format!("{{source: '@SANDBOX@/disk', target: /d, propagation: {propagation}}}");
        let job = format!(
            "name: {propagation}\nkind: batch\nimage: '@IMAGE@'\nnetwork: host\ncap_add: [SYS_ADMIN]\nsecurity_opt: [apparmor=unconfined]"
        );
        submit(&machine, &format!("{job}\ncommand: {script}\nbinds: [{bind}]"));
        output_of(&machine, propagation);
        assert_eq!(disk.join(propagation).join("a").exists(), propagation == "rshared");
    }
}

#[test]
fn each_container_of_a_nomad_group_has_its_own_port_80() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let serve = |name: &str| {
        let script = format!("echo {name} >/tmp/passwd; httpd -p 80 -h /tmp || exit; {IDLE}");
        nomad_task(&machine, name, &script, &format!("ports = [\"{name}\"]"))
    };
    let beside = |name: &str, other: &str| {
        let script = format!(
            "until printf 'GET /passwd HTTP/1.0\\r\\n\\r\\n' | nc 127.0.0.1 80 | grep ^{other}; do sleep 0.1; done; {IDLE}"
        );
        nomad_task(
            &machine,
            name,
            &script,
            &format!("network_mode = \"container:{other}-${{NOMAD_ALLOC_ID}}\""),
        )
    };
    let ports = "network {\nport \"one\" { to = 80 }\nport \"two\" { to = 80 }\n}\n";
    let check = "service {\nname = \"one\"\nport = \"one\"\ncheck {\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}\n}\n";
    let on_host = nomad_task(
        &machine,
        "host",
        &format!("readlink /proc/self/ns/net; {IDLE}"),
        "network_mode = \"host\"",
    );
    submit_nomad(
        &machine,
        "web",
        "service",
        &[ports, check, &serve("one"), &serve("two"), &beside("side", "two"), &on_host].concat(),
    );
    let job = machine.wait_for_job("web", "health", |job| job["instances"][0]["healthy"] == true);
    for name in ["one", "two"] {
        wait_until(name, || {
            get(&job["instances"][0]["ports"][name]).is_ok_and(|it| it.trim().ends_with(name))
        });
    }
    machine.wait_for_text(&["logs", "web"], "two\n");
    machine.wait_for_text(
        &["logs", "web"],
        fs::read_link("/proc/self/ns/net").unwrap().to_str().unwrap(),
    );
    machine.stop_job("web");
    wait_until("nothing is left", || made_by(&machine, &["ps", "--all"]).is_empty());
}

#[test]
fn a_container_joins_a_network_of_the_engines_at_a_fixed_address() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let (name, start) = (own_name(&machine), format!("10.231.{}", std::process::id() % 256));
    let job = |job: &str| {
        let network = format!(
            "{{name: {name}, ipv4_address: {start}.9, mac_address: '02:00:00:00:00:09', aliases: [db]}}"
        );
        let script = "nslookup -type=a db. | tail -n 2 | grep -o '10[.0-9]*'; cat /sys/class/net/eth0/address";
        submit(
            &machine,
            &format!(
                "name: {job}\nkind: batch\nimage: '@IMAGE@'\nnetwork: {network}\ncommand: {script}"
            ),
        );
    };
    job("early");
    machine.wait_for_phase("early", "failed");
    wait_for_reason(&machine, "early", "has no network");
    docker(&[
        "network",
        "create",
        "--internal",
        &label(&machine),
        "--subnet",
        &format!("{start}.0/24"),
        name,
    ]);
    job("late");
    assert_eq!(output_of(&machine, "late"), format!("{start}.9\n02:00:00:00:00:09\n"));
    wait_until("its containers are gone", || made_by(&machine, &["ps", "--all"]).is_empty());
    docker(&["network", "inspect", name]);
}

#[test]
fn an_image_is_loaded_from_an_archive_in_the_tasks_folder() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let (image, archive) =
        (format!("{}:saved", own_name(&machine)), machine.sandbox.root().join("image.tar"));
    let made = docker(&["create", &label(&machine), machine.sandbox.image(), "sh"]);
    docker(&["commit", made.trim(), &image]);
    docker(&["save", "--output", archive.to_str().unwrap(), &image]);
    docker(&["rmi", &image]);
    let copy = "{hook: prestart, command: 'cp @SANDBOX@/image.tar ${instance.dir}'}";
    let main =
        format!("{{image: '{image}', load: '${{instance.dir}}/image.tar', command: echo loaded}}");
    submit(
        &machine,
        &format!("name: j\nkind: batch\nnetwork: host\ntasks: {{copy: {copy}, main: {main}}}"),
    );
    machine.wait_for_phase("j", "completed");
    assert!(machine.ok(&["logs", "j"]).ends_with("| loaded\n"));
}
