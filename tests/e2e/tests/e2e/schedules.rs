//! Templates: ticks, dispatches, and what reaches their tasks.

use std::collections::BTreeSet;

use orch_harness::{Machine, wait_until};

use crate::script_job;

#[test]
fn parameters_and_a_payload_reach_the_task_as_they_were_given() {
    let machine = Machine::up();
    let script = r#"printf '%s|' "$ORCH_META_TITLE" "$SIZE"; cat "$ORCH_TASK_DIR/in/clip"; exit 3"#;
    let fields = "parameters: {required: [title], optional: {size: '720'}}\n\
                  env: {SIZE: 'at ${meta.size}'}\npayload_file: in/clip";
    machine.submit(&script_job("encode", "batch", script, fields));
    machine.sandbox.write("clip", "{{ bytes }}\n");
    let title = "title=$(id) ${secret.key} ${job.name}";
    let run = machine.run(&["job", "dispatch", "encode", "--meta", title, "--payload", "clip"]);
    assert_eq!(run.exits(3).stdout, "$(id) ${secret.key} ${job.name}|at 720|{{ bytes }}\n");
    machine.run(&["job", "dispatch", "encode"]).says("it needs the parameter title");
    machine.run(&["logs", "encode"]).exits(1).says("is a template, and its runs have the output");
}

#[test]
fn fifty_dispatches_at_once_with_one_key_make_one_run() {
    let machine = Machine::up();
    machine.submit(&script_job("bill", "batch", "echo ran >> $S/runs", "parameters: {}"));
    let args = ["job", "dispatch", "bill", "--idempotency-key", "order-17", "--detach"];
    let callers: Vec<_> = (0..50).map(|_| machine.spawn(&args)).collect();
    let names: BTreeSet<_> = callers.into_iter().map(|it| it.finish().exits(0).stdout).collect();
    assert_eq!(names.len(), 1);
    machine.wait_for_phase(names.first().unwrap().trim(), "completed");
    assert_eq!(machine.sandbox.lines("runs"), ["ran"]);
}

#[test]
fn a_dispatchs_value_becomes_code_by_no_way() {
    let machine = Machine::up();
    let mark = machine.sandbox.root().join("mark");
    let template =
        "templates: [{destination: env, env: true, text: 'X={{ env \"ORCH_META_X\" }}'}]";
    for (fields, number) in [
        "env: {X: '${meta.x}'}\ncommand: echo ${env.X}",
        &format!("{template}\ncommand: echo ${{env.X}}"),
        "command: [timeout, '5', sh, -c, 'echo ${meta.x}']",
        "command: ['true']\nchecks: [{command: 'test -n ${meta.x}'}]",
    ]
    .into_iter()
    .zip(0..)
    {
        let name = format!("j{number}");
        machine
            .submit(&format!("name: {name}\nkind: batch\nparameters: {{required: [x]}}\n{fields}"));
        let dispatch =
            |value: &str| machine.run(&["job", "dispatch", &name, "--meta", &format!("x={value}")]);
        dispatch(&format!("$(touch {})", mark.display())).exits(126).says("could be read as code");
        dispatch("data/1.csv").exits(0);
    }
    assert!(!mark.exists());
}

#[test]
fn a_hung_run_times_out_and_the_next_tick_proceeds() {
    let machine = Machine::up();
    let fields = "time_limit: 1500ms\nschedule: {cron: '* * * * * *', overlap: skip}";
    machine.submit(&script_job("hang", "batch", "echo $ORCH_JOB >> $S/runs; sleep 900", fields));
    wait_until("a second run", || machine.sandbox.lines("runs").len() >= 2);
    let first = machine.job(&machine.sandbox.lines("runs")[0]);
    assert_eq!(first["phase"], "failed");
    assert!(first["message"].as_str().unwrap().contains("timed out"), "{first}");
    assert!(!machine.events(&["--kind", "job_ticks_skipped"]).is_empty());
    assert!(machine.ok(&["status", "hang"]).contains("Next tick"));
}

#[test]
fn a_bad_cron_line_or_time_zone_is_refused_with_its_cause() {
    let machine = Machine::up();
    for (schedule, cause) in [
        ("'61 * * * *'", "out of bounds; the fields are minute 0-59"),
        ("'0 0 30 2 *'", "never fires"),
        ("{cron: '@daily', time_zone: Mars/Olympus}", "unknown time zone"),
    ] {
        let fields = format!("schedule: {schedule}");
        machine.sandbox.write("job.yaml", script_job("c", "batch", "", &fields));
        machine.run(&["run", "job.yaml"]).exits(2).says(cause);
    }
    assert!(machine.events(&["--kind", "job_submitted"]).is_empty());
}
