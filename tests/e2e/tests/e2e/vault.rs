//! Tasks that log in to a real Vault, and the identities with which they do it.

mod server;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use orch_harness::{Machine, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use self::server::Stage;
use crate::{
    script_job,
    secrets::{holds, wait_for_reason},
};

const NOMAD_JOB: &str = r#"job "api" {
  type = "batch"
  parameterized {}
  group "g" {
    vault {}
    task "t" {
      driver = "raw_exec"
      env { COPY = "${VAULT_TOKEN}" }
      config {
        command = "/bin/sh"
        args = ["-c", "echo \"$A|$B|$C|$D\"; head -qn1 local/cert; echo $VAULT_TOKEN $COPY $0 $(cat secrets/vault_token)", "${VAULT_TOKEN}"]
      }
      template {
        destination = "secrets/env"
        env = true
        data = <<-EOT
          A={{ with secret "secret/data/default/api/db" }}{{ .Data.data.password }}{{ end }}
          B={{ with secret "secret/default/api/db?version=1" }}{{ .Data.data.password }}{{ end }}
          C={{ with secret "old/db" }}{{ .Data.password }}{{ end }}
          D={{ secrets "secret/default/api/" }}
        EOT
      }
      template {
        destination = "local/cert"
        data = "{{ with pkiCert \"pki/issue/any\" \"common_name=a.test\" \"ttl=1h\" }}{{ .Cert }}{{ .Key }}{{ end }}"
      }
    }
  }
}"#;

fn reading(path: &str, more: &str) -> String {
    let text = format!(
        "V={{{{ with secret \"{path}\" }}}}{{{{ .Data.v }}}} {{{{ .LeaseID }}}}{{{{ end }}}}"
    );
    let template = json!({"destination": "vars", "env": true, "text": text});
    let more =
        format!("vault: {{}}\ntemplates: [{template}]\nupdate: {{min_healthy_time: 0s}}\n{more}");
    script_job("web", "service", "echo $VAULT_TOKEN $V >> $S/seen; exec sleep 900", &more)
}

/// The token, the value and the lease of a run of that job.
fn seen_by_run(stage: &Stage, run: usize) -> [String; 3] {
    let line = stage.sandbox.wait_for_lines("seen", run)[run - 1].clone();
    let mut words = line.split(' ').map(String::from);
    [(); 3].map(|()| words.next().unwrap_or_default())
}

#[test]
fn a_nomad_job_reads_what_its_claims_allow_and_its_token_ends_with_it() {
    let Some(mut stage) = Stage::start(&[], json!({"token_period": "30m"})) else { return };
    stage.put("secret/data/default/api/db", json!({"data": {"password": "hush-first"}}));
    stage.put("secret/data/default/api/db", json!({"data": {"password": "hush 'second' #"}}));
    stage.put("old/db", json!({"password": "hush-old"}));
    stage.put("sys/mounts/pki", json!({"type": "pki"}));
    stage.put(
        "pki/root/generate/internal",
        json!({"common_name": "root", "key_type": "ec", "ttl": "9h"}),
    );
    stage.put("pki/roles/any", json!({"allow_any_name": true, "key_type": "ec"}));
    stage.sandbox.write("api.nomad", NOMAD_JOB);
    stage.ok(&["run", "api.nomad"]);
    let printed = stage.ok(&["job", "dispatch", "api"]);
    let [values, certificate, tokens] = Vec::from_iter(printed.lines())[..] else {
        panic!("{printed}")
    };
    assert_eq!(values, "hush 'second' #|hush-first|hush-old|[db]");
    assert_eq!(certificate, "-----BEGIN CERTIFICATE-----");
    let token = tokens.split(' ').next().unwrap();
    assert!(token.starts_with("hvs.") && tokens == [token; 4].join(" "), "{tokens}");
    wait_until("its token to be revoked", || stage.look_up(token).is_none());

    stage.submit(&reading("secret/default/api/db", ""));
    wait_for_reason(&stage, "web", "from Vault: Vault answered 403");
    stage
        .submit(&reading("secret/default/web/db", "").replace("vault: {}", "vault: {role: other}"));
    wait_for_reason(&stage, "web", "could not be found");
    stage.stop_job("web");
    wait_until("the tokens of the failures to be revoked", || stage.tokens() == 0);
    let logged = stage.ok(&["tail", "events", "--from", "0", "--no-follow", "--json"])
        + &stage.orch.daemon.log();
    assert!(!["hush", "hvs.", "eyJ"].iter().any(|it| logged.contains(it)));
    stage.orch.daemon.terminate();
    assert!(!holds(&stage.data_dir().join("log"), "hush"));
}

#[test]
fn a_token_and_its_lease_are_renewed_through_an_agents_crash_and_replaced_when_revoked() {
    let Some(mut stage) = Stage::start(&["-dev-leased-kv"], json!({"token_period": "8s"})) else {
        return;
    };
    stage.put("old/db", json!({"v": "one", "ttl": "8s"}));
    stage.submit(&reading("old/db", ""));
    let [token, value, lease] = seen_by_run(&stage, 1);
    assert_eq!(value, "one");
    stage.orch.daemon.kill();
    stage.orch.daemon.start(1);
    let lease_of = |id: &str| stage.as_root("PUT sys/leases/lookup", json!({"lease_id": id}));
    wait_until("renewals", || {
        !stage.look_up(&token).unwrap()["last_renewal"].is_null()
            && !lease_of(&lease).json()["data"]["last_renewal"].is_null()
    });
    assert_eq!((stage.sandbox.lines("seen").len(), stage.tokens()), (1, 1));

    stage.put("old/db", json!({"v": "two", "ttl": "8s"}));
    stage.put("auth/token/revoke", json!({"token": token}));
    let [token, value, lease] = wait_for("a run with a new token and lease", || {
        let seen = seen_by_run(&stage, stage.sandbox.lines("seen").len());
        if seen[0] != token && seen[1] == "two" { Ok(seen) } else { Err(seen.join(" ")) }
    });
    assert!(value == "two" && stage.look_up(&token).is_some() && lease_of(&lease).status == 200);
    stage.stop_job("web");
    wait_until("its token and lease to be revoked", || {
        stage.tokens() == 0 && lease_of(&lease).status == 400
    });
}

#[test]
fn a_task_waits_for_its_secret_follows_it_and_runs_on_while_vault_is_gone() {
    let Some(mut stage) = Stage::start(&[], json!({"token_period": "30m"})) else { return };
    stage.submit(&reading("old/db", ""));
    wait_for_reason(&stage, "web", "from Vault: there is nothing at that path");
    stage.put("old/db", json!({"v": "one", "ttl": "1s"}));
    let [token, ..] = seen_by_run(&stage, 1);
    stage.put("old/db", json!({"v": "two", "ttl": "1s"}));
    assert_eq!(seen_by_run(&stage, 2)[..2], [token, "two".into()]);

    // A version whose secret is missing is tried with a token of its own, and stops nothing.
    let pids = stage.wait_for_pids("web", 1);
    stage.submit(
        &reading("old/missing", "ports: {http: 27401}\n")
            .replace("min_healthy_time: 0s", "order: stop_first"),
    );
    wait_for_reason(&stage, "web", "old/missing");
    assert_eq!(stage.tokens(), 2);
    stage.submit(&reading("old/db", ""));
    wait_until("the preflight's token to be revoked", || stage.tokens() == 1);

    stage.vault.signal(Signal::KILL);
    wait_for_reason(&stage, "web", "cannot reach Vault");
    assert_eq!(stage.wait_for_pids("web", 1), pids);
}

#[test]
fn without_a_vault_the_block_reads_orchs_own_secrets_and_validate_says_so() {
    let machine = Machine::up();
    machine.set_secret("old/db", r#"{"v": "own"}"#);
    machine.submit(&reading("old/db", "").replace(" {{ .LeaseID }}", ""));
    assert_eq!(machine.sandbox.wait_for_lines("seen", 1), ["own"]);
    machine.sandbox.write("api.nomad", NOMAD_JOB);
    machine.run(&["validate", "api.nomad"]).exits(0).says("orch's own secrets");
}

fn claims(jwt: &str) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap()).unwrap())
        .unwrap()
}

#[test]
fn an_identity_is_replaced_before_it_ends_and_only_that_for_the_api_opens_it() {
    let mut machine = Machine::up();
    let identities = "identities:
  cloud: {audience: [cloud], ttl: 2s, file: jwt, on_change: {script: [sh, -c, '(cat jwt; echo) >> @SANDBOX@/jwts']}}
  api: {audience: [nomadproject.io], ttl: 0s, env: TOKEN, on_change: restart}";
    machine.submit(&script_job(
        "web",
        "service",
        "echo $TOKEN >> $S/seen; exec sleep 900",
        identities,
    ));
    let token = machine.sandbox.wait_for_lines("seen", 1).remove(0);
    machine.sandbox.wait_for_lines("jwts", 1);
    machine.crash_and_restart();
    let count = machine.sandbox.lines("jwts").len() + 1;
    let jwts = machine.sandbox.wait_for_lines("jwts", count);
    let (first, last) = (claims(&jwts[0]), claims(&jwts[count - 1]));
    assert_eq!(
        json!([last["sub"], last["aud"], last["nomad_task"]]),
        json!(["global:default:web:web:web:cloud", "cloud", "web"])
    );
    assert!(first["exp"].as_u64() < last["exp"].as_u64() && claims(&token)["exp"].is_null());
    assert_eq!(machine.sandbox.lines("seen").len(), 1);

    let status = |route: &str, jwt: &str| {
        machine.api(route, &["-H", &format!("X-Nomad-Token: {jwt}")]).status
    };
    assert_eq!(status("GET /v1/services", &token), 200);
    for route in [
        "GET /v1/services?namespace=other",
        "GET /v1/status",
        "GET /v1/secrets",
        "POST /v1/jobs/web/stop",
    ] {
        assert_eq!(status(route, &token), 403, "{route}");
    }
    let with_other_signature =
        [token.rsplit_once('.').unwrap().0, jwts[0].rsplit_once('.').unwrap().1].join(".");
    assert_eq!(
        [&jwts[count - 1], &with_other_signature].map(|it| status("GET /v1/services", it)),
        [401; 2]
    );
    machine.stop_job("web");
    assert_eq!(status("GET /v1/services", &token), 401);
}
