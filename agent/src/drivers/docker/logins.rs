//! The login for a registry: the job's, or else the one that the `docker` command would use.

use std::{path::Path, process::Stdio, time::Duration};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use orch_core::spec::Container;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::images::DEFAULT_REGISTRY;

/// Under which logins for the default registry are kept.
const DEFAULT_SERVER: &str = "https://index.docker.io/v1/";
const HELPER_PATIENCE: Duration = Duration::from_secs(30);

/// As the engine takes it. The error says why a credential helper gave none.
pub(super) async fn of(
    container: &Container,
    registry: &str,
    config_file: Option<&Path>,
) -> Result<Option<Value>, String> {
    if let Some(login) = &container.login {
        return Ok(Some(json!({"username": login.username, "password": login.password})));
    }
    let Some(file) = config_file else { return Ok(None) };
    let Ok(bytes) = tokio::fs::read(file).await else { return Ok(None) };
    let config: Value =
        serde_json::from_slice(&bytes).map_err(|_| format!("{} is not JSON", file.display()))?;
    let stored = entry(&config["auths"], registry);
    let helper = entry(&config["credHelpers"], registry).map_or(&config["credsStore"], |it| it.1);
    let helped = match helper.as_str().filter(|name| !name.is_empty()) {
        Some(name) => {
            let server = if registry == DEFAULT_REGISTRY { DEFAULT_SERVER } else { registry };
            ask(name, stored.map_or(server, |(address, _)| address)).await
        }
        None => Ok(None),
    };
    match (helped, stored.and_then(|(_, entry)| decode(entry))) {
        (Ok(None) | Err(_), Some(stored)) => Ok(Some(stored)),
        (helped, _) => helped,
    }
}

/// The registry's, in a map whose keys are hosts or URLs.
fn entry<'a>(map: &'a Value, registry: &str) -> Option<(&'a String, &'a Value)> {
    map.as_object()?.iter().find(|(address, _)| {
        let host = address.rsplit("://").next().and_then(|rest| rest.split('/').next());
        host == Some(registry) || (registry == DEFAULT_REGISTRY && host == Some("index.docker.io"))
    })
}

fn decode(entry: &Value) -> Option<Value> {
    let pair = String::from_utf8(STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
    let (username, password) = pair.split_once(':')?;
    let token = entry["identitytoken"].as_str().unwrap_or_default();
    Some(json!({"username": username, "password": password, "identitytoken": token}))
}

/// What a helper prints may be a secret, so none of it goes into the error.
async fn ask(name: &str, server: &str) -> Result<Option<Value>, String> {
    let program = format!("docker-credential-{name}");
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let run = async {
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            let _its_exit_code_tells = input.write_all(server.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let ran = timeout(HELPER_PATIENCE, run).await.map_err(|_| format!("{program} hangs"))?;
    let ran = ran.map_err(|error| format!("{program} cannot be run: {error}"))?;
    if ran.stdout.starts_with(b"credentials not found") {
        return Ok(None);
    }
    let answer: Value = serde_json::from_slice(&ran.stdout).unwrap_or_default();
    match (answer["Username"].as_str(), answer["Secret"].as_str()) {
        _ if !ran.status.success() => Err(format!("{program} ended with {}", ran.status)),
        (_, Some("")) => Ok(None),
        (Some("<token>"), Some(token)) => Ok(Some(json!({"identitytoken": token}))),
        (Some(name), Some(secret)) => Ok(Some(json!({"username": name, "password": secret}))),
        _ => Err(format!("{program} printed no login")),
    }
}
