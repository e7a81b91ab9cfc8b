//! A count that follows what real tasks use, and what a real Prometheus says.

use orch_harness::{
    Daemon, ListeningServer, Machine, Sandbox, nats::cached, unused_address, wait_for,
};
use serde_json::{Value, json};

use crate::{idle_service, script_job};

const QUICK: &str = "interval: 1s, cooldown: 1s";

fn count(job: &Value, name: &str) -> Value {
    job["groups"][name]["count"].clone()
}

#[test]
fn the_count_rises_with_the_tasks_use_of_the_processor_and_falls_with_it() {
    let machine = Machine::up();
    machine.sandbox.write("busy", "");
    let script = "while [ -e $S/busy ]; do :; done; exec sleep 900";
    let more = format!("resources: {{cpu: 0.02}}\nscaling: {{max: 3, cpu: 50, {QUICK}}}");
    machine.submit(&script_job("web", "service", script, &more));
    let first = machine.wait_for_pids("web", 1)[0];
    machine.wait_for_job("web", "the most", |job| count(job, "web") == 3);
    std::fs::remove_file(machine.sandbox.root().join("busy")).unwrap();
    machine.wait_for_job("web", "the least", |job| count(job, "web") == 1);
    assert_eq!(machine.wait_for_pids("web", 1), [first]);

    let steps = machine.events(&["--kind", "job_scaled"]);
    assert_eq!((&steps[0]["from"], &steps[0]["actor"]), (&json!(1), &json!("orch:autoscaler")));
    assert!(steps[0]["message"].as_str().unwrap().contains("the target is 50%"), "{steps:?}");
    let shown = machine.ok(&["status", "web"]);
    assert!(shown.contains("Scaling of web: 1 to 3, by its load"), "{shown}");
    assert!(shown.contains("to 1: the average processor use is"), "{shown}");
    machine.run(&["job", "scale", "web", "4"]).exits(1).says("allows 1 to 3");
}

#[test]
fn nomads_policy_follows_the_use_of_memory() {
    let machine = Machine::up();
    let policy = "policy {\ncooldown = \"1s\"\nevaluation_interval = \"1s\"\ncheck \"memory\" {\n\
        query = \"avg_memory-allocated\"\nstrategy \"target-value\" { target = 10 }\n}\n}";
    let script = "held = b'x' * (32 << 20); import time; time.sleep(900)";
    machine.submit(&format!(
        "job \"cache\" {{\ngroup \"cache\" {{\nscaling {{\nmin = 1\nmax = 2\n{policy}\n}}\ntask \"t\" {{\n\
         driver = \"raw_exec\"\nresources {{ memory = 100 }}\n\
         config {{\ncommand = \"python3\"\nargs = [\"-c\", {script:?}]\n}}\n}}\n}}\n}}"
    ));
    machine.wait_for_pids("cache", 2);
}

#[test]
fn a_query_needs_a_grant_and_a_prometheus_and_holds_the_count_while_it_has_no_value() {
    let address = unused_address();
    let flag = format!("--prometheus=http://{address}/under");
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4", &flag]);
    let team = server.remote(&server.token("deploy", &["--namespace", "shop"]));
    let file = |name: &str, rule: &str| {
        idle_service(name, &format!("scaling: {{min: 0, max: 5, {QUICK}, rules: [{{{rule}}}]}}"))
    };
    let queue = file("queue", "query: 'vector(20) + scalar(vector(1))', per_instance: 10");
    server.sandbox.write("queue.yaml", &queue);
    team.run(&["run", "--detach", "queue.yaml"]).exits(1).says("namespace set shop --prometheus");
    server.ok(&["namespace", "set", "shop", "--prometheus"]);
    team.submit(&queue);
    let held_for = |name: &str, cause: &str| {
        wait_for(cause, || {
            let job = team.job(name);
            let said = job["groups"][name]["scaling"]["message"].as_str().unwrap_or_default();
            if said.contains(cause) { Ok(count(&job, name)) } else { Err(job) }
        })
    };
    assert_eq!(held_for("queue", "cannot ask Prometheus"), 1);

    server.sandbox.write("prometheus.yml", "{}");
    let listen = format!("--web.listen-address={address}");
    let cli = server.sandbox.cli("prometheus").of_program(cached("prometheus/prometheus"));
    let mut prometheus = Daemon::new(
        &cli,
        &[
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            "--web.route-prefix=/under",
            &listen,
        ],
    );
    prometheus.spawn();
    team.submit(&file(
        "range",
        "query: vector(7), window: 9s, steps: {from: 5, points: 10, set: 0}",
    ));
    let two = r#"vector(1) or label_replace(vector(2), "a", "b", "", "")"#;
    let faults =
        [("nothing", "no series"), ("sum(", "parse error"), (two, "2 series"), ("0/0", "finite")];
    for (number, (query, _)) in faults.iter().enumerate() {
        team.submit(&file(&format!("bad{number}"), &format!("query: '{query}', target: 1")));
    }
    team.wait_for_job("queue", "three", |job| count(job, "queue") == 3);
    team.wait_for_job("range", "none", |job| count(job, "range") == 0);
    for (number, (_, cause)) in faults.iter().enumerate() {
        assert_eq!(held_for(&format!("bad{number}"), cause), 1);
    }
    server.ok(&["namespace", "set", "shop", "--reset"]);
    assert_eq!(held_for("queue", "no longer has the grant"), 3);
}
