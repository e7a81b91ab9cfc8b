//! CSI volumes, against a plugin that serves real gRPC and checks the order of its calls.

use std::{fs, path::PathBuf, process::Command};

use orch_harness::{Daemon, Sandbox, has_docker, nats::cached, printed_by, skip, wait_for};
use rustix::process::{Signal, geteuid};
use serde_json::json;

use super::*;
use crate::secrets::holds;

const PASSWORD: &str = "open-sesame-42";
const VOLUME: &str = r#"
type         = "csi"
id           = "data"
name         = "pg"
plugin_id    = "folders"
capacity_min = "1GiB"
capacity_max = "2G"
capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
mount_options {
  fs_type     = "ext4"
  mount_flags = ["noatime", "key=flag-of-mine"]
}
topology_request {
  preferred {
    topology { segments { rack = "a" } }
  }
}
parameters { tier = "fast" }
secrets { password = "open-sesame-42" }
"#;

struct Rig {
    agents: Vec<Daemon>,
    server: ListeningServer,
}

fn python() -> PathBuf {
    cached("python/bin/python")
}

/// Two hosts that each run the plugin. None without root, since the plugin mounts.
fn rig(features: &[&str]) -> Option<Rig> {
    if !geteuid().is_root() {
        skip("root");
        return None;
    }
    let server = ListeningServer::start_in(Sandbox::default(), &["server", "--host-timeout", "6s"]);
    let agents = ["a", "b"].map(|name| server.join(name)).into();
    server.sandbox.write("plugin.py", include_str!("plugin.py"));
    server.sandbox.write("volume.hcl", VOLUME);
    let python = python();
    let command = [python.to_str().unwrap(), "@SANDBOX@/plugin.py", "@SANDBOX@", "${host.name}"];
    let plugin = json!({
        "name": "plugin", "kind": "system", "command": ([&command, features].concat()),
        "env": {"PYTHONPATH": cached("csi")}, "csi_plugin": {"id": "folders"},
    });
    server.submit(&plugin.to_string());
    for host in ["a", "b"] {
        server.wait_for_text(&["host", "show", host, "--json"], "csi.folders.node");
    }
    Some(Rig { agents, server })
}

impl Rig {
    fn start_writer(&self) -> (String, &'static str) {
        self.server.ok(&["volume", "create", "volume.hcl"]);
        self.server.submit(&writer("named", ""));
        let host = start(&self.server.sandbox, 1).1;
        let other = if host == "a" { "b" } else { "a" };
        (host, other)
    }

    fn agent(&mut self, host: &str) -> &mut Daemon {
        &mut self.agents[usize::from(host == "b")]
    }

    /// The calls that have changed something, once there are this many.
    fn calls(&self, count: usize) -> Vec<String> {
        let calls = self.server.sandbox.wait_for_lines("calls", count);
        assert_eq!(self.server.sandbox.lines("faults"), [""; 0]);
        calls
    }
}

#[test]
fn a_volume_follows_a_drained_service_in_the_specifications_order_and_its_secrets_stay_hidden() {
    let Some(mut rig) = rig(&["attach", "stage"]) else { return };
    let (first, second) = rig.start_writer();
    let asked = rig.server.sandbox.lines("created").remove(0);
    for part in ["'1073741824'", "'2000000000'", "'ext4'", "flag-of-mine", "'fast'", "'rack': 'a'"]
    {
        assert!(asked.contains(part), "{part} in {asked}");
    }
    // The mount outlasts its agent, and the next one undoes it.
    rig.agent(&first).kill();
    rig.agent(&first).spawn();
    let server = &rig.server;
    server.run(&["volume", "delete", "data"]).exits(1).says("is in use");
    server.ok(&["host", "drain", &first]);
    assert_eq!(start(&server.sandbox, 2), ("xx".into(), second.into()));
    server.stop_job("db");
    wait_for_uses(server, json!([]));
    let shown = [server.ok(&["volume", "list", "--json"]), format!("{:?}", server.events(&[]))];
    for hidden in [PASSWORD, "flag-of-mine"] {
        assert!(!shown.iter().any(|it| it.contains(hidden)));
        for folder in ["server", "a", "b", "printed"] {
            assert!(!holds(&server.sandbox.root().join(folder), hidden), "{hidden} in {folder}");
        }
    }
    assert_eq!(server.json(&["secret", "list"])["secrets"], json!([]));
    server.ok(&["volume", "delete", "data"]);
    let life =
        "ControllerPublish NodeStage NodePublish NodeUnpublish NodeUnstage ControllerUnpublish";
    let on =
        |host: &str| Vec::from_iter(life.split(' ').map(|call| format!("{call}Volume {host}")));
    let expected =
        [vec!["CreateVolume".into()], on(&first), on(second), vec!["DeleteVolume".into()]];
    assert_eq!(rig.calls(14), expected.concat());
    assert!(!server.sandbox.root().join("volumes/id-pg").exists());
}

#[test]
fn a_lost_hosts_writer_is_detached_before_the_next_starts_and_is_not_taken_back() {
    let Some(mut rig) = rig(&["attach"]) else { return };
    let (first, second) = rig.start_writer();
    rig.agent(&first).signal(Signal::STOP);
    assert_eq!(start(&rig.server.sandbox, 2), ("xx".into(), second.into()));
    let moved = [
        format!("forced off {first}"),
        format!("ControllerUnpublishVolume {first}"),
        format!("ControllerPublishVolume {second}"),
        format!("NodePublishVolume {second}"),
    ];
    assert_eq!(rig.calls(7)[3..], moved);
    rig.agent(&first).signal(Signal::CONT);
    assert_eq!(rig.calls(8)[7], format!("NodeUnpublishVolume {first}"));
    wait_for_uses(&rig.server, json!([second]));
}

#[test]
fn a_volume_that_nothing_can_fence_waits_for_its_host_or_for_the_operator() {
    let Some(mut rig) = rig(&[]) else { return };
    let (first, second) = rig.start_writer();
    rig.agent(&first).kill();
    wait_for_reason(&rig.server, "db", &format!("orch volume detach data {first}"));
    assert_eq!(rig.server.sandbox.lines("seen").len(), 1);
    rig.server.ok(&["volume", "detach", "data", &first]);
    assert_eq!(start(&rig.server.sandbox, 2), ("xx".into(), second.into()));
}

#[test]
fn a_plugins_refusal_is_told_without_the_secret_and_registered_storage_is_never_deleted() {
    let Some(rig) = rig(&["hollow"]) else { return };
    let (server, sandbox) = (&rig.server, &rig.server.sandbox);
    sandbox.write("wrong.hcl", VOLUME.replace(PASSWORD, "not-the-right-one"));
    let refused = server.run(&["volume", "create", "wrong.hcl"]).exits(1).says("PERMISSION_DENIED");
    assert!(!refused.stderr.contains("not-the-right-one"), "{refused}");
    let existing = format!("{VOLUME}\nexternal_id = \"old\"\ncontext {{ made = \"by hand\" }}");
    sandbox.write("old.hcl", existing);
    server.run(&["volume", "register", "old.hcl"]).exits(1).says("NOT_FOUND");
    fs::create_dir_all(sandbox.root().join("volumes/old")).unwrap();
    wait_for("it to be registered", || {
        Some(server.run(&["volume", "register", "old.hcl"])).filter(|it| it.code == 0).ok_or("not")
    });
    // This plugin says that it has mounted, and has not.
    server.submit(&writer("named", ""));
    wait_for_reason(server, "db", "nothing was mounted");
    server.stop_job("db");
    wait_for_uses(server, json!([]));
    assert!(server.ok(&["volume", "delete", "data"]).contains("left its storage"));
    assert!(sandbox.root().join("volumes/old").exists() && sandbox.lines("seen").is_empty());
}

#[test]
fn nomads_files_run_a_plugin_in_containers_whose_mounts_reach_another_container() {
    if !has_docker() || !geteuid().is_root() {
        return skip("Docker and root");
    }
    let machine = Machine::up();
    let (sandbox, python) = (&machine.sandbox, python().canonicalize().unwrap());
    let prefix = printed_by(Command::new(&python).args(["-c", "import sys; print(sys.prefix)"]));
    let (prefix, packages, store) = (prefix.unwrap(), cached("csi"), sandbox.root().join("store"));
    let lent = std::collections::BTreeSet::from([
        "/usr",
        "/lib",
        "/lib64",
        prefix.trim(),
        packages.to_str().unwrap(),
    ]);
    let lent = lent.iter().filter(|it| fs::exists(it).unwrap()).map(|it| format!("{it}:{it}:ro"));
    let binds = json!(Vec::from_iter(lent.chain([format!("{}:/store", store.display())])));
    fs::create_dir(&store).unwrap();
    sandbox.write("store/plugin.py", include_str!("plugin.py"));
    let image = sandbox.image();
    for (role, kind) in [("controller", "service"), ("node", "system")] {
        let job = format!(
            r#"job "{role}" {{
              type = "{kind}"
              group "g" {{
                task "plugin" {{
                  driver = "docker"
                  env {{ PYTHONPATH = {packages:?} }}
                  config {{
                    image      = "{image}"
                    command    = {python:?}
                    args       = ["/store/plugin.py", "/store", "n", "attach", "stage"]
                    cap_add    = {}
                    volumes    = {binds}
                  }}
                  csi_plugin {{
                    id        = "folders"
                    type      = "{role}"
                    mount_dir = "/csi"
                  }}
                }}
              }}
            }}"#,
            json!(Vec::from_iter((role == "node").then_some("sys_admin")))
        );
        sandbox.write("plugin.nomad", job);
        machine.ok(&["run", "--detach", "plugin.nomad"]);
    }
    machine.wait_for_text(
        &["tail", "events", "--from", "0", "--no-follow", "--json"],
        "csi.folders.controller",
    );
    sandbox.write("volume.hcl", VOLUME.replace(r#""data""#, r#""data[0]""#));
    machine.ok(&["volume", "create", "volume.hcl"]);
    let job = format!(
        r#"job "write" {{
          type = "batch"
          group "g" {{
            volume "v" {{
              type            = "csi"
              source          = "data"
              per_alloc       = true
              access_mode     = "single-node-writer"
              attachment_mode = "file-system"
            }}
            task "t" {{
              driver = "docker"
              config {{
                image   = "{image}"
                command = "sh"
                args    = ["-c", "echo kept > /srv/file"]
              }}
              volume_mount {{
                volume      = "v"
                destination = "/srv"
              }}
            }}
          }}
        }}"#
    );
    sandbox.write("write.nomad", job);
    machine.ok(&["run", "write.nomad"]);
    assert_eq!(sandbox.lines("store/volumes/id-pg/file"), ["kept"]);
    wait_for_uses(&machine, json!([]));
    assert_eq!(sandbox.lines("store/faults"), [""; 0]);
}
