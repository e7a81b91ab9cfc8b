//! A real Vault, and an orch whose tasks log in to it, set up as the guide has it.

use std::ops::Deref;

use orch_harness::{
    Daemon, ListeningServer, Reply, Sandbox, curl, nats::cache_path, skip, unused_address,
    wait_until,
};
use serde_json::{Value, json};

const PROGRAM: &str = "vault/bin/vault";
const ROOT_TOKEN: &str = "root-of-a-test";
const ROLE: &str = "auth/jwt-nomad/role/workloads";

pub(super) struct Stage {
    pub(super) vault: Daemon,
    pub(super) orch: ListeningServer,
    url: String,
}

impl Stage {
    /// `flags` are for Vault, and `role` has the terms of tasks' tokens. None without a Vault to run.
    pub(super) fn start(flags: &[&str], role: Value) -> Option<Stage> {
        if !cache_path(PROGRAM).exists() {
            skip("Vault; ops/test installs it");
            return None;
        }
        let (sandbox, address) = (Sandbox::default(), unused_address());
        let folder = sandbox.root().display().to_string();
        let own = [
            format!("-dev-root-token-id={ROOT_TOKEN}"),
            format!("-dev-listen-address={address}"),
            format!("-dev-tls-san={}", address.ip()),
            format!("-dev-tls-cert-dir={folder}"),
        ];
        let mut args = vec!["server", "-dev-tls", "-dev-no-store-token"];
        args.extend(own.iter().map(String::as_str).chain(flags.iter().copied()));
        let mut vault = Daemon::new(&sandbox.cli("vault").of_program(cache_path(PROGRAM)), &args);
        vault.spawn();
        wait_until("Vault to be ready", || vault.log().contains("Root Token:"));
        let (url, authority) = (format!("https://{address}"), format!("{folder}/vault-ca.pem"));
        let up = [
            "up",
            "--no-docker",
            "--cpu",
            "16",
            "--memory",
            "64GiB",
            "--vault",
            &url,
            "--vault-ca",
            &authority,
        ];
        let stage = Stage { orch: ListeningServer::start_in(sandbox, &up), vault, url };
        stage.trust_orch(role);
        Some(stage)
    }

    fn trust_orch(&self, mut role: Value) {
        self.put("sys/auth/jwt-nomad", json!({"type": "jwt"}));
        let config = json!({
            "jwks_url": format!("{}/.well-known/jwks.json", self.orch.url()),
            "jwks_ca_pem": self.orch.ok(&["token", "ca"]),
            "jwt_supported_algs": ["RS256", "EdDSA"],
            "default_role": "workloads",
        });
        self.put("auth/jwt-nomad/config", config);
        let methods = self.get("sys/auth");
        let accessor = methods["data"]["jwt-nomad/"]["accessor"].as_str().unwrap();
        let claim =
            |name| format!("{{{{identity.entity.aliases.{accessor}.metadata.nomad_{name}}}}}");
        let own = format!("{}/{}", claim("namespace"), claim("job_id"));
        let paths = [format!("secret/data/{own}/*"), format!("secret/metadata/{own}/*")];
        let paths = paths.iter().map(String::as_str).chain(["old/*", "pki/issue/*"]);
        let rule = |path| {
            format!("path \"{path}\" {{ capabilities = [\"read\", \"list\", \"update\"] }}\n")
        };
        self.put(
            "sys/policies/acl/workloads",
            json!({"policy": String::from_iter(paths.map(rule))}),
        );
        let usual = json!({
            "role_type": "jwt",
            "bound_audiences": ["vault.io"],
            "user_claim": "sub",
            "claim_mappings": {"nomad_namespace": "nomad_namespace", "nomad_job_id": "nomad_job_id"},
            "token_policies": ["workloads"],
        });
        role.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
        self.put(ROLE, role);
        self.put("sys/mounts/old", json!({"type": "kv", "options": {"version": "1"}}));
    }

    pub(super) fn call(&self, token: &str, route: &str, body: &Value) -> Reply {
        let (method, path) = route.split_once(' ').unwrap();
        let authority = self.orch.sandbox.root().join("vault-ca.pem");
        let (header, url) = (format!("X-Vault-Token: {token}"), format!("{}/v1/{path}", self.url));
        let body = body.to_string();
        curl(&[
            "--http1.1",
            "--cacert",
            authority.to_str().unwrap(),
            "-H",
            &header,
            "-X",
            method,
            "-d",
            &body,
            &url,
        ])
    }

    pub(super) fn as_root(&self, route: &str, body: Value) -> Reply {
        self.call(ROOT_TOKEN, route, &body)
    }

    #[track_caller]
    pub(super) fn put(&self, path: &str, body: Value) {
        // A new KV 2 store refuses calls for a moment.
        orch_harness::wait_for(path, || {
            let reply = self.as_root(&format!("POST {path}"), body.clone());
            (200..300).contains(&reply.status).then_some(()).ok_or(reply.body)
        });
    }

    #[track_caller]
    pub(super) fn get(&self, path: &str) -> Value {
        self.as_root(&format!("GET {path}"), json!({})).json()
    }

    /// What Vault knows of a token, if that is valid.
    pub(super) fn look_up(&self, token: &str) -> Option<Value> {
        let reply = self.call(token, "GET auth/token/lookup-self", &json!({}));
        assert!([200, 403].contains(&reply.status), "{reply:?}");
        (reply.status == 200).then(|| reply.json()["data"].take())
    }

    /// How many Vault has, beside the root's.
    pub(super) fn tokens(&self) -> usize {
        self.get("auth/token/accessors?list=true")["data"]["keys"].as_array().unwrap().len() - 1
    }
}

impl Deref for Stage {
    type Target = ListeningServer;

    fn deref(&self) -> &ListeningServer {
        &self.orch
    }
}
