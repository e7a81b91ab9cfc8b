use orch_jobfile::to_native;

use crate::{job, schema::fits};

/// Every field that is not a default, written the way that `convert` writes it.
const TIDY: [&str; 3] = [
    "name: web\ncommand: exec web --port $PORT\n",
    r#"name: all
namespace: shop
kind: batch
queue: night
priority: 7
preempt: false
min_available: 2
run_with: [db]
conflicts: [a*]
replaces: [old]
schedule:
  cron: "@daily"
  time_zone: Europe/Berlin
  overlap: skip
  catch_up: none
  start_deadline: 1h1m1s
  enabled: false
parameters: {optional: {size: "7"}, payload: forbidden, max_concurrent: 1}
policies: [{"on": [evicted], action: restart_job, timeout: 5s}]
max_retry: 0
min_success: 1
ttl: 0s
depends_on: [first]
groups:
  a:
    min_available: 1
    policies: [{exit_code: [3], action: fail}]
    count: 2
    constraints: [a = b, {attribute: c d, operator: "=", value: " e"}]
    tolerations: ["*", {key: k, value: "1:2"}]
    distinct_hosts: true
    distinct_property: [{attribute: rack, limit: 2, whole_job: true}]
    affinities: [{when: disk = ssd, weight: -5}]
    spread: [{attribute: rack, targets: {"": 10, r1: 70}}]
    ports: {http: {host: 80, to: 8080}}
    network: {hostname: a, dns: ["10.0.0.1"]}
    volumes: {data: instance, logs: {host: all, read_only: true}}
    services: [{name: a, port: ""}]
    checks: [{https: /up, method: HEAD, skip_verify: true, restart: {}}]
    restart: {"on": never}
    reschedule: {attempts: unlimited}
    tasks:
      main:
        image: alpine
        entrypoint: []
        binds: [/a:/b:ro]
        tmpfs: {/tmp: 0B}
        ulimits: {nofile: "1:2"}
        host_devices: [/dev/fuse]
        resources: {cpu: 1.5, memory: 1000001kB, memory_max: unlimited, devices: {gpu: 1}}
        secrets: [key]
        mounts: [data:/data]
        restart: {"on": auto}
  b:
    depends_on: {groups: [a], any: true, until: healthy}
    command: ["true"]
    templates:
      - destination: a
        permissions: "600"
        on_change: {script: reload, timeout: 1s}
        text: |
          one

            two
"#,
    "name: web\nunit:\n  name: web.service\n  text: |-\n    [Service]\n    ExecStart=/bin/web\n",
];

#[test]
fn a_tidy_file_is_written_again_as_it_is() {
    let schema = orch_jobfile::schema();
    for text in TIDY {
        let native = to_native(&job(text)).unwrap();
        assert_eq!(job(native.json.to_string()), job(text));
        assert_eq!(native.yaml, text);
        assert!(fits(&schema, &schema, &native.json), "{text}");
    }
}

#[test]
fn the_fields_of_sweeps_and_gangs_are_written_again() {
    for fields in [
        "max_parallel: 2, job_labels: {a: b}, warning: 1m, stdout: o, stderr: e",
        "depends_on: [x, {job: y, until: ended}, {job: z, until: same_index}]",
        "count: 2, min_available: 2, fail_together: false, ranks: false",
        "count: 3, min_available: 2, fail_together: true, warning: {signal: INT, before: 1s}",
    ] {
        let spec = job(format!("{{name: a, kind: batch, command: [ls], {fields}}}"));
        assert_eq!(job(to_native(&spec).unwrap().yaml), spec, "{fields}");
    }
}

#[test]
fn defaults_and_needless_nesting_are_left_out() {
    let long = "name: a\nkind: service\ngroups: {a: {count: 1, tasks: {a: {command: [ls], kill_timeout: 5s}}}}";
    assert_eq!(to_native(&job(long)).unwrap().yaml, "name: a\ncommand: [ls]\n");
}

#[test]
fn a_job_that_no_file_can_say_is_refused_by_its_field() {
    let mut spec = job("name: a\ncommand: [ls]");
    spec.unprivileged = true;
    assert!(to_native(&spec).err().unwrap().ends_with("unprivileged would change"));
}
