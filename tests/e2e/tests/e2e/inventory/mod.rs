//! The membership follows a file, or sabakan's API on loopback.

mod hook;
mod sabakan;

use orch_harness::{
    Cli, Cluster, Machine, Sandbox, binary, is_running, kill, unused_address, wait_for, wait_until,
};
use sabakan::Sabakan;
use serde_json::{Value, json};

const ANY_ROLE: &str = "template: {nodes: [{control_plane: true}, {}]}";

/// Starts and stops a member's daemons, each at the member's own loopback address.
const HOOK: &str = r#"
orch=$1 serial=$ORCH_HOOK_SERIAL
start() {
    [ -e "$serial.$1" ] && return
    "$orch" "$@" --name "$serial" --data-dir "$serial" < /dev/null >> "printed/$serial-$1.daemon" 2>&1 &
    echo $! > "$serial.$1"
}
stop() {
    [ -e "$serial.$1" ] || return 0
    kill "$(cat "$serial.$1")"
    rm "$serial.$1"
}
if [ "$ORCH_HOOK_ACTION" = remove ]; then stop agent; stop server; exit; fi
if [ "$ORCH_HOOK_CONTROL_PLANE" = true ]; then
    start server --listen "$ORCH_HOOK_ADDRESS:$ORCH_HOOK_SERVER_PORT" --cluster-key cluster.key
else
    stop server
fi
echo "$ORCH_HOOK_SERVERS" > "$serial.servers"
ORCH_TOKEN=$ORCH_HOOK_TOKEN start agent --server "$ORCH_HOOK_SERVERS" --no-docker
"#;

#[track_caller]
fn wait_for_status(cli: &Cli, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || {
        let output = cli.run(&["inventory", "status", "--json"]);
        if output.code == 0 && holds(&output.json()) { Ok(output.json()) } else { Err(output) }
    })
}

/// The serials of the members for which this field is true, or of all.
fn members(status: &Value, field: Option<&str>) -> String {
    let all = status["members"].as_array().unwrap().iter();
    let chosen = all.filter(|member| field.is_none_or(|field| member[field] == true));
    chosen.map(|member| member["serial"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// Ends a daemon that the hook has started.
fn crash(sandbox: &Sandbox, daemon: &str) {
    let pid = sandbox.wait_for_lines(daemon, 1)[0].parse().unwrap();
    std::fs::remove_file(sandbox.root().join(daemon)).unwrap();
    kill(pid);
    wait_until("the daemon to end", || !is_running(pid));
}

#[test]
fn a_retiring_worker_and_a_failed_control_plane_member_are_replaced() {
    let (sabakan, mut cluster) = (Sabakan::start(), Cluster::on_loopback(1, "15s"));
    for (rack, serial) in (0..).zip(["c1", "c2", "c3", "c4", "w1", "w2"]) {
        sabakan.add(serial, &serial[..1], rack, unused_address().ip());
    }
    cluster.sandbox.write("hook", HOOK);
    let file = json!({
        "source": {"sabakan": format!("http://{}", sabakan.address), "interval": "200ms"},
        "template": {"nodes": [
            {"control_plane": true, "labels": {"cke.cybozu.com/role": "c"}},
            {"labels": {"cke.cybozu.com/role": "w"}},
        ]},
        "constraints": {"control_plane_count": 3, "minimum_workers": 1},
        "server_port": 27401,
        "hook": {"command": ["sh", "hook", binary()]},
    });
    cluster.sandbox.write("inventory.yml", file.to_string());
    let first = cluster.cli();
    first.ok(&["inventory", "apply", "inventory.yml"]);
    wait_for_status(&first, "all to join", |it| {
        (&*members(it, Some("joined")), &*members(it, Some("server")))
            == ("c1 c2 c3 w1", "c1 c2 c3")
    });
    let on_workers = "command: [sleep, 600], constraints: [cke.cybozu.com/role = w]";
    first.submit(&format!("{{name: web, {on_workers}, update: {{min_healthy_time: 0s}}}}"));
    let runs_on = |cli: &Cli, job: &str, host: &str| {
        cli.wait_for_job(job, &format!("run on {host}"), |job| {
            job["instances"][0]["host"] == host && job["instances"][0]["state"] == "running"
        })
    };
    let old_task = first.wait_for_pids("web", 1)[0];

    sabakan.set("w1", "RETIRING");
    runs_on(&first, "web", "w2");
    wait_until("the old task to stop", || !is_running(old_task));
    sabakan.set("w1", "RETIRED");
    wait_for_status(&first, "w1 to be removed", |it| {
        members(it, Some("joined")) == "c1 c2 c3 w2" && it["leaving"] == json!([])
    });
    assert_eq!(first.events(&["--kind", "host_revoked"])[0]["host"], "w1");
    assert!(!cluster.sandbox.root().join("w1.agent").exists());

    crash(&cluster.sandbox, "c1.server");
    sabakan.set("c1", "UNREACHABLE");
    let status =
        wait_for_status(&first, "c4 to serve", |it| members(it, Some("server")) == "c2 c3 c4");
    let newest = format!("{}:27401", status["members"][2]["address"].as_str().unwrap());
    wait_until("w2 to learn of c4", || {
        cluster.sandbox.lines("w2/agent/credential.json").concat().contains(&newest)
    });

    // Only the server that the agent was never told of on its command line is left.
    cluster.servers[0].daemon.kill();
    ["c2.server", "c3.server", "w2.agent"].into_iter().for_each(|it| crash(&cluster.sandbox, it));
    let given = cluster.sandbox.lines("w2.servers").concat();
    assert!(!given.contains(&newest));
    let _agent = cluster.sandbox.cli("w2").spawn(&["agent", "--server", &given, "--no-docker"]);
    let last = cluster.sandbox.cli("c4");
    wait_until("c4 to lead", || last.json(&["status"])["role"] == "leader");
    last.submit(&format!("{{name: api, {on_workers}}}"));
    runs_on(&last, "api", "w2");
}

#[test]
fn a_source_at_fault_changes_nothing_and_a_hooks_token_stays_out_of_the_log() {
    let (sabakan, machine) = (Sabakan::start(), Machine::up());
    ["a", "b"].into_iter().for_each(|serial| sabakan.add(serial, "cs", 0, unused_address().ip()));
    sabakan.data().hook_fails = true;
    let at = sabakan.address;
    let file = format!(
        "source: {{sabakan: 'http://{at}', interval: 100ms, having: {{racks: [0]}}}}\n{ANY_ROLE}
hook: {{webhook: 'http://{at}/hook?key=hidden'}}"
    );
    machine.sandbox.write("inventory.yml", file);
    machine.ok(&["inventory", "apply", "inventory.yml"]);
    let variables =
        json!({"having": {"racks": [0]}, "notHaving": {"roles": ["boot"], "states": ["RETIRED"]}});
    assert_eq!(sabakan.data().queries[0]["variables"], variables);
    wait_for_status(&machine, "the hook to fail", |it| {
        it["members"][0]["hook"]["failure"] == "it answered 503 Service Unavailable"
    });
    sabakan.data().hook_fails = false;
    wait_for_status(&machine, "the hook to be tried again", |it| {
        it["members"].as_array().unwrap().iter().all(|member| member["hook"].is_null())
    });
    let token = sabakan.data().calls[0]["token"].as_str().unwrap().to_owned();
    let log = Value::from(machine.events(&[])).to_string();
    assert!(!log.contains(token.rsplit('_').next().unwrap()) && !log.contains("hidden"));

    let (seq, asked) = (machine.seq(), sabakan.data().queries.len());
    wait_until("further polls", || sabakan.data().queries.len() > asked + 2);
    assert_eq!(machine.seq(), seq);

    for (answer, cause) in [
        (r#"{"errors": [{"message": "etcd is down"}]}"#, "etcd is down"),
        (r#"{"data": {"searchMachines": []}}"#, "is empty"),
        ("<html>", "malformed"),
    ] {
        sabakan.data().answer = Some(answer.into());
        let status =
            wait_for_status(&machine, cause, |it| it["problem"].to_string().contains(cause));
        assert_eq!(members(&status, None), "a b");
    }
    let metrics = machine.api("GET /metrics", &[]);
    for line in ["pass_successful 0", "failure{cause=\"source\"} 1", "workers{role=\"cs\"} 1"] {
        assert!(metrics.ok().contains(&format!("orch_inventory_{line}\n")), "{line}");
    }
    sabakan.data().answer = None;
    wait_for_status(&machine, "the source to be back", |it| it["problem"].is_null());
    drop(sabakan);
    machine.run(&["inventory", "apply", "inventory.yml"]).exits(1).says("cannot use sabakan");
}

#[test]
fn a_file_is_planned_applied_polled_and_replayed() {
    let mut machine = Machine::up();
    let table = |last: &str| {
        format!("Serial;Role;Rack;State\na;cs;0;healthy\nb;cs;1;{last}\nc;cs;2;healthy")
    };
    machine.sandbox.write("machines.csv", table("healthy"));
    let file = format!("source: {{file: machines.csv, interval: 100ms}}\n{ANY_ROLE}");
    machine
        .sandbox
        .write("inventory.yml", file.replace("{}]", "{labels: {cke.cybozu.com/role: cs}}]"));
    let seq = machine.seq();
    let plan = machine.json(&["inventory", "plan", "inventory.yml"]);
    assert_eq!((&*members(&plan, None), machine.seq()), ("a b", seq));
    machine.run(&["inventory", "apply", "machines.csv"]).exits(2).says("goes under `source`");
    let applied = machine.ok(&["inventory", "apply", "inventory.yml"]);
    assert!(applied.starts_with("SERIAL") && applied.contains("  worker\n"), "{applied}");
    let status = machine.json(&["inventory", "apply", "inventory.yml"]);
    assert_eq!((&*members(&status, None), &status["unused"]), ("a b", &json!(1)));
    let seq = machine.seq();
    machine.ok(&["inventory", "apply", "inventory.yml"]);
    assert_eq!(machine.seq(), seq);

    machine.ok(&["inventory", "disable"]);
    machine.run(&["inventory", "apply", "inventory.yml"]).exits(0).says("inventory enable");
    machine.sandbox.write("machines.csv", table("unhealthy"));
    assert_eq!(machine.json(&["inventory", "plan"])["decisions"][0]["operation"], "add_worker");
    machine.crash_and_restart();
    assert_eq!(members(&machine.json(&["inventory", "status"]), None), "a b");
    machine.ok(&["inventory", "enable"]);
    wait_for_status(&machine, "c to be added", |it| members(it, None) == "a b c");

    machine.sandbox.write("machines.csv", table("fine"));
    machine.run(&["inventory", "apply", "inventory.yml"]).exits(2).says("line 3: the state");
    let live = machine.json(&["status", "--digest"]);
    let replayed = machine.json(&["replay", "--from", "0", "--to", &live["seq"].to_string()]);
    assert_eq!(replayed["digest"], live["digest"]);
}

#[test]
fn a_file_that_is_cut_short_waits_until_it_is_whole_accepted_or_old() {
    let mut machine = Machine::up();
    let whole = "serial,role,rack\na,cs,10\nb,cs,11\nc,cs,12\nd,cs,\ne,cs,14\nf,cs,15\n";
    let declare = |machine: &Machine, settings: &str| {
        let file = format!("source: {{file: m.csv, interval: 100ms}}\n{ANY_ROLE}\n{settings}");
        machine.sandbox.write("inventory.yml", file);
        machine.json(&["inventory", "apply", "inventory.yml"])
    };
    machine.sandbox.write("m.csv", whole);
    declare(&machine, "constraints: {minimum_workers: 5}");
    let all = declare(&machine, "")["members"].clone();
    assert_eq!((&all[3]["serial"], &all[3]["rack"]), (&json!("d"), &Value::Null));

    for (end, reason) in [("f,cs,1", "the row of f may be cut off"), ("d,cs,", "e, f are missing")]
    {
        machine.sandbox.write("m.csv", &whole[..whole.find(end).unwrap() + end.len()]);
        machine.wait_for_text(&["inventory", "status"], reason);
        machine.crash_and_restart();
        assert_eq!(machine.json(&["inventory", "apply", "inventory.yml"])["members"], all);
        assert!(machine.ok(&["inventory", "plan"]).contains(reason));
    }
    machine.run(&["inventory", "accept", "1"]).exits(1).says("is 2, not 1");
    assert_eq!(members(&machine.json(&["inventory", "accept", "2"]), None), "a b c d");

    declare(&machine, "removal_grace: 1s");
    machine.sandbox.write("m.csv", &whole[..whole.find("c,cs").unwrap()]);
    wait_for_status(&machine, "c and d to leave", |it| members(it, None) == "a b");
    let decisions = machine.events(&["--kind", "membership_changed"]);
    assert!(decisions.iter().rev().take(2).all(|decision| decision["paced"] == 1));
}
