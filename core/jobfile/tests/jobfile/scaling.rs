//! Scaling policies, in native files and in Nomad's.

use orch_core::spec::{GroupSpec, JobSpec};

fn read(text: &str) -> Result<JobSpec, String> {
    let jobs = orch_jobfile::read("job", text.as_bytes());
    jobs.map(|mut jobs| jobs.remove(0)).map_err(|problems| problems.to_string())
}

fn native(scaling: &str) -> Result<JobSpec, String> {
    read(&format!("name: web\ncommand: [x]\nscaling: {scaling}\n"))
}

fn nomad(scaling: &str) -> Result<JobSpec, String> {
    let task = "task \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"x\" }\n}";
    read(&format!("job \"web\" {{\ngroup \"web\" {{\nscaling {{\n{scaling}\n}}\n{task}\n}}\n}}"))
}

fn group(job: Result<JobSpec, String>) -> GroupSpec {
    job.unwrap_or_else(|problems| panic!("{problems}")).groups["web"].clone()
}

const POLICY: &str = r#"
min = 2
max = 9
policy {
  cooldown             = "1m"
  cooldown_on_scale_up = "20s"
  evaluation_interval  = "30s"
  check "b_up" {
    source = "prometheus"
    query  = "sum(q)"
    group  = "q"
    strategy "threshold" {
      lower_bound = 80
      value       = 9
    }
  }
  check "c_down" {
    source = "prometheus"
    query  = "sum(q)"
    group  = "q"
    strategy "threshold" {
      upper_bound           = 0.5
      delta                 = -1
      within_bounds_trigger = 30
    }
  }
  check "a" {
    query = "max_cpu-allocated"
    strategy "target-value" {
      target       = 70
      max_scale_up = 2
    }
  }
}"#;

const AS_JSON: &str = r#"{"Job": {"ID": "web", "TaskGroups": [{"Name": "web",
  "Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "x"}}],
  "Scaling": {"ID": "1f", "Namespace": "", "Type": "horizontal", "Min": 2, "Max": 9, "Enabled": true,
    "Target": {"Namespace": "default", "Job": "web", "Group": "web"}, "CreateIndex": 7,
    "Policy": {"cooldown": "1m", "cooldown_on_scale_up": "20s", "evaluation_interval": "30s", "check": [
      {"b_up": [{"source": "prometheus", "query": "sum(q)", "group": "q",
        "strategy": [{"threshold": [{"lower_bound": 80, "value": 9}]}]}]},
      {"c_down": [{"source": "prometheus", "query": "sum(q)", "group": "q",
        "strategy": [{"threshold": [{"upper_bound": 0.5, "delta": -1, "within_bounds_trigger": 30}]}]}]},
      {"a": [{"query": "max_cpu-allocated", "strategy": [{"target-value": [{"target": 70, "max_scale_up": 2}]}]}]}
    ]}}}]}}"#;

const NATIVE: &str = "{min: 2, max: 9, cooldown: 1m, cooldown_after_up: 20s, interval: 30s, rules: [
  {metric: cpu, across: max, target: 70, tolerance: 0.01, max_step_up: 2},
  {query: 'sum(q)', window: 1m, steps: [{from: 80, points: 5, set: 9}, {below: 0.5, points: 30, add: -1}]}]}";

#[test]
fn nomads_policy_means_the_same_as_a_native_one_in_hcl_and_in_json() {
    let wanted = group(native(NATIVE));
    for job in [nomad(POLICY), read(AS_JSON)] {
        let found = group(job);
        assert_eq!((found.count, &found.life.scaling), (2, &wanted.life.scaling));
    }
    assert_eq!(wanted.count, 2);
}

#[test]
fn a_policy_is_written_as_it_is_read() {
    let short = "{max: 3, cpu: 70.5, memory: 80, enabled: false}";
    let others = "{min: 0, max: 3, rules: [{query: q, offset: 1m, per_instance: 10}, \
        {query: q, pass_through: true}, {metric: memory_bytes, steps: {from: 1e9, percent: -12.5}}]}";
    for scaling in [NATIVE, short, others] {
        let job = native(scaling).unwrap();
        assert_eq!(read(&orch_jobfile::to_native(&job).unwrap().yaml), Ok(job));
    }
}

#[test]
fn a_policy_that_could_not_work_is_refused_with_its_cause() {
    let rule = |rule: &str| native(&format!("{{max: 3, rules: [{{{rule}}}]}}"));
    let changed = |old: &str, new: &str| nomad(&POLICY.replacen(old, new, 1));
    for (job, cause) in [
        (native("{min: 1}"), "needs `max`"),
        (native("{min: 4, max: 3}"), "more than max"),
        (native("{max: 3}\ncount: 4"), "allows 1 to 3"),
        (native("{max: 3, cpu: .inf}"), "expected a number"),
        (native("{max: 3, cpu: -5}"), "from 0 up"),
        (native("{max: 3, cooldown: 0}"), "at least 1s"),
        (native("{max: 3, cpu: 5}\nkind: batch"), "only a service"),
        (native("{max: 1}\nkind: system"), "a system job"),
        (rule("target: 1"), "either `metric` or `query`"),
        (rule("metric: cpu"), "needs one of `target`"),
        (rule("metric: cpu, target: 1, per_instance: 1"), "needs one of `target`"),
        (rule("metric: cpu, target: 1, window: 1m"), "is for a `query`"),
        (rule("query: q, per_instance: 0"), "above 0"),
        (rule("query: q, steps: {from: 2, below: 1, add: 1}"), "no value is at least 2"),
        (rule("query: q, steps: {from: 2, add: 1, points: 2}"), "the metric gives 1"),
        (nomad("min = 1"), "needs `max`"),
        (changed("\"prometheus\"", "\"datadog\""), "the source \"datadog\" is not supported"),
        (changed("\"target-value\"", "\"fixed-value\""), "the strategy \"fixed-value\""),
        (changed("max_cpu-allocated", "taskgroup_avg_cpu/g/other"), "about the group itself"),
        (changed("sum(q)", "sum(r)"), "other than thresholds on one query"),
        (changed("value       = 9", ""), "a threshold needs one of"),
        (changed("cooldown ", "cooldwn "), "did you mean `cooldown`"),
    ] {
        let problems = job.expect_err(cause);
        assert!(problems.contains(cause), "{cause}: {problems}");
    }
}
