//! Consul's API and its names in DNS.

mod clients;
mod dns;
mod tokens;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::Deref,
    thread,
};

use orch_harness::{ListeningServer, Reply, Sandbox, curl, unused_address, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{column, idle_service, script_job};

/// `orch up` on a host named `a`, with all its listeners at addresses of its own.
struct Orch {
    server: ListeningServer,
    api: SocketAddr,
    dns: SocketAddr,
    admin: String,
}

impl Orch {
    fn up(flags: &[&str]) -> Orch {
        Orch::on(Ipv4Addr::LOCALHOST.into(), flags)
    }

    /// With the address of its host.
    fn on(host: IpAddr, flags: &[&str]) -> Orch {
        let (api, dns) = (unused_address(), unused_address());
        let own = [format!("--consul-listen={api}"), format!("--dns={dns}")];
        let up = ["up", "--name=a", "--cpu=16", "--memory=64GiB", &format!("--address={host}")];
        let args = [&up[..], &[&own[0], &own[1]], flags].concat();
        let server = ListeningServer::start_in(Sandbox::default(), &args);
        Orch { admin: server.token("admin", &[]), server, api, dns }
    }

    /// `route` is such as `GET /v1/catalog/services`.
    fn call(&self, route: &str, token: &str) -> Reply {
        let (method, path) = route.split_once(' ').unwrap();
        let (header, url) =
            (format!("X-Consul-Token: {token}"), format!("http://{}{path}", self.api));
        curl(&["-X", method, "-H", &header, &url])
    }

    fn get(&self, path: &str) -> Reply {
        self.call(&format!("GET /v1/{path}"), &self.admin)
    }

    /// Once the list has this many items.
    #[track_caller]
    fn wait_for_list(&self, path: &str, count: usize) -> Value {
        wait_for(&format!("{count} in {path}"), || {
            let list = self.get(path).json();
            if list.as_array().unwrap().len() == count { Ok(list) } else { Err(list) }
        })
    }
}

impl Deref for Orch {
    type Target = ListeningServer;

    fn deref(&self) -> &ListeningServer {
        &self.server
    }
}

/// It has a port, on which nothing listens.
fn offering(job: &str, service: &str, more: &str) -> String {
    idle_service(
        job,
        &format!("ports: {{http: dynamic}}\nshutdown_delay: 0\nservices: [{service}]\n{more}"),
    )
}

/// It answers with its name and index.
fn site(name: &str, tags: &str, more: &str) -> String {
    let script = "echo $ORCH_JOB ${instance.index} > index.html; \
                  exec python3 -m http.server -b ${host.address} ${port.http}";
    let fields = format!(
        "ports: {{http: dynamic}}\nshutdown_delay: 0\nservices: [{{tags: {tags}, meta: {{team: search}}}}]\n\
         checks: [{{name: alive, http: /index.html, interval: 200ms, timeout: 1m}}]\n{more}"
    );
    script_job(name, "service", script, &fields)
}

#[test]
fn a_query_waits_for_its_own_answer_to_change() {
    let orch = Orch::up(&[]);
    let check = "checks: [{command: [test, -e, '@SANDBOX@/up'], interval: 50ms, timeout: 1m}]";
    orch.submit(&offering("web", "web", check));
    orch.wait_for_list("health/state/critical", 1);
    for (path, expected) in [("health/service/web?passing", "service:"), ("kv/mode?raw", "fast")] {
        let before = orch.get(path);
        let index = before.header("x-consul-index").unwrap();
        let unchanged = orch.get(&format!("{path}&index=999999&wait=50ms"));
        assert_eq!((unchanged.status, &unchanged.body), (before.status, &before.body));
        let after = thread::scope(|scope| {
            // As a client does: an answer that tells nothing new brings the next query.
            let waiting = scope.spawn(|| {
                let mut index = index.to_owned();
                for _ in 0..20 {
                    let reply = orch.get(&format!("{path}&index={index}&wait=10m"));
                    if reply.body != before.body {
                        return reply;
                    }
                    index = reply.header("x-consul-index").unwrap().into();
                }
                panic!("{path} does not wait");
            });
            orch.set_secret("other", expected);
            orch.sandbox.write("up", "");
            if expected == "fast" {
                orch.set_secret("mode", "fast");
            }
            waiting.join().unwrap()
        });
        assert!(after.ok().contains(expected), "{after:?}");
    }
}

#[test]
fn what_is_not_supported_or_not_understood_is_never_an_empty_answer() {
    let orch = Orch::up(&[]);
    for (route, status, text) in [
        ("PUT /v1/kv/a", 501, "orch secret set"),
        ("DELETE /v1/kv/a", 501, "does not support DELETE /v1/kv/a"),
        ("PUT /v1/agent/service/register", 501, "declares its services"),
        ("GET /v1/session/list", 501, "does not support GET /v1/session/list"),
        ("GET /v1/health/connect/web", 501, "does not support"),
        ("GET /v1/catalog/services?dc=mars", 500, "No path to datacenter"),
        ("GET /v1/kv/a?dc=mars", 500, "No path to datacenter"),
        ("GET /v1/catalog/services?peer=other", 400, "`peer`"),
        ("GET /v1/catalog/services?index=soon", 400, "`index`"),
        ("GET /v1/catalog/services?index=1&wait=soon", 400, "`wait`"),
        ("GET /v1/catalog/services?filter=%28", 400, ""),
        ("GET /v1/catalog/nodes?filter=Nmae%3D%3Da", 400, "Nmae"),
        ("GET /v1/health/service/web?passing=perhaps", 400, "passing"),
        ("GET /v1/kv/", 400, "Missing key name"),
    ] {
        let reply = orch.call(route, &orch.admin);
        assert!(reply.status == status && reply.body.contains(text), "{route}: {reply:?}");
    }
}

#[test]
fn a_name_is_shared_by_all_namespaces_but_a_deploy_token_cannot_join_anothers() {
    let orch = Orch::up(&[]);
    let team = |namespace| orch.remote(&orch.token("deploy", &["--namespace", namespace]));
    let (shop, lab) = (team("shop"), team("lab"));
    let whose = || column(&orch.get("catalog/service/api").json(), "ServiceTags");
    shop.submit(&offering("first", "{name: api, tags: [shop]}", ""));
    lab.submit(&offering("second", "{name: API, tags: [lab]}", ""));
    for (cli, job) in [(&shop, "first"), (&lab, "second")] {
        cli.wait_for_job(job, "health", |job| job["counts"]["healthy"] == 1);
    }
    assert_eq!(whose(), json!([["shop"]]));
    assert_eq!(dns::dig(&orch, "+short api.service.consul SRV").lines().count(), 1);
    assert_eq!(
        column(&orch.get("catalog/service/api?ns=lab").json(), "ServiceTags"),
        json!([["lab"]])
    );

    shop.stop_job("first");
    assert_eq!(whose(), json!([["lab"]]));
    orch.submit(&offering("one", "{name: api, tags: [one]}", "namespace: one"));
    orch.submit(&offering("two", "{name: api, tags: [two]}", "namespace: two"));
    wait_until("the admin's jobs alone", || whose() == json!([["one"], ["two"]]));
}
