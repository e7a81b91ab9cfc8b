//! A server without others, whose own database is the log.

use std::sync::{Arc, OnceLock};

use futures_util::{FutureExt, future::BoxFuture};
use orch_log::NatsConfig;
use orch_record::{Fold, Log, LogError, StoredRecord};
use orch_replica::{Fitness, election};
use tokio_util::sync::CancellationToken;

use crate::{
    ServerError,
    integrations::publisher,
    nats::{self, User},
    runtime::{
        driver::{Backend, Driver, Replica},
        node::{Inbox, Node},
    },
};

pub(crate) async fn run(
    node: Arc<Node>,
    inbox: Inbox,
    publish_to: Option<NatsConfig>,
    stop: CancellationToken,
) -> Result<(), ServerError> {
    let publishing = async {
        let client = match publish_to {
            Some(nats) => nats.connect().await?,
            None => nats::connect(&node, User::Publisher).await,
        };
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

async fn lead(node: Arc<Node>, mut inbox: Inbox, stop: CancellationToken) -> Result<(), LogError> {
    let own = Arc::new(OwnLog {
        node: node.clone(),
        stop: stop.child_token(),
        unreadable: OnceLock::new(),
    });
    let replica = Replica::alone(node.name.clone(), node.settings.clone());
    Driver::new(node, own.clone(), replica, &own.stop).lead(&mut inbox).await;
    own.unreadable.get().cloned().map_or(Ok(()), Err)
}

struct OwnLog {
    node: Arc<Node>,
    stop: CancellationToken,
    /// Why the server has to stop.
    unreadable: OnceLock<LogError>,
}

impl Backend for OwnLog {
    fn append(&self, record: StoredRecord) -> BoxFuture<'_, Result<(), LogError>> {
        Box::pin(async move {
            self.node.store.append(&record).await.inspect_err(|error| {
                self.node.upkeep.scrub.suspect(error);
                if self.node.problem.send_replace(Some(error.to_string())).is_none() {
                    tracing::error!(
                        "writes are refused, and running tasks are left alone: {error}"
                    );
                }
            })
        })
    }

    fn catch_up(&self) -> BoxFuture<'_, Fitness> {
        let fitness = catch_up(&self.node).map(|()| Fitness::Fit).unwrap_or_else(|error| {
            self.unreadable.get_or_init(|| error);
            self.stop.cancel();
            Fitness::Unfit
        });
        std::future::ready(fitness).boxed()
    }

    /// It has no rivals, and so no lease.
    fn call_lease(&self, _: election::Request) -> BoxFuture<'_, election::Answer> {
        std::future::ready(election::Answer::Failed).boxed()
    }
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
