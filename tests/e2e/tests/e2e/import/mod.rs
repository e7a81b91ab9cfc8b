//! `orch import nomad`, from a real Nomad to running jobs.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt, process::Command};

use orch_harness::{
    Cli, Daemon, Machine, Output, Sandbox, binary, curl, files_under, nats::cache_path, printed_by,
    skip, unused_address, wait_until,
};
use serde_json::{Value, json};

use crate::column;

const PROGRAM: &str = "nomad/bin/nomad";
const TOKEN: &str = "2b778dd9-f5f1-6f29-b4b4-9a5fa948757a";
const PASSWORD: &str = "it's \"hunter2\" $HOME";

/// A server without a client, which runs nothing and probes nothing. It knows its own address alone.
struct Nomad {
    _daemon: Daemon,
    cli: Cli,
    address: SocketAddr,
}

impl Nomad {
    fn start(sandbox: &Sandbox) -> Nomad {
        let address = unused_address();
        let ip = address.ip();
        let config = json!({
            "data_dir": sandbox.root().join("nomad"), "bind_addr": ip, "disable_update_check": true,
            "ports": {"http": address.port()}, "advertise": {"http": ip, "rpc": ip, "serf": ip},
            "consul": {"address": format!("{ip}:1"), "auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
            "server": {"enabled": true, "bootstrap_expect": 1}, "acl": {"enabled": true},
        });
        sandbox.write("nomad.json", config.to_string());
        let cli = sandbox.cli("nomad").of_program(cache_path(PROGRAM));
        let mut daemon = Daemon::new(&cli, &["agent", "-config", "nomad.json"]);
        daemon.spawn();
        let (body, url) =
            (json!({"BootstrapSecret": TOKEN}), format!("http://{address}/v1/acl/bootstrap"));
        wait_until("Nomad to lead", || curl(&["-d", &body.to_string(), &url]).status == 200);
        Nomad { _daemon: daemon, cli, address }
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> orch_harness::Reply {
        let (token, url) =
            (format!("X-Nomad-Token: {TOKEN}"), format!("http://{}/v1/{path}", self.address));
        curl(&["-X", method, "-H", &token, "-d", &body.to_string(), &url])
    }

    #[track_caller]
    fn put(&self, path: &str, body: Value) -> Value {
        serde_json::from_str(self.call("PUT", path, &body).ok()).unwrap_or_default()
    }

    /// Runs a program as a user of this Nomad would.
    fn run(&self, cli: &Cli, token: &str, args: &[&str]) -> Output {
        let program = cli.command(&[]).get_program().to_str().unwrap().to_owned();
        let variables =
            [format!("NOMAD_ADDR=http://{}", self.address), format!("NOMAD_TOKEN={token}")];
        cli.of_program("env".into())
            .run(&[&[&*variables[0], &variables[1], &program], args].concat())
    }

    fn fill(&self) {
        for name in ["shop", "lab"] {
            self.put(&format!("namespace/{name}"), json!({"Name": name}));
        }
        let variable = json!({"Items": {"password": PASSWORD, "user": "shop"}});
        wait_until("its keyring", || {
            self.call("PUT", "var/nomad/jobs/store?namespace=shop", &variable).status == 200
        });
        for file in include_str!("jobs.hcl").split("\n\n") {
            let job = self.put("jobs/parse", json!({"JobHCL": file}));
            self.put("jobs", json!({"Job": job}));
        }
        let three = json!({"Count": 3, "Target": {"Group": "workers"}});
        self.put("job/workers/scale", three);
        self.put("job/resize/dispatch", json!({"Meta": {"width": "1"}}));
        self.call("DELETE", "job/retired", &json!({})).ok();
    }
}

fn files_of(report: &Value, verdict: &str) -> Vec<String> {
    let jobs = report["jobs"].as_array().unwrap().iter().filter(|it| it["verdict"] == verdict);
    jobs.map(|it| it["file"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn ten_jobs_of_a_real_nomad_are_imported_and_run() {
    if !cache_path(PROGRAM).exists() {
        return skip("Nomad");
    }
    let orch =
        Machine::up_in(Sandbox::default(), &["--cpu=16", "--memory=64GiB", "--address=127.0.0.1"]);
    let (nomad, root) = (Nomad::start(&orch.sandbox), orch.sandbox.root());
    nomad.fill();
    let versions =
        || column(&nomad.call("GET", "jobs?namespace=*", &json!({})).json(), "JobModifyIndex");
    let before = (orch.seq(), versions());
    let printed = nomad.run(&orch, TOKEN, &["import", "nomad", "moving"]).exits(0);
    assert_eq!((orch.seq(), versions()), before, "it changes nothing on either side");

    let report: Value =
        serde_json::from_slice(&fs::read(root.join("moving/report.json")).unwrap()).unwrap();
    assert_eq!(files_of(&report, "refused"), ["refused/default/machine.json"], "{printed}");
    let [runs, differs] = ["runs", "differs"].map(|verdict| files_of(&report, verdict));
    assert!(runs.contains(&"jobs/shop/store.json".into()), "{printed}");
    assert!(differs.contains(&"jobs/lab/needy.json".into()), "{printed}");
    assert_eq!(runs.len() + differs.len(), 12);
    assert_eq!(column(&report["namespaces"], "name"), json!(["default", "lab", "shop"]));
    assert_eq!(
        (&report["runs_left_out"], &report["is_limited_by_token"]),
        (&json!(1), &json!(false))
    );
    for text in ["qemu", "secret site/mode", "volume datasets", "inactive/default/retired.json"] {
        assert!(printed.stdout.contains(text), "{text}: {printed}");
    }
    for file in files_under(&root.join("moving")).iter().chain([&root.join("moving")]) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
        let has_password = fs::read_to_string(file).is_ok_and(|it| it.contains("hunter2"));
        assert_eq!(
            has_password,
            file.ends_with("variables/shop/nomad%2Fjobs%2Fstore.json"),
            "{file:?}"
        );
    }
    assert!(!["hunter2", "written-in-the-job", TOKEN].iter().any(|it| printed.stdout.contains(it)));

    let mut load = Command::new("sh");
    load.arg(root.join("moving/load.sh"))
        .env("ORCH", binary())
        .env("ORCH_DATA_DIR", orch.data_dir());
    printed_by(load.env_remove("ORCH_SERVER")).unwrap();
    assert_eq!(orch.json(&["status"])["jobs"], json!([]));
    orch.ok(&["run", "--detach", "moving/jobs/default", "moving/jobs/shop"]);
    orch.wait_for_pids("workers", 3);
    assert_eq!(orch.job("workers")["groups"]["workers"]["scaling"]["follows_load"], true);
    for job in ["report", "../team/it's"] {
        orch.wait_for_phase(job, "completed");
    }
    for (job, text) in [
        (&["proxy"][..], "2 upstreams"),
        (&["store", "-n", "shop"], PASSWORD),
        (&["report", "--index", "1"], "Q3 page 1"),
        (&["exporter"], "in dc1"),
        (&["staged", "--task", "app"], "prepared"),
        (&["../team/it's"], "written-in-the-job"),
    ] {
        wait_until(text, || orch.run(&[&["logs"], job].concat()).stdout.contains(text));
    }
    assert!(orch.ok(&["job", "dispatch", "nightly"]).contains("backed up"));
    assert!(orch.ok(&["job", "dispatch", "resize", "--meta", "width=640"]).contains("640 wide"));

    // The way back.
    nomad.call("DELETE", "job/web?purge=true", &json!({})).ok();
    let back = ["job", "run", "-detach", "-json", "moving/jobs/default/web.json"];
    nomad.run(&nomad.cli, TOKEN, &back).exits(0);
    nomad.run(&orch, TOKEN, &["import", "nomad", "again"]).exits(0);
    let [first, second] = ["moving", "again"]
        .map(|it| fs::read_to_string(root.join(it).join("jobs/default/web.json")));
    assert_eq!(first.unwrap(), second.unwrap());
    nomad.run(&orch, TOKEN, &["import", "nomad", "moving"]).exits(2).says("is there already");
}

#[test]
fn an_import_says_what_its_token_could_not_read() {
    if !cache_path(PROGRAM).exists() {
        return skip("Nomad");
    }
    let sandbox = Sandbox::default();
    let (nomad, orch) = (Nomad::start(&sandbox), sandbox.cli("data"));
    nomad.fill();
    let rules = "namespace \"shop\" {\npolicy = \"read\"\nvariables {\npath \"*\" { capabilities = [\"list\"] }\n}\n}";
    nomad.put("acl/policy/shop", json!({"Name": "shop", "Rules": rules}));
    let token = nomad.put("acl/token", json!({"Type": "client", "Policies": ["shop"]}));
    let token = token["SecretID"].as_str().unwrap();

    let partial = nomad.run(&orch, token, &["import", "nomad", "partial"]).exits(1);
    let partial = partial.says("cannot read the variable nomad/jobs/store of the namespace shop");
    assert!(partial.stdout.contains("only what the token may see"), "{partial}");
    let names = nomad.run(
        &orch,
        token,
        &["import", "nomad", "names", "-n", "shop", "--skip-values", "--json"],
    );
    let names = names.exits(0).json();
    assert_eq!(files_of(&names, "runs"), ["jobs/shop/store.json"]);
    assert_eq!(column(&names["variables"], "file"), json!([null]));

    nomad.run(&orch, "", &["import", "nomad", "none"]).exits(1).says("set NOMAD_TOKEN");
    nomad
        .run(&orch, TOKEN, &["import", "nomad", "none", "-n", "shpo"])
        .exits(1)
        .says("no namespace shpo");
    let closed = format!("--address=http://me:hunter2@{}", unused_address());
    let unreached = orch.run(&["import", "nomad", "none", &closed]).exits(1).says("cannot reach");
    assert!(!unreached.stderr.contains("hunter2"), "{unreached}");
    orch.run(&["import", "nomad", "none"]).exits(2).says("--address");
    orch.run(&["import", "nomad", "none", "--address", "nomad:4646"])
        .exits(2)
        .says("http://HOST:4646");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("--address=http://{}", silent.local_addr().unwrap());
    let mut stalled = orch.spawn(&["import", "nomad", "none", &address]);
    let _request = silent.accept().unwrap();
    stalled.signal(rustix::process::Signal::INT);
    stalled.finish().exits(1).says("nothing was written");
    let is_left = |path: &std::path::PathBuf| {
        path.ends_with("none") || path.to_string_lossy().contains(".orch-import")
    };
    assert!(!files_under(sandbox.root()).iter().any(is_left));
}
