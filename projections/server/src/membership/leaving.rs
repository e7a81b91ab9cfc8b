//! What a server does when it finds that it has been removed.

use std::time::Duration;

use orch_client::Token;
use orch_core::{
    Actor, Command, Millis, NewToken, Request,
    state::{Grant, TokenRole},
};
use tokio::time::{sleep, timeout};

use super::{LOOK_EVERY, Next, replicas, seat::Seat};
use crate::{runtime::node::Node, security::tls};

/// Its node may be needed for the vote that takes it out.
const LINGER: Duration = Duration::from_secs(30);
/// For the answer to whoever removed it.
const LAST_WORDS: Duration = Duration::from_secs(1);
const HANDOVER_PATIENCE: Duration = Duration::from_secs(15);
const TOKEN_LASTS: Millis = Millis::seconds(120);

pub(super) async fn watch(node: &Node) {
    let membership = &node.membership;
    let seat = loop {
        let seat = membership.seat().clone();
        match seat.filter(Seat::is_removed) {
            Some(seat) => break seat,
            None => sleep(LOOK_EVERY).await,
        }
    };
    tracing::warn!("this server has been removed from the cluster");
    // A server that has taken its name has its host too.
    let is_replaced = seat.roster.members.iter().any(|member| member.name == node.name);
    if membership.lasting.has_agent && !is_replaced {
        let token = timeout(HANDOVER_PATIENCE, token_for_agent(node)).await.ok();
        membership.lasting.hand_to_agent(token);
    }
    let taken_out = async {
        while seat.roster.home.is_replicated
            && replicas::look(node).await.is_none_or(|groups| groups.has(&seat.own))
        {
            sleep(LOOK_EVERY).await;
        }
    };
    drop(timeout(LINGER, taken_out).await);
    sleep(LAST_WORDS).await;
    membership.end(Next::Restart);
}

/// With it, the agent beside this server joins as any other host does, and keeps its tasks.
async fn token_for_agent(node: &Node) -> Token {
    let token = Token::generate(tls::authority(&node.key()).pin);
    let (secret_hash, grant) = (token.secret_hash(), Grant::of(TokenRole::Agent));
    let new = NewToken { name: None, secret_hash, grant, ttl_ms: Some(TOKEN_LASTS) };
    let free_name = Command::RevokeHost { host: node.name.clone() };
    for command in [Command::CreateToken(Box::new(new)), free_name] {
        let request = Request::new(Actor::LEADER, command);
        let is_passing = |it: orch_core::Refusal| it.kind == orch_core::RefusalKind::Unavailable;
        while node.command(request.clone()).await.is_err_and(is_passing) {
            sleep(LOOK_EVERY).await;
        }
    }
    token
}
