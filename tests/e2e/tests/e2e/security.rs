//! Who may do what: every route with every kind of caller, and what becomes of a token.

use std::{fs, path::PathBuf};

use orch_api::Join;
use orch_client::{Client, Token};
use orch_core::{
    RefusalKind,
    protocol::session::{FromAgent, Hello, ToAgent},
    spec::{JobKind, JobSpec},
};
use orch_harness::{ListeningServer, Sandbox, curl, files_under, wait_for, wait_until};
use serde_json::{Value, json};

use super::{column, idle_service};

const TOKENS: &str = "admin deploy read read-default";
/// Who may call each route. It is written apart from the server's table, to be a check on it.
const ALLOWED: &[(&str, &str)] = &[
    ("GET /v1/ping", "admin deploy read read-default agent host"),
    ("GET /v1/health", "admin deploy read read-default agent host"),
    ("GET /v1/ready", "admin deploy read read-default agent host"),
    ("GET /metrics", TOKENS),
    ("GET /v1/openapi.json", "admin deploy read read-default agent host"),
    ("GET /v1/ca", "admin deploy read read-default agent host"),
    ("GET /v1/namespace", TOKENS),
    ("GET /v1/status", TOKENS),
    ("GET /v1/overview", TOKENS),
    ("GET /v1/overview/jobs", TOKENS),
    ("GET /v1/overview/services", TOKENS),
    ("GET /v1/events", TOKENS),
    ("GET /v1/snapshot", TOKENS),
    ("GET /v1/sql", TOKENS),
    ("GET /v1/usage", TOKENS),
    ("GET /v1/why", TOKENS),
    ("GET /v1/records", "admin"),
    ("GET /v1/store/base", "admin"),
    ("GET /v1/store/secrets", "admin"),
    ("POST /v1/store/compact", "admin"),
    ("GET /v1/cluster", "admin deploy read read-default"),
    ("POST /v1/cluster/servers", "admin"),
    ("POST /v1/cluster/servers/{name}/remove", "admin"),
    ("POST /v1/cluster/recover", "admin"),
    ("GET /v1/diff", TOKENS),
    ("POST /v1/whatif", "admin read"),
    ("POST /v1/jobs", "admin deploy"),
    ("GET /v1/jobs/{name}", TOKENS),
    ("GET /v1/jobs/{name}/watch", TOKENS),
    ("GET /v1/jobs/{name}/output", TOKENS),
    ("POST /v1/jobs/{name}/stop", "admin deploy"),
    ("POST /v1/jobs/{name}/items", "admin deploy"),
    ("POST /v1/jobs/{name}/dispatch", "admin deploy"),
    ("GET /v1/watches", TOKENS),
    ("POST /v1/watches", "admin deploy"),
    ("POST /v1/watches/{name}/remove", "admin deploy"),
    ("GET /v1/hosts", TOKENS),
    ("GET /v1/hosts/{name}", TOKENS),
    ("POST /v1/hosts/{name}/remove", "admin"),
    ("POST /v1/hosts/{name}/cordon", "admin"),
    ("POST /v1/hosts/{name}/uncordon", "admin"),
    ("POST /v1/hosts/{name}/revoke", "admin"),
    ("POST /v1/hosts/{name}/mark", "admin"),
    ("POST /v1/hosts/{name}/drain", "admin"),
    ("GET /v1/hosts/{name}/drain", TOKENS),
    ("GET /v1/rebalance", "admin"),
    ("POST /v1/rebalance", "admin"),
    ("GET /v1/inventory", "admin read"),
    ("POST /v1/inventory", "admin"),
    ("POST /v1/inventory/plan", "admin"),
    ("POST /v1/inventory/accept", "admin"),
    ("POST /v1/inventory/enable", "admin"),
    ("POST /v1/inventory/disable", "admin"),
    ("POST /v1/jobs/{name}/order", "admin deploy"),
    ("GET /v1/jobs/{name}/history", TOKENS),
    ("GET /v1/jobs/{name}/definition", TOKENS),
    ("GET /v1/jobs/{name}/attempts", TOKENS),
    ("GET /v1/jobs/{name}/why", TOKENS),
    ("POST /v1/plan", "admin deploy"),
    ("POST /v1/submissions/check", "admin deploy"),
    ("GET /v1/namespaces", TOKENS),
    ("POST /v1/namespaces/{name}", "admin"),
    ("GET /v1/queues", TOKENS),
    ("POST /v1/queues/{name}", "admin"),
    ("POST /v1/queues/{name}/delete", "admin"),
    ("GET /v1/secrets", TOKENS),
    ("POST /v1/secrets/{name}", "admin deploy"),
    ("POST /v1/secrets/{name}/delete", "admin deploy"),
    ("GET /v1/named-volumes", TOKENS),
    ("POST /v1/named-volumes/{name}", "admin deploy"),
    ("POST /v1/named-volumes/{name}/delete", "admin deploy"),
    ("POST /v1/named-volumes/{name}/detach", "admin deploy"),
    ("GET /v1/volumes", TOKENS),
    ("POST /v1/volumes", "admin deploy"),
    ("POST /v1/volumes/{name}/rename", "admin deploy"),
    ("POST /v1/volumes/{name}/delete", "admin deploy"),
    ("GET /v1/services", TOKENS),
    ("GET /v1/service/{name}", TOKENS),
    ("GET /v1/event/stream", TOKENS),
    ("GET /v1/jobs/{name}/output/start", TOKENS),
    ("GET /v1/jobs/{name}/exec", "admin deploy"),
    ("GET /v1/tokens", "admin"),
    ("POST /v1/tokens", "admin"),
    ("POST /v1/tokens/{name}/revoke", "admin"),
    ("GET /v1/nats", "admin"),
    ("POST /v1/cluster/rotate-key", "admin"),
    ("POST /v1/agent/join", "admin agent"),
    ("GET /v1/agent/session", "host"),
];

/// A client that is not orch's, and checks the certificate against the address as any would.
struct Curl {
    url: String,
    ca: PathBuf,
}

impl Curl {
    fn of(server: &ListeningServer) -> Self {
        server.sandbox.write("ca.pem", server.ok(&["token", "ca"]));
        Curl { url: server.url(), ca: server.sandbox.root().join("ca.pem") }
    }

    /// The status is 0 if there was no answer.
    fn call(&self, route: &str, token: Option<&str>, more: &[&str]) -> (u16, String) {
        let (method, path) = route.split_once(' ').unwrap();
        let (ca, url) = (self.ca.to_str().unwrap(), format!("{}{path}", self.url));
        let bearer = token.map(|token| format!("Authorization: Bearer {token}"));
        let header: Vec<_> = bearer.iter().flat_map(|bearer| ["-H", bearer]).collect();
        let reply = curl(&[&["-X", method, "--cacert", ca], more, &header, &[&url]].concat());
        (reply.status, reply.body)
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn client(server: &ListeningServer, token: &Token) -> Client {
    Client::remote(&[server.url().parse().unwrap()], token)
}

pub(crate) fn credential_for(server: &ListeningServer, host: &str) -> Token {
    let token: Token = server.token("agent", &[]).parse().unwrap();
    let credential = Token::generate(token.pin());
    let join = Join { host: host.parse().unwrap(), secret_hash: credential.secret_hash() };
    block_on(client(server, &token).join(&join)).unwrap();
    credential
}

#[test]
fn every_route_lets_in_exactly_those_whom_it_should() {
    let mut listed: Vec<_> = ALLOWED.iter().map(|(route, _)| *route).collect();
    let mut served = orch_server::route_list();
    listed.sort_unstable();
    served.sort_unstable();
    assert_eq!(served, listed, "say in ALLOWED who may call a new route");
    let server = ListeningServer::start();
    let curl = Curl::of(&server);
    let mut callers = vec![
        ("read-default", server.token("read", &["--namespace", "default"])),
        ("host", credential_for(&server, "a").to_string()),
    ];
    callers
        .extend(["admin", "deploy", "read", "agent"].map(|role| (role, server.token(role, &[]))));
    let revoked = server.token("admin", &[]);
    server.ok(&["token", "revoke", &revoked]);
    let expired = server.token("admin", &["--ttl", "1ms"]);
    wait_until("the token to expire", || curl.call("GET /v1/ping", Some(&expired), &[]).0 == 401);

    let before = server.seq();
    for (route, allowed) in ALLOWED {
        let route = route.replace("{name}", "nothing");
        for token in [None, Some(&*revoked), Some(&*expired), Some("nonsense")] {
            assert_eq!(curl.call(&route, token, &[]).0, 401, "{route} with {token:?}");
        }
        // An admin's call needs no body, and would replace the CA.
        let is_harmless = |who: &str| who != "admin" || !route.ends_with("rotate-key");
        for (who, token) in callers.iter().filter(|(who, _)| is_harmless(who)) {
            let (status, body) = curl.call(&route, Some(token), &[]);
            let is_allowed = allowed.split(' ').any(|one| one == *who);
            let expected: &[u16] = if is_allowed { &[200, 400, 404] } else { &[403] };
            assert!(expected.contains(&status), "{route} by {who}: {status} {body}");
            assert!(!body.contains("there is no route"), "{route}");
        }
    }
    assert_eq!(curl.call("GET /v1/nothing", None, &[]).0, 401);
    assert_eq!(server.seq(), before);
}

#[test]
fn a_token_is_held_to_its_namespace() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4"]);
    server.submit(&idle_service("theirs", ""));
    let deploy = server.remote(&server.token("deploy", &["--namespace", "a&b", "--name", "ci"]));
    let read = server.remote(&server.token("read", &["--namespace", "a&b"]));
    deploy.submit(&idle_service("ours", "namespace: a&b"));
    for cli in [&deploy, &read] {
        assert_eq!(column(&cli.json(&["status"])["jobs"], "name"), json!(["ours"]));
        let events = cli.events(&[]);
        assert_eq!(events[0]["actor"], "token:ci");
        assert!(events.iter().all(|event| event["job"] == "ours"), "{events:?}");
        for args in [
            &["status", "theirs", "-n", "default"][..],
            &["status", "-n", "default"],
            &["logs", "theirs", "-n", "default"],
            &["wait", "theirs", "-n", "default"],
            &["stop", "theirs", "-n", "default"],
            &["tail", "events", "-n", "default", "--no-follow"],
            &["run", "-n", "default", "--detach", "--", "true"],
            &["replay"],
        ] {
            cli.run(args).exits(1).says("may not");
        }
        assert_eq!(cli.json(&["status", "ours"])["namespace"], "a&b");
        cli.run(&["why", "theirs"]).exits(1).says("no job");
    }
    // Whatever names no namespace is in the token's.
    deploy.submit(&idle_service("plain", "count: 0"));
    assert_eq!(deploy.json(&["stop", "plain", "--purge"])["namespace"], "a&b");
    deploy.ok(&["secret", "list"]);
    deploy.submit("{name: alarm, kind: batch, command: ['true'], parameters: {optional: [a]}}");
    let watch = deploy.json(&["watch", "add", "w", "--job", "x", "--dispatch", "alarm"]);
    assert_eq!(watch["namespace"], "a&b");
    deploy.ok(&["watch", "remove", "w"]);
    deploy.ok(&["stop", "alarm", "--purge"]);
    read.run(&["stop", "ours", "-n", "a&b"]).exits(1).says("may not");
    deploy.ok(&["stop", "ours", "-n", "a&b", "--purge"]);
    assert_eq!(column(&server.json(&["status"])["jobs"], "name"), json!(["theirs"]));
}

#[test]
fn tokens_outlive_a_crash_and_their_secrets_are_never_stored() {
    let mut server = ListeningServer::start();
    let token = server.token("deploy", &["--name", "ci", "--ttl", "1h"]);
    let gone = server.token("read", &["--name", "../gone"]);
    server.ok(&["token", "revoke", "../gone"]);
    server.daemon.kill();
    server.daemon.start(0);
    server.remote(&token).ok(&["status"]);
    server.remote(&gone).run(&["status"]).exits(1).says("revoked");
    let listed = server.json(&["token", "list"])["tokens"].take();
    assert_eq!(
        [column(&listed, "name"), column(&listed, "namespace")],
        [json!(["ci"]), json!(["default"])]
    );

    let hex = token.rsplit('_').next().unwrap();
    let raw = serde_json::from_value::<orch_core::Hash>(hex.into()).unwrap().0;
    for file in files_under(server.data_dir()).iter().filter(|path| path.is_file()) {
        let bytes = fs::read(file).unwrap_or_default();
        for secret in [hex.as_bytes(), &raw] {
            assert!(!bytes.windows(secret.len()).any(|part| part == secret), "{file:?}");
        }
    }
    assert!(!server.daemon.log().contains(hex));
    assert!(!server.remote(&token).ok(&["status", "--help"]).contains(hex));
    let cut = server.remote(&token[..token.len() - 1]).run(&["status"]).exits(2).says("cut short");
    assert!(!cut.stderr.contains(&hex[..20]));
}

#[test]
fn a_token_that_makes_no_sense_is_refused() {
    let server = ListeningServer::start();
    server.token("read", &["--name", "taken"]);
    let before = server.seq();
    for (flags, cause) in [
        (&["admin", "--namespace", "x"][..], "cannot be held to a namespace"),
        (&["read", "--privileged"], "only a deploy token"),
        (&["read", "--ttl", "0s"], "above zero"),
        (&["read", "--name", "taken"], "there is a token named taken"),
    ] {
        server.run(&[&["token", "create", "--role"], flags].concat()).exits(1).says(cause);
    }
    server.run(&["token", "revoke", "nothing"]).exits(1).says("there is no token named nothing");
    assert_eq!(server.seq(), before);
}

#[test]
fn a_create_that_is_repeated_gives_one_token_that_works() {
    let server = ListeningServer::start();
    let (curl, admin) = (Curl::of(&server), server.token("admin", &[]));
    let token = Token::generate(admin.parse::<Token>().unwrap().pin());
    let body = json!({"secret_hash": token.secret_hash(), "grant": {"role": "read"}}).to_string();
    let create =
        || curl.call("POST /v1/tokens", Some(&admin), &["-H", "Idempotency-Key: k", "-d", &body]);
    let first = create();
    assert_eq!((first.0, &first), (200, &create()));
    server.remote(&token.to_string()).ok(&["status"]);
    assert_eq!(server.events(&["--kind", "token_created"]).len(), 2);
}

#[test]
fn a_secret_is_not_reported_as_set_for_another_requests_idempotency_key() {
    let server = ListeningServer::start();
    let (curl, admin) = (Curl::of(&server), server.token("admin", &[]));
    let set = |name: &str, value: &str| {
        let body = json!({"value_base64": value}).to_string();
        let args = ["-H", "Idempotency-Key: k", "-d", &body];
        curl.call(&format!("POST /v1/secrets/{name}"), Some(&admin), &args).0
    };
    assert_eq!([set("a", "b25l"), set("a", "b25l")], [200, 200]);
    assert_eq!([set("a", "dHdv"), set("b", "b25l")], [409, 409]);
}

#[test]
fn revocation_and_expiry_end_what_is_open() {
    let server = ListeningServer::start();
    let follow = |token: &str| server.remote(token).spawn(&["tail", "events", "--from", "0"]);
    let revoked = follow(&server.token("read", &["--name", "r"]));
    wait_until("events", || !revoked.stdout().is_empty());
    let expiring = follow(&server.token("read", &["--ttl", "3s"]));
    server.ok(&["token", "revoke", "r"]);
    server.token("read", &["--name", "afterwards"]);
    assert!(!revoked.finish().exits(1).says("revoked").stdout.contains("afterwards"));
    expiring.finish().exits(1).says("expired");
}

#[test]
fn a_credential_speaks_for_its_own_host_alone() {
    let server = ListeningServer::start();
    let mut client = client(&server, &credential_for(&server, "a"));
    let answer = block_on(async {
        let (to_server, mut from_server) = client.open_session().await.unwrap();
        let (host, info) = ("b".parse().unwrap(), Default::default());
        let hello = Hello { host, info, cursor: None, attempts: Vec::new(), receipt: None };
        to_server.send(FromAgent::Hello(hello)).await.unwrap();
        from_server.recv().await
    });
    let Some(ToAgent::Refused(refusal)) = answer else { panic!("{answer:?}") };
    assert_eq!(refusal.kind, RefusalKind::Forbidden);
    assert_eq!(server.json(&["status"])["hosts"], json!([]));
}

#[test]
fn a_token_is_not_shown_to_another_cluster() {
    let (ours, theirs) = (ListeningServer::start(), ListeningServer::start());
    let token = ours.token("admin", &[]);
    theirs.remote(&token).run(&["status"]).exits(1).says("is not a server of the cluster");
    theirs.remote(&token).run(&["agent"]).exits(1).says("is not a server of the cluster");
    let both = format!("{},{}", theirs.url(), ours.url());
    ours.sandbox.cli("elsewhere").remote(&both, &token).ok(&["status"]);
}

#[test]
fn the_users_own_certificate_is_served_and_pinned_tokens_still_work() {
    let sandbox = Sandbox::default();
    let own = rcgen::generate_simple_self_signed(["orch.test".to_owned()]).unwrap();
    sandbox.write("own.pem", own.cert.pem());
    sandbox.write("own.key", own.signing_key.serialize_pem());
    sandbox.write("other.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    for (chain, key, cause) in [
        ("own.pem", "other.key", "cannot use other.key as the key of own.pem"),
        ("own.key", "own.key", "cannot read a PEM certificate from own.key"),
        ("own.pem", "missing", "cannot read a PEM private key from missing"),
    ] {
        let args = ["server", "--listen", "127.0.0.1:0", "--tls-cert", chain, "--tls-key", key];
        sandbox.cli("server").run(&args).exits(1).says(cause);
    }
    let flags = ["server", "--tls-cert", "own.pem", "--tls-key", "own.key"];
    let server = ListeningServer::start_in(sandbox, &flags);
    let token = server.token("read", &[]);
    server.remote(&token).ok(&["status"]);
    let curl = Curl { url: "https://orch.test".into(), ca: server.sandbox.root().join("own.pem") };
    let to_server = ["--connect-to", &format!("::{}", server.address)];
    assert_eq!(curl.call("GET /v1/status", Some(&token), &to_server).0, 200);
}

#[test]
fn a_deploy_token_cannot_clear_the_unprivileged_flag() {
    let server = ListeningServer::start();
    let curl = Curl::of(&server);
    for (name, flags, stored) in
        [("a", &[][..], json!(true)), ("b", &["--privileged"], Value::Null)]
    {
        let spec = JobSpec::of_one_task(name.parse().unwrap(), JobKind::Batch, vec!["id".into()]);
        let mut body = json!({"spec": spec});
        body["spec"]["unprivileged"] = false.into();
        let token = server.token("deploy", flags);
        assert_eq!(curl.call("POST /v1/jobs", Some(&token), &["-d", &body.to_string()]).0, 200);
        assert_eq!(server.events(&["--job", name])[0]["spec"]["unprivileged"], stored);
    }
}

const CONFINED: &str = r#"
    grep -E '^(Uid|Gid|Groups|CapPrm|CapEff|CapAmb|NoNewPrivs):' /proc/self/status
    cd / && echo own folder > "$ORCH_TASK_DIR/file" && cat "$HOME/file" > /dev/stdout
    cd "$ORCH_TASK_DIR"
    for path in "$0/cluster.key" "$0/orch.sock" "$0/agent/name" ../0.run.0 ../../../name; do
        if [ -e "$path" ]; then echo "sees $path"; fi
    done
    if ln -s "$0/cluster.key" ../0.stderr 2>/dev/null; then echo "writes beside its folder"; fi
    echo done; exec sleep 900"#;

#[test]
fn a_deploy_tokens_task_has_no_privileges_and_only_its_own_folder() {
    if !rustix::process::geteuid().is_root() {
        return orch_harness::skip("root");
    }
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4"]);
    // As in a container, where an agent cannot mount anything.
    let limited = server.sandbox.cli("limited").remote(&server.url(), &server.token("agent", &[]));
    let limited = limited.of_program("setpriv".into());
    let orch = orch_harness::binary();
    let args =
        ["--bounding-set=-sys_admin", orch.to_str().unwrap(), "agent", "--name=limited", "--cpu=8"];
    let _agent = limited.spawn(&args);
    server.wait_for_host("limited", "ready");

    let deploy = server.remote(&server.token("deploy", &[]));
    let data_dir = server.data_dir().to_str().unwrap();
    let (none, id) = ("0000000000000000", orch_core::user_id_of(&orch_core::Name::DEFAULT));
    let expected = format!(
        "Uid: {id} {id} {id} {id} Gid: {id} {id} {id} {id} Groups: \
         CapPrm: {none} CapEff: {none} CapAmb: {none} NoNewPrivs: 1 own folder"
    );
    let command = json!(["sh", "-c", CONFINED, data_dir]);
    deploy.submit(&format!("name: look\nkind: system\ncommand: {command}"));
    for index in ["0", "1"] {
        let printed = wait_for("the task to finish looking", || {
            let output = deploy.run(&["logs", "look", "--index", index]);
            if output.stdout.ends_with("done\n") { Ok(output.stdout) } else { Err(output) }
        });
        let lines = printed.lines().map(|line| line.rsplit("| ").next().unwrap());
        let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
        assert_eq!(words.join(" "), format!("{expected} done"));
    }
}

#[test]
fn a_job_that_passes_to_a_deploy_token_starts_again_unprivileged() {
    let server = ListeningServer::start_in(Sandbox::default(), &["up", "--cpu", "4"]);
    let job = idle_service("web", "");
    let is_confined = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains("NoNewPrivs:\t1")
    };
    server.submit(&job);
    let first = server.wait_for_pids("web", 1)[0];
    server.remote(&server.token("deploy", &[])).submit(&job);
    wait_until("a confined task in its place", || {
        let pid = server.wait_for_pids("web", 1)[0];
        pid != first && is_confined(pid)
    });
}
