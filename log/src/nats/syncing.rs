//! Finds out whether NATS syncs before it acknowledges.

use std::time::Duration;

use async_nats::Client;
use futures_util::StreamExt;
use serde_json::Value;
use tokio::time::timeout;

/// Only NATS's system account is told its settings. A configuration can lend that service, which is
/// `$SYS.REQ.SERVER.PING.VARZ`, to the log's account under this subject.
const SETTINGS_SUBJECT: &str = "orch.nats.settings";
/// For each next node's answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// Warns of each node that is seen not to.
pub(crate) async fn check_syncing(client: Client) {
    let inbox = client.new_inbox();
    let Ok(mut answers) = client.subscribe(inbox.clone()).await else { return };
    let _ = client.publish_with_reply(SETTINGS_SUBJECT, inbox, "".into()).await;
    let mut is_known = false;
    while let Ok(Some(answer)) = timeout(PATIENCE, answers.next()).await
        && let Ok(answer) = serde_json::from_slice::<Value>(&answer.payload)
    {
        let settings = &answer["data"]["jetstream"]["config"];
        is_known |= settings.is_object();
        if settings.is_object() && settings["sync_always"] != true {
            tracing::warn!(
                "the NATS node {} lacks `sync_interval: always`, so a power cut can lose \
                 acknowledged commands",
                answer["server"]["name"]
            );
        }
    }
    if !is_known {
        tracing::info!(
            "NATS does not show orch its settings; docs/concepts/log.md has those it needs"
        );
    }
}
