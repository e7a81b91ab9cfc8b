//! What Nomad's jobs, groups, ports and services become.

use orch_core::spec::{Check, GroupSpec, JobSpec, Probe};
use orch_jobfile::{Options, read_with, to_native};

use crate::{job, problems};

const TASK: &str = "task \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"x\" }\n}";
const EVERY: &str = "interval = \"5s\"\ntimeout = \"2s\"";

fn file(of_job: &str, of_group: &str) -> String {
    let task = if of_group.contains("task \"t\"") { "" } else { TASK };
    format!("job \"j\" {{\n{of_job}\ngroup \"g\" {{\n{of_group}\n{task}\n}}\n}}")
}

/// It also survives `orch convert`.
fn spec(of_job: &str, of_group: &str) -> JobSpec {
    let spec = job(file(of_job, of_group));
    assert_eq!(job(to_native(&spec).unwrap().yaml), spec);
    spec
}

fn rules(group: &GroupSpec) -> Vec<String> {
    group.rules.constraints.iter().map(ToString::to_string).collect()
}

#[test]
fn a_job_keeps_to_its_pool_and_needs_none_of_nomads_own_attributes() {
    let added = "constraint {\nattribute = \"${attr.consul.version}\"\nsemver = \">= 1.8.0\"\n}";
    for (pool, wanted) in [
        ("", &["host.pool = default"][..]),
        ("node_pool = \"gpu\"", &["host.pool = gpu"]),
        ("node_pool = \"all\"", &[]),
    ] {
        assert_eq!(rules(&spec(pool, added).groups["g"]), wanted);
    }
}

#[test]
fn an_instance_reserves_its_largest_stage() {
    let hook = |name: &str, hook: &str, sidecar: bool, memory: u32| {
        let more = format!(
            "lifecycle {{\nhook = {hook:?}\nsidecar = {sidecar}\n}}\nresources {{ memory = {memory} }}\ndriver"
        );
        TASK.replace("\"t\"", &format!("{name:?}")).replace("driver", &more) + "\n"
    };
    for (before, after, most) in [(100, 100, 360), (600, 100, 650), (600, 700, 700)] {
        let hooks = hook("a", "prestart", false, before)
            + &hook("b", "prestart", true, 50)
            + &hook("c", "poststart", false, 10)
            + &hook("d", "poststop", false, after);
        let needs = spec("", &hooks).groups["g"].resources();
        assert_eq!((needs.memory_bytes >> 20, needs.disk_bytes >> 20), (most, 300));
    }
    let task = |more: &str| format!("{{command: x, resources: {{memory: 1GiB}}, {more}}}");
    let tasks = format!(
        "{{a: {}, b: {}, c: {}}}",
        task("hook: prestart"),
        task("hook: prestart, order: 1"),
        task("")
    );
    for (more, most) in [("", 1), ("reserve_peak: false", 3)] {
        let native = job(format!("name: web\ntasks: {tasks}\n{more}"));
        assert_eq!(native.groups["web"].resources().memory_bytes >> 30, most);
    }
}

#[test]
fn sysbatch_dispatched_schedules_and_a_system_jobs_canaries_are_native() {
    let both = "type = \"sysbatch\"\nperiodic { crons = [\"@daily\"] }\nparameterized { meta_required = [\"a\"] }";
    let both = spec(both, "");
    assert!(both.scheduling.every_host && both.own_schedule().is_none() && both.schedule.is_some());
    assert_eq!(both.groups["g"].life.reschedule, None);
    let update = spec("type = \"system\"\nupdate { canary = 30 }", "").groups["g"].life.update;
    assert_eq!((update.canary, update.canary_percent), (0, 30));
    assert_eq!(spec("all_at_once = true", "count = 3").gang_size(), 0);
}

#[test]
fn one_number_can_be_on_several_networks() {
    let network = |second: &str| {
        format!(
            "network {{\nport \"a\" {{ static = 53 }}\nport \"b\" {{\nstatic = 53\nhost_network = {second:?}\n}}\n}}"
        )
    };
    let group = &spec("", &network("iot")).groups["g"];
    assert_eq!(rules(group), ["host.pool = default", "network.iot is_set"]);
    assert_eq!(group.tasks["t"].env["NOMAD_ADDR_b"], "${attr.network.iot}:${host.port.b}");
    assert!(problems(file("", &network("default")))[0].ends_with("both ask for 53"));
}

#[test]
fn a_number_is_a_port_of_the_host_unless_a_check_goes_inside() {
    let check = |more: &str| format!("check {{\n{EVERY}\n{more}\n}}\n");
    let checks = check("type = \"tcp\"")
        + &check("type = \"tcp\"\naddress_mode = \"alloc\"")
        + &check(
            "type = \"grpc\"\ngrpc_service = \"s\"\ngrpc_use_tls = true\naddress_mode = \"host\"\nport = \"web\"",
        );
    let group = format!(
        "network {{\nport \"web\" {{ to = 80 }}\n}}\nservice {{\nport = 80\naddress = \"db.example\"\n{checks}}}"
    );
    let group = &spec("", &group).groups["g"];
    assert_eq!(group.services[0].port.as_deref(), Some("80"));
    let aims =
        group.checks.iter().map(|it| (it.address.as_deref(), it.probe.port().unwrap().as_str()));
    assert_eq!(
        Vec::from_iter(aims),
        [(Some("db.example"), "80"), (Some(Check::INSIDE), "80"), (None, "web")]
    );
    assert!(
        matches!(&group.checks[2].probe, Probe::Grpc(it) if it.service == "s" && it.tls.is_some())
    );
    let confined = JobSpec {
        unprivileged: true,
        ..job("name: a\ncommand: x\nchecks: {tcp: 22, address: db.example}")
    };
    assert!(confined.problems()[0].message.contains("its own instances alone"));
}

#[test]
fn what_differs_from_nomad_is_named_at_its_line() {
    let slow = TASK.replace("\"t\"", "\"u\"").replace("driver", "shutdown_delay = \"5s\"\ndriver");
    for (of_group, line, named) in [
        ("count = 4\nupdate { max_parallel = 2 }", 4, "a drain moves 2"),
        ("reschedule {\nattempts = 3\ninterval = \"1h\"\nunlimited = false\n}", 5, "in a row"),
        (&slow, 5, "other tasks wait"),
        ("meta { third = 1 / 3 }", 4, "16 digits"),
    ] {
        let read = read_with("j", file("", of_group).as_bytes(), &Options::default()).unwrap();
        let [warning] = &read.warnings[..] else { panic!("{:?}", read.warnings) };
        assert!(warning.line == line && warning.message.contains(named), "{warning}");
    }
}

#[test]
fn a_compose_file_or_a_manifest_gets_one_error_that_names_it() {
    let object = |kind: &str| format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: a}}\n");
    for (text, named) in [
        (
            "services:\n  a: {image: b}\nvolumes: {c: {}}".to_owned(),
            "1:1: this is a Docker Compose file",
        ),
        ("name: shop\nservices:\n  a: {build: .}".to_owned(), "2:1: this is a Docker Compose file"),
        (
            ["Service", "Pod", "Pod"].map(object).join("---\n"),
            "6:1: this is a Kubernetes manifest with a `Pod`",
        ),
    ] {
        let found = problems(text);
        assert!(found.len() == 1 && found[0].starts_with(named), "{found:?}");
    }
}
