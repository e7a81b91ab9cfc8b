//! Placement with real agents, and what `why`, `plan` and `queue` say of it.

use orch_harness::{Cli, Daemon, ListeningServer, Machine, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::{column, idle_service, placement::hold_port, script_job};

const SIZE: [&str; 4] = ["--cpu", "2", "--memory", "4GiB"];

fn machine(flags: &[&str]) -> Machine {
    Machine::up_in(Sandbox::default(), &[&["--name", "a"], &SIZE[..], flags].concat())
}

/// Hosts `a`, in rack r1, and `b`, in rack r2.
fn two_hosts() -> ([Daemon; 2], ListeningServer) {
    let server = ListeningServer::start();
    let agents = [("a", "rack=r1"), ("b", "rack=r2")]
        .map(|(name, label)| server.join_with(name, &[&["--label", label], &SIZE[..]].concat()));
    (agents, server)
}

#[track_caller]
fn wait_for_why(cli: &Cli, job: &str, words: &str) -> String {
    cli.wait_for_text(&["why", job], words)
}

#[track_caller]
fn start(cli: &Cli, name: &str, more: &str) -> Value {
    cli.submit(&idle_service(name, more));
    cli.wait_for_phase(name, "running")
}

#[test]
fn why_names_what_blocks_a_job_until_it_is_freed() {
    let (_agents, server) = two_hosts();
    server.submit(&idle_service("web", "labels: {disk: ssd}\nresources: {cpu: 1}"));
    wait_for_why(&server, "web", "0 of 2 hosts fit: 2 lack label disk");
    start(&server, "hog", "host: b\nresources: {cpu: 1.5}");
    server.ok(&["host", "label", "b", "disk=ssd"]);
    let why = wait_for_why(&server, "web", "1 has under 1 core of cpu free (at most 0.5 cores)");
    assert!(why.contains("1 lacks label disk"), "{why}");
    let waiting = &server.json(&["why", "web"])["waiting"][0];
    assert_eq!(waiting["needs"]["cpu"], 1000);
    assert_eq!(server.job("web")["message"], waiting["reason"]);

    server.stop_job("hog");
    assert_eq!(server.wait_for_phase("web", "running")["instances"][0]["host"], "b");
    wait_for_why(&server, "hog", "evicted (job ending)");
}

#[test]
fn of_two_jobs_that_race_for_a_port_one_wins_and_the_other_says_why() {
    let (machine, (_, port)) = (machine(&[]), hold_port(16_000));
    let job = |name| idle_service(name, &format!("ports: {{http: {port}}}"));
    machine.submit(&format!("{}---\n{}", job("one"), job("two")));
    machine.wait_for_phase("one", "running");
    wait_for_why(&machine, "two", &format!("1 has port {port} assigned"));
}

#[test]
fn why_tells_who_bid_and_why_the_winner_won() {
    let (mut agents, server) = two_hosts();
    start(&server, "near", "affinities: [rack = r2]");
    wait_for_why(&server, "near", "for a, mostly on affinity");
    let candidates = &server.json(&["why", "near"])["placed"][0]["candidates"];
    assert_eq!(column(candidates, "host"), json!(["b", "a"]));
    assert_eq!(candidates[0]["answer"], "bid");

    agents[1].kill();
    start(&server, "late", "affinities: [rack = r2]");
    wait_for_why(&server, "late", "moved up: b did not answer in time");
}

#[test]
fn each_task_is_told_its_own_devices() {
    let machine = machine(&["--device", "gpu=3", "--device", "fpga=x,y"]);
    let script =
        "echo $ORCH_DEVICE_GPU/$CUDA_VISIBLE_DEVICES/$ORCH_DEVICE_FPGA >> $S/seen; exec sleep 900";
    machine.submit(&script_job("big", "service", script, "resources: {gpu: 2}"));
    machine.sandbox.wait_for_lines("seen", 1);
    let both = "count: 2\nresources: {devices: {gpu: 1, fpga: 2}}";
    machine.submit(&script_job("small", "service", script, both));
    assert_eq!(machine.sandbox.wait_for_lines("seen", 2), ["0,1/0,1/", "2/2/x,y"]);
    wait_for_why(&machine, "small", "1 instance waiting");
    assert_eq!(machine.json(&["host", "list"])["hosts"][0]["devices"]["gpu"]["used"], 3);
    let greedy =
        ["run", "--env", "CUDA_VISIBLE_DEVICES=0", "--", "printenv", "CUDA_VISIBLE_DEVICES"];
    assert_eq!(machine.run(&greedy).exits(0).stdout, "\n");
}

#[test]
fn a_preemption_is_planned_done_and_explained() {
    let machine = machine(&[]);
    start(&machine, "low", "priority: 10\nresources: {cpu: 1.5}");
    machine.sandbox.write("high.yaml", idle_service("high", "resources: {cpu: 1}"));
    let changes = &machine.json(&["plan", "high.yaml"])["changes"];
    assert_eq!(column(changes, "action"), json!(["preempt", "start"]));
    assert_eq!(column(changes, "job"), json!(["low", "high"]));

    machine.ok(&["run", "--detach", "high.yaml"]);
    machine.wait_for_phase("high", "running");
    let why = wait_for_why(&machine, "low", "evicted (preempted)");
    assert!(why.contains("high") && why.contains("1 instance waiting"), "{why}");
}

#[test]
fn run_says_that_others_are_being_evicted_for_its_job() {
    let machine = machine(&[]);
    let script = format!("trap '' TERM; touch $S/deaf; {}", crate::AWAIT_GO);
    let more = "priority: 10\nresources: {cpu: 1.5}\nkill_timeout: 10m";
    machine.submit(&script_job("low", "service", &script, more));
    wait_until("the task to ignore its signal", || machine.sandbox.root().join("deaf").exists());

    let run = machine.spawn(&["run", "--cpu", "1", "--", "true"]);
    wait_until("the news", || run.stderr().contains("Now: 1 being evicted to make room, on a"));
    machine.sandbox.write("go", "");
    run.finish().exits(0).says("is waiting: ");
}

#[test]
fn a_follower_moves_with_its_target() {
    let (_agents, server) = two_hosts();
    start(&server, "db", "affinities: [rack = r1]");
    assert_eq!(start(&server, "backup", "run_with: [db]")["instances"][0]["host"], "a");
    server.ok(&["host", "taint", "a", "repair:NoExecute"]);
    server.wait_for_job("backup", "a move", |job| job["instances"][0]["host"] == "b");
    let why = wait_for_why(&server, "db", "evicted (disqualified): the host has the taint repair");
    assert!(
        why.contains("from a to b, because user:") && why.contains("taints of host a"),
        "{why}"
    );
    server.ok(&["host", "untaint", "a", "repair"]);
    assert_eq!(server.json(&["host", "list"])["hosts"][0]["taints"], json!([]));
}

#[test]
fn new_rules_move_a_service_by_a_rollout_and_a_mistyped_one_is_reverted() {
    let (_agents, server) = two_hosts();
    let run = |labels: &str, deadline: &str| {
        let update = format!("canary: 1, min_healthy_time: 50ms, progress_deadline: {deadline}");
        let more = format!("labels: {{{labels}}}\nupdate: {{{update}}}");
        server.sandbox.write("web.yaml", idle_service("web", &more));
        server.run(&["run", "web.yaml"])
    };
    run("rack: r1", "1m").exits(0);
    let pids = server.wait_for_pids("web", 1);
    let typo = run("rakc: r2", "1s").exits(1);
    typo.says("was reverted").says("2 lack label rakc");
    assert_eq!(server.wait_for_pids("web", 1), pids);

    run("rack: r2", "1m").exits(0);
    let instances = &server.job("web")["instances"];
    assert_eq!(column(instances, "host"), json!(["a", "b"]));
    assert_eq!(column(instances, "outdated"), json!([true, false]));
    server.ok(&["job", "promote", "web"]);
    assert_eq!(server.job("web")["instances"][0]["host"], "b");
}

#[test]
fn an_agents_taint_admits_only_what_tolerates_it() {
    let machine = machine(&["--taint", "team=db:NoSchedule"]);
    machine.submit(&idle_service("web", ""));
    start(&machine, "db", "tolerations: [team]");
    wait_for_why(&machine, "web", "1 has the taint team=db:NoSchedule");
}

#[test]
fn a_plan_appends_nothing_and_predicts_the_placement() {
    let (_agents, server) = two_hosts();
    let web = "count: 5\nresources: {cpu: 1}\nports: {http: dynamic}\nspread: [rack]";
    server.sandbox.write("web.yaml", idle_service("web", web));
    let before = server.seq();
    let plan = server.json(&["plan", "web.yaml"]);
    assert_eq!((server.seq(), &plan["version"]), (before, &json!(0)));
    assert_eq!(plan["waiting"][0]["instances"], 1);

    server.ok(&["run", "--detach", "--if-version", "0", "web.yaml"]);
    server.wait_for_pids("web", 4);
    let placed = Value::from(server.events(&["--kind", "job_scheduled"]));
    for field in ["index", "host"] {
        assert_eq!(column(&plan["changes"], field), column(&placed, field));
    }
}

#[test]
fn a_plan_marks_what_restarts_and_its_version_guards_the_run() {
    let machine = machine(&[]);
    start(&machine, "web", "count: 2");
    machine.wait_for_pids("web", 2);
    machine
        .sandbox
        .write("more.yaml", "name: web\ncommand: [sleep, '900']\ncount: 3\npriority: 70");
    let plan = machine.json(&["plan", "more.yaml"]);
    let paths = json!([
        ["groups", "web", "count"],
        ["groups", "web", "tasks", "web", "command"],
        ["scheduling", "priority"]
    ]);
    assert_eq!(column(&plan["diff"], "path"), paths);
    assert_eq!(column(&plan["diff"], "restarts"), json!([false, true, false]));
    assert_eq!(plan["totals"], json!({"start": 3, "stop": 2}));

    let apply = ["run", "--detach", "--if-version", "1", "more.yaml"];
    machine.ok(&apply);
    machine.run(&apply).exits(1).says("it is at version 2, not 1");
    assert!(machine.ok(&["plan", "more.yaml"]).contains("nothing would change"));
}

#[test]
fn a_deploy_token_plans_in_its_namespace_and_sees_no_other() {
    let (_agents, server) = two_hosts();
    start(&server, "secret", "host: a\npriority: 1\nresources: {cpu: 2}");
    let deployer = server.remote(&server.token("deploy", &["--namespace", "shop"]));
    server.sandbox.write("web.yaml", idle_service("web", "host: a"));
    deployer.run(&["plan", "web.yaml", "-n", "default"]).exits(1).says("may not");
    let plan = deployer.json(&["plan", "--namespace", "shop", "web.yaml"]);
    assert_eq!(plan["totals"], json!({"start": 1, "preempt": 1}));
    assert_eq!(column(&plan["changes"], "job"), json!(["web"]));
}

#[test]
fn a_queue_holds_its_jobs_to_its_cap() {
    let machine = machine(&[]);
    machine.ok(&["queue", "create", "lab", "--weight", "3", "--cap", "cpu=0.5,gpu=2"]);
    machine.submit(&idle_service("web", "queue: lab\ncount: 2\nresources: {cpu: 0.5}"));
    wait_for_why(&machine, "web", "its cap is 0.5 cores");
    let queue = machine.json(&["queue", "show", "lab"]);
    assert_eq!([&queue["used"]["cpu"], &queue["waiting"]["cpu"]], [500, 500]);
    assert_eq!(column(&queue["jobs"], "name"), json!(["web"]));

    machine.ok(&["queue", "set", "lab", "--cap", "none"]);
    machine.wait_for_pids("web", 2);
    assert_eq!(column(&machine.json(&["queue", "list"])["queues"], "weight"), json!([1, 3]));
    let inline = ["run", "--queue", "lab", "--priority", "60", "--", "true"];
    machine.ok(&["queue", "close", "lab"]);
    machine.run(&inline).exits(1).says("closed");
    machine.ok(&["queue", "open", "lab"]);
    machine.ok(&inline);
    machine.run(&["queue", "delete", "lab"]).exits(1).says("still has jobs");
    machine.stop_job("web");
    machine.ok(&["queue", "delete", "lab"]);
    machine.run(&["queue", "open", "lab"]).exits(1).says("no queue named lab");
}

#[test]
fn impossible_rules_are_refused_with_their_cause() {
    let machine = machine(&[]);
    machine.submit(&idle_service("other", "run_with: [web]"));
    for (rule, code, cause) in [
        ("constraints: ['rack regexp (']", 2, "not a regular expression"),
        ("count: 2\nmin_available: 3", 2, "larger than its job"),
        ("run_with: [other]", 1, "web → other → web"),
        ("queue: nowhere", 1, "no queue named nowhere"),
    ] {
        machine.sandbox.write("web.yaml", idle_service("web", rule));
        machine.run(&["plan", "web.yaml"]).exits(code).says(cause);
        machine.run(&["run", "web.yaml"]).exits(code).says(cause);
    }
    machine.run(&["why", "web"]).exits(1).says("no job named web");
    machine.run(&["queue", "set", "lab", "--cap", "mem=1GiB"]).exits(2).says("count of devices");
    let vast = machine.run(&["queue", "set", "vast", "--guarantee", "cpu=100000"]);
    vast.exits(0).says("leaves other queues nothing");
    machine.ok(&["queue", "delete", "vast"]);
}
