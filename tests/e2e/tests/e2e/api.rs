//! The API as a program of someone else's meets it: its description, its pages and its events.

use std::{collections::BTreeSet, process::Command};

use orch_harness::{Cli, ListeningServer, Machine, Reply, nats::cached};
use serde_json::{Value, json};

use super::{column, idle_service, oversized_job};

/// Calls routes, and keeps what went each way with the schema that the document gives for it.
struct Witness<'a> {
    orch: &'a Machine,
    document: Value,
    cases: Vec<Value>,
    called: BTreeSet<String>,
}

impl Witness<'_> {
    /// `route` is as in the document, with a query; `name` fills its `{name}`.
    #[track_caller]
    fn call(&mut self, route: &str, name: &str, body: Value) -> Value {
        let (bare, query) = route.split_once('?').unwrap_or((route, ""));
        let (method, path) = bare.split_once(' ').unwrap();
        let operation = self.document["paths"][path][method.to_lowercase()].clone();
        let described = column(&operation["parameters"], "name");
        for (parameter, _) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            assert!(described.as_array().unwrap().contains(&json!(parameter)), "{route}");
        }
        let (text, taken) = (body.to_string(), &operation["requestBody"]["content"]);
        assert_eq!(taken.is_null(), body.is_null(), "the body of {route}");
        let data: &[&str] = if body.is_null() { &[] } else { &["--data-binary", &text] };
        self.cases
            .extend(taken.get("application/json").map(|it| json!([route, it["schema"], body])));

        let reply = self.orch.api(&route.replace("{name}", name), data);
        assert_eq!(reply.status, 200, "{route}: {}", reply.body);
        self.called.insert(bare.into());
        self.keep(route, &operation["responses"]["200"], &reply)
    }

    #[track_caller]
    fn keep(&mut self, what: &str, response: &Value, reply: &Reply) -> Value {
        for header in response["headers"].as_object().into_iter().flat_map(|all| all.keys()) {
            assert!(reply.header(header).is_some(), "{what} lacks {header}");
        }
        let Some(media_type) = reply.header("content-type").and_then(|it| it.split(';').next())
        else {
            assert!(response["content"].is_null() && reply.body.is_empty(), "{what}");
            return Value::Null;
        };
        let schema = &response["content"][media_type]["schema"];
        assert!(schema.is_object() || schema.is_boolean(), "{what} gives {media_type}");
        let lines = reply.body.lines().filter(|_| media_type.ends_with("json"));
        let values: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(values.iter().all(|value| *value != json!([])), "{what} shows nothing to check");
        self.cases.extend(values.iter().map(|value| json!([what, schema, value])));
        values.into_iter().next().unwrap_or_default()
    }

    #[track_caller]
    fn get(&mut self, path: &str, name: &str) -> Value {
        self.call(&format!("GET {path}"), name, Value::Null)
    }

    #[track_caller]
    fn post(&mut self, path: &str, name: &str, body: Value) {
        self.call(&format!("POST {path}"), name, body);
    }

    /// By a validator that is not orch's.
    fn misfits(&self) -> String {
        self.orch.sandbox.write("cases.json", json!([self.document, self.cases]).to_string());
        let mut python = Command::new(cached("python/bin/python"));
        python.args(["-c", include_str!("api/validate.py"), "cases.json"]);
        let output = python.current_dir(self.orch.sandbox.root()).output().unwrap();
        assert!(output.status.success(), "{:.3000}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn change_things(api: &mut Witness, host: &str) {
    let spec = api.orch.events(&["--kind", "job_submitted"])[0]["spec"].take();
    api.post("/v1/jobs", "", json!({"spec": spec}));
    api.post("/v1/jobs/{name}/order", "web", json!({"scale": {"count": 2}}));
    api.post("/v1/plan", "", json!({"spec": spec}));
    api.post("/v1/submissions/check", "", json!({"jobs": [{"spec": spec}]}));
    api.post("/v1/whatif", "", json!({"lose_hosts": [host], "add_hosts": {"count": 1}}));
    api.post("/v1/jobs/{name}/dispatch", "report", json!({"meta": {"day": "1"}}));
    let page = json!({"list": "0".repeat(64), "first": 0, "width": 1, "values": "YQA="});
    api.post("/v1/jobs/{name}/items", "sweep", page);
    api.post("/v1/queues/{name}", "lab", json!({"create": true, "cap": {"cpu": 1000}}));
    api.post("/v1/namespaces/{name}", "lab", json!({"queues": ["lab"], "max_priority": 70}));
    api.post("/v1/secrets/{name}", "key", json!({"value_base64": "aGk="}));
    let capabilities = json!([{"access": "single-node-writer"}]);
    let folder = json!({"spec": {"storage": {"folder": {}}, "capabilities": capabilities}});
    for name in ["kept", "gone"] {
        api.post("/v1/named-volumes/{name}", name, folder.clone());
    }
    api.post("/v1/named-volumes/{name}/delete", "gone", json!({"keep_data": true}));
    api.get("/v1/named-volumes", "");
    api.post("/v1/volumes", "", json!({"name": "db/spare"}));
    let handler = json!({"dispatch": {"job": "report", "meta": {"day": "2"}}});
    let filter = json!({"kinds": ["host_lost"]});
    api.post("/v1/watches", "", json!({"name": "loss", "filter": filter, "on_match": handler}));
    let token = json!({"name": "ci", "secret_hash": "1".repeat(64), "grant": {"role": "read"}});
    api.post("/v1/tokens", "", token);
    api.post("/v1/agent/join", "", json!({"host": "new", "secret_hash": "2".repeat(64)}));
    api.post("/v1/hosts/{name}/mark", host, json!({"add": {"labels": {"rack": "1"}}}));
    api.post("/v1/store/compact", "", Value::Null);
}

fn read_things(api: &mut Witness) {
    let plain = "ping health ready openapi.json ca namespace status?digest=true&limit=9 \
        events?from=0&to=999 snapshot records store/base store/secrets rebalance diff?from=0 \
        services service/{name} tokens jobs/{name}/history jobs/{name}/why \
        jobs/{name}/attempts jobs/{name}/definition overview overview/jobs overview/services";
    for path in plain.split_whitespace() {
        api.get(&format!("/v1/{path}"), "web");
    }
    for list in ["watches", "hosts", "queues", "secrets", "volumes", "namespaces"] {
        let page = api.get(&format!("/v1/{list}"), "");
        assert!(page[list][0].is_object() && page["total"] != 0, "{page}");
    }
    api.get("/v1/sql?query=SELECT+*+FROM+attempts", "");
    api.get("/v1/usage?by=user,queue,job", "");
    api.get("/metrics", "");
    let placement = &api.orch.events(&["--kind", "job_scheduled"])[0];
    api.get(&format!("/v1/why?event={}", placement["seq"]), "");
    let host = api.get("/v1/hosts/{name}?usage=true", placement["host"].as_str().unwrap());
    assert!(host["work"][0]["usage"]["memory_bytes"].is_u64(), "{host}");
    api.get("/v1/jobs/{name}", "report");
    api.get("/v1/jobs/{name}/why", "huge");
    let web = api.get("/v1/jobs/{name}?usage=true", "web");
    let attempt = web["instances"][0]["attempt"].as_str().unwrap();
    for path in ["output", "output/start"] {
        api.get(
            &format!("/v1/jobs/{{name}}/{path}?attempt={attempt}&task=web&stream=stdout"),
            "web",
        );
    }
    let refusal = api.document["components"]["responses"]["Refusal"].clone();
    api.keep("a refusal", &refusal, &api.orch.api("GET /v1/jobs/nothing", &[]));
}

fn use_an_inventory(api: &mut Witness) {
    let file = "source: {file: machines.csv}
template: {nodes: [{control_plane: true}, {control_plane: false}]}";
    api.orch.sandbox.write("inventory.yml", file);
    api.orch.sandbox.write("machines.csv", "serial,role\na,cs\nb,cs\n");
    api.orch.ok(&["inventory", "apply", "inventory.yml"]);
    let config = api.orch.events(&["--kind", "inventory_configured"])[0]["config"].take();
    // "serial,role\nb,cs\nc,cs\n"
    let declaration = json!({"config": config, "file": "c2VyaWFsLHJvbGUKYixjcwpjLGNzCg=="});
    api.post("/v1/inventory/plan", "", declaration.clone());
    api.get("/v1/inventory", "");
    api.post("/v1/inventory", "", declaration);
    api.post("/v1/inventory/disable", "", Value::Null);
    api.post("/v1/inventory/accept", "", json!({"missing": 1}));
    api.post("/v1/inventory/enable", "", Value::Null);
}

fn remove_things(api: &mut Witness, host: &str) {
    api.orch
        .submit("{name: old, kind: batch, command: ['true'], volumes: {v: job}, mounts: ['v:v']}");
    api.orch.wait_for_phase("old", "completed");
    api.post("/v1/volumes/{name}/rename", "old%2Fv", json!({"to": "new/v"}));
    api.post("/v1/volumes/{name}/delete", "new%2Fv", Value::Null);
    api.post("/v1/rebalance", "", json!({"attempts": []}));
    api.post("/v1/hosts/{name}/drain", host, json!({"deadline_ms": 600_000}));
    api.get("/v1/hosts/{name}/drain", host);
    for (path, name) in [
        ("hosts/{name}/uncordon", host),
        ("hosts/{name}/cordon", host),
        ("hosts/{name}/revoke", "new"),
        ("tokens/{name}/revoke", "ci"),
        ("watches/{name}/remove", "loss"),
        ("secrets/{name}/delete", "key"),
        ("queues/{name}/delete", "lab"),
        ("jobs/{name}/stop?purge=true", "huge"),
    ] {
        api.post(&format!("/v1/{path}"), name, Value::Null);
    }
}

#[test]
fn real_requests_and_answers_fit_the_openapi_document() {
    let orch = Machine::up();
    orch.submit(&idle_service("web", "ports: {http: dynamic}\nservices: [{port: http}]"));
    orch.submit("{name: report, kind: batch, command: ['true'], parameters: {required: [day]}}");
    orch.submit(&oversized_job("huge"));
    let host = orch.wait_for_phase("web", "running")["instances"][0]["host"].take();
    let document = orch.api("GET /v1/openapi.json", &[]).json();
    let mut api = Witness { orch: &orch, document, cases: Vec::new(), called: BTreeSet::new() };
    change_things(&mut api, host.as_str().unwrap());
    orch.wait_for_pids("web", 2);
    read_things(&mut api);
    api.get("/v1/cluster", "");
    use_an_inventory(&mut api);
    remove_things(&mut api, host.as_str().unwrap());

    api.post("/v1/cluster/rotate-key", "", Value::Null);

    // That the validator can object at all.
    let status = json!({"$ref": "#/components/schemas/Status"});
    api.cases.push(json!(["wrong", status, {"role": "king"}]));
    let misfits = api.misfits();
    assert!(misfits.contains("wrong: $.role"), "{misfits}");
    assert!(misfits.lines().all(|line| line.starts_with("wrong")), "{misfits}");

    let mut unchecked = orch_server::route_list();
    unchecked.retain(|route| !api.called.contains(route));
    // It needs a lost host, and gives what every other command does. The incident's test calls it.
    unchecked.retain(|route| route != "POST /v1/hosts/{name}/remove");
    // Likewise, and the tests of CSI call it.
    unchecked.retain(|route| route != "POST /v1/named-volumes/{name}/detach");
    // They need other servers. The tests of joining call them.
    let of_servers = ["servers", "servers/{name}/remove", "recover"];
    unchecked
        .retain(|route| !of_servers.iter().any(|it| *route == format!("POST /v1/cluster/{it}")));
    // It needs nats-server. The tests of subscribers' credentials call it.
    unchecked.retain(|route| route != "GET /v1/nats");
    // These do not end, or leave HTTP.
    let endless = ["jobs/{name}/watch", "event/stream", "jobs/{name}/exec", "agent/session"];
    assert_eq!(unchecked, endless.map(|path| format!("GET /v1/{path}")), "call a new route here");
}

#[test]
fn pages_add_up_to_the_whole_list() {
    let server = ListeningServer::start();
    let get = |path: &str| server.api(&format!("GET {path}"), &[]);
    for name in ["a", "b", "c"] {
        server.submit(&oversized_job(name));
        server.ok(&["queue", "set", name]);
        server.token("read", &["--name", name]);
    }
    server.submit(&format!("{}namespace: other", oversized_job("d")));
    let _agents = ["x", "y"].map(|name| server.join(name));

    let status = get("/v1/status?offset=1&namespace=default&limit=1").json();
    assert_eq!(column(&status["jobs"], "name"), json!(["b"]));
    assert_eq!(column(&status["hosts"], "name"), json!(["y"]));
    assert_eq!([&status["total_jobs"], &status["total_hosts"]], [3, 2]);
    assert_eq!(column(&get("/v1/status").json()["jobs"], "name"), json!(["a", "b", "c", "d"]));
    let tokens = get("/v1/tokens?limit=0").json();
    assert_eq!([&tokens["tokens"], &tokens["total_tokens"]], [&json!([]), &json!(5)]);

    for (list, total) in [("queues", 4), ("hosts", 2)] {
        let mut names = Vec::new();
        for offset in [0, 3, 6] {
            let page = get(&format!("/v1/{list}?limit=3&offset={offset}")).json();
            assert_eq!(page["total"], total);
            names.extend(column(&page[list], "name").as_array().unwrap().clone());
        }
        let whole = get(&format!("/v1/{list}")).json();
        assert_eq!((names.len(), json!(names)), (total, column(&whole[list], "name")));
    }
    for bad in ["hosts?limit=-1", "hosts?offset=x", "hosts?limit=1&limit=2", "status?limit=1&x=1"] {
        assert_eq!(get(&format!("/v1/{bad}")).status, 400, "{bad}");
    }
}

fn events(cli: &Cli, query: &str) -> Vec<Value> {
    cli.api(&format!("GET /v1/events?{query}"), &[]).lines()
}

#[test]
fn the_event_stream_resumes_at_any_seq_and_ends_where_it_is_told() {
    let mut orch = Machine::up();
    orch.ok(&["run", "--count", "3", "--", "true"]);
    orch.ok(&["store", "compact"]);
    orch.crash_and_restart();
    orch.ok(&["run", "--", "true"]);
    let (last, all) = (orch.seq() as usize, events(&orch, ""));
    for seq in 0..=last {
        // Even one that follows ends with its last event, and waits for no other.
        let end = last.min(seq + 2);
        assert_eq!(events(&orch, &format!("from={seq}&to={end}&follow=true")), all[seq..=end]);
        assert_eq!(events(&orch, &format!("from={seq}&limit=1&follow=true")), all[seq..=seq]);
    }
    let placed: Vec<_> = all.iter().filter(|it| it["kind"] == "job_scheduled").cloned().collect();
    assert_eq!(events(&orch, "kind=job_scheduled&limit=2"), placed[..2]);
    assert!(events(&orch, "limit=0&follow=true").is_empty());

    let time = placed[0]["time"].as_str().unwrap();
    let until = all.partition_point(|event| event["time"].as_str().unwrap() <= time);
    assert_eq!(events(&orch, &format!("to={time}&follow=true")), all[..until]);
    assert_eq!(orch.api("GET /v1/events?from=2&to=1", &[]).status, 400);

    let awaited = format!("from={}&kind=queue_set&limit=1&follow=true", last + 1);
    let cli = Cli::clone(&orch);
    let follower = std::thread::spawn(move || events(&cli, &awaited));
    orch.ok(&["queue", "set", "lab"]);
    assert_eq!(follower.join().unwrap()[0]["queue"], "lab");
}
