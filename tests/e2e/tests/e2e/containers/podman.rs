//! A real Podman as the engine.

use std::{os::unix::net::UnixStream, process::Command};

use orch_harness::{
    Daemon, Machine, Sandbox, docker, has_docker, nats::cached, ops, printed_by, skip, wait_for,
    wait_until,
};

use super::{output_of, submit};

#[test]
#[ignore = "ops/test-clients runs it"]
fn podman_runs_containers_with_their_ports_output_and_signals() {
    if !has_docker() || !rustix::process::geteuid().is_root() || !cached("podman").exists() {
        return skip("root, Docker and Podman");
    }
    let sandbox = Sandbox::default();
    let (root, image) = (sandbox.root().to_str().unwrap().to_owned(), sandbox.image().to_owned());
    let (socket, cache) = (format!("{root}/podman.sock"), cached("").parent().unwrap().to_owned());
    let mut engine = Daemon::new(&sandbox.cli("").of_program(ops("test-podman")), &[&root])
        .prepared("podman", move |command| {
            command
                .env("XDG_CACHE_HOME", &cache)
                .envs(std::env::vars().filter(|(name, _)| name == "HOME"));
        });
    engine.spawn();
    wait_for("Podman", || UnixStream::connect(&socket));
    docker(&["save", "--output", &format!("{root}/image.tar"), &image]);
    let podman = |args: &[&str]| {
        printed_by(Command::new("docker").args(["--host", &format!("unix://{socket}")]).args(args))
            .unwrap()
    };
    podman(&["load", "--input", &format!("{root}/image.tar")]);
    let machine = Machine::up_in(sandbox, &["--docker-socket", &socket]);

    let script = "echo out; echo $ORCH_TASK_DIR >&2; exit 7";
    let ran = machine.run(&["run", "--image", &image, "--", "sh", "-c", script]);
    assert_eq!(ran.exits(7).says("/local").stdout, "out\n");

    let more = "binds: [{source: '@SANDBOX@/new', target: /new, create: true}]\ntmpfs: {/scratch: 1MiB}\n\
                engine_volumes: ['kept:/kept']\nuser: root\ngroup_add: [77]\nresources: {memory: 32MiB}";
    let script = "touch /new/a /scratch/a /kept/a && id -G | grep -o 77";
    submit(
        &machine,
        &format!("name: mounts\nkind: batch\nimage: '@IMAGE@'\ncommand: {script}\n{more}"),
    );
    assert_eq!(output_of(&machine, "mounts"), "77\n");
    assert!(machine.sandbox.root().join("new/a").exists());

    submit(
        &machine,
        r#"
name: web
ports: {http: {to: 80}}
shutdown_delay: 0
checks: [{command: "printf 'GET /passwd HTTP/1.0\\r\\n\\r\\n' | nc 127.0.0.1 80 | grep guest", task: ask, interval: 1s}]
tasks:
  serve: {image: "@IMAGE@", command: "httpd -p 80 -h /etc; @IDLE@"}
  ask: {image: "@IMAGE@", command: "trap 'echo stopped; exit' TERM; echo at ${instance.address}; sleep 900 & wait"}
"#,
    );
    machine.wait_for_job("web", "health", |job| job["instances"][0]["healthy"] == true);
    machine.wait_for_text(&["logs", "web"], "at 10.");
    let port = &machine.job("web")["instances"][0]["ports"]["http"];
    // The host's network is the one that this Podman was given.
    let ask =
        format!("printf 'GET /passwd HTTP/1.0\\r\\n\\r\\n' | nc 127.0.0.1 {port} | grep -o guest");
    submit(
        &machine,
        &format!("name: ask\nkind: batch\nimage: '@IMAGE@'\nnetwork: host\ncommand: {ask}"),
    );
    assert_eq!(output_of(&machine, "ask"), "guest\n");

    let hog =
        "command: [dd, if=/dev/zero, of=/dev/null, bs=256M, count=1]\nresources: {memory: 16MiB}";
    // Podman does not flag every such kill.
    let is_named = |name: &str| {
        let file = format!("name: {name}\nkind: batch\nimage: '@IMAGE@'\nnetwork: host\n{hog}");
        submit(&machine, &file);
        machine.wait_for_phase(name, "failed")["instances"][0]["reason"] == "out_of_memory"
    };
    assert!((0..6).any(|round| is_named(&format!("hog{round}"))));

    let script = "trap 'exit 0' TERM; echo up; sleep 900 & wait";
    submit(
        &machine,
        &format!("name: cut\nkind: batch\nimage: '@IMAGE@'\nnetwork: host\ncommand: {script}"),
    );
    machine.wait_for_text(&["logs", "cut"], "up");
    podman(&[
        "stop",
        "-t",
        "30",
        podman(&["ps", "--quiet", "--filter", "label=orch.job=cut"]).trim(),
    ]);
    assert_eq!(machine.wait_for_end("cut")["phase"], "failed");

    machine.stop_job("web");
    assert!(machine.ok(&["logs", "web"]).ends_with("| stopped\n"));
    for listing in [["ps", "--all"], ["network", "ls"], ["image", "ls"]] {
        let own = [&listing[..], &["--quiet", "--filter", "label=orch.agent"]].concat();
        wait_until("nothing is left", || podman(&own).is_empty());
    }
}
