//! The requests of tools that are not run here, as their source makes them.

use serde_json::{Value, json};

use super::{Orch, job, service, text};
use crate::column;

/// From `resource_job.go` of terraform-provider-nomad.
#[test]
fn terraform_creates_refreshes_changes_and_destroys_a_job() {
    let orch = Orch::up();
    let mut web = service("web");
    (web["Namespace"], web["Datacenters"]) = ("default".into(), json!(["dc1"]));
    web["TaskGroups"][0]["Meta"] = json!({"tier": "front"});
    let source = json!({"Source": "job \"web\" {}", "Format": "hcl2", "VariableFlags": {"a": "b"}});
    let register = |job: &Value, more: Value| {
        let mut request = json!({"Job": job, "Submission": source});
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        orch.call("PUT jobs?namespace=default", request)
    };
    let plan = |job: &Value| {
        orch.call("PUT job/web/plan?namespace=default", json!({"Job": job, "Diff": false})).json()
    };
    assert_eq!(plan(&web)["JobModifyIndex"], 0);
    let created = register(&web, json!({})).json();
    let evaluation =
        format!("evaluation/{}?namespace=default&related=true", text(&created["EvalID"]));
    let evaluation = orch.wait_for(&evaluation, "/Status", "complete");
    assert_eq!(evaluation["NextEval"], "");
    orch.wait_for(
        &format!("deployment/{}", text(&evaluation["DeploymentID"])),
        "/Status",
        "successful",
    );

    let read = orch.get("job/web?namespace=default");
    let fields =
        "ID Type Region Datacenters Namespace Status Version Stop Priority ParentID Stable";
    assert_eq!(
        Value::from_iter(fields.split(' ').map(|it| read[it].clone())),
        json!(["web", "service", "global", ["dc1"], "default", "running", 0, false, 50, "", true])
    );
    let group = &read["TaskGroups"][0];
    assert_eq!(json!([group["Count"], group["Meta"]]), json!([1, {"tier": "front"}]));
    assert_eq!(group["Update"]["HealthyDeadline"], 300_000_000_000u64);
    assert_eq!(group["Tasks"][0]["Driver"], "raw_exec");
    let submission = orch.get("job/web/submission?version=0&namespace=default");
    for field in ["Source", "Format", "VariableFlags"] {
        assert_eq!(submission[field], source[field]);
    }

    // It refuses to go on unless these three agree, whatever the job's instances have done since.
    let index = &created["JobModifyIndex"];
    web["Priority"] = 40.into();
    assert_eq!([&read["JobModifyIndex"], &plan(&web)["JobModifyIndex"]], [index, index]);
    orch.ok(&["job", "scale", "web", "2"]);
    let stale = register(&web, json!({"EnforceIndex": true, "JobModifyIndex": index}));
    assert!(stale.body.contains("conflicting job modify index"), "{}", stale.body);
    let index = &orch.get("job/web")["JobModifyIndex"];
    register(&web, json!({"EnforceIndex": true, "JobModifyIndex": index, "PreserveCounts": true}))
        .ok();
    let changed = orch.get("job/web");
    assert_eq!([&changed["Priority"], &changed["TaskGroups"][0]["Count"]], [40, 2]);
    assert_eq!(orch.get("job/web/submission?version=2")["Source"], source["Source"]);

    orch.call("DELETE job/web?purge=false&namespace=default", Value::Null).ok();
    assert_eq!(orch.get("job/web")["Status"], "dead");
    orch.call("DELETE job/web?purge=true&namespace=default", Value::Null).ok();
    assert_eq!(orch.call("GET job/web", Value::Null).status, 404);
    register(&web, json!({"EnforceIndex": true, "JobModifyIndex": 0})).ok();
    assert_eq!(orch.get("job/web")["Version"], 0);
}

/// From its `resource_namespace.go` and `resource_variable.go`.
#[test]
fn terraform_keeps_a_namespace_and_a_variable() {
    let orch = Orch::up();
    let mut lab = json!({
        "Name": "lab", "Description": "Ours", "Quota": "", "Meta": {"owner": "ann"},
        "Capabilities": null, "NodePoolConfiguration": null, "CreateIndex": 0, "ModifyIndex": 0,
    });
    orch.call("PUT namespace", lab.clone()).ok();
    let read = orch.get("namespace/lab");
    for field in ["Name", "Description", "Quota", "Meta", "Capabilities"] {
        assert_eq!(read[field], lab[field]);
    }
    lab["Capabilities"] = json!({"DisabledTaskDrivers": ["raw_exec"]});
    assert!(orch.call("PUT namespace", lab).body.contains("does not support a namespace's Capab"));

    let variable = json!({"Namespace": "lab", "Path": "app/db", "Items": {"user": "ann"}});
    orch.call("PUT var/app/db", variable.clone()).ok();
    assert_eq!(orch.get("var/app/db?namespace=lab")["Items"], variable["Items"]);
    assert_eq!(orch.call("DELETE var/app/db?namespace=lab", Value::Null).status, 204);
    assert_eq!(orch.call("GET var/app/db?namespace=lab", Value::Null).status, 404);

    orch.call("PUT jobs?namespace=lab", json!({"Job": service("web")})).ok();
    assert!(orch.call("DELETE namespace/lab", Value::Null).body.contains("has non-terminal jobs"));
    orch.call("DELETE job/web?namespace=lab", Value::Null).ok();
    orch.call("DELETE namespace/lab", Value::Null).ok();
    assert_eq!(orch.call("GET namespace/lab", Value::Null).status, 404);
}

const PACK: &str = r#"
job "hello" {
  datacenters = ["dc1"]
  update { min_healthy_time = "50ms" }
  group "app" {
    count = 1 + 1
    network {
      port "http" {}
    }
    task "server" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "echo ${NOMAD_META_pack.name} ${NOMAD_TASK_NAME}; exec sleep 900"]
      }
    }
  }
}"#;

/// From `internal/runner/job` and `internal/cli` of nomad-pack.
#[test]
fn nomad_pack_plans_runs_finds_and_destroys_a_pack() {
    let orch = Orch::up();
    let parse = |has_defaults: bool| {
        let request = json!({"JobHCL": PACK, "Variables": "", "Canonicalize": has_defaults});
        orch.call("PUT jobs/parse", request).json()
    };
    // It takes the namespace from the command line only if the file names none.
    let (written, mut hello) = (parse(false), parse(true));
    assert_eq!(json!([written["Namespace"], hello["Namespace"]]), json!([null, "default"]));
    assert_eq!(orch.call("GET job/hello", Value::Null).status, 404);
    let meta =
        json!({"pack.name": "hello", "pack.deployment_name": "hello@latest", "pack.path": "/p"});
    hello["Meta"] = meta.clone();

    let plan = orch.call("PUT job/hello/plan", json!({"Job": hello, "Diff": true})).json();
    assert_eq!(plan["Diff"]["TaskGroups"][0]["Updates"], json!({"create": 2}));
    let source = json!({"Source": PACK, "Format": "hcl2"});
    let run = orch.call("PUT jobs", json!({"Job": hello, "Submission": source})).json();
    assert_eq!(run["Warnings"], "");
    let evaluation = format!("evaluation/{}", text(&run["EvalID"]));
    let deployment = text(&orch.wait_for(&evaluation, "/Status", "complete")["DeploymentID"]);
    assert_eq!(
        column(&orch.get(&format!("{evaluation}/allocations")), "TaskGroup"),
        json!(["app", "app"])
    );
    let mut index = "0".to_owned();
    loop {
        let seen =
            orch.call(&format!("GET deployment/{deployment}?index={index}&stale="), Value::Null);
        index = seen.header("X-Nomad-Index").unwrap().into();
        match seen.json()["Status"].as_str().unwrap() {
            "successful" => break,
            status => assert_eq!(status, "running"),
        }
    }
    let allocations = orch.get(&format!("deployment/allocations/{deployment}"));
    assert_eq!(column(&column(&allocations, "DeploymentStatus"), "Healthy"), json!([true, true]));
    orch.wait_for_text(&["logs", "hello"], "hello server");

    orch.register(&service("other"));
    let filter = "Meta%5B%22pack.deployment_name%22%5D+%3D%3D+%22hello%40latest%22";
    assert_eq!(
        column(&orch.get(&format!("jobs?namespace=*&filter={filter}")), "ID"),
        json!(["hello"])
    );
    assert_eq!(orch.get("job/hello")["Meta"], meta);
    let again = orch.call("PUT job/hello/plan", json!({"Job": hello, "Diff": true})).json();
    assert_eq!(again["Diff"]["Type"], "None");
    let destroy =
        "DELETE job/hello?purge=true&global=false&eval_priority=0&no_shutdown_delay=false";
    let destroyed = orch.call(destroy, Value::Null).json();
    orch.wait_for(&format!("evaluation/{}", text(&destroyed["EvalID"])), "/Status", "complete");
    assert_eq!(column(&orch.get("jobs"), "ID"), json!(["other"]));
}

/// From `NomadService.groovy` and `JobBuilder.groovy` of nf-nomad.
#[test]
fn nextflow_runs_a_process_and_reads_its_exit_code() {
    let orch = Orch::up();
    let query = "?region=global&namespace=default";
    let secret = json!({"Path": "secrets/nf", "Items": {"KEY": "s3cret"}});
    orch.call(&format!("POST var/secrets/nf/KEY{query}"), secret).ok();
    assert_eq!(orch.get(&format!("var/secrets/nf/KEY{query}"))["Items"]["KEY"], "s3cret");
    assert_eq!(column(&orch.get(&format!("vars{query}")), "Path"), json!(["secrets/nf/KEY"]));

    let mut process = job("nf-3fa1-ALIGN_1", "batch", "[ $KEY = s3cret ] && exit 3");
    (process["Name"], process["Datacenters"]) = ("ALIGN (1)".into(), json!([]));
    let group = &mut process["TaskGroups"][0];
    (group["RestartPolicy"], group["ReschedulePolicy"]) =
        (json!({"Attempts": 0}), json!({"Attempts": 1}));
    let task = &mut group["Tasks"][0];
    task["Resources"] = json!({"Cores": 1, "MemoryMB": 1024, "MemoryMaxMB": 1024});
    task["Templates"] = json!([{
        "Envvars": true,
        "DestPath": "/secrets/nf-nomad",
        "EmbeddedTmpl": "KEY={{ with nomadVar \"secrets/nf/KEY\" }}{{ .KEY }}{{ end }}",
    }]);
    let register =
        |job: &Value| orch.call(&format!("POST jobs{query}"), json!({"Job": job})).json();
    assert_ne!(register(&process)["EvalID"], "");
    let path = format!("job/nf-3fa1-ALIGN_1/allocations{query}");
    let first = &orch.wait_for(&path, "/0/TaskStates/main/State", "dead")[0];
    let state = &first["TaskStates"]["main"];
    assert_eq!(json!([first["NodeName"], state["Failed"]]), json!(["a", true]));
    let ends = state["Events"].as_array().unwrap().iter().filter(|it| it["Type"] == "Terminated");
    assert_eq!(Vec::from_iter(ends.map(|it| &it["ExitCode"])), [3]);
    assert_eq!(orch.get(&format!("job/nf-3fa1-ALIGN_1{query}"))["Name"], "ALIGN (1)");

    // Its usual task is a container, for which this host has no engine.
    let task = &mut process["TaskGroups"][0]["Tasks"][0];
    task["Driver"] = "docker".into();
    task["Config"] = json!({
        "image": "tools:1", "privileged": true, "work_dir": "/work/3f/a1", "network_mode": "bridge",
        "command": "bash", "args": [".command.run"],
        "mount": {"type": "volume", "target": "/work", "source": "work", "readonly": false},
    });
    process["ID"] = "nf-77c0-ALIGN_2".into();
    register(&process);
    assert_eq!(orch.get(&format!("job/nf-77c0-ALIGN_2/allocations{query}")), json!([]));
    for id in ["nf-3fa1-ALIGN_1", "nf-77c0-ALIGN_2"] {
        orch.call(&format!("DELETE job/{id}{query}&purge=true&global=true"), Value::Null).ok();
    }
    assert_eq!(orch.get("jobs"), json!([]));
    let emptied = json!({"Items": {"KEY": ""}});
    assert_eq!(orch.call(&format!("DELETE var/secrets/nf/KEY{query}"), emptied).status, 204);
}
