//! How the log's stream is set up, and which other settings are safe.

use orch_core::{Hash, model::limits::MAX_RECORD_BYTES};
use orch_record::LogError;
use serde_json::{Value, json};

use super::{COMMITTED_SUBJECT, STREAM, SUBJECT};

/// The largest record with its headers.
const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + 1024;
const CLUSTER_FIELD: &str = "orch_cluster";

/// Purging stays possible, because `deny_purge` could never be taken back to trim the log.
pub(super) fn for_cluster(cluster_id: Hash) -> Value {
    json!({
        "description": "orch's log",
        "subjects": [SUBJECT],
        "storage": "file",
        "retention": "limits",
        "discard": "new",
        "deny_delete": true,
        "republish": {"src": SUBJECT, "dest": COMMITTED_SUBJECT, "headers_only": true},
        "metadata": {CLUSTER_FIELD: cluster_id.to_string()},
    })
}

pub(super) fn check_max_payload(max_payload: usize) -> Result<(), LogError> {
    if max_payload >= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    Err(LogError::nats(format!(
        "max_payload is {max_payload} bytes, and a record can take {MAX_MESSAGE_BYTES}; \
         set it to 1MB or more"
    )))
}

pub(super) fn check(config: &Value, cluster_id: Hash) -> Result<(), LogError> {
    let unsafe_settings = unsafe_settings(config);
    if !unsafe_settings.is_empty() {
        return Err(LogError::nats(format!(
            "stream {STREAM} could lose or refuse records, because of {}; change that in NATS",
            unsafe_settings.join(", ")
        )));
    }
    match config["metadata"][CLUSTER_FIELD].as_str() {
        Some(owner) if owner == cluster_id.to_string() => {}
        Some(_) => {
            return Err(LogError::nats(format!(
                "stream {STREAM} belongs to a cluster with another cluster key; give \
                 --cluster-key the key of its other servers, or use another NATS account"
            )));
        }
        None => {
            return Err(LogError::nats(format!(
                "stream {STREAM} was not created by orch; remove it, or use another NATS account"
            )));
        }
    }
    if config["republish"]["dest"] != COMMITTED_SUBJECT {
        tracing::warn!("followers will lag: {STREAM} does not republish to {COMMITTED_SUBJECT}");
    }
    Ok(())
}

fn unsafe_settings(config: &Value) -> Vec<String> {
    let limit = |name: &str| config[name].as_i64().filter(|limit| *limit > 0);
    let drops_old = config["discard"] != "new";
    let settings = [
        ("storage", config["storage"] != "file"),
        ("retention", config["retention"] != "limits"),
        ("persist_mode", config["persist_mode"] == "async"),
        ("subjects", config["subjects"] != json!([SUBJECT])),
        ("max_age", limit("max_age").is_some()),
        ("max_msgs", limit("max_msgs").is_some() && drops_old),
        ("max_bytes", limit("max_bytes").is_some() && drops_old),
        ("max_msgs_per_subject", limit("max_msgs_per_subject").is_some()),
        ("max_msg_size", limit("max_msg_size").is_some_and(|max| max < MAX_MESSAGE_BYTES as i64)),
        ("deny_delete", config["deny_delete"] != true),
        ("allow_rollup_hdrs", config["allow_rollup_hdrs"] == true),
        ("allow_msg_ttl", config["allow_msg_ttl"] == true),
        ("no_ack", config["no_ack"] == true),
        ("sealed", config["sealed"] == true),
    ];
    let found = settings.into_iter().filter(|(_, is_unsafe)| *is_unsafe);
    found.map(|(name, _)| format!("{name} = {}", config[name])).collect()
}
