//! Tasks that are units, under a real systemd in a container.

use orch_harness::{SystemdMachine, has_docker, skip, skip_even_in_ci};
use serde_json::{Value, json};

const WEB: &str = "[Service]\nUser=daemon\nRestart=always\n\
                   ExecStart=/bin/sh -c 'echo $ORCH_JOB is %i; exec sleep 900'";

fn submit(machine: &SystemdMachine, job: Value) {
    machine.run(&format!("orch run --detach - <<'END'\n{job}\nEND"));
}

fn await_status(machine: &SystemdMachine, job: &str, text: &str) {
    machine.eventually(&format!(
        "orch status {job} --json | tr -d ' \\n' | grep -F '{text}' || {{ orch status {job}; false; }}"
    ));
}

#[test]
fn units_are_loaded_started_adopted_and_removed_and_the_hosts_own_are_left_alone() {
    if !has_docker() || !rustix::process::geteuid().is_root() {
        return skip("root and Docker");
    }
    let machine = SystemdMachine::boot("driver");
    machine.run("systemctl start orch");
    machine.eventually("orch status");
    a_held_unit_is_loaded_and_a_started_one_outlives_the_agent(&machine);
    a_name_in_use_is_waited_for_and_a_unit_goes_with_its_keeper(&machine);
    work_that_was_stopped_from_outside_or_skipped_has_not_succeeded(&machine);
    a_unit_is_found_again_without_its_claim(&machine);
    assert!(crate::output::measures::measure_a_unit(&machine)["cpu_time_ms"].as_u64() >= Some(190));

    let timer = "[Timer]\nOnActiveSec=10ms\nAccuracySec=1ms";
    let service = "[Service]\nType=oneshot\nExecStart=/bin/echo tock";
    let unit =
        json!({"name": "tick.timer", "text": timer, "companions": {"tick.service": service}});
    submit(&machine, json!({"name": "tick", "unit": unit}));
    for (name, unit, text) in [
        ("foreign", "systemd-journald.service", service),
        ("broken", "broken.service", "[Service]\nType=simple"),
    ] {
        submit(
            &machine,
            json!({"name": name, "kind": "batch", "unit": {"name": unit, "text": text}}),
        );
    }
    machine.eventually("orch logs tick | grep tock");
    await_status(&machine, "tick", r#""active":"active","sub":"elapsed""#);
    await_status(&machine, "foreign", "systemd-journald.serviceofitsown");
    await_status(&machine, "broken", "hasabadunitfilesetting");

    machine.run("orch stop web; orch stop tick; systemctl is-active systemd-journald");
    machine.eventually("test -z \"$(ls /run/systemd/system)\" && ! systemctl is-active web@0");
}

fn a_held_unit_is_loaded_and_a_started_one_outlives_the_agent(machine: &SystemdMachine) {
    let web =
        |hold| json!({"name": "web", "hold": hold, "unit": {"name": "web@.service", "text": WEB}});
    submit(machine, web(true));
    await_status(machine, "web", r#"{"load":"loaded","active":"inactive","sub":"dead"}"#);
    machine.run("systemctl cat web@0 && ! systemctl is-active web@0 && systemctl restart orch");
    machine.eventually("orch status");

    submit(machine, web(false));
    await_status(machine, "web", r#"{"load":"loaded","active":"active","sub":"running"}"#);
    machine.eventually("orch logs web | grep 'web is 0'");
    machine.run("orch tail events --from 0 --no-follow --json | grep -F '\"sub\":\"running\"'");
    let main_pid =
        || machine.run("systemctl show --value --property MainPID web@0").trim().to_owned();
    let first = main_pid();
    machine.run("systemctl restart orch; systemctl daemon-reexec");
    await_status(machine, "web", &format!("\"pid\":{first}"));
    assert_eq!(main_pid(), first);

    machine.run("systemctl restart web@0");
    await_status(machine, "web", &format!("\"pid\":{}", main_pid()));
}

fn a_name_in_use_is_waited_for_and_a_unit_goes_with_its_keeper(machine: &SystemdMachine) {
    let unit = json!({"name": "web@0.service", "text": WEB});
    submit(machine, json!({"name": "rival", "unit": unit}));
    await_status(machine, "rival", "anothertaskonthishosthastheunitweb@0.service");
    machine.run("orch stop rival; systemctl is-active web@0");

    let pid = machine.run("systemctl show --value --property MainPID web@0");
    machine.run("kill -9 $(grep -lx orch-keeper /proc/[0-9]*/comm | cut -d/ -f3)");
    machine.eventually("orch tail events --from 0 --no-follow --json | grep -F supervisor_died");
    machine.run(&format!("test ! -e /proc/{}", pid.trim()));
}

#[test]
fn work_that_a_shutdown_cuts_short_has_neither_succeeded_nor_failed() {
    if !has_docker() || !rustix::process::geteuid().is_root() {
        return skip("root and Docker");
    }
    let machine = SystemdMachine::boot("reboot");
    machine.run("systemctl start orch");
    machine.eventually("orch status");
    let unit = |name| json!({"name": name, "text": "[Service]\nExecStart=/bin/sleep 900"});
    let shell = |traps| json!(["sh", "-c", format!("{traps}; echo ready; sleep 900 & wait")]);
    let saves = r#"trap "sleep 0.3; touch /var/saved; exit" TERM; echo ready; sleep 900 & wait"#;
    let batch = [
        json!({"name": "plain", "command": shell("true")}),
        json!({"name": "polite", "command": shell("trap 'exit 0' TERM")}),
        json!({"name": "deaf", "command": shell("trap '' TERM"), "kill_timeout": "10ms"}),
        json!({"name": "unit", "unit": unit("nap.service")}),
        json!({"name": "slow", "command": format!("sh -c '{saves}'; true"), "kill_timeout": "1m"}),
    ];
    for mut job in batch {
        job["kind"] = "batch".into();
        submit(&machine, job);
    }
    submit(&machine, json!({"name": "held", "hold": true, "unit": unit("held.service")}));
    machine.eventually("for job in plain polite deaf slow; do orch logs $job | grep ready; done");
    await_status(&machine, "unit", r#""sub":"running""#);
    await_status(&machine, "held", r#""load":"loaded""#);

    machine.reboot();
    machine.run("test -e /var/saved; systemctl start orch");
    for job in ["plain", "polite", "deaf", "unit", "held"] {
        let events = format!("orch tail events --job {job} --from 0 --no-follow");
        machine.eventually(&format!("{events} | grep host_restarted || {{ {events}; false; }}"));
    }
    for job in ["plain", "polite", "deaf", "unit"] {
        await_status(&machine, job, r#""phase":"running""#);
    }
}

#[test]
fn under_cgroup_v1_a_unit_that_has_lost_a_process_for_memory_has_failed() {
    let trees = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let has_v1 = trees.contains(":memory:") && trees.contains(":name=systemd:");
    if !has_v1 || !has_docker() || !rustix::process::geteuid().is_root() {
        return skip_even_in_ci("root, Docker and the memory controller of cgroup v1");
    }
    let machine = SystemdMachine::boot_with_cgroup_v1("v1");
    machine.run("systemctl start orch");
    machine.eventually("orch status");
    let measures = crate::output::measures::measure_a_unit(&machine);
    assert!(measures["peak_memory_bytes"].as_u64() >= Some(30_000_000), "{measures}");
    let hog = "head -c 100000000 /dev/zero | tail | wc -l";
    for (name, script, end) in [
        ("brief", hog.into(), "out_of_memory"),
        ("lasting", format!("{hog}; sleep 900"), "out_of_memory"),
        ("modest", "true".into(), r#""phase":"completed""#),
    ] {
        let text = format!("[Service]\nUser=daemon\nExecStart=/bin/sh -c '{script}'");
        let unit = json!({"name": format!("{name}@.service"), "text": text});
        let resources = json!({"memory": "16MiB"});
        submit(
            &machine,
            json!({"name": name, "kind": "batch", "unit": unit, "resources": resources}),
        );
        await_status(&machine, name, end);
    }
    assert_eq!(machine.run("orch logs modest 2>&1; ls /run/systemd/system"), "");
}

fn work_that_was_stopped_from_outside_or_skipped_has_not_succeeded(machine: &SystemdMachine) {
    let polite = "ExecStart=/bin/sh -c 'trap \"exit 0\" TERM; echo up; sleep 900 & wait'";
    for (name, text, action, phase) in [
        ("stopped", format!("[Service]\n{polite}"), Some("stop"), "failed"),
        ("oneshot", format!("[Service]\nType=oneshot\n{polite}"), Some("stop"), "failed"),
        (
            "killed",
            "[Service]\nExecStart=/bin/sh -c 'echo up; exec sleep 900'".into(),
            Some("kill"),
            "failed",
        ),
        (
            "skipped",
            format!("[Unit]\nConditionPathExists=/none\n[Service]\n{polite}"),
            None,
            "failed",
        ),
        ("done", "[Service]\nExecStart=/bin/true".into(), None, "completed"),
    ] {
        let unit = json!({"name": format!("{name}.service"), "text": text});
        submit(machine, json!({"name": name, "kind": "batch", "unit": unit}));
        if let Some(action) = action {
            machine.eventually(&format!("orch logs {name} | grep up"));
            machine.run(&format!("systemctl {action} {name}"));
        }
        await_status(machine, name, &format!(r#""phase":"{phase}""#));
    }
}

fn a_unit_is_found_again_without_its_claim(machine: &SystemdMachine) {
    let unit = json!({"name": "found.service", "text": "[Service]\nExecStart=/bin/sleep 900"});
    submit(machine, json!({"name": "found", "unit": unit}));
    await_status(machine, "found", r#""active":"active""#);
    let main_pid = || machine.run("systemctl show --value --property MainPID found");
    let before = main_pid();
    machine.run("systemctl stop orch; rm /var/lib/orch/agent/claims; systemctl start orch");
    machine.eventually("orch exec found -- true");
    assert_eq!(main_pid(), before);

    let keeper = "$(grep -la 'keep-unit.found[.]' /proc/[0-9]*/cmdline | cut -d/ -f3)";
    machine.run(&format!(
        "systemctl stop orch; kill -9 {keeper}; rm /var/lib/orch/agent/tasks/*/0.unit/notes
         systemctl start orch"
    ));
    machine.eventually("orch tail events --job found --from 0 --no-follow | grep supervisor_died");
    machine.run(&format!("test ! -e /proc/{}; orch stop found", before.trim()));
}
