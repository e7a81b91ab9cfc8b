//! `orch simulate`, on traces, on histories full of faults, and beside real runs.

use std::{
    thread,
    time::{Duration, Instant},
};

use orch_harness::{ListeningServer, Machine, Sandbox};
use orch_log::RocksLog;
use orch_record::{Fold, StoredRecord};
use serde_json::Value;

use crate::script_job;

fn figure(played: &Value, side: &str, name: &str) -> f64 {
    played[side][name].as_f64().unwrap()
}

#[test]
fn a_trace_is_played_without_a_server() {
    let sandbox = Sandbox::default();
    sandbox.write("jobs.csv", "submit,wait,run_time,cpu,queue\n0,0,60,2,a\n0,100,60,2,\u{202e}b\n");
    sandbox.write("hosts.csv", "name,cpu\nonly,2\n");
    let [jobs, hosts] = ["jobs.csv", "hosts.csv"].map(|it| sandbox.root().join(it));
    let [jobs, hosts] = [&jobs, &hosts].map(|it| it.to_str().unwrap());
    let (cli, line) = (sandbox.cli("none"), ["simulate", "--trace", jobs, "--hosts", hosts]);
    let played = cli.json(&line);
    assert_eq!(
        ["actual", "simulated"].map(|side| figure(&played, side, "wait_mean_s")),
        [50.0, 30.0]
    );
    let more = cli.json(&[&line[..], &["--add-hosts", "1"]].concat());
    assert_eq!(figure(&more, "simulated", "makespan_s"), 60.0);
    let text = cli.ok(&line);
    assert!(text.contains("-40.0%") && text.contains('█') && text.contains(r"\u{202e}b"), "{text}");

    cli.run(&[&line[..], &["--lose-host", "other"]].concat()).exits(1).says("no host named other");
    cli.run(&[&line[..], &["--cap", "c:cpu=1"]].concat()).exits(1).says("no queue named c");
    cli.run(&["simulate", "--trace", hosts, "--hosts", hosts])
        .exits(2)
        .says("hosts.csv: it is neither");
}

#[test]
fn a_history_full_of_faults_gives_the_same_answer_each_time() {
    let (sandbox, history) = (Sandbox::default(), orch_sim::history(3));
    let cli = sandbox.cli("data");
    let (log, mut fold) = (RocksLog::open(cli.data_dir()).unwrap(), Fold::default());
    for batch in &history {
        let record = StoredRecord::seal(&fold.head, batch.state.epoch(), batch.time, &batch.events);
        fold.head = record.as_ref().unwrap().head();
        log.append_copies(&[record.unwrap()]).unwrap();
    }
    drop(log);
    let [third, half] = [3, 2].map(|part| (fold.head.next_seq / part).to_string());
    for period in [&["--from", "0"][..], &["--from", &third, "--to", &half], &["--from", &half]] {
        let line = [&["simulate"], period].concat();
        assert_eq!(cli.json(&line), cli.json(&line));
    }
    assert!(figure(&cli.json(&["simulate", "--from", "0"]), "simulated", "tasks") > 0.0);
    cli.run(&["simulate", "--from", &half, "--to", &third]).exits(2).says("--from is after --to");
}

#[test]
fn a_servers_past_is_played_and_nothing_is_appended() {
    let orch = Machine::up();
    orch.submit(&script_job("nap", "batch", "sleep 0.2", "count: 2"));
    orch.wait_for_phase("nap", "completed");
    let seq = orch.seq();
    let played = orch.json(&["simulate", "--from", "1h ago"]);
    assert_eq!(["actual", "simulated"].map(|side| figure(&played, side, "tasks")), [2.0, 2.0]);
    assert!(figure(&played, "simulated", "makespan_s") > 0.0);
    let events = orch.events(&[]);
    assert!(
        events.iter().skip(seq as usize + 1).all(|it| it.get("job").is_none_or(Value::is_null))
    );
    orch.run(&["simulate", "--from", "2999-01-01"]).exits(1).says("the log has no event from");
}

/// Over 2,000 tasks of many sizes and lengths, in two queues and with gangs, arriving for a minute.
fn mixed_jobs() -> Vec<(Duration, String)> {
    let (mut rng, mut jobs, mut tasks) = (fastrand::Rng::with_seed(22), Vec::new(), 0);
    while tasks < 2000 {
        let (count, is_gang) = match rng.u32(..5) {
            0 => (rng.u32(2..5), true),
            _ => (rng.u32(1..40), false),
        };
        let more = format!(
            "count: {count}\nmin_available: {}\nqueue: {}\nresources: {{cpu: {}, memory: {}MiB}}",
            if is_gang { count } else { 0 },
            rng.choice(["default", "lab"]).unwrap(),
            rng.choice([0.5, 1.0, 1.0, 2.0, 4.0]).unwrap(),
            rng.choice([64, 256]).unwrap(),
        );
        let script = format!("exec sleep {}.$((ORCH_INDEX % 10))", rng.u32(5..15));
        let job = script_job(&format!("job-{}", jobs.len()), "batch", &script, &more);
        jobs.push((Duration::from_millis(u64::from(tasks) * 30), job));
        tasks += count;
    }
    jobs
}

/// Runs them for real, and gives what `orch simulate` says with each list of changes.
fn really_run<const N: usize>(hosts: usize, changes: [&[&str]; N]) -> [Value; N] {
    let server = ListeningServer::start();
    let room = ["--cpu", "48", "--memory", "16GiB"];
    let _agents = Vec::from_iter((0..hosts).map(|at| server.join_with(&format!("h{at}"), &room)));
    server.ok(&["queue", "set", "lab", "--weight", "2"]);
    let (jobs, start) = (mixed_jobs(), Instant::now());
    for (arrival, job) in &jobs {
        thread::sleep(arrival.saturating_sub(start.elapsed()));
        server.submit(job);
    }
    for at in 0..jobs.len() {
        server.ok(&["wait", &format!("job-{at}"), "--timeout", "20m"]);
    }
    changes.map(|changes| server.json(&[&["simulate", "--from", "0"], changes].concat()))
}

#[test]
#[ignore = "ops/test-simulate runs it"]
fn a_real_run_is_matched_and_one_with_a_host_fewer_is_foretold() {
    let [same, foretold] = really_run(4, [&[], &["--lose-host", "h3"]]);
    let [fewer] = really_run(3, [&[]]);
    assert!(figure(&same, "actual", "tasks") >= 2000.0);
    let mut is_near = true;
    for (what, simulated, real, bound) in
        [("unchanged", &same, &same, 0.05), ("a host fewer", &foretold, &fewer, 0.1)]
    {
        for name in ["wait_mean_s", "utilisation"] {
            let (is, was) = (figure(simulated, "simulated", name), figure(real, "actual", name));
            println!("{what}: {name} was {was}, and is simulated as {is}");
            is_near &= (is / was - 1.0).abs() <= bound;
        }
    }
    assert!(is_near);
}
