//! Servers ask each other where the log is, over the API's port, since NATS may be what has moved.

use std::time::Duration;

use async_nats::connection::State;
use futures_util::future::join_all;
use orch_api::Standing;
use orch_client::{Client, Token};
use orch_core::{ClusterMember, Hash};
use tokio::time::{Instant, sleep, timeout};

use super::{LOOK_EVERY, status};
use crate::{ClusterKey, runtime::node::Node, security::tls};

const PATIENCE: Duration = Duration::from_secs(3);
/// While all seems well. It may not be: the others may have gone on without this server.
const ASK_EVERY: Duration = Duration::from_secs(10);

/// What a server shows to another.
pub(crate) fn credential(key: &ClusterKey) -> Token {
    let pin = Hash(*tls::authority(key).pin.public_key());
    let secret = Hash(key.derive("orch servers' credential, version 1"));
    format!("orch_{pin}_{secret}").parse().expect("it has a token's form")
}

pub(crate) fn standing(node: &Node) -> Option<Standing> {
    let fold = node.committed();
    let roster = node.membership.roster_at(&fold.state)?;
    Some(Standing { roster, records: fold.head.records, has_leader: status::has_leader(node) })
}

async fn ask(member: &ClusterMember, credential: &Token) -> Option<Standing> {
    let client = Client::remote(&[member.address().parse().ok()?], credential);
    timeout(PATIENCE, client.standing()).await.ok()?.ok()
}

/// A server that was away during a rotation is let in nowhere until it has the new key.
async fn ask_for_key(node: &Node, member: &ClusterMember, credential: &Token) -> Option<bool> {
    let client = Client::remote(&[member.address().parse().ok()?], credential);
    let asked = timeout(PATIENCE, client.handover(node.keys.exchange_key().ok()?)).await;
    Some(node.keys.take(&asked.ok()?.ok()?))
}

/// Those that answer.
pub(super) async fn ask_all(
    members: Vec<ClusterMember>,
    key: &ClusterKey,
) -> Vec<(ClusterMember, Standing)> {
    let credential = &credential(key);
    let asked = members
        .into_iter()
        .map(|it| async move { ask(&it, credential).await.map(|said| (it, said)) });
    join_all(asked).await.into_iter().flatten().collect()
}

pub(super) async fn keep(node: &Node) {
    loop {
        let (others, credential) = (node.membership.others(), &credential(&node.key()));
        // Each answer is taken as it comes, so that a server that is cut off holds up none.
        join_all(others.iter().map(|member| async move {
            match ask(member, credential).await {
                Some(standing) => super::adopt(node, standing.roster),
                None => drop(ask_for_key(node, member, credential).await),
            }
        }))
        .await;
        let next = Instant::now() + ASK_EVERY;
        sleep(LOOK_EVERY).await;
        while seems_well(node) && Instant::now() < next {
            sleep(LOOK_EVERY).await;
        }
    }
}

fn seems_well(node: &Node) -> bool {
    let client = node.cluster.as_ref().and_then(|cluster| cluster.peers.client());
    client.is_some_and(|it| it.connection_state() == State::Connected) && status::has_leader(node)
}
