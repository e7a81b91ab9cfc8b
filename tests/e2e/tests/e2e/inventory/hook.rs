//! What a hook is told, and what the example hook does to a machine.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use orch_harness::{Machine, Sandbox, ops, printed_by, wait_until};

use super::ANY_ROLE;

/// The machine is the folder `machine`. `CUT` is how much input arrives.
const SSH: &str = r#"#!/bin/bash
sudo() { "$@"; }
command=${*: -1}
head -c "$CUT" | eval "${command//\/etc\/orch/$PWD/machine}"
"#;

#[test]
fn a_removal_is_not_sent_to_the_address_of_another_member() {
    let machine = Machine::up();
    let log = machine.sandbox.root().join("calls");
    let script = r#"echo "$ORCH_HOOK_ACTION $ORCH_HOOK_SERIAL $ORCH_HOOK_ADDRESS." >> "$0""#;
    let hook = serde_json::json!({"command": ["/bin/sh", "-c", script, log]});
    let file = format!("source: {{file: m.csv}}\n{ANY_ROLE}\nremoval_grace: 0s\nhook: {hook}");
    machine.sandbox.write("inventory.yml", file);
    for (worker, calls) in [
        ("b,cs,127.0.1.2", &["add b 127.0.1.2."][..]),
        ("c,cs,127.0.1.2", &["remove b .", "add c 127.0.1.2."]),
        ("d,cs,127.0.1.3", &["remove c 127.0.1.2."]),
    ] {
        machine.sandbox.write("m.csv", format!("serial,role,ipv4\na,cs,127.0.1.1\n{worker}\n"));
        machine.ok(&["inventory", "apply", "inventory.yml"]);
        for call in calls {
            wait_until(call, || machine.sandbox.lines("calls").iter().any(|line| line == call));
        }
    }
}

#[test]
fn the_example_hook_replaces_no_file_with_a_part_and_no_other_clusters_key() {
    let sandbox = Sandbox::default();
    let root = sandbox.root();
    for (program, text) in [("ssh", SSH), ("systemctl", "#!/bin/sh\n")] {
        sandbox.write(program, text);
        fs::set_permissions(root.join(program), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let call = |action: &str, cut: &str| {
        let mut hook = Command::new(ops("provision-ssh"));
        hook.current_dir(root).env("PATH", format!("{}:/usr/bin:/bin", root.display()));
        let told = [
            ("ACTION", action),
            ("SERIAL", "a"),
            ("ADDRESS", "127.0.1.1"),
            ("CONTROL_PLANE", "true"),
            ("SERVERS", "127.0.1.1:7400"),
            ("SERVER_PORT", "7400"),
            ("TOKEN", "t"),
        ];
        hook.envs(told.map(|(name, value)| (format!("ORCH_HOOK_{name}"), value)));
        printed_by(hook.env("ORCH_SETTINGS", root).env("CUT", cut)).is_ok()
    };
    let files = || {
        ["cluster.key", "server.env", "agent.env"].map(|it| sandbox.lines(&format!("machine/{it}")))
    };
    sandbox.write("cluster.key", "ours\n");
    sandbox.write("server.env", "ORCH_NATS=n\n");
    assert!(call("add", "1M"));
    let whole = files();
    assert_eq!(whole.each_ref().map(|lines| &lines[0][..4]), ["ours", "ORCH", "ORCH"]);

    assert!(!call("change", "9"));
    fs::remove_file(root.join("server.env")).unwrap();
    assert!(!call("change", "1M"));
    sandbox.write("server.env", "ORCH_NATS=n\n");
    sandbox.write("cluster.key", "others\n");
    assert!(!call("add", "1M") && !call("remove", "1M"));
    assert_eq!(files(), whole);

    sandbox.write("cluster.key", "ours");
    assert!(call("remove", "1M"));
    assert!(files().iter().all(Vec::is_empty));
}
