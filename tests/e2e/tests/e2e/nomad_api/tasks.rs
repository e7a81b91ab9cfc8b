//! What only an allocation's host can give or do.

use orch_harness::skip;
use serde_json::{Value, json};

use super::{Orch, job, text};
use crate::column;

#[test]
fn a_tasks_files_are_read_without_following_a_link_or_entering_its_secrets() {
    let orch = Orch::up();
    orch.sandbox.write("outside", "not the task's");
    let root = orch.sandbox.root().display();
    let script = format!(
        "seq 200000 > local/long; ln -s {root}/outside local/soft; ln {root}/outside local/hard; \
         ln -s {root} local/up; mkfifo local/pipe; echo s > $NOMAD_SECRETS_DIR/key; \
         echo $NOMAD_ALLOC_ID; exec sleep 900"
    );
    orch.register(&job("web", "service", &script));
    let id = orch.running("web");
    orch.wait_for_text(&["logs", "web"], &id);
    let read = |path: &str| orch.call(&format!("GET client/fs/cat/{id}?path={path}"), Value::Null);

    let long: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert_eq!(read("main/local/long").ok(), long);
    let listed = orch.get(&format!("client/fs/ls/{id}?path=main/local"));
    assert_eq!(column(&listed, "Name"), json!(["hard", "long", "pipe", "soft", "up"]));
    for path in
        ["local/soft", "local/hard", "local/up/outside", "local/pipe", "../..", "secrets/key"]
    {
        let refused = read(&format!("main/{path}"));
        assert!([400, 403].contains(&refused.status), "{path}: {refused:?}");
    }
    assert_eq!(read("main/local/nothing").status, 404);
}

#[test]
fn a_template_that_reads_a_secret_is_said_to_be_withheld() {
    let orch = Orch::up();
    orch.call("PUT var/db", json!({"Items": {"word": "hunter2"}})).ok();
    let mut web = job("web", "service", "exec sleep 900");
    let template = "{{ with nomadVar \"db\" }}{{ .word }}{{ end }}";
    web["TaskGroups"][0]["Tasks"][0]["Templates"] =
        json!([{"DestPath": "local/conf", "EmbeddedTmpl": template}]);
    orch.register(&web);
    let file = format!("{}?path=main/local/conf", orch.running("web"));
    if !text(&orch.get(&format!("client/fs/stat/{file}"))["FileMode"]).starts_with('L') {
        return skip("the right to mount");
    }
    let refused = orch.call(&format!("GET client/fs/cat/{file}"), Value::Null);
    assert!(refused.status == 400 && refused.body.contains("it is withheld"), "{refused:?}");
}

#[test]
fn a_restart_is_in_place_and_in_the_log_and_a_stop_hits_only_its_own_attempt() {
    let orch = Orch::up();
    let mut web = job("web", "service", "echo up; exec sleep 900");
    web["TaskGroups"][0]["RestartPolicy"] = json!({"Attempts": 0});
    orch.register(&web);
    let (id, token) = (orch.running("web"), orch.token("admin", &["--name", "ann"]));
    let logs = format!("GET client/fs/logs/{id}?task=main&type=stdout&plain=true");
    for restarts in 1..=2 {
        orch.wait_for_text(&["logs", "web"], &"up\n".repeat(restarts));
        orch.call_as(&token, &format!("PUT client/allocation/{id}/restart"), &json!({})).ok();
        let shown = orch.wait_for(&format!("allocation/{id}"), "/ClientStatus", "running");
        assert_eq!(shown["TaskStates"]["main"]["Restarts"], restarts);
    }
    assert!(json!(orch.events(&[])).to_string().contains("at the request of token:ann"));
    orch.wait_for_text(&["logs", "web"], "up\nup\nup\n");

    let stop = || orch.call(&format!("PUT allocation/{id}/stop"), Value::Null).json();
    stop();
    let listed = orch.wait_for("job/web/allocations", "/1/ClientStatus", "running");
    orch.wait_for(&format!("allocation/{id}"), "/ClientStatus", "complete");
    stop();
    assert_eq!(orch.get(&format!("allocation/{}", text(&listed[1]["ID"])))["DesiredStatus"], "run");
    // It has left the state, and is still found by the start of its ID.
    assert_eq!(column(&orch.get(&format!("allocations?prefix={id:.8}")), "ID"), json!([id]));
    assert_eq!(orch.call(&logs, Value::Null).ok(), "up\nup\nup\n");
}
