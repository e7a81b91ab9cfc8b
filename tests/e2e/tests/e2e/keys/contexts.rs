use std::{fs, os::unix::fs::PermissionsExt};

use orch_harness::{Cli, ListeningServer, printed_by};
use serde_json::{Value, json};

/// As a user whose environment says nothing of orch but these variables.
fn as_user(cli: &Cli, variables: &[(&str, &str)], line: &str) -> Result<String, String> {
    let mut command = cli.command(&Vec::from_iter(line.split(' ')));
    printed_by(command.env_remove("ORCH_DATA_DIR").envs(variables.iter().copied()))
}

#[test]
fn a_context_stands_for_servers_and_a_token_and_follows_the_ca() {
    let (prod, lab) = (ListeningServer::start(), ListeningServer::start());
    let (user, file) =
        (prod.sandbox.cli("none"), prod.sandbox.root().join(".config/orch/contexts.json"));
    let run = |line: &str| as_user(&user, &[], line).unwrap();
    let add = |name: &str, to: &ListeningServer, token: &str| {
        as_user(
            &user,
            &[("ORCH_TOKEN", token)],
            &format!("context add {name} --server {}", to.url()),
        )
    };
    let token = prod.token("admin", &["--name", "of-prod"]);
    assert!(add("prod", &lab, &token).unwrap_err().contains("is not a server of the cluster"));
    assert!(!file.exists());
    add("prod", &prod, &token).unwrap();
    let labs = lab.token("admin", &["--name", "of-lab"]);
    assert!(add("prod", &lab, &labs).unwrap_err().contains("has another token"));
    add("lab", &lab, &labs).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert!(run("token list").contains("of-lab"));
    assert!(run("--context prod token list").contains("of-prod"));
    let url = prod.url();
    let folder = prod.data_dir().to_str().unwrap();
    for variables in [
        &[("ORCH_CONTEXT", "prod")][..],
        &[("ORCH_SERVER", &url), ("ORCH_TOKEN", &token)],
        &[("ORCH_DATA_DIR", folder)],
    ] {
        assert!(as_user(&user, variables, "token list").unwrap().contains("of-prod"));
        assert!(as_user(&user, variables, "--context lab token list").unwrap().contains("of-lab"));
    }
    assert!(as_user(&user, &[], "--context nope status").unwrap_err().contains("no context named"));

    run("context use prod");
    run("cluster rotate-key");
    let refreshed = prod.remote(&token).ok(&["token", "refresh"]);
    let saved = fs::read_to_string(&file).unwrap();
    assert!(saved.contains(refreshed.trim()) && !saved.contains(&token));

    run("context remove prod");
    let listed: Value = serde_json::from_str(&run("context list --json")).unwrap();
    let contexts = json!([{"name": "local", "server": null}, {"name": "lab", "server": lab.url()}]);
    assert_eq!(listed, json!({"current": "local", "contexts": contexts}));
    fs::write(&file, &saved[..saved.len() / 2]).unwrap();
    assert!(as_user(&user, &[], "status").unwrap_err().contains("is damaged"));
}
