use orch_core::{
    Millis, Name,
    spec::{JobKind, JobSpec, RestartPolicy, Signal},
};

use crate::{job, task};

const SHORT: &str = "\
name: web
count: 3
command: [python3, -m, http.server, \"${port.http}\"]
env: {GREETING: grüß 😀}
resources: {cpu: 0.25, memory: 64MiB}
ports: {http: dynamic}
";

#[test]
fn a_name_and_a_command_get_the_native_defaults() {
    for (line, kind) in [("", JobKind::Service), ("kind: Batch", JobKind::Batch)] {
        let expected = JobSpec::of_one_task(Name::new("web").unwrap(), kind, vec!["true".into()]);
        assert_eq!(job(format!("name: web\ncommand: [true]\n{line}")), expected);
    }
}

#[test]
fn every_form_gives_the_same_job() {
    let group = "count: 3, ports: {http: dynamic}";
    let task = "command: [python3, -m, http.server, '${port.http}'], env: {GREETING: grüß 😀}, \
                resources: {cpu: 250m, memory: 64Mi}";
    for form in [
        format!("{{name: web, {group}, tasks: {{web: {{{task}}}}}}}"),
        format!("{{name: web, groups: {{web: {{{group}, {task}}}}}}}"),
        format!("{{name: web, groups: {{web: {{{group}, tasks: {{web: {{{task}}}}}}}}}}}"),
    ] {
        assert_eq!(job(form), job(SHORT));
    }
}

#[test]
fn a_group_keeps_running_when_cut_off_unless_it_says_stop() {
    let with = |choice| job(format!("name: web\ncommand: [true]\nwhen_cut_off: {choice}"));
    assert_eq!(with("keep_running").hash(), with("null").hash());
    assert_eq!(with("stop").groups["web"].when_cut_off, orch_core::spec::WhenCutOff::Stop);
}

#[test]
fn it_does_not_matter_how_an_editor_saved_the_file() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    let marked = format!("\u{feff}{SHORT}");
    for saved in [
        marked.replace('\n', "\r\n").into_bytes(),
        SHORT.replace('\n', "\r").into_bytes(),
        SHORT.replace(": ", ":\t").into_bytes(),
        format!("# the site\n---\n{SHORT}...\n---\n").into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ] {
        assert_eq!(job(saved), job(SHORT));
    }
}

#[test]
fn json_may_have_tabs_nulls_and_surrogate_pairs() {
    let json = r#"{
	"name":"web", "namespace": null,
	"count":	3.0,
	"command": ["python3", "-m", "http.server", "${port.http}"],
	"env": {"GREETING": "gr\u00fc\u00df \ud83d\ude00"},
	"resources": {"cpu": 2.5e-1, "memory": "64MiB"}, "ports": {"http": "dynamic"}
}"#;
    assert_eq!(job(json), job(SHORT));
}

#[test]
fn scalars_keep_their_written_text() {
    let read =
        task("command: [ls, 1.10, ~, 0x10, '']\nenv: {A: 010, B: yes, C: null, D: , 1: 1e3}");
    assert_eq!(read.command, ["ls", "1.10", "~", "0x10", ""]);
    let env: Vec<_> = read.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(env, ["1=1e3", "A=010", "B=yes", "C=null", "D="]);
    assert_eq!(task("command: [a]\nenv:\n  EMPTY:\n  B: b").env["EMPTY"], "");
}

#[test]
fn a_command_that_is_text_goes_to_the_shell_as_written() {
    assert_eq!(task("command: echo $X ${X} $$").command, ["/bin/sh", "-c", "echo $X ${X} $$"]);
    assert_eq!(task("command: |\r\n  a\r\n  b\r\n").command[2], "a\nb\n");
}

#[test]
fn a_signal_needs_no_prefix() {
    for spelling in ["SIGINT", "INT", "sigint", "int"] {
        assert_eq!(task(&format!("command: a\nstop_signal: {spelling}")).stop_signal, Signal::Int);
    }
}

#[test]
fn one_restart_delay_moves_the_others_default() {
    let restart = |fields| job(format!("{SHORT}restart: {fields}")).groups["web"].restart;
    let between = |delay, max| RestartPolicy {
        delay_ms: Millis(delay),
        max_delay_ms: Millis(max),
        ..RestartPolicy::native(JobKind::Service)
    };
    assert_eq!(restart("{delay: 1m}"), between(60_000, 60_000));
    assert_eq!(restart("{max_delay: 100ms}"), between(100, 100));
}

#[test]
fn merged_keys_yield_to_own_keys_and_to_earlier_merges() {
    let read = task(
        "x-a: &a {A: a, B: a}\nx-b: &b {B: b, C: b}\nx-run: &run [go]\n\
         command: *run\nenv: {A: own, <<: [*a, *b]}",
    );
    assert_eq!(read.command, ["go"]);
    assert_eq!(read.env.values().collect::<Vec<_>>(), ["own", "a", "b"]);
}

#[test]
fn each_document_is_a_job() {
    let text = "name: a\ncommand: x\n---\n---\nname: a\nnamespace: other\ncommand: x\n";
    let jobs = orch_jobfile::read("jobs.yaml", text.as_bytes()).unwrap();
    let keys: Vec<_> = jobs.iter().map(|job| job.key().to_string()).collect();
    assert_eq!(keys, ["a", "a (namespace other)"]);
}

#[test]
fn the_manuals_examples_are_valid() {
    let manual = include_str!("../../../../docs/reference/job-file.md");
    let examples = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    assert!(examples.map(job).count() >= 3);
}
