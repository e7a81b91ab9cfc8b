//! Why the engine would not start a container.
//!
//! Its words may quote a secret from the command or the environment. The shim cannot tell which
//! those are, so its notes get none of them, and the agent, which can, asks the engine again.

use std::time::Duration;

use orch_reconciler::run::RunEnd;
use serde_json::Value;
use tokio::time::timeout;

use super::engine::{Engine, EngineError};
use crate::prepare::scrubbed;

const FAILED: &str = "cannot start the container";
const PROGRAM: &str = "<program>";
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn start_failed(error: &EngineError) -> RunEnd {
    let (code, message) = explained(&error.to_string());
    RunEnd::StartFailed { code, message }
}

fn explained(said: &str) -> (i32, String) {
    // The runtime's layers each put their own words before the cause.
    let cause = said.rsplit("container process: ").next().unwrap_or(said);
    let cause = cause.trim_end_matches(": unknown");
    let is_missing = cause.starts_with("exec: ")
        && (cause.contains("not found") || cause.contains("no such file"));
    (if is_missing { 127 } else { 126 }, format!("{FAILED}: {cause}"))
}

async fn details(engine: &Engine, container: &str) -> Option<Value> {
    timeout(PATIENCE, engine.get(&format!("/containers/{container}/json"))).await.ok()?.ok()
}

fn program(details: &Value) -> Option<&str> {
    details["Path"].as_str().filter(|it| !it.is_empty())
}

pub(super) async fn for_notes(engine: &Engine, container: &str, error: &EngineError) -> RunEnd {
    let (code, message) = explained(&error.to_string());
    let Some(details) = details(engine, container).await else {
        return RunEnd::StartFailed { code, message: FAILED.into() };
    };
    let texts = |list: &Value| -> Vec<String> {
        list.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
    };
    let (args, env) = (texts(&details["Args"]), texts(&details["Config"]["Env"]));
    let values = env.iter().filter_map(|it| Some(it.split_once('=')?.1));
    let values = values.chain(args.iter().map(String::as_str)).chain(program(&details));
    let message = program(&details).map_or(message.clone(), |it| message.replace(it, PROGRAM));
    RunEnd::StartFailed { code, message: scrubbed(&message, values.map(str::as_bytes)) }
}

/// Puts back what [`for_notes`] has left out, as far as the engine still knows it.
pub(super) async fn restore(engine: &Engine, container: &str, message: &mut String) {
    let Some(details) = details(engine, container).await else { return };
    match (details["State"]["Error"].as_str(), program(&details)) {
        (Some(said), _) if !said.is_empty() => *message = explained(said).1,
        // An older Podman keeps no error.
        (_, Some(program)) => *message = message.replace(PROGRAM, program),
        _ => {}
    }
}
