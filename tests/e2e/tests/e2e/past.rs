//! Time travel, causes and what-ifs.

use std::collections::BTreeMap;

use orch_harness::{Cli, Daemon, ListeningServer, Machine, Sandbox, wait_for};
use orch_log::RocksLog;
use orch_record::{Fold, StoredRecord};
use serde_json::{Value, json};

use crate::{column, idle_service, oversized_job, script_job};

#[test]
fn status_at_any_point_of_a_simulated_history_is_the_state_that_was_live() {
    let (sandbox, history) = (Sandbox::default(), orch_sim::history(3));
    let cli = sandbox.cli("data");
    let (log, mut fold) = (RocksLog::open(cli.data_dir()).unwrap(), Fold::default());
    for (number, batch) in history.iter().enumerate() {
        let record = StoredRecord::seal(&fold.head, batch.state.epoch(), batch.time, &batch.events);
        fold.push(record.as_ref().unwrap()).unwrap();
        log.append_copies(&[record.unwrap()]).unwrap();
        if number % (history.len() / 3 + 1) == 0 {
            log.archive(&fold).unwrap();
        }
    }
    drop(log);
    sandbox.write("data/cluster.key", cli.ok(&["keygen"]));
    let mut server = Daemon::new(&cli, &["server"]);
    server.start(0);

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let live = &history[rng.usize(..history.len() - 1)].state;
        let by_then = history.iter().rfind(|batch| batch.time <= live.time()).unwrap();
        let positions = [live.last_seq().unwrap().to_string(), live.time().to_string()];
        for (position, live) in positions.iter().zip([live, &by_then.state]) {
            let status = cli.json(&["status", "--digest", "--at", position]);
            assert_eq!(status["digest"], live.digest().to_string(), "at {position}");
            let phases = live.jobs().map(|job| job.phase.as_str());
            assert_eq!(column(&status["jobs"], "phase"), Value::from_iter(phases));
        }
    }
    cli.run(&["status", "--at", "999999999"]).exits(1).says("past the end of the log");
    let too_early = format!("before the log's first event, at {}", history[0].time);
    cli.run(&["status", "--at", "1970-01-01T00:00:00Z"]).exits(1).says(&too_early);
    cli.run(&["replay", "--metrics", "--to", "1970-01-01T00:00:00Z"]).exits(1).says(&too_early);
    cli.run(&["status", "--at", "2999-01-01T00:00:00Z"]).exits(1).says("in the future");
}

#[test]
fn two_moments_differ_by_what_happened_between_them() {
    let orch = Machine::up();
    orch.submit(&idle_service("web", ""));
    orch.wait_for_pids("web", 1);
    let then = orch.seq().to_string();
    orch.stop_job("web");
    orch.submit(&oversized_job("big"));

    assert_eq!(orch.json(&["status", "web", "--at", &then])["instances"][0]["state"], "running");
    assert!(orch.ok(&["status", "web", "--at", &then]).contains("As it was at 2"));
    orch.run(&["status", "big", "--at", &then]).exits(1).says("there was no job named big");
    let diff = orch.json(&["diff", &then]);
    assert_eq!(column(&diff["jobs"], "name"), json!(["big", "web"]));
    assert_eq!(diff["jobs"][0]["before"], Value::Null);
    let instance = &diff["instances"][0];
    assert_eq!([&instance["before"]["state"], &instance["after"]["state"]], ["running", "stopped"]);
    assert_eq!(diff["hosts"], json!([]));
    assert!(orch.ok(&["diff", &then, &then]).contains("No job, host or queue changed"));
    assert_eq!(
        column(&orch.json(&["diff", &then, "--job", "big"])["jobs"], "name"),
        json!(["big"])
    );
    assert_eq!(orch.json(&["diff", &then, &then, "--job", "web"])["jobs"], json!([]));
    orch.run(&["diff", &then, "--job", "wbe"]).exits(1).says("there was no job named wbe");
}

#[test]
fn a_purged_job_still_has_its_story_and_its_spec() {
    let mut orch = Machine::up();
    orch.submit(&script_job("retired", "batch", "exit 3", "ttl: 1ms"));
    orch.submit(&idle_service("running", ""));
    orch.wait_for_pids("running", 1);
    wait_for("the job to retire", || {
        orch.events(&["--kind", "job_retired"]).pop().ok_or("nothing")
    });
    for job in ["retired", "running"] {
        orch.ok(&["stop", job, "--purge"]);
    }
    wait_for("both purges", || {
        orch.events(&["--kind", "job_purged"]).get(1).cloned().ok_or("fewer")
    });
    orch.ok(&["store", "compact"]);
    orch.crash_and_restart();

    let why = orch.ok(&["why", "retired"]);
    for words in
        ["submitted version 1 of retired", "failed on", "with code 3", "was purged, by user:"]
    {
        assert!(why.contains(words), "{why}");
    }
    assert!(orch.ok(&["why", "running"]).contains("asked for running to stop"));
    assert!(
        orch.json(&["job", "history", "retired"])["versions"][0]["spec"]
            .to_string()
            .contains("exit 3")
    );
    orch.run(&["status", "retired"]).exits(1).says("no job").says("orch why retired");
}

fn hosts_by_instance(cli: &Cli, jobs: &[&str]) -> BTreeMap<String, Value> {
    let of_job = |job: &&str| {
        let instances = cli.job(job)["instances"].as_array().unwrap().clone();
        let running = instances.into_iter().filter(|instance| instance["state"] == "running");
        running.map(|it| (format!("{job}/{}", it["index"]), it["host"].clone())).collect::<Vec<_>>()
    };
    jobs.iter().flat_map(of_job).collect()
}

#[test]
fn whatif_foresees_where_a_lost_hosts_work_goes_and_why_tells_of_it() {
    let server = ListeningServer::start_in(Sandbox::default(), &["server", "--host-timeout", "5s"]);
    let mut agents = [("a", "rack=r1"), ("b", "rack=r2"), ("c", "rack=r2")].map(|(name, label)| {
        server.join_with(name, &["--label", label, "--cpu", "4", "--memory", "8GiB"])
    });
    let jobs = ["api", "pinned", "web"];
    let rules = ["count: 3\nresources: {cpu: 1}", "host: a", "count: 6\nresources: {cpu: 0.5}"];
    for ((job, rule), count) in jobs.into_iter().zip(rules).zip([3, 1, 6]) {
        server.submit(&idle_service(job, rule));
        server.wait_for_pids(job, count);
    }
    let (mut expected, before) = (hosts_by_instance(&server, &jobs), server.seq());
    let forecast = server.json(&["whatif", "--lose-label", "rack=r1"]);
    assert_eq!(server.seq(), before, "nothing is appended");
    assert_eq!(column(&forecast["waiting"], "job"), json!(["pinned"]));
    assert!(forecast["totals"]["move"].as_u64() >= Some(2), "{forecast}");
    for change in forecast["changes"].as_array().unwrap() {
        let instance = format!("{}/{}", change["job"].as_str().unwrap(), change["index"]);
        expected.remove(&instance);
        expected.extend((change["action"] == "move").then(|| (instance, change["host"].clone())));
    }

    agents[0].kill();
    wait_for("the cluster to do as foreseen", || {
        let real = hosts_by_instance(&server, &jobs);
        (real == expected).then_some(()).ok_or(format!("{real:?} and not {expected:?}"))
    });
    let why = server.ok(&["why", "web", "--limit", "6"]);
    let story =
        ["submitted version 1 of web", "placed on a", "moved from a to", "because host a was lost"];
    assert!(story.iter().all(|words| why.contains(words)), "{why}");
    let again = server.json(&["whatif", "--lose-host", "a", "--at", &before.to_string()]);
    assert_eq!(again["changes"], forecast["changes"]);
    server.run(&["whatif", "--lose-host", "z"]).exits(1).says("no host named z");
}

#[test]
fn whatif_adds_hosts_submits_files_and_weighs_queues() {
    let orch =
        Machine::up_in(Sandbox::default(), &["--name", "a", "--cpu", "4", "--memory", "8GiB"]);
    for queue in ["one", "two"] {
        orch.ok(&["queue", "create", queue]);
        let rules = format!("queue: {queue}\ncount: 4\npriority: 10\nresources: {{cpu: 1}}");
        orch.submit(&idle_service(queue, &rules));
    }
    for job in ["one", "two"] {
        orch.wait_for_job(job, "its half", |job| job["counts"]["running"] == 2);
    }
    let totals = |flags: &[&str]| orch.json(&[&["whatif"], flags].concat())["totals"].take();
    assert_eq!(totals(&["--add-hosts", "2", "--cpu", "1.5"]), json!({"start": 2}));
    assert_eq!(totals(&["--weight", "two=3"]), json!({"start": 1, "preempt": 1}));
    orch.sandbox.write("urgent.yaml", idle_service("urgent", "queue: one\nresources: {cpu: 1}"));
    let forecast = orch.ok(&["whatif", "--submit", "urgent.yaml"]);
    assert!(
        forecast.contains("start 1, preempt 1") && forecast.contains("would not fit"),
        "{forecast}"
    );
    orch.run(&["whatif"]).exits(2).says("--lose-host");
    orch.run(&["whatif", "--weight", "three=1"]).exits(1).says("no queue named three");
}

#[test]
fn why_tells_an_earlier_run_as_the_jobs_story_and_not_as_the_instances() {
    let orch = Machine::up();
    orch.submit(&idle_service("web", ""));
    orch.wait_for_pids("web", 1);
    orch.ok(&["stop", "web"]);
    orch.wait_for_phase("web", "stopped");
    assert!(orch.ok(&["why", "web"]).contains("\nThe job:\n"));
    orch.submit(&idle_service("web", ""));
    orch.wait_for_pids("web", 1);
    let why = orch.ok(&["why", "web"]);
    let (instance, job) = why.split_once("\nThe job:\n").unwrap();
    assert_eq!(instance.matches("submitted version").count(), 1, "{why}");
    assert!(job.contains("submitted version 1") && job.contains("asked for web to stop"), "{why}");
}
