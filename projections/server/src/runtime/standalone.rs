//! A server without others, whose own database is the log.

use std::{sync::Arc, time::Duration};

use orch_core::Millis;
use orch_log::NatsConfig;
use orch_record::{Fold, LogError};
use tokio_util::sync::CancellationToken;

use crate::{
    ServerError,
    integrations::publisher,
    runtime::{
        leadership,
        node::{Inbox, Message, Node},
        refusals::storage,
    },
};

/// After a failed append, commands are refused for this long before the next try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(crate) async fn run(
    node: Arc<Node>,
    inbox: Inbox,
    publish_to: Option<NatsConfig>,
    stop: CancellationToken,
) -> Result<(), ServerError> {
    let publishing = async {
        let Some(nats) = publish_to else { return Ok(()) };
        let client = nats.connect().await?;
        publisher::publish_events(client, &node, stop.clone()).await;
        Ok(())
    };
    let mut leading = tokio::spawn(lead(node.clone(), inbox, stop.clone()));
    tokio::select! {
        led = &mut leading => Ok(led??),
        Err(refused) = publishing => {
            stop.cancel();
            leading.await??;
            Err(ServerError::Log(refused))
        }
    }
}

/// On one machine nobody else can lead, so a term that fails is followed by another.
async fn lead(node: Arc<Node>, mut inbox: Inbox, stop: CancellationToken) -> Result<(), LogError> {
    let log = Arc::new(node.store.clone());
    while let Err(error) = leadership::lead(&node, &log, &mut inbox, Millis(0), &stop).await {
        node.upkeep.scrub.suspect(&error);
        if node.problem.send_replace(Some(error.to_string())).is_none() {
            tracing::error!("writes are refused, and running tasks are left alone: {error}");
        }
        let refusing = async {
            while let Some(message) = inbox.next().await {
                match message {
                    Message::Command(_, reply) | Message::Hello(_, _, reply) => {
                        drop(reply.send(Err(storage(error.clone()))))
                    }
                    // No host can be declared lost without a write.
                    Message::Heartbeat(_, reply) => {
                        drop(reply.send(Ok(Some(node.settings.host_lease()))))
                    }
                    Message::Reports(..) => {}
                }
            }
        };
        if stop
            .run_until_cancelled(tokio::time::timeout(PAUSE_AFTER_FAILURE, refusing))
            .await
            .is_none()
        {
            break;
        }
        catch_up(&node)?;
    }
    Ok(())
}

/// A record whose sync failed may be in the log all the same.
fn catch_up(node: &Node) -> Result<(), LogError> {
    while node.committed().head.records < node.store.last().records {
        let mut fold = Fold::clone(&node.committed());
        for record in node.store.read_blocking(fold.head.records, 0)?.iter().take(1) {
            let events = fold.push(record)?.events;
            node.publish(&events, fold.clone());
        }
    }
    Ok(())
}
