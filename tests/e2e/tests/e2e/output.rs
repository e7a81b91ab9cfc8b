mod delivery;
mod earlier;
pub(crate) mod measures;
mod retention;
mod shipping;

use std::{
    fs,
    time::{SystemTime, UNIX_EPOCH},
};

use orch_core::Timestamp;
use orch_harness::{Machine, files_under, wait_until};

use crate::{AWAIT_GO, script_job};

pub(crate) fn numbered_lines(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[test]
fn following_delivers_each_line_once_and_in_order_across_rotations() {
    let machine = Machine::up();
    let script = format!("seq 1 10000; {AWAIT_GO}; seq 10001 50000");
    let rotation = "output: {max_file_size: 16KiB, max_files: 100}";
    machine.submit(&script_job("count", "batch", &script, rotation));
    machine.wait_for_pids("count", 1);

    let follower = machine.spawn(&["logs", "count", "-f"]);
    wait_until("the output so far", || follower.stdout() == numbered_lines(10_000));
    machine.sandbox.write("go", "");
    assert!(follower.finish().exits(0).stdout == numbered_lines(50_000));
    assert!(machine.ok(&["logs", "count"]) == numbered_lines(50_000));
}

#[test]
fn rotation_bounds_what_is_kept_and_keeps_the_newest() {
    let machine = Machine::up();
    let rotation = "output: {max_file_size: 4KiB, max_files: 3}";
    machine.submit(&script_job("count", "batch", "seq 1 50000", rotation));
    machine.wait_for_phase("count", "completed");

    let kept = machine.ok(&["logs", "count"]);
    assert!((2 * 4096..=3 * 4096).contains(&kept.len()), "{} bytes are kept", kept.len());
    assert!(numbered_lines(50_000).ends_with(&kept));
    let on_disk = |text: &str| {
        let mut files = files_under(machine.data_dir()).into_iter().filter(|path| path.is_file());
        files.any(|path| fs::read_to_string(path).is_ok_and(|content| content.contains(text)))
    };
    assert!(on_disk("\n49999\n") && !on_disk("\n1000\n"));
}

#[test]
fn lines_of_several_tasks_say_whose_they_are() {
    let machine = Machine::up();
    machine.submit(&script_job("pair", "batch", "echo hello", "count: 2"));
    machine.wait_for_phase("pair", "completed");
    let logs = machine.ok(&["logs", "pair"]);
    let mut prefixes: Vec<&str> = logs.lines().map(|line| line.trim_end_matches("hello")).collect();
    prefixes.sort_unstable();
    assert!(matches!(prefixes[..], [a, b] if a.contains('0') && b.contains('1')), "{logs}");
}

#[test]
fn output_never_enters_the_log() {
    let machine = Machine::up();
    assert_eq!(machine.ok(&["run", "--", "printf", "%s%s", "top", "secret"]), "topsecret");
    assert!(!machine.events(&[]).iter().any(|event| event.to_string().contains("topsecret")));
}

#[test]
fn a_million_lines_arrive_once_and_in_order_across_rotations_and_an_agent_restart() {
    let mut machine = Machine::up();
    let await_end = AWAIT_GO.replace("$S/go", "$S/end");
    let script =
        format!("seq 300000; {AWAIT_GO}; seq 300001 700000; {await_end}; seq 700001 1000000");
    let rotation = "output: {max_file_size: 256KiB, max_files: 100}";
    machine.submit(&script_job("count", "batch", &script, rotation));
    machine.wait_for_pids("count", 1);
    let follower = machine.spawn(&["logs", "count", "-f"]);
    wait_until("the first part", || follower.stdout().ends_with("\n300000\n"));
    let mut files = files_under(machine.data_dir()).into_iter();
    let active = files.find(|path| path.ends_with("0.stdout")).unwrap();
    let active_ends_with = |end| fs::read_to_string(&active).is_ok_and(|it| it.ends_with(end));

    machine.daemon.kill();
    machine.sandbox.write("go", "");
    wait_until("output without an agent", || active_ends_with("\n700000\n"));
    machine.start();
    machine.sandbox.write("end", "");
    assert!(follower.finish().exits(0).stdout == numbered_lines(1_000_000));
    assert!(active_ends_with("\n1000000\n"));
    assert!(machine.ok(&["logs", "count", "--tail", "999999"]) == numbered_lines(1_000_000)[2..]);
}

#[test]
fn a_follower_is_told_of_what_rotation_dropped_while_it_was_cut_off() {
    let mut machine = Machine::up();
    let script = format!("echo 1; {AWAIT_GO}; seq 2 100000; echo > $S/written");
    machine.submit(&script_job("count", "batch", &script, "output: {max_file_size: 4KiB}"));
    let follower = machine.spawn(&["logs", "count", "-f"]);
    wait_until("the first line", || follower.stdout() == "1\n");
    machine.daemon.kill();
    machine.sandbox.write("go", "");
    machine.sandbox.wait_for_lines("written", 1);
    machine.start();
    let followed = follower.finish().exits(0).says("dropped by rotation").stdout;
    assert!(followed.starts_with("1\n") && followed.ends_with("\n99999\n100000\n"));
}

#[test]
fn tail_and_since_choose_the_lines_of_each_instance() {
    let machine = Machine::up();
    let script = format!("seq 3; {AWAIT_GO}; echo 4; echo 5");
    machine.submit(&script_job("pair", "batch", &script, "count: 2"));
    let lines = |text: &str| {
        let lines = text.lines().map(|line| line.split_once(" | ").unwrap().1);
        let mut lines: Vec<&str> = lines.collect();
        lines.sort_unstable();
        lines.concat()
    };
    let logs = |flags: &[&str]| lines(&machine.ok(&[&["logs", "pair"], flags].concat()));
    wait_until("the first lines", || logs(&[]) == "112233");
    let follower = machine.spawn(&["logs", "pair", "-f", "--tail", "1"]);
    wait_until("the last of them", || lines(&follower.stdout()) == "33");

    // Times are kept to the second, and a file's own time lags a little.
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let since = (now() / 1000 + 1) * 1000;
    wait_until("the next second", || now() > since + 50);
    let since = Timestamp(since).to_string();
    assert_eq!(logs(&["--since", &since]), "");
    machine.sandbox.write("go", "");
    assert_eq!(lines(&follower.finish().exits(0).stdout), "334455");
    assert_eq!(logs(&["--since", &since]), "4455");
    assert_eq!(logs(&["--since", &since, "--tail", "3"]), "4455");
    assert_eq!(logs(&["--since", "1h", "--tail", "3", "--index", "1"]), "345");
    assert_eq!(logs(&["--tail", "0"]), "");
    machine.run(&["logs", "pair", "--since", "yesterday"]).exits(2).says("an age such as 10m");
}
