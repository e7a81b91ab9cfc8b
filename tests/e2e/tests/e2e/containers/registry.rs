//! Pulls from a real registry on loopback, which asks for a login.

use std::{fs, net::TcpStream, process::Command};

use orch_harness::{
    Daemon, Machine, Sandbox, docker, has_docker, nats::cached, printed_by, skip, unused_address,
    wait_for,
};
use serde_json::json;

use super::{output_of, submit, wait_for_reason};
use crate::idle_service;

/// `tester`, with the password `open-sesame`: as the registry stores it, and as Docker does.
const HTPASSWD: &str = "tester:$2b$04$CCGFrL1pHSKTHAZEfbv.TOcfW6ZXgwkQT5aSQsOoiQvH26M1iKpku";
const AUTH: &str = "dGVzdGVyOm9wZW4tc2VzYW1l";

/// A name in the engine, which is removed with this.
struct Tag(String);

impl Drop for Tag {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rmi", "--force", &self.0]).output();
    }
}

fn start_registry(machine: &Machine) -> (Daemon, String) {
    let (address, root) = (unused_address(), machine.sandbox.root());
    machine.sandbox.write("htpasswd", HTPASSWD);
    let settings = json!({
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": true}},
        "storage": {"filesystem": {"rootdirectory": root.join("registry")}},
        "http": {"addr": address.to_string()},
        "auth": {"htpasswd": {"realm": "test", "path": root.join("htpasswd")}},
    });
    machine.sandbox.write("registry.yml", settings.to_string());
    let program = machine.of_program(cached("registry/docker-registry"));
    let mut registry = Daemon::new(&program, &["serve", "registry.yml"]);
    registry.spawn();
    wait_for("the registry", || TcpStream::connect(address));
    (registry, address.to_string())
}

#[test]
fn an_image_is_pulled_with_a_login_and_a_failed_pull_says_why() {
    if !has_docker() {
        return skip("Docker");
    }
    let sandbox = Sandbox::default();
    let path = format!("{}:{}", sandbox.root().display(), std::env::var("PATH").unwrap());
    let daemon = Daemon::new(&sandbox.cli("data"), &["up", "--cpu", "16", "--memory", "64GiB"])
        .prepared("up", move |command| _ = command.env("PATH", &path));
    let mut machine = Machine { daemon, sandbox };
    machine.start();
    machine.submit(&idle_service("process", ""));
    let bystander = machine.wait_for_pids("process", 1);
    let (_registry, address) = start_registry(&machine);
    let (tag, logins) = (Tag(format!("{address}/app:1")), machine.sandbox.root().join("logins"));
    fs::create_dir(&logins).unwrap();
    let stored = json!({"auths": {&address: {"auth": AUTH}}});
    fs::write(logins.join("config.json"), stored.to_string()).unwrap();
    docker(&["tag", machine.sandbox.image(), &tag.0]);
    printed_by(Command::new("docker").arg("--config").arg(&logins).args(["push", &tag.0])).unwrap();
    docker(&["rmi", &tag.0]);

    let run = |name: &str, image: &str, more: &str| {
        let job = format!("name: {name}\nkind: batch\nnetwork: host\ncommand: echo pulled");
        submit(&machine, &format!("{job}\nimage: {address}/{image}\n{more}"));
    };
    let login = |password: &str| format!("login: {{username: tester, password: {password}}}");
    for (name, image, more, reason) in [
        ("anonymous", "app:1", String::new(), "no basic auth"),
        ("wrong", "app:1", login("guess"), "unauthorized"),
        ("missing", "app:2", login("open-sesame"), "not found"),
        ("offline", "app:1", "pull: never".into(), "is not on this host"),
    ] {
        run(name, image, &more);
        machine.wait_for_phase(name, "failed");
        wait_for_reason(&machine, name, reason);
    }

    machine.set_secret("registry", "open-sesame");
    run("secret", "app:1", &login("'${secret.registry}'"));
    assert_eq!(output_of(&machine, "secret"), "pulled\n");

    // The sandbox is the agent's home.
    fs::rename(logins, machine.sandbox.root().join(".docker")).unwrap();
    run("stored", "app:1", "pull: always");
    assert_eq!(output_of(&machine, "stored"), "pulled\n");

    let helped = json!({"credsStore": "absent", "credHelpers": {&address: "test"}});
    machine.sandbox.write(".docker/config.json", helped.to_string());
    run("unhelped", "app:1", "pull: always");
    machine.wait_for_phase("unhelped", "failed");
    wait_for_reason(&machine, "unhelped", "docker-credential-test cannot be run");
    let answer = json!({"Username": "tester", "Secret": "open-sesame"});
    machine.sandbox.write(
        "helper",
        format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {address}' ] && echo '{answer}'"),
    );
    let paths = ["helper", "docker-credential-test"].map(|it| machine.sandbox.root().join(it));
    printed_by(Command::new("install").args(paths)).unwrap();
    run("helped", "app:1", "pull: always");
    assert_eq!(output_of(&machine, "helped"), "pulled\n");
    assert_eq!(machine.wait_for_pids("process", 1), bystander);
}
