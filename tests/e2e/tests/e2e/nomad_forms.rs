//! One job gives one spec, in each form that a real Nomad has for it.

use std::{fs, path::Path, process::Command};

use orch_core::spec::{JobKind, JobSpec, Port};
use orch_harness::{Sandbox, nats::cache_path, skip, skip_even_in_ci};
use serde_json::{Value, json};

/// A server alone probes nothing, and this one has no network to do it on.
const ASK_NOMAD: &str = r#"
set -eu
ip link set lo up
cat > server.conf.hcl <<EOF
data_dir = "$PWD/data"
bind_addr = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
vault { enabled = true }
server {
  enabled = true
  bootstrap_expect = 1
  num_schedulers = 0
  raft_multiplier = 1
  default_scheduler_config { memory_oversubscription_enabled = true }
}
EOF
"$0" agent -config server.conf.hcl > server.log 2>&1 &
api() {
    url=http://127.0.0.1:4646/v1/$1; shift
    curl --silent --show-error --fail --retry 60 --retry-delay 1 --retry-all-errors "$@" "$url"
}
for file in *.job; do "$0" job run -output "$file" > "$file.output"; done
for file in *.request; do api jobs/parse --data-binary "@$file" > "${file%request}defaults"; done
if [ -e register ]; then
    api namespace/shop --data '{"Name": "shop"}'
    api node/pool/edge --data '{"Name": "edge"}'
    for file in *.request; do
        name=${file%.job.request}
        api jobs --data-binary "@$name.job.output"
        api "job/$name?namespace=shop" > "$name.job.stored"
        "$0" job inspect -namespace shop "$name" > "$name.job.inspected"
    done
fi
"#;

/// Each is in the namespace `shop`, and is named as its file is.
const JOBS: [(&str, &str); 4] = [
    ("front", include_str!("nomad_jobs/front.nomad")),
    ("agent", include_str!("nomad_jobs/agent.nomad")),
    ("report", include_str!("nomad_jobs/report.nomad")),
    ("prune", include_str!("nomad_jobs/prune.nomad")),
];

fn read(name: &str, bytes: &[u8]) -> JobSpec {
    orch_jobfile::read(name, bytes).unwrap_or_else(|problems| panic!("{problems}")).remove(0)
}

fn add(sandbox: &Sandbox, name: &str, text: &str) {
    let request = json!({"JobHCL": text, "Canonicalize": true});
    sandbox.write(&format!("{name}.job.request"), request.to_string());
    sandbox.write(&format!("{name}.job"), text);
}

/// False if there is no Nomad, or no way to confine it.
fn ask_nomad(sandbox: &Sandbox) -> bool {
    let nomad = cache_path("nomad/bin/nomad");
    let can_confine = Command::new("unshare").args(["--net", "true"]).status();
    if !(nomad.exists() && can_confine.is_ok_and(|it| it.success())) {
        skip("Nomad and root");
        return false;
    }
    let mut confined = Command::new("unshare");
    confined.args(["--net", "--pid", "--fork", "--kill-child", "sh", "-c", ASK_NOMAD]).arg(nomad);
    confined.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", sandbox.root());
    let asked = confined.current_dir(sandbox.root()).output().unwrap();
    assert!(asked.status.success(), "{}", String::from_utf8_lossy(&asked.stderr));
    true
}

fn answer(sandbox: &Sandbox, name: &str, form: &str) -> Vec<u8> {
    fs::read(sandbox.root().join(format!("{name}.job.{form}"))).unwrap()
}

#[test]
fn a_job_is_the_same_once_a_server_has_stored_it_and_expressions_are_as_recorded() {
    let sandbox = Sandbox::default();
    JOBS.iter().for_each(|(name, text)| add(&sandbox, name, text));
    sandbox.write("register", "");
    let rows = include_str!("../../../../core/jobfile/tests/jobfile/hcl_values.tsv").lines();
    let rows: Vec<_> = rows.map(|line| line.split_once('\t').unwrap()).collect();
    let meta = rows
        .iter()
        .enumerate()
        .map(|(at, it)| format!("k{at} = try(jsonencode({}), \"error\")\n", it.0));
    sandbox.write(
        "values.job",
        format!("job \"values\" {{\nmeta {{\n{}}}\n}}", meta.collect::<String>()),
    );
    fs::create_dir_all(sandbox.root().join("d/sub")).unwrap();
    ["d/.h.txt", "d/a.txt", "d/b.yml", "d/sub/c.txt"].iter().for_each(|it| sandbox.write(it, ""));
    if !ask_nomad(&sandbox) {
        return;
    }
    for (name, text) in JOBS {
        let job = read(name, text.as_bytes());
        for form in ["output", "defaults", "stored", "inspected"] {
            assert_eq!(read(name, &answer(&sandbox, name, form)), job, "the {form} form of {name}");
        }
        agrees(&job, &serde_json::from_slice(&answer(&sandbox, name, "defaults")).unwrap());
    }
    let values: Value = serde_json::from_slice(&answer(&sandbox, "values", "output")).unwrap();
    for (at, (expression, recorded)) in rows.into_iter().enumerate() {
        assert_eq!(values["Job"]["Meta"][format!("k{at}")], recorded, "{expression}");
    }
}

#[test]
fn nomad_reads_the_corpus_as_orch_does() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/nomad");
    if !corpus.is_dir() {
        return skip_even_in_ci("shared/corpus/nomad beside the checkout");
    }
    let (sandbox, mut jobs) = (Sandbox::default(), Vec::new());
    for entry in fs::read_dir(corpus).unwrap().map(Result::unwrap) {
        let name = entry.file_name().display().to_string();
        let text = fs::read_to_string(entry.path()).unwrap();
        let Ok(mut read) = orch_jobfile::read(&name, text.as_bytes()) else { continue };
        add(&sandbox, &name, &text);
        jobs.push((name, read.remove(0), text.contains("uuidv4")));
    }
    assert!(jobs.len() >= 17, "only {} files validate", jobs.len());
    if !ask_nomad(&sandbox) {
        return;
    }
    for (name, job, is_random) in jobs {
        // `-output` leaves the defaults out, and the server fills them in.
        for form in ["output", "defaults"].into_iter().filter(|_| !is_random) {
            assert_eq!(read(&name, &answer(&sandbox, &name, form)), job, "the {form} of {name}");
        }
        agrees(&job, &serde_json::from_slice(&answer(&sandbox, &name, "defaults")).unwrap());
    }
}

/// Without orch's reader of JSON.
fn agrees(job: &JobSpec, nomads: &Value) {
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let millis = |value: &Value| value.as_u64().unwrap() / 1_000_000;
    assert_eq!(nomads["Priority"], job.scheduling.priority);
    assert_eq!(items(&nomads["TaskGroups"]).len(), job.groups.len());
    for theirs in items(&nomads["TaskGroups"]) {
        let group = &job.groups[theirs["Name"].as_str().unwrap()];
        assert_eq!(theirs["Count"], group.count);
        assert_eq!(theirs["RestartPolicy"]["Attempts"], group.restart.attempts);
        assert_eq!(millis(&theirs["RestartPolicy"]["Interval"]), group.restart.interval_ms.0);
        if let Some(reschedule) = group.life.reschedule {
            assert_eq!(theirs["ReschedulePolicy"]["Unlimited"], reschedule.attempts.is_none());
            assert_eq!(millis(&theirs["ReschedulePolicy"]["Delay"]), reschedule.delay_ms.0);
        }
        if job.kind == JobKind::Service {
            assert_eq!(
                millis(&theirs["Update"]["MinHealthyTime"]),
                group.life.update.min_healthy_ms.0
            );
        }
        let mut networks = items(&theirs["Networks"]);
        for task in items(&theirs["Tasks"]) {
            let (ours, asked) =
                (group.tasks[task["Name"].as_str().unwrap()].resources, &task["Resources"]);
            let [mhz, cores] = ["CPU", "Cores"].map(|it| asked[it].as_u64().unwrap());
            assert_eq!(ours.cpu_millis, mhz.div_ceil(2) + cores * 1000);
            assert_eq!(asked["MemoryMB"], ours.memory_bytes >> 20);
            networks.extend(items(&asked["Networks"]));
        }
        let ports = networks
            .iter()
            .flat_map(|it| [items(&it["ReservedPorts"]), items(&it["DynamicPorts"])].concat());
        let ports: Vec<Value> = ports.collect();
        assert_eq!(ports.len(), group.ports.len());
        for port in ports {
            let number =
                port["Value"].as_u64().filter(|it| *it > 0).map(|it| Port::Static(it as u16));
            assert_eq!(
                group.ports[port["Label"].as_str().unwrap()],
                number.unwrap_or(Port::Dynamic)
            );
        }
        let constraints = [items(&nomads["Constraints"]), items(&theirs["Constraints"])].concat();
        for wanted in constraints.iter().filter(|it| it["Operand"] != "distinct_hosts") {
            assert!(
                group.rules.constraints.iter().any(|it| wanted["RTarget"] == it.value),
                "{wanted}"
            );
        }
    }
}
