//! Nomad's job files: one that runs, and what Nomad itself makes of others.

use std::{fs, path::Path, process::Command};

use orch_core::spec::{JobKind, JobSpec, Port};
use orch_harness::{Machine, Sandbox, nats::cache_path, skip, skip_even_in_ci};
use serde_json::Value;

const SERVICE: &str = r#"
variable "greeting" { type = string }
variable "out" {}

job "site" {
  datacenters = ["dc1"]
  constraint {
    attribute = attr.kernel.name
    value     = "linux"
  }
  meta { owner = "ops" }
  group "web" {
    network {
      port "http" {}
    }
    service {
      name = "site"
      port = "http"
      check {
        type     = "http"
        path     = "/index.html"
        interval = "100ms"
        timeout  = "1m"
      }
    }
    task "server" {
      driver = "raw_exec"
      config {
        command = "serve"
        args    = ["${NOMAD_PORT_http}", "${LEVEL}", var.out]
      }
      template {
        destination = "local/serve"
        data        = file("serve.sh")
      }
      template {
        destination = "secrets/env"
        env         = true
        data        = "LEVEL={{ key \"site/level\" }}"
      }
      template {
        destination = "local/index.html"
        change_mode = "noop"
        splay       = "0s"
        data        = <<-EOF
          ${upper(var.greeting)} {{ env "NOMAD_ALLOC_NAME" }} {{ env "node.datacenter" }}
          {{ range nomadService "site" }}listed on {{ .Port }}{{ end }}
        EOF
      }
    }
  }
}
"#;

const SERVE: &str = r#"#!/bin/sh
echo "$2 $NOMAD_META_OWNER $(cat secrets/env) $1 ${NOMAD_ADDR_http##*:} $NOMAD_TASK_DIR" > "$3"
exec python3 -m http.server --directory local "$1"
"#;

#[test]
fn a_service_with_templates_and_a_check_runs() {
    let machine = Machine::up();
    let sandbox = &machine.sandbox;
    let path = |name: &str| sandbox.root().join(name).display().to_string();
    sandbox.write("site.nomad", SERVICE);
    sandbox.write("serve.sh", SERVE);
    sandbox.write("site.vars", format!("greeting = \"lost\"\nout = {:?}", path("seen")));
    machine.set_secret("site/level", "debug");
    let variables = ["--var", "greeting=hello", "--var-file", &path("site.vars")];
    machine.ok(&[&["run", "--detach", &path("site.nomad")][..], &variables].concat());

    machine.wait_for_job("site", "health", |job| job["instances"][0]["healthy"] == true);
    let seen = sandbox.wait_for_lines("seen", 1).remove(0);
    let words: Vec<&str> = seen.splitn(6, ' ').collect();
    assert_eq!(words[..3], ["debug", "ops", "LEVEL=debug"]);
    assert_eq!(words[3], words[4]);
    let page = format!("HELLO site.web[0] dc1\nlisted on {}\n", words[3]);
    let index = Path::new(words[5]).join("index.html");
    machine.wait_for_job("site", "its listing", |_| fs::read_to_string(&index).unwrap() == page);
}

#[test]
fn a_task_finds_nomads_shared_folders_and_nothing_for_a_label_that_its_host_lacks() {
    let machine = Machine::up();
    let job = r#"
job "look" {
  type = "batch"
  task "look" {
    driver = "raw_exec"
    template {
      destination = "local/rack"
      data        = "{{ or (env \"meta.rack\") \"none\" }}"
    }
    config {
      command = "sh"
      args    = ["-c", "echo alloc/* $(cat rack)"]
    }
  }
}"#;
    machine.submit(job);
    machine.wait_for_phase("look", "completed");
    assert_eq!(machine.ok(&["logs", "look"]), "alloc/data alloc/logs alloc/tmp none\n");
    machine.run(&["logs", "look/look/0"]).exits(1).says("look --group look --index 0");
}

/// A server alone probes nothing, and this one has no network to do it on.
const ASK_NOMAD: &str = r#"
set -eu
ip link set lo up
cat > server.conf.hcl <<EOF
data_dir = "$PWD/data"
bind_addr = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
server {
  enabled = true
  bootstrap_expect = 1
}
EOF
"$0" agent -config server.conf.hcl > server.log 2>&1 &
for file in *.job; do "$0" job run -output "$file" > "$file.output"; done
for file in *.job; do
    curl --silent --retry 60 --retry-delay 1 --retry-connrefused --data-binary "@$file.request" \
        http://127.0.0.1:4646/v1/jobs/parse > "$file.defaults"
done
"#;

fn read(name: &str, bytes: &[u8]) -> JobSpec {
    orch_jobfile::read(name, bytes).unwrap_or_else(|problems| panic!("{problems}")).remove(0)
}

#[test]
fn nomad_reads_the_corpus_as_orch_does() {
    let nomad = cache_path("nomad/bin/nomad");
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/nomad");
    if !corpus.is_dir() {
        return skip_even_in_ci("shared/corpus/nomad beside the checkout");
    }
    let can_confine = Command::new("unshare").args(["--net", "true"]).status();
    if !(nomad.exists() && can_confine.is_ok_and(|it| it.success())) {
        return skip("Nomad and root");
    }
    let (sandbox, mut jobs) = (Sandbox::default(), Vec::new());
    for entry in fs::read_dir(corpus).unwrap().map(Result::unwrap) {
        let name = format!("{}.job", entry.file_name().display());
        let text = fs::read_to_string(entry.path()).unwrap();
        let Ok(mut read) = orch_jobfile::read(&name, text.as_bytes()) else { continue };
        let request = serde_json::json!({"JobHCL": text, "Canonicalize": true});
        sandbox.write(&format!("{name}.request"), request.to_string());
        std::os::unix::fs::symlink(entry.path(), sandbox.root().join(&name)).unwrap();
        jobs.push((name, read.remove(0), text.contains("uuidv4")));
    }
    assert!(jobs.len() >= 17, "only {} files validate", jobs.len());
    let mut confined = Command::new("unshare");
    confined.args(["--net", "--pid", "--fork", "--kill-child", "sh", "-c", ASK_NOMAD]).arg(nomad);
    confined.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", sandbox.root());
    let asked = confined.current_dir(sandbox.root()).output().unwrap();
    assert!(asked.status.success(), "{}", String::from_utf8_lossy(&asked.stderr));

    for (name, job, is_random) in jobs {
        let answer = |kind: &str| fs::read(sandbox.root().join(format!("{name}.{kind}"))).unwrap();
        // `-output` leaves the defaults out, and the server fills them in.
        for kind in ["output", "defaults"].into_iter().filter(|_| !is_random) {
            assert_eq!(read(&name, &answer(kind)), job, "the {kind} of {name}");
        }
        agrees(&job, &serde_json::from_slice(&answer("defaults")).unwrap());
    }
}

/// Without orch's reader of JSON.
fn agrees(job: &JobSpec, nomads: &Value) {
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let millis = |value: &Value| value.as_u64().unwrap() / 1_000_000;
    assert_eq!(nomads["Priority"], job.scheduling.priority);
    assert_eq!(items(&nomads["TaskGroups"]).len(), job.groups.len());
    for theirs in items(&nomads["TaskGroups"]) {
        let group = &job.groups[theirs["Name"].as_str().unwrap()];
        assert_eq!(theirs["Count"], group.count);
        assert_eq!(theirs["RestartPolicy"]["Attempts"], group.restart.attempts);
        assert_eq!(millis(&theirs["RestartPolicy"]["Interval"]), group.restart.interval_ms.0);
        if let Some(reschedule) = group.life.reschedule {
            assert_eq!(theirs["ReschedulePolicy"]["Unlimited"], reschedule.attempts.is_none());
            assert_eq!(millis(&theirs["ReschedulePolicy"]["Delay"]), reschedule.delay_ms.0);
        }
        if job.kind == JobKind::Service {
            assert_eq!(
                millis(&theirs["Update"]["MinHealthyTime"]),
                group.life.update.min_healthy_ms.0
            );
        }
        let mut networks = items(&theirs["Networks"]);
        for task in items(&theirs["Tasks"]) {
            let (ours, asked) =
                (group.tasks[task["Name"].as_str().unwrap()].resources, &task["Resources"]);
            let [mhz, cores] = ["CPU", "Cores"].map(|it| asked[it].as_u64().unwrap());
            assert_eq!(ours.cpu_millis, mhz.div_ceil(2) + cores * 1000);
            assert_eq!(asked["MemoryMB"], ours.memory_bytes >> 20);
            networks.extend(items(&asked["Networks"]));
        }
        let ports = networks
            .iter()
            .flat_map(|it| [items(&it["ReservedPorts"]), items(&it["DynamicPorts"])].concat());
        let ports: Vec<Value> = ports.collect();
        assert_eq!(ports.len(), group.ports.len());
        for port in ports {
            let number =
                port["Value"].as_u64().filter(|it| *it > 0).map(|it| Port::Static(it as u16));
            assert_eq!(
                group.ports[port["Label"].as_str().unwrap()],
                number.unwrap_or(Port::Dynamic)
            );
        }
        let constraints = [items(&nomads["Constraints"]), items(&theirs["Constraints"])].concat();
        for wanted in constraints.iter().filter(|it| it["Operand"] != "distinct_hosts") {
            assert!(
                group.rules.constraints.iter().any(|it| wanted["RTarget"] == it.value),
                "{wanted}"
            );
        }
    }
}
