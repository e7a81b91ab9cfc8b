//! Who may do what, and who sees which values.

use std::{fs, process::Command};

use orch_harness::{Daemon, Sandbox, curl, files_under, printed_by, wait_until};
use serde_json::{Value, json};

use super::{Orch, service, text};
use crate::column;

const EVERYONE: &str = "admin deploy read one-job logs orders discovery values agent host";
const SEES: &str = "admin deploy read one-job logs orders";
const SEES_THAT_JOB: &str = "admin deploy read logs orders";
const SUBMITS: &str = "admin deploy one-job";
const SUBMITS_THAT_JOB: &str = "admin deploy";
const ORDERS: &str = "admin deploy one-job orders";
const ORDERS_THAT_JOB: &str = "admin deploy orders";
const DISCOVERS: &str = "admin deploy read discovery";

/// Who may call which routes. It is written apart from the server's table, to be a check on it.
const ALLOWED: [(&str, &str, &str); 20] = [
    (EVERYONE, "GET", "regions agent/health"),
    ("admin deploy read one-job logs orders discovery values agent", "GET", "acl/token/self"),
    (
        SEES,
        "GET",
        "jobs scaling/policies scaling/policy/* evaluations evaluation/* evaluation/*/allocations \
         deployments deployment/* deployment/allocations/* allocations allocation/* \
         allocation/*/checks client/allocation/*/checks client/allocation/*/stats nodes node/* \
         node/*/allocations node/pools node/pool/* node/pool/*/jobs node/pool/*/nodes \
         client/metadata client/stats namespaces namespace/* agent/members agent/self \
         status/leader status/peers",
    ),
    (SEES, "PUT", "jobs/parse validate/job search search/fuzzy"),
    (
        SEES_THAT_JOB,
        "GET",
        "job/* job/*/allocations job/*/deployment job/*/deployments job/*/evaluations job/*/scale \
         job/*/summary job/*/versions",
    ),
    (SUBMITS, "PUT", "jobs"),
    (SUBMITS_THAT_JOB, "PUT", "job/* job/*/plan"),
    (SUBMITS_THAT_JOB, "GET", "job/*/submission"),
    (
        ORDERS,
        "PUT",
        "deployment/promote/* allocation/*/stop client/allocation/*/restart \
         client/allocation/*/signal",
    ),
    (
        ORDERS_THAT_JOB,
        "PUT",
        "job/*/dispatch job/*/evaluate job/*/periodic/force job/*/revert job/*/scale",
    ),
    (ORDERS_THAT_JOB, "DELETE", "job/*"),
    ("admin deploy read one-job logs", "GET", "client/fs/logs/*"),
    (
        "admin deploy one-job",
        "GET",
        "client/allocation/*/exec client/fs/cat/* client/fs/ls/* client/fs/readat/* \
         client/fs/stat/* client/fs/stream/*",
    ),
    (DISCOVERS, "GET", "services service/* job/*/services allocation/*/services"),
    ("admin deploy read one-job logs orders discovery values", "GET", "event/stream"),
    ("admin deploy read values", "GET", "vars"),
    ("admin values", "GET", "var/*"),
    ("admin deploy values", "PUT DELETE", "var/*"),
    ("admin", "PUT", "node/*/drain node/*/eligibility node/*/purge client/metadata namespace"),
    ("admin", "PUT DELETE", "namespace/*"),
];

#[test]
fn every_route_of_nomads_lets_in_exactly_those_whom_it_should() {
    let mut routes = Vec::new();
    for (allowed, methods, paths) in ALLOWED {
        for method in methods.split(' ') {
            routes.extend(paths.split_whitespace().map(|path| (method, path, allowed)));
        }
    }
    let mut listed =
        Vec::from_iter(routes.iter().map(|(verb, path, _)| format!("{verb} /v1/{path}")));
    let mut served = orch_server::nomad_route_list();
    listed.sort();
    served.sort();
    assert_eq!(served, listed, "say in ALLOWED who may call a new route");

    let orch = Orch::up();
    let callers = [
        ("revoked", orch.token("admin", &[])),
        ("expired", orch.token("admin", &["--ttl", "1ms"])),
        ("nonsense", "nonsense".into()),
        ("nobody", String::new()),
        ("admin", orch.admin.clone()),
        ("deploy", orch.token("deploy", &[])),
        ("read", orch.token("read", &[])),
        ("one-job", orch.token("deploy", &["--job", "web"])),
        ("logs", orch.token("read", &["--allow", "logs"])),
        ("orders", orch.token("deploy", &["--allow", "order"])),
        ("discovery", orch.token("read", &["--allow", "discovery"])),
        ("values", orch.token("deploy", &["--allow", "secrets", "--show-secrets"])),
        ("agent", orch.token("agent", &[])),
        ("host", crate::security::credential_for(&orch, "b").to_string()),
    ];
    orch.ok(&["token", "revoke", &callers[0].1]);
    wait_until("the token's expiry to be logged", || {
        orch.events(&[]).iter().any(|event| event["kind"] == "token_expired")
    });

    let before = orch.seq();
    for (who, token) in &callers {
        // One curl walks all routes. None of them is given enough to change anything.
        let header = format!("X-Nomad-Token: {token}");
        let mut walk = Command::new("curl");
        for (position, (method, path, _)) in routes.iter().enumerate() {
            let id = if *method == "GET" && *path == "namespace/*" { "default" } else { "%09x" };
            let id =
                if path.starts_with("job/") || path.starts_with("var/") { "nothing" } else { id };
            let url =
                format!("http://{}/v1/{}?topic=None&node_id=x", orch.api, path.replace('*', id));
            walk.arg(if position == 0 { "-q" } else { "--next" });
            walk.args(["-s", "--noproxy", "*", "-m", "60", "-o", "/dev/null", "-H", &header]);
            walk.args(["-w", "%{http_code}\n", "-X", method, &url]);
        }
        let statuses = printed_by(&mut walk).unwrap();
        assert_eq!(statuses.lines().count(), routes.len());
        for ((method, path, allowed), status) in routes.iter().zip(statuses.lines()) {
            let is_allowed = allowed.split(' ').any(|one| one == *who);
            let expected = if is_allowed { &["200", "204", "400", "404"][..] } else { &["403"] };
            assert!(expected.contains(&status), "{method} {path} by {who}: {status}");
        }
    }
    assert_eq!(orch.call_as("", "GET nothing", &Value::Null).status, 403);
    assert_eq!(orch.seq(), before);
}

#[test]
fn no_id_leads_a_token_out_of_its_namespace_or_to_another_job() {
    let orch = Orch::up();
    let evaluation = text(&orch.register(&service("payroll"))["EvalID"]);
    let (allocation, node) = (orch.running("payroll"), text(&orch.get("nodes")[0]["ID"]));
    let deployment = text(&orch.get("job/payroll/deployment")["ID"]);
    orch.call("PUT var/theirs", json!({"Items": {"a": "b"}})).ok();
    let held = orch.token("deploy", &["--namespace", "lab", "--privileged", "--show-secrets"]);
    let narrow = orch.token("deploy", &["--job", "web*", "--privileged"]);

    for token in [&held, &narrow] {
        let call = |route: &str| orch.call_as(token, route, &Value::Null);
        for route in [
            format!("GET evaluation/{evaluation}"),
            format!("GET evaluation/{evaluation}/allocations"),
            format!("GET deployment/{deployment}"),
            format!("PUT deployment/promote/{deployment}"),
            format!("GET allocation/{allocation}"),
            format!("PUT allocation/{allocation}/stop"),
            format!("PUT client/allocation/{allocation}/signal"),
            format!("GET client/allocation/{allocation}/exec"),
            format!("GET client/fs/ls/{allocation}"),
            format!("GET client/fs/logs/{allocation}?task=main&type=stdout"),
        ] {
            assert_eq!(call(&route).status, 404, "{route}");
        }
        for list in [
            "jobs?namespace=*",
            "allocations?namespace=*",
            &format!("allocations?prefix={allocation:.8}"),
            "evaluations?namespace=*",
            &format!("evaluations?prefix={evaluation}"),
            "deployments?namespace=*",
            &format!("node/{node}/allocations"),
        ] {
            assert_eq!(call(&format!("GET {list}")).json(), json!([]), "{list}");
        }
        let found = orch.call_as(token, "PUT search?namespace=*", &json!({"Prefix": ""}));
        for name in ["payroll", "theirs", &allocation] {
            assert!(!found.ok().contains(name), "{}", found.body);
        }
        assert_eq!(call("GET job/payroll?namespace=default").status, 403);
        let mut theirs = service("payroll");
        theirs["Namespace"] = "default".into();
        assert_eq!(orch.call_as(token, "PUT jobs", &json!({"Job": theirs})).status, 403);
    }
    assert_eq!(orch.call_as(&held, "GET var/theirs", &Value::Null).status, 404);
    let elsewhere = json!({"Namespace": "default", "Items": {"a": "c"}});
    assert_eq!(orch.call_as(&held, "PUT var/theirs", &elsewhere).status, 403);
    // Whatever names no namespace is in the token's.
    orch.call_as(&held, "PUT jobs", &json!({"Job": service("ours")})).ok();
    assert_eq!(column(&orch.get("jobs?namespace=lab"), "ID"), json!(["ours"]));
}

#[test]
fn a_token_without_privileges_cannot_enter_or_bring_back_a_job_that_has_them() {
    let orch = Orch::up();
    let (mut web, deploy) = (service("web"), orch.token("deploy", &[]));
    orch.register(&web);
    let allocation = orch.running("web");
    let refused = orch.call_as(&deploy, &format!("GET client/fs/ls/{allocation}"), &Value::Null);
    assert!(refused.body.contains("a privileged job"), "{}", refused.body);
    web["Priority"] = 40.into();
    orch.register(&web);
    assert_eq!(orch.call_as(&deploy, "PUT job/web/revert", &json!({"JobVersion": 0})).status, 403);
    web["Priority"] = 90.into();
    let refused = orch.call_as(&deploy, "PUT jobs", &json!({"Job": web}));
    assert!(refused.body.contains("--max-priority 90"), "{}", refused.body);
}

#[test]
fn a_jobs_password_is_read_back_by_an_admin_alone_and_is_never_stored_as_it_is() {
    const PASSWORD: &str = "hunter2-of-web";
    let orch = Orch::up();
    let mut web = super::job("web", "service", "echo $DB_PASSWORD; exec sleep 900");
    web["TaskGroups"][0]["Tasks"][0]["Env"] = json!({"DB_PASSWORD": PASSWORD, "MODE": "plain"});
    let file = format!("# a remark\nenv {{ DB_PASSWORD = \"{PASSWORD}\" }}");
    let (deploy, read) = (orch.token("deploy", &["--privileged"]), orch.token("read", &[]));
    let request = json!({"Job": web, "Submission": {"Source": file, "Format": "hcl2"}});
    orch.call_as(&deploy, "PUT jobs", &request).ok();
    let allocation = orch.running("web");

    let env = "/TaskGroups/0/Tasks/0/Env";
    assert_eq!(orch.get("job/web").pointer(env), web.pointer(env));
    assert_eq!(orch.get("job/web/submission?version=0")["Source"], file);
    assert_eq!(orch.call_as(&deploy, "GET job/web/submission?version=0", &Value::Null).status, 403);
    for path in ["job/web", "job/web/versions", &format!("allocation/{allocation}")] {
        let seen =
            |token| orch.call_as(token, &format!("GET {path}"), &Value::Null).ok().to_owned();
        assert!(seen(&deploy).contains("plain") && !seen(&deploy).contains(PASSWORD), "{path}");
        assert!(!seen(&read).contains("plain") && !seen(&read).contains(PASSWORD), "{path}");
    }
    assert_eq!(orch.get("vars"), json!([]));
    let log = orch.data_dir().join("log");
    for file in files_under(&log).iter().filter_map(|path| fs::read(path).ok()) {
        let stored = String::from_utf8_lossy(&file);
        assert!(!stored.contains(PASSWORD) && !stored.contains("a remark"));
    }

    // What the deploy token has read, with a reference for the password, is the same job.
    let sent_back = orch.call_as(&deploy, "GET job/web", &Value::Null).json();
    let before = orch.job("web")["version"].clone();
    orch.call_as(&deploy, "PUT jobs", &json!({"Job": sent_back})).ok();
    assert_eq!(orch.job("web")["version"], before);
    orch.wait_for_text(&["logs", "web"], PASSWORD);
}

#[test]
fn beyond_loopback_it_speaks_tls() {
    let sandbox = Sandbox::default();
    let cli = sandbox.cli("server");
    let mut daemon = Daemon::new(&cli, &["server", "--nomad-listen", "0.0.0.0:0"]);
    daemon.start(0);
    let log = daemon.log();
    let port = log.split("https://0.0.0.0:").nth(1).unwrap().split_whitespace().next().unwrap();
    sandbox.write("ca.pem", cli.ok(&["token", "ca"]));
    let (ca, token) = (sandbox.root().join("ca.pem"), cli.token("read", &[]));
    let call = |scheme: &str| {
        let (header, url) =
            (format!("X-Nomad-Token: {token}"), format!("{scheme}://127.0.0.1:{port}/v1/jobs"));
        curl(&["--cacert", ca.to_str().unwrap(), "-H", &header, &url]).status
    };
    assert_eq!([call("https"), call("http")], [200, 0]);
}
