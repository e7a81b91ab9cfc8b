//! Job files, posted as they are written.

use orch_harness::{Machine, Reply};
use serde_json::json;

use crate::column;

const NOMAD: &str = r#"
variable "word" {}
job "hcl" {
  type = "batch"
  group "g" {
    task "t" {
      driver = "raw_exec"
      env { ID = uuidv4() }
      config {
        command = "echo"
        args    = [var.word]
      }
    }
  }
}"#;

const PIPELINE: &str = "\
{name: second, kind: batch, command: ['true'], depends_on: [first]}
---
{name: first, kind: batch, command: ['true']}";

const WITH_A_SECRET: &str = "\
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: VALUE}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  tasks:
  - name: main
    replicas: 1
    template:
      spec:
        nodeSelector: {rack: none}
        containers:
        - name: main
          image: busybox
          env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}]";

fn post(orch: &Machine, query: &str, file: impl AsRef<[u8]>, headers: &[&str]) -> Reply {
    orch.sandbox.write("posted", file);
    let file = format!("@{}", orch.sandbox.root().join("posted").display());
    let mut args = vec!["--data-binary", &file];
    args.extend(headers.iter().flat_map(|header| ["-H", header]));
    orch.api(&format!("POST /v1/jobs{query}"), &args)
}

#[track_caller]
fn assert_refused(reply: Reply, status: u16, why: &str) {
    assert!(reply.status == status && reply.body.contains(why), "{reply:?}");
}

#[test]
fn a_posted_file_means_what_it_means_to_orch_run() {
    let orch = Machine::up();
    let yaml = "name: once\nkind: batch\ncommand: [echo, hi]\nresources: {memory: 32MiB}\n";
    orch.submit(yaml);
    orch.wait_for_phase("once", "completed");
    let as_json = json!({"name": "once", "kind": "batch", "command": ["echo", "hi"],
        "resources": {"memory": "32MiB"}});
    let saved = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for same in [yaml.into(), as_json.to_string().into_bytes(), saved.into_bytes(), utf16] {
        let answer = post(&orch, "", same, &[]).json();
        assert_eq!([&answer["seq"], &answer["job"]["version"]], [&json!(null), &json!(1)]);
    }
    assert!(post(&orch, "?again=true", yaml, &[]).json()["seq"].is_u64());

    let first = post(&orch, "?var=word=a%3Db", NOMAD, &["Idempotency-Key: 1"]).json();
    assert_eq!(
        post(&orch, "?var=word=a%3Db", NOMAD, &["Idempotency-Key: 1"]).json()["seq"],
        first["seq"]
    );
    orch.wait_for_phase("hcl", "completed");
    assert!(orch.ok(&["logs", "hcl"]).contains("a=b"));

    for _and_a_retry in 0..2 {
        let both = post(&orch, "?again=true", PIPELINE, &["Idempotency-Key: 2"]).json();
        assert_eq!(column(&both["jobs"], "name"), json!(["first", "second"]));
        assert_eq!(orch.wait_for_phase("second", "completed")["version"], 1);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_place_and_changes_nothing() {
    let orch = Machine::up();
    let typo = "name: a\nkind: batch\ncomand: [x]";
    assert_refused(post(&orch, "?file=a.yaml", typo, &[]), 400, "a.yaml:3:1");
    assert_refused(post(&orch, "", "", &[]), 400, "<body>");
    assert_refused(post(&orch, "", NOMAD, &[]), 400, "word");
    assert_refused(post(&orch, "?colour=red", PIPELINE, &[]), 400, "colour");
    assert_refused(post(&orch, "", r#"{"spec": {"name": "a"}}"#, &[]), 400, "missing field");
    assert_refused(post(&orch, "", PIPELINE, &["Orch-If-Version: 0"]), 400, "one job");
    let second_is_bad = PIPELINE.replace("depends_on", "queue: none, depends_on");
    assert_ne!(post(&orch, "", second_is_bad, &[]).status, 200);
    assert!(orch.events(&["--kind", "job_submitted"]).is_empty());
}

#[test]
fn what_a_file_declares_beside_its_jobs_takes_the_callers_rights() {
    let orch = Machine::up();
    let bearer = |flags: &[&str]| format!("Authorization: Bearer {}", orch.token("deploy", flags));
    let (narrow, lab) = (bearer(&["--allow", "submit"]), bearer(&["--namespace", "lab"]));
    assert_refused(post(&orch, "", WITH_A_SECRET, &[&narrow]), 403, "secrets");
    let queue = "apiVersion: scheduling.volcano.sh/v1beta1\nkind: Queue\nmetadata: {name: q}\nspec: {weight: 2}";
    assert_refused(post(&orch, "", queue, &[&lab]), 403, "queue");
    let elsewhere = "{name: a, namespace: other, kind: batch, command: ['true']}";
    assert_refused(post(&orch, "", elsewhere, &[&lab]), 403, "other");

    assert_eq!(post(&orch, "", WITH_A_SECRET, &[&lab]).json()["job"]["namespace"], "lab");
    let changed = WITH_A_SECRET.replace("VALUE", "OTHER");
    assert_refused(post(&orch, "", changed, &[&lab, "Orch-If-Version: 7"]), 409, "version 1");
    assert_eq!(column(&json!(orch.events(&["--kind", "secret_set"])), "namespace"), json!(["lab"]));
    post(&orch, "", queue, &[]).ok();
    assert_eq!(orch.events(&["--kind", "queue_set"]).len(), 1);
}
