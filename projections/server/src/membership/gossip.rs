//! Servers ask each other where the log is, over the API's port, since NATS may be what has moved.

use std::time::Duration;

use async_nats::connection::State;
use futures_util::future::join_all;
use orch_api::Standing;
use orch_client::{Client, ClientError, Token};
use orch_core::{ClusterMember, Hash};
use tokio::time::{Instant, sleep, timeout};

use super::{LOOK_EVERY, status};
use crate::{ClusterKey, runtime::node::Node, security::tls};

const PATIENCE: Duration = Duration::from_secs(3);
/// While all seems well. It may not be: the others may have gone on without this server.
const ASK_EVERY: Duration = Duration::from_secs(10);

fn secret(key: &ClusterKey) -> Hash {
    Hash(key.derive("orch servers' credential, version 1"))
}

/// Whether it is what a server shows to another.
pub(crate) fn is_a_servers(token: &Token, key: &ClusterKey) -> bool {
    token.secret_hash() == Hash::of(&secret(key).0)
}

fn client_for(member: &ClusterMember, key: &ClusterKey) -> Option<Client> {
    let pin = Hash(*tls::authority(key).pin.public_key());
    let token = format!("orch_{pin}_{}", secret(key)).parse().expect("it has a token's form");
    Some(Client::remote(&[member.address().parse().ok()?], &token))
}

pub(crate) fn standing(node: &Node) -> Option<Standing> {
    let fold = node.committed();
    let roster = node.membership.roster_at(&fold.state)?;
    Some(Standing { roster, records: fold.head.records, has_leader: status::has_leader(node) })
}

/// Those that answer.
pub(super) async fn ask_all(
    members: Vec<ClusterMember>,
    key: &ClusterKey,
) -> Vec<(ClusterMember, Standing)> {
    let asked = members.into_iter().map(|member| async move {
        let said = timeout(PATIENCE, client_for(&member, key)?.standing()).await.ok()?.ok()?;
        Some((member, said))
    });
    join_all(asked).await.into_iter().flatten().collect()
}

async fn learn_from(node: &Node, client: &Client) -> Option<()> {
    match client.standing().await {
        Ok(standing) => super::adopt(node, standing.roster),
        // A server that was away during a rotation is let in nowhere until it has the new key.
        Err(ClientError::Refused(_)) => {
            node.keys.take(&client.handover(node.keys.exchange_key().ok()?).await.ok()?);
        }
        Err(_) => {}
    }
    Some(())
}

pub(super) async fn keep(node: &Node) {
    let (mut made_for, mut clients) = (None, Vec::new());
    loop {
        let (others, key) = (node.membership.others(), node.key());
        if made_for != Some((others.clone(), key.number())) {
            clients = others.iter().filter_map(|member| client_for(member, &key)).collect();
            made_for = Some((others, key.number()));
        }
        // Each answer is taken as it comes, so that a server that is cut off holds up none.
        let asked =
            Vec::from_iter(clients.iter().map(|it| timeout(PATIENCE, learn_from(node, it))));
        join_all(asked).await;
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
