use std::fs;

use orch_tests::harness::{Machine, files_under, wait_until};

use crate::{AWAIT_GO, script_job};

fn numbered_lines(last: u32) -> String {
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
