//! The inventory's I/O: reading the source, calling the hook, and telling agents of the servers.

mod hook;
mod source;
mod view;

use std::sync::Arc;

use orch_core::{
    Actor, Command, InventoryCommand, Outcome, Refusal, Request, protocol::session::ToAgent,
};
use orch_projections::controllers::membership::server_addresses;
use tokio::sync::mpsc;

pub(crate) use self::{
    source::{declare, preview},
    view::{status, write_metrics},
};
use crate::runtime::node::Node;

/// Runs until it is dropped.
pub(crate) async fn keep(node: Arc<Node>) {
    tokio::join!(source::poll(&node), hook::provision(&node), track_servers(&node));
}

async fn track_servers(node: &Node) {
    let (mut commits, mut seen) = (node.commits(), None);
    loop {
        let committed = commits.borrow_and_update().clone();
        let state = &committed.state;
        let members = node.membership.addresses_at(state);
        let counts = (state.inventory().changed_seq, state.servers().count(), state.epoch());
        let now = Some((counts, members.clone()));
        if seen != now {
            seen = now;
            let mut addresses = server_addresses(state, true);
            addresses.retain(|address| !members.contains(address));
            addresses.extend(members);
            let replace =
                |known: &mut Vec<String>| std::mem::replace(known, addresses.clone()) != addresses;
            node.inventory.servers.send_if_modified(replace);
        }
        drop(committed);
        let _ = commits.changed().await;
    }
}

/// For the length of one agent's session.
pub(crate) async fn tell_of_servers(node: Arc<Node>, to_agent: mpsc::Sender<ToAgent>) {
    let mut servers = node.inventory.servers.subscribe();
    loop {
        let addresses = servers.borrow_and_update().clone();
        if !addresses.is_empty() && to_agent.send(ToAgent::Servers(addresses)).await.is_err() {
            return;
        }
        let _ = servers.changed().await;
    }
}

async fn give(node: &Node, command: Command) -> Result<Outcome, Refusal> {
    node.command(Request::new(Actor::INVENTORY, command)).await
}

async fn tell(node: &Node, command: InventoryCommand) -> Result<Outcome, Refusal> {
    give(node, Command::Inventory(command)).await
}
