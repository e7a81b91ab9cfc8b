use orch_jobfile::{MAX_FILE_BYTES, read};

use crate::{job, problems};

/// A good file with these lines, from line 3 on, has just one problem, which starts like this.
#[track_caller]
fn assert_problem(lines: &str, start: &str) {
    let found = problems(format!("name: web\ncommand: [serve]\n{lines}"));
    assert!(found.len() == 1 && found[0].starts_with(start), "{lines:.80}: {found:#?}");
}

#[test]
fn a_slip_is_shown_with_its_line_and_the_fix() {
    let shown = read("web.yaml", b"name: web\ncommand: [a]\ncout: 3\n").unwrap_err().to_string();
    let expected =
        "web.yaml:3:1: unknown field `cout`; did you mean `count`?\n   3 | cout: 3\n     | ^";
    assert_eq!(shown, expected);
}

#[test]
fn all_problems_come_in_one_pass_from_top_to_bottom() {
    let text = "\
name: web
kind: servce
groups:
  api:
    count: -1
    tasks:
      main:
        command: [serve, '${port.http}']
        resources: {memory: 64, cpu: 0}
      side: {}
";
    let expected = [
        "2:7: unknown kind `servce`; did you mean `service`?",
        "5:12: expected a whole number from 0 to 1000000, found `-1`",
        "8:26: ${port.http} names a port that the group does not have; add `ports: {http: dynamic}`",
        "9:29: `64` needs a unit; write `64MiB` or `64B`",
        "9:38: cpu is in cores, from 0.001 to 1000000",
        "10:7: a task needs a command, starting with the program to run",
    ];
    assert_eq!(problems(text), expected);
}

#[test]
fn one_slip_is_one_problem() {
    for (text, expected) in [
        ("nmae: web\ncommand: a", "1:1: unknown field `nmae`; did you mean `name`?"),
        ("name: web\nComand: a", "2:1: unknown field `Comand`; did you mean `command`?"),
        ("name: a\ngroup: {b: {command: c}}", "2:1: unknown field `group`; did you mean `groups`?"),
        (
            "name: a\ncommand: b\nreplicas: 2",
            "3:1: unknown field `replicas`; did you mean `count`?",
        ),
        (
            "name: a\n\tcommand: b",
            "2:1: a tab in an indent is not valid YAML; indent with spaces, not tabs",
        ),
        ("command: a", "1:1: a job needs a name; add a line such as `name: web`"),
        ("name: ''\ncommand: a", "1:7: a name cannot be empty"),
        ("name: a\ncommand:", "2:1: a task needs a command, starting with the program to run"),
        ("name: a\ngroups: [b]", "2:9: expected a map of groups by name, found a list"),
        ("name: a\ntasks: {'': {command: b}}", "2:9: a name cannot be empty"),
        ("", "1:1: the file is empty; a job needs at least a `name` and a `command`"),
        ("hello", "1:1: expected a job, with fields such as `name: web`, found `hello`"),
    ] {
        assert_eq!(problems(text), [expected]);
    }
}

#[test]
fn bad_values_name_their_cause() {
    assert_problem(
        "count:\nkind: batch",
        "3:1: expected a whole number from 0 to 1000000, found n",
    );
    assert_problem("count: 2.5", "3:8: expected a whole number");
    assert_problem("count: 1000001", "3:8: there can be at most 1000000 instances");
    assert_problem("kind: system\ncount: 2", "4:8: a system job runs one instance on every host");
    assert_problem("ports: {http: 70000}", "3:15: expected `dynamic` or a port number");
    assert_problem("ports: {a: 80, b: 80}", "3:16: ports a and b both ask for 80");
    assert_problem("env: [A=b]", "3:6: expected a map of variables");
    assert_problem("env: {A: [b]}", "3:10: expected text, found a list");
    assert_problem("env: {A: '${secret.}'}", "3:7: ${secret.} does not name a secret");
    assert_problem("restart: {delay: 2s, max_delay: 1s}", "3:33: max_delay cannot be shorter");
    assert_problem("kill_timeout: 5", "3:15: `5` needs a unit; write `5s` or `5ms`");
    assert_problem("output: {max_files: 0}", "3:21: max_files goes from 1 to 1000");
}

#[test]
fn yaml_that_would_be_misread_is_refused() {
    assert_problem("count: 1\ncount: 2", "4:1: duplicate key `count`; it is already set on line 3");
    assert_problem("env: {A: b,c}", "3:12: `c` has no value");
    assert_problem("env: {A: b,c,\n  D: e}", "3:12: `c` has no value");
    assert_problem("resources: {cpu:2}", "3:13: `cpu:2` has no value; write `cpu: 2`");
    assert_problem("env: {A: !secret b}", "3:10: the tag `!secret` is not supported");
    assert_problem("env: {<<: 3}", "3:11: expected a map to merge");
    assert_problem("\0count: 2", "3:1: the control character `\\u{0}`");
    assert_problem("---\nname: web\ncommand: b", "4:1: job web is already defined on line 1");
    assert_eq!(
        problems(b"name: web\ncommand: gr\xfc\xdf"),
        ["2:12: this is not UTF-8 or UTF-16 text; save the file as UTF-8"]
    );
}

#[test]
fn syntax_errors_say_what_to_try() {
    for (lines, fix) in [
        ("env:\n\tA: b", "indent with spaces"),
        ("env: {A: ${port.http}}", "in quotes"),
        ("env: {A: b", "closing bracket"),
        ("kind: a: b", "in quotes"),
        ("kind: \"C:\\dir\"", "single quotes"),
    ] {
        let found = problems(format!("name: web\n{lines}\n"));
        assert!(found[0].contains("not valid YAML") && found[0].contains(fix), "{found:?}");
    }
}

#[test]
fn what_pasting_brings_along_is_named() {
    for (text, start) in [
        ("name:\u{a0}web\ncommand: a", "1:6: a no-break space"),
        ("env:\n\u{a0}\u{a0}A: b", "2:1: a no-break space"),
        ("env: {A: b, // why\n  C: d}", "1:13: expected a key"),
        ("```yaml\nname: web\n```", "1:1: a Markdown fence"),
        ("{\n  // the site\n  \"name\": \"web\"\n}", "2:3: this kind of comment"),
    ] {
        let found = problems(text);
        assert!(found[0].starts_with(start), "{found:?}");
    }
}

#[test]
fn a_field_in_the_wrong_place_is_told_where_to_go() {
    assert_problem("tasks: {a: {command: b}}", "2:1: `command` cannot stand beside `tasks`");
    assert_problem("groups: {a: {command: b}}", "2:1: `command` cannot stand beside `groups`");
    assert_problem("memory: 1GiB", "3:1: `memory` is a resource");
    let found = problems("name: a\ntasks: {b: {command: c, count: 2}}");
    assert_eq!(found, ["2:25: `count` belongs to the group; move it up, beside `tasks`"]);
}

#[test]
fn what_orch_cannot_do_is_not_ignored() {
    assert_problem("privileged: true", "3:1: `privileged` is for containers");
}

#[test]
fn the_file_size_limit_is_exact() {
    let mut text = b"name: web\ncommand: a\n".to_vec();
    text.resize(MAX_FILE_BYTES, b'#');
    assert_eq!(job(&text).name.as_str(), "web");
    text.push(b'#');
    assert_eq!(problems(&text), ["1:1: the file is too large: the limit is 1 MiB"]);
}

#[test]
fn nesting_and_aliases_are_bounded() {
    let layers = |count: usize, copies: usize| -> String {
        let layer = |n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(copies));
        std::iter::once("x-0: &a0 text\n".to_owned()).chain((1..count).map(layer)).collect()
    };
    for (text, cause) in [
        ("[".repeat(100_000), "deeper than the limit of 32"),
        ("[".repeat(33) + &"]".repeat(33), "deeper than the limit of 32"),
        ("- ".repeat(100_000), "deeper than the limit of 32"),
        (layers(40, 1), "deeper than the limit of 32"),
        (layers(12, 9), "aliases expand past the limit of 4 MiB"),
        ("a: &a [*a]".into(), "inside its own anchor"),
    ] {
        let found = problems(&text);
        assert!(found.len() == 1 && found[0].ends_with(cause), "{text:.40}: {found:?}");
    }
}

#[test]
fn a_flood_of_problems_stays_short() {
    let fields: String = (0..5000).map(|n| format!("{}{n}: 1, ", "long".repeat(20))).collect();
    let found = read("web.yaml", format!("{{name: a, command: b, {fields}}}").as_bytes());
    let shown = found.unwrap_err().to_string();
    assert!(shown.len() < 100_000 && shown.contains("more problems than the 100 listed"));
}

#[test]
fn control_characters_are_spelled_out() {
    let text = "name: a\ncommand: \"${job.\\e[2J}\"\n\"\\e]0;x\\a\": \u{9b}\u{202e}\n";
    let shown = read("\x1b[31m.yaml", text.as_bytes()).unwrap_err().to_string();
    assert!(shown.contains("unknown field `\\u{1b}]0;x\\u{7}`"), "{shown}");
    assert!(shown.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()), "{shown:?}");
}

#[test]
fn a_parameter_is_refused_wherever_a_shell_would_run_it() {
    let start = "name: web\nkind: batch\nparameters: {required: [x]}\n";
    let refusal = "a shell would run ${meta.x} as code; write \"$ORCH_META_X\"";
    for (lines, place) in [
        ("command: echo ${meta.x}", "4:10"),
        ("command: [bash, -euo, pipefail, -c, 'echo ${meta.x}']", "4:10"),
        ("command: ['echo ${meta.x}']\nimage: a\nentrypoint: [sh, -c]", "4:10"),
        ("entrypoint: [sh, -ce, 'echo ${meta.x}']\nimage: a", "4:13"),
    ] {
        assert_eq!(problems(format!("{start}{lines}")), [format!("{place}: {refusal}")]);
    }
    let as_argument = job(format!("{start}command: [sh, -e, -c, 'echo $0', '${{meta.x}}']"));
    assert_eq!(as_argument.groups["web"].tasks["web"].command[4], "${meta.x}");
}

#[test]
fn a_secret_is_refused_where_it_would_show_outside_its_container() {
    for line in [
        "entrypoint: [run, '${secret.s}']",
        "container_labels: {a: '${secret.s}'}",
        "binds: ['/${secret.s}:/a']",
        "binds: ['/a:/${secret.s}']",
        "network: {hostname: '${secret.s}'}",
        "network: {dns: '${secret.s}'}",
        "network: {dns_search: '${secret.s}'}",
    ] {
        let found = problems(format!("name: web\nimage: a\n{line}"));
        let refusal = "others could see ${secret.s} here; pass it through `env`";
        assert!(found.len() == 1 && found[0].ends_with(refusal), "{line}: {found:?}");
    }
}
