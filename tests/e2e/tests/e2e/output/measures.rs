//! What tasks use: in the log once they end, and in their agent's metrics while they run.

use orch_core::Timestamp;
use orch_harness::{
    Machine, Sandbox, SystemdMachine, curl, has_docker, skip, unused_address, wait_for,
};
use serde_json::{Value, json};

use crate::{AWAIT_GO, script_job};

/// Holds 30 MB, and works until it has used 0.2 s of processor time.
const WORK: &str = "held=$(head -c 30000000 /dev/zero | tr -c x x); \
    until read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user kernel _ < /proc/self/stat; \
    [ $((user + kernel)) -ge 20 ]; do :; done";

/// Gives the end of the task in the last report of a job that has run [`WORK`].
#[track_caller]
fn check_times(event: &Value) -> Timestamp {
    let time = |value: &Value| value.as_str().expect("a time").parse::<Timestamp>().unwrap();
    let [started, ended] = ["started_at", "ended_at"].map(|name| time(&event["tasks"][0][name]));
    assert!(ended.since(started).0 >= 150 && ended <= time(&event["time"]), "{event}");
    ended
}

/// The same, and checks what so many runs have used.
#[track_caller]
fn check_measures(event: &Value, runs: u64) -> Timestamp {
    let task = &event["tasks"][0];
    assert!(task["cpu_time_ms"].as_u64() >= Some(runs * 190), "{event}");
    let peak = task["peak_memory_bytes"].as_u64().unwrap_or(0);
    assert!((30_000_000..500_000_000).contains(&peak), "{event}");
    check_times(event)
}

fn last_report(machine: &Machine, job: &str) -> Value {
    machine.wait_for_end(job);
    machine.events(&["--job", job, "--kind", "job_state_updated"]).pop().unwrap()
}

#[test]
fn an_end_has_its_own_time_and_what_all_runs_used_though_no_daemon_saw_it() {
    let mut machine = Machine::up();
    let script =
        format!("{WORK}; [ -e again ] || {{ touch again; exit 1; }}; echo $$ > $S/pid; {AWAIT_GO}");
    machine.submit(&script_job("work", "batch", &script, "restart: {attempts: 1, delay: 1ms}"));
    let pid = machine.sandbox.wait_for_lines("pid", 1)[0].parse().unwrap();
    let supervisor = orch_harness::parent_of(pid).unwrap();
    machine.daemon.kill();
    machine.sandbox.write("go", "");
    orch_harness::wait_until("its end", || !orch_harness::is_running(supervisor));
    let over = Timestamp(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64);
    machine.start();
    assert!(check_measures(&last_report(&machine, "work"), 2) <= over);
}

#[test]
fn a_containers_end_has_its_own_measures() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    let image = format!("image: {}\nnetwork: host", machine.sandbox.image());
    machine.submit(&script_job("work", "batch", WORK, &image));
    check_measures(&last_report(&machine, "work"), 1);
}

/// Runs [`WORK`] as a unit, and gives its task as it was last reported. What systemd counts depends on
/// the machine's cgroups.
pub(crate) fn measure_a_unit(machine: &SystemdMachine) -> Value {
    machine.run(&format!("cat > /work.sh <<'END'\n{WORK}\nEND"));
    let unit = json!({"name": "measured.service", "text": "[Service]\nExecStart=/bin/sh /work.sh"});
    let job = json!({"name": "measured", "kind": "batch", "unit": unit});
    machine.run(&format!("orch run - <<'END'\n{job}\nEND"));
    let events = "orch tail events --from 0 --no-follow --json --kind job_state_updated";
    let last = machine.run(&format!("{events} --job measured | tail -n 1"));
    let mut event: Value = serde_json::from_str(&last).unwrap();
    check_times(&event);
    event["tasks"][0].take()
}

#[test]
fn only_so_many_running_tasks_have_series_and_none_that_has_ended() {
    let address = unused_address().to_string();
    let flags = ["--cpu", "16", "--metrics-listen", &address, "--metrics-tasks", "2"];
    let machine = Machine::up_in(Sandbox::default(), &flags);
    let script =
        "held=$(head -c 3000000 /dev/zero | tr -c x x); while [ -d $S -a ! -e $S/go ]; do :; done";
    machine.submit(&script_job("a\"b", "batch", script, "resources: {cpu: 0.05, cpu_max: 0.05}"));
    machine.wait_for_pids("a\"b", 1);
    machine.submit(&script_job("more", "batch", AWAIT_GO, "count: 3"));
    let wait_for_page = |what, holds: &dyn Fn(&str) -> bool| {
        wait_for(what, || {
            let page = curl(&[&format!("http://{address}/metrics")]).ok().to_owned();
            if holds(&page) { Ok(page) } else { Err(page) }
        })
    };
    let value = |page: &str, name: &str| -> Option<f64> {
        let start = format!(r#"orch_task_{name}{{namespace="default",job_name="a\"b","#);
        page.lines().find(|line| line.starts_with(&start))?.rsplit(' ').next()?.parse().ok()
    };
    let is_limited = !machine.daemon.log().contains("cpu limits are not enforced");
    let page = wait_for_page("its use", &|page| {
        page.contains("\norch_agent_unmeasured_tasks 2\n")
            && value(page, "cpu_seconds_total") > Some(0.0)
            && (value(page, "cpu_throttled_seconds_total") > Some(0.0) || !is_limited)
            && value(page, "memory_bytes") >= Some(3e6)
    });
    assert_eq!(page.matches("\norch_task_memory_bytes{").count(), 2);
    machine.sandbox.write("go", "");
    wait_for_page("no series of tasks", &|page| !page.contains("\norch_task_"));
}
