//! What the templates of a Nomad file read, and what becomes of their results.

use std::os::unix::fs::MetadataExt;

use orch_harness::{Machine, files_under, wait_until};

use crate::{script_job, secrets::holds};

/// A job of one raw_exec task, which runs a script.
fn nomad_job(name: &str, of_group: &str, script: &str, of_task: &str) -> String {
    let script = serde_json::Value::from(script);
    format!(
        "job \"{name}\" {{\ngroup \"g\" {{\n{of_group}\ntask \"t\" {{\ndriver = \"raw_exec\"\n\
         config {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", {script}]\n}}\n{of_task}\n}}\n}}\n}}\n"
    )
}

fn template(destination: &str, text: &str, more: &str) -> String {
    format!(
        "template {{\ndestination = \"{destination}\"\nsplay = \"0s\"\n{more}\ndata = <<EOT\n{text}\nEOT\n}}\n"
    )
}

fn run(machine: &Machine, job: &str) {
    machine
        .sandbox
        .write("job.nomad", job.replace("@SANDBOX@", machine.sandbox.root().to_str().unwrap()));
    machine.ok(&["run", "--detach", "job.nomad"]);
}

#[test]
fn peers_that_need_each_other_to_be_healthy_find_each_other() {
    let machine = Machine::up();
    let group = r#"count = 2
        network {
          port "p" {}
        }
        service {
          name = "peer"
          provider = "nomad"
          port = "p"
          check {
            type = "tcp"
            interval = "1s"
            timeout = "1s"
          }
        }"#;
    let text = r#"{{ range nomadService "peer" }}{{ .JobID }}/{{ .Status }} {{ end }}{{ len (service "peer") }}"#;
    let script = "until [ $(wc -w < local/peers) = 3 ]; do sleep 0.1; done; cat local/peers >> @SANDBOX@/seen; exec sleep 900";
    run(
        &machine,
        &nomad_job("q", group, script, &template("local/peers", text, "change_mode = \"noop\"")),
    );
    assert_eq!(machine.sandbox.wait_for_lines("seen", 2), ["q/critical q/critical 0"; 2]);
}

#[test]
fn a_list_of_keys_is_followed_once_it_has_settled_and_shows_no_other_secret() {
    let machine = Machine::up();
    for name in ["app/a", "app/deep/b", "apple", "other"] {
        machine.set_secret(name, "1");
    }
    let text = r#"{{ range tree "app/" }}{{ .Key }}={{ .Value }} {{ end }}"#;
    let follows = template("local/keys", text, "wait {\nmin = \"4s\"\nmax = \"60s\"\n}");
    let once = template("local/once", r#"{{ key "app/a" }}"#, "once = true");
    let script = "cat local/keys >> @SANDBOX@/seen; trap 'cat local/once > @SANDBOX@/once; exit' INT; sleep 900 & wait";
    run(&machine, &nomad_job("web", "", script, &(follows + &once)));
    assert_eq!(machine.sandbox.wait_for_lines("seen", 1), ["a=1 deep/b=1 "]);
    machine.set_secret("app/a", "2");
    machine.set_secret("app/c", "3");
    machine.ok(&["secret", "delete", "app/deep/b"]);
    assert_eq!(machine.sandbox.wait_for_lines("seen", 2)[1], "a=2 c=3 ");
    assert_eq!(machine.sandbox.lines("once"), ["1"]);

    let listing = r#"templates: [{destination: out, secrets: ["app/*"], text: '{{ nomadVarList (env "NONE") }}'}]"#;
    machine.submit(&script_job("list", "batch", "(cat out; echo) > $S/listed", listing));
    assert_eq!(machine.sandbox.wait_for_lines("listed", 1), ["[app/a app/c]"]);
}

#[test]
fn a_templates_file_gets_its_owner_and_a_missing_key_can_be_an_error() {
    let machine = Machine::up();
    let (user, is_root) = (rustix::process::geteuid(), rustix::process::geteuid().is_root());
    let owner = if is_root { 4321 } else { user.as_raw() };
    let owned = template("local/owned", "text", &format!("uid = {owner}\nperms = \"400\""));
    run(&machine, &nomad_job("web", "", "exec sleep 900", &owned));
    machine.wait_for_pids("web", 1);
    let file = files_under(machine.data_dir()).into_iter().find(|it| it.ends_with("local/owned"));
    let found = file.unwrap().metadata().unwrap();
    assert_eq!((found.uid(), found.mode() & 0o777), (owner, 0o400));

    machine.set_secret("db", r#"{"user": "u"}"#);
    let strict = template("local/x", r#"{{ (nomadVar "db").usr }}"#, "error_on_missing_key = true");
    run(&machine, &nomad_job("strict", "", "true", &strict));
    machine.wait_for_text(&["why", "strict"], "the map has no key usr");
}

#[test]
fn a_variable_of_a_template_reaches_the_config_and_a_password_made_of_one_stays_out_of_the_log() {
    let mut machine = Machine::up();
    let vars = template("secrets/e", "WHO=ann\nWORD=hush-hush\nWHERE=/usr", "env = true");
    let check = r#"service {
          name = "web"
          check {
            type = "script"
            command = "touch"
            args = ["@SANDBOX@/by ${WHO} $'${NOMAD_TASK_NAME}"]
            interval = "1s"
            timeout = "9s"
          }
        }"#;
    let job =
        nomad_job("web", "", "pwd > @SANDBOX@/seen; exec sleep 900", &format!("{vars}{check}"));
    run(
        &machine,
        &job.replacen("command =", "work_dir = \"${WHERE}\"\ncommand =", 1).replace("hush", "x"),
    );
    assert_eq!(machine.sandbox.wait_for_lines("seen", 1), ["/usr"]);
    wait_until("the check to run", || machine.sandbox.root().join("by ann $'t").exists());

    let login = "image = \"registry.invalid/${WHO}:1\"\nauth {\nusername = \"${WHO}\"\npassword = \"${WORD}\"\n}\ncommand =";
    let of_no_host = "constraint {\nattribute = \"${meta.none}\"\nvalue = \"x\"\n}";
    run(
        &machine,
        &nomad_job("app", of_no_host, "true", &vars)
            .replace("raw_exec", "docker")
            .replace("command =", login),
    );
    let logged = machine.ok(&["tail", "events", "--from", "0", "--no-follow", "--json"]);
    assert!(
        logged.contains("${env.WORD}") && logged.contains("WHO=ann") && !logged.contains("hush")
    );
    machine.daemon.terminate();
    assert!(!holds(machine.data_dir(), "hush-hush"));
}
