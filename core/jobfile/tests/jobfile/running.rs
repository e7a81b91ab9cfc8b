//! Checks, hooks and restarts.

use orch_core::{
    Millis,
    spec::{GroupSpec, Hook, Probe},
};
use orch_jobfile::read;

const WEB: &str = "name: web\ncommand: x\nports: {http: dynamic}\n";

fn group(file: &str) -> GroupSpec {
    read("a.yaml", file.as_bytes()).unwrap()[0].groups["web"].clone()
}

#[test]
fn a_check_takes_the_only_port_and_gives_a_service_a_shutdown_delay() {
    let checked = group(&format!("{WEB}checks: {{http: /up}}"));
    assert!(matches!(&checked.checks[0].probe, Probe::Http(http) if http.port.as_str() == "http"));
    assert_eq!([checked, group(WEB)].map(|it| it.shutdown_delay_ms), [Millis(1000), Millis(0)]);
}

#[test]
fn a_tasks_restart_starts_from_its_groups() {
    let group = group(
        "name: web\nrestart: {delay: 2s, backoff: constant}\n\
         tasks: {a: {command: x}, b: {command: x, sidecar: true, restart: {attempts: 3}}}",
    );
    let (task, policy) = (&group.tasks["b"], group.restart_of(&group.tasks["b"]));
    assert_eq!((policy.attempts, policy.max_delay_ms), (3, Millis(2000)));
    assert_eq!(task.role.hook, Some(Hook::Prestart));
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let cases = [
        ("checks: {interval: 1s}", "takes one of"),
        ("checks: {http: /, tcp: http}", "takes one of"),
        ("checks: {http: 'http://localhost/'}", "starts with /"),
        ("checks: {http: /, headers: {A: \"b\\r\\nC: d\"}}", "line break"),
        ("checks: {http: /, skip_verify: true}", "is for https"),
        ("checks: {tcp: http, method: GET}", "is for http"),
        ("checks: {tcp: db}", "no port db"),
        ("checks: {command: x, task: db}", "no task db"),
        ("checks: {tcp: http, interval: 0}", "at least 10ms"),
        ("hook: prestart", "needs a main task"),
        ("order: 1", "only prestart"),
        ("time_limit: 1s", "for batch jobs"),
        ("restart: {mode: delay}", "`interval`"),
        ("kind: batch\nrestart: {on: always}", "never end"),
    ];
    for (lines, cause) in cases {
        let problems = read("a.yaml", format!("{WEB}{lines}").as_bytes()).unwrap_err().to_string();
        assert!(problems.contains(cause), "{lines}: {problems}");
    }
}
