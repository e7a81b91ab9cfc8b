//! Nomad's job files, as they run.

use std::{fs, path::Path};

use orch_harness::{ListeningServer, Machine, Sandbox, skip};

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
      args    = ["-c", "echo alloc/* $(cat local/rack)"]
    }
  }
}"#;
    machine.submit(job);
    machine.wait_for_phase("look", "completed");
    assert_eq!(machine.ok(&["logs", "look"]), "alloc/data alloc/logs alloc/tmp none\n");
    machine.run(&["logs", "look/look/0"]).exits(1).says("look --group look --index 0");
}

#[test]
fn a_teams_task_has_nomads_folders_and_cannot_make_local_lead_elsewhere() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let server = ListeningServer::start_in(Sandbox::default(), &["up"]);
    let team = server.remote(&server.token("deploy", &["--namespace", "default"]));
    // In an exec task `local` is a mount, which cannot be moved.
    for (driver, runs, why) in [("raw_exec", 1, "is a link or a file"), ("exec", 2, "code 3")] {
        let script = "touch ../alloc/data/x local/x tmp/x && echo ran; \
                      mv local old 2>/dev/null && ln -s /etc local; exit 3";
        let policies = "reschedule { attempts = 0 }\nrestart {\nattempts = 1\ndelay = \"1ms\"\n}";
        let config = format!("config {{\ncommand = \"sh\"\nargs = [\"-c\", \"{script}\"]\n}}");
        let task = format!("task \"t\" {{\ndriver = \"{driver}\"\n{config}\n}}");
        let group = format!("group \"g\" {{\n{policies}\n{task}\n}}");
        team.submit(&format!("job \"{driver}\" {{\ntype = \"batch\"\n{group}\n}}"));
        let job = team.wait_for_phase(driver, "failed");
        assert!(job["instances"][0]["message"].as_str().unwrap().contains(why), "{job}");
        assert_eq!(team.ok(&["logs", driver]), "ran\n".repeat(runs));
    }
}
