use orch_core::{
    Millis, Name, Resources, format_cores,
    spec::{GroupSpec, JobKind, JobSpec, OutputLimits, Port, RestartPolicy, Signal, TaskSpec},
};
use orch_jobfile::{parse_cores, parse_duration, parse_size, read};
use proptest::{collection::btree_map, collection::vec, prelude::*, sample, test_runner::RngSeed};
use serde_json::{Value, json};

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn text() -> impl Strategy<Value = String> + Clone {
    vec(any::<char>().prop_filter("no NUL or =", |c| !"\0=".contains(*c)), 1..8)
        .prop_map(String::from_iter)
}

fn name() -> impl Strategy<Value = Name> {
    prop_oneof![text(), sample::select(&["null", "<<", "010", "../a"][..]).prop_map(String::from)]
        .prop_filter_map("a valid name", |text| Name::new(&text).ok())
}

prop_compose! {
    fn task()(
        command in vec(text(), 1..4),
        env in btree_map(text(), text(), 0..3),
        (cpu_millis, memory_bytes, disk_bytes) in (1..99_999u64, 1u64 << 20..1 << 50, 0..1u64 << 50),
        signal in sample::select(Signal::WORDS),
        (timeout, max_file_bytes, max_files) in (0..1u64 << 30, 1024..1u64 << 40, 1..1000u32),
    ) -> TaskSpec {
        TaskSpec {
            command,
            env,
            resources: Resources { cpu_millis, memory_bytes, disk_bytes },
            limits: orch_core::spec::Limits { memory_bytes: Some(memory_bytes), disk_bytes: Some(disk_bytes).filter(|it| *it > 0), ..Default::default() },
            devices: Default::default(),
            gpu: Default::default(),
            stop_signal: signal.parse().unwrap(),
            kill_timeout_ms: Millis(timeout),
            output: OutputLimits { max_file_bytes, max_files },
            ..TaskSpec::native(Vec::new())
        }
    }
}

prop_compose! {
    fn group()(
        count in 0..1000u32,
        tasks in btree_map(name(), task(), 1..3),
        port in prop_oneof![Just(Port::Dynamic), (1u16..).prop_map(Port::Static)],
        (attempts, delay, more) in (any::<Option<u32>>(), 0..99_999u64, 0..99_999u64),
    ) -> GroupSpec {
        let restart = RestartPolicy {
            attempts: attempts.unwrap_or(0),
            unlimited: attempts.is_none(),
            delay_ms: Millis(delay),
            max_delay_ms: Millis(delay + more),
            ..RestartPolicy::default()
        };
        GroupSpec { count, tasks, ports: [(Name::DEFAULT, port)].into(), restart, ..GroupSpec::default() }
    }
}

prop_compose! {
    fn spec()(
        (namespace, name) in (name(), name()),
        kind in sample::select(&[JobKind::Service, JobKind::Batch][..]),
        groups in btree_map(name(), group(), 1..3),
    ) -> JobSpec {
        JobSpec { namespace, name, kind, labels: Default::default(), scheduling: Default::default(), life: Default::default(), groups, unprivileged: false, schedule: None, parameters: None, origin: None, source: None }
    }
}

fn by_name<T>(map: &std::collections::BTreeMap<Name, T>, write: fn(&T) -> Value) -> Value {
    map.iter().map(|(name, value)| (name.to_string(), write(value))).collect()
}

fn write_task(task: &TaskSpec) -> Value {
    let size = |bytes: u64| format!("{bytes}B");
    json!({
        "command": task.command,
        "env": task.env,
        "resources": {
            "cpu": format_cores(task.resources.cpu_millis),
            "memory": size(task.resources.memory_bytes),
            "disk": size(task.resources.disk_bytes),
        },
        "stop_signal": task.stop_signal,
        "kill_timeout": format!("{}ms", task.kill_timeout_ms.0),
        "output": {
            "max_file_size": size(task.output.max_file_bytes),
            "max_files": task.output.max_files,
        },
    })
}

fn write_group(group: &GroupSpec) -> Value {
    let RestartPolicy { attempts, unlimited, delay_ms, max_delay_ms, .. } = group.restart;
    json!({
        "count": group.count,
        "tasks": by_name(&group.tasks, write_task),
        "ports": by_name(&group.ports, |port| match port {
            Port::Dynamic => json!("dynamic"),
            Port::Static(number) => json!(number),
        }),
        "restart": {
            "attempts": if unlimited { json!("unlimited") } else { json!(attempts) },
            "delay": format!("{}ms", delay_ms.0),
            "max_delay": format!("{}ms", max_delay_ms.0),
        },
    })
}

/// Text that gets far into the reader.
fn jumble() -> impl Strategy<Value = String> {
    let pieces: Vec<&str> =
        "name: a\n¦command: ¦groups:¦tasks:¦env: ¦ports: ¦count: ¦\n¦\n  ¦ ¦\t¦\
        {¦}¦[¦]¦,¦: ¦- ¦? ¦&a ¦*a¦<<: ¦!!str ¦!¦---\n¦...¦%YAML ¦|¦>¦#¦'¦\"¦\\¦\\u¦d83d¦~¦é¦\u{85}¦\
        ${port.x}¦1¦.¦e¦-¦m¦GiB¦99999999999"
            .split('¦')
            .collect();
    vec(sample::select(pieces), 0..24).prop_map(|pieces| pieces.concat())
}

/// Whatever is accepted can run, and whatever is refused is refused printably.
fn check_outcome(bytes: &[u8]) {
    match read("a.yaml", bytes) {
        Ok(jobs) => assert!(!jobs.is_empty() && jobs.iter().all(|job| job.problems().is_empty())),
        Err(problems) => {
            assert!(!problems.0.is_empty());
            assert!(!problems.to_string().contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_valid_spec_converts_to_a_file_that_reads_back(spec in spec()) {
        prop_assume!(spec.problems().is_empty());
        prop_assert_eq!(crate::job(orch_jobfile::to_native(&spec).unwrap().yaml), spec);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_field_survives_a_round_trip(spec in spec(), pretty: bool) {
        let file = json!({
            "name": spec.name,
            "namespace": spec.namespace,
            "kind": spec.kind,
            "groups": by_name(&spec.groups, write_group),
        });
        let text = if pretty { format!("{file:#}") } else { file.to_string() };
        prop_assert_eq!(read("a.json", text.as_bytes()), Ok(vec![spec]));
    }
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn no_input_panics(text in jumble(), bytes in vec(any::<u8>(), 0..16)) {
        check_outcome(text.as_bytes());
        check_outcome(format!("name: a\ncommand: b\nenv: {text}").as_bytes());
        check_outcome(&bytes);
    }

    #[test]
    fn no_text_is_two_kinds_of_amount(text in "[0-9._+eé -]{0,30}(s|B|GiB|cores|é)") {
        let read = [parse_cores(&text).is_ok(), parse_size(&text).is_ok(), parse_duration(&text).is_ok()];
        prop_assert!(read.iter().filter(|ok| **ok).count() <= 1);
    }
}
