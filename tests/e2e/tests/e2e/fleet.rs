//! fleet's units, as processes and under a real systemd, and what `convert` makes of them.

use orch_harness::{Machine, SystemdMachine, has_docker, skip};
use serde_json::json;

const WEB: &str = r#"[Service]
Environment=GREETING=hello
ExecStartPre=/bin/sh -c 'echo "TO=number %i" > @DIR@/env'
EnvironmentFile=-@DIR@/env
ExecStart=/bin/sh -c 'echo "$GREETING $TO" >> @DIR@/web; exec sleep 900'
Restart=always

[X-Fleet]
Conflicts=%p@*.service
"#;

const SIDEKICK: &str = r#"[Unit]
BindsTo=web@%i.service
After=web@%i.service

[Service]
ExecStart=/bin/sh -c 'echo up %i >> @DIR@/announced; exec sleep 900'
ExecStop=/bin/sh -c 'echo down %i >> @DIR@/announced'

[X-Fleet]
X-ConditionMachineOf=web@%i.service
"#;

#[test]
fn a_unit_goes_through_its_states_as_a_process_and_its_sidekick_follows() {
    if std::path::Path::new("/run/systemd/system").exists() && rustix::process::geteuid().is_root()
    {
        return skip("an agent that cannot reach the machine's own systemd");
    }
    let cli = Machine::up();
    let sandbox = &cli.sandbox;
    let dir = sandbox.root().to_str().unwrap();
    sandbox.write("web@.service", WEB.replace("@DIR@", dir));
    sandbox.write("announce@.service", SIDEKICK.replace("@DIR@", dir));
    let (web, sidekick) = (format!("{dir}/web@1.service"), format!("{dir}/announce@1.service"));

    sandbox.write("all.service", "[Service]\nExecStart=/bin/false\n[X-Fleet]\nGlobal=true");
    cli.ok(&["run", "--unit-state", "submitted", &format!("{dir}/all.service")]);
    assert_eq!(cli.job("all.service")["instances"], json!([]));

    cli.ok(&["run", "--detach", &sidekick]);
    cli.ok(&["run", "--unit-state", "submitted", &format!("{dir}/web@1")]);
    assert_eq!(cli.job("web@1.service")["instances"], json!([]));
    assert!(cli.ok(&["status", "web@1.service"]).contains("(no instances)"));
    cli.run(&["status", "web@1"]).exits(1).says("did you mean");
    assert_eq!(cli.job("announce@1.service")["phase"], "pending");
    cli.ok(&["stop", "--purge", "announce@1.service"]);

    cli.ok(&["run", "--unit-state", "loaded", &web]);
    let is_held = |job: &serde_json::Value| job["instances"].to_string().contains("--unit-state");
    cli.wait_for_job("web@1.service", "loaded", is_held);
    assert!(sandbox.lines("web").is_empty());

    cli.ok(&["run", &web, &sidekick]);
    assert_eq!(sandbox.wait_for_lines("web", 1), ["hello number 1"]);
    assert_eq!(sandbox.wait_for_lines("announced", 1), ["up 1"]);

    sandbox.write("web.yaml", cli.ok(&["convert", &web]));
    assert_eq!(cli.json(&["run", "--detach", &format!("{dir}/web.yaml")])["seq"], json!(null));
    assert_eq!(cli.json(&["schema"])["required"], json!(["name"]));

    cli.ok(&["run", "--unit-state", "submitted", &web]);
    assert_eq!(sandbox.wait_for_lines("announced", 2), ["up 1", "down 1"]);
}

#[test]
fn a_unit_its_sidekick_and_a_timer_run_under_systemd() {
    if !has_docker() || !rustix::process::geteuid().is_root() {
        return skip("root and Docker");
    }
    let machine = SystemdMachine::boot("fleet");
    machine.run("systemctl start orch; mkdir -p /srv/units");
    let tick = "[Service]\nType=oneshot\nExecStart=/bin/echo tock\n";
    let timer = "[Timer]\nOnActiveSec=10ms\nAccuracySec=1ms\n[X-Fleet]\nMachineOf=tick.service\n";
    for (name, text) in [
        ("web@.service", WEB),
        ("announce@.service", SIDEKICK),
        ("tick.service", tick),
        ("tick.timer", timer),
    ] {
        machine
            .run(&format!("cat > /srv/units/{name} <<'END'\n{}END", text.replace("@DIR@", "/srv")));
    }
    machine.eventually("orch status");
    let run = |words: &str| machine.run(&format!("cd /srv/units && orch run --detach {words}"));
    run("announce@1.service web@1.service tick.service tick.timer");
    machine.eventually("grep 'hello number 1' /srv/web && systemctl is-active announce@1");
    machine.eventually("orch logs tick.timer | grep tock");

    run("--unit-state loaded web@1.service announce@1.service");
    machine.eventually(
        "grep 'down 1' /srv/announced && systemctl cat web@1 && ! systemctl is-active web@1",
    );
    run("web@1.service announce@1.service");
    machine.eventually("systemctl is-active web@1 && systemctl is-active announce@1");
}
