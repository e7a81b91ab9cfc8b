//! A follower's side: passes on to the leader what arrives here.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use orch_core::{Name, Report, Request};
use tokio::{sync::mpsc, time::timeout};

use crate::runtime::{
    clock::uptime,
    fair_queue::FairQueue,
    node::{Inbox, LeaseReply, Message, Node, Reply},
    peers::{
        Cluster, Peer, unexpected,
        wire::{self, Answer, Call},
    },
};

/// Agents' messages that are taken for one round of calls.
const MESSAGES_A_BATCH: usize = 1024;
/// Reports in one call. With a batch's heartbeats, it stays well under NATS's 1 MiB.
const REPORT_BYTES_A_CALL: usize = 256 * 1024;
const BATCH_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn forward(
    node: &Arc<Node>,
    cluster: &Arc<Cluster>,
    inbox: &mut Inbox,
) -> Infallible {
    tokio::select! {
        never = forward_commands(node, cluster, &inbox.users) => never,
        never = forward_agents(node, cluster, &mut inbox.agents) => never,
    }
}

/// A command leaves the queue only once it can be sent, so that namespaces keep their turns.
async fn forward_commands(
    node: &Arc<Node>,
    cluster: &Arc<Cluster>,
    queue: &FairQueue<Message>,
) -> Infallible {
    loop {
        let slot = cluster.command_slots.clone().acquire_owned().await;
        if let Message::Command(request, reply) = queue.pop().await {
            let forwarded = forward_one(node.clone(), cluster.clone(), request, None, reply);
            tokio::spawn(async move { (forwarded.await, slot).0 });
        }
    }
}

async fn forward_agents(
    node: &Arc<Node>,
    cluster: &Arc<Cluster>,
    queue: &mut mpsc::Receiver<Message>,
) -> Infallible {
    let mut messages = Vec::new();
    loop {
        // The node holds a sender, so the queue never closes.
        queue.recv_many(&mut messages, MESSAGES_A_BATCH).await;
        let (mut heartbeats, mut reports) = (Vec::new(), Vec::new());
        for message in messages.drain(..) {
            let (request, opened, reply) = match message {
                Message::Command(request, reply) => (request, None, reply),
                Message::Hello(request, opened, reply) => (request, Some(moment_of(opened)), reply),
                Message::Heartbeat(host, reply) => {
                    heartbeats.extend((!reply.is_closed()).then_some((host, reply)));
                    continue;
                }
                Message::Reports(host, made) => {
                    reports.push((host, made));
                    continue;
                }
            };
            let slot = cluster.hello_slots.clone().acquire_owned().await;
            let forwarded = forward_one(node.clone(), cluster.clone(), request, opened, reply);
            tokio::spawn(async move { (forwarded.await, slot).0 });
        }
        if !heartbeats.is_empty() || !reports.is_empty() {
            // What is lost here is repeated: heartbeats by their sessions, reports by their agents.
            let _ = timeout(BATCH_PATIENCE, forward_batch(cluster, heartbeats, reports)).await;
        }
    }
}

/// Never later than it really was.
fn moment_of(opened: Duration) -> Instant {
    Instant::now() - uptime().saturating_sub(opened)
}

async fn forward_one(
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    request: Request,
    opened: Option<Instant>,
    mut reply: Reply,
) {
    let result = tokio::select! {
        biased;
        () = reply.closed() => return,
        result = cluster.have_decided(node.commits(), request, opened) => result,
    };
    let _ = reply.send(result);
}

async fn forward_batch(
    cluster: &Cluster,
    mut heartbeats: Vec<(Name, LeaseReply)>,
    reports: Vec<(Name, Vec<Report>)>,
) {
    for reports in in_calls(reports) {
        let (hosts, replies): (Vec<_>, Vec<_>) = heartbeats.drain(..).unzip();
        let call = |_: &Peer| Call::Agents { heartbeats: hosts.clone(), reports: reports.clone() };
        let leases = match cluster.call_leader(call).await {
            Ok(Some(Answer::Leases(leases))) => leases,
            Ok(Some(other)) => vec![Err(unexpected(other)); hosts.len()],
            Err(refusal) => vec![Err(refusal); hosts.len()],
            Ok(None) => Vec::new(),
        };
        for (reply, lease) in replies.into_iter().zip(leases) {
            let _ = reply.send(lease);
        }
    }
}

/// Splits reports into calls, keeping their order. There is at least one call.
fn in_calls(reports: Vec<(Name, Vec<Report>)>) -> Vec<Vec<(Name, Vec<Report>)>> {
    let (mut calls, mut call, mut bytes) = (Vec::new(), Vec::<(Name, Vec<Report>)>::new(), 0);
    for (host, reports) in reports {
        for report in reports {
            let size = wire::encode(&(&host, &report)).len();
            if bytes + size > REPORT_BYTES_A_CALL && !call.is_empty() {
                calls.push(std::mem::take(&mut call));
                bytes = 0;
            }
            bytes += size;
            match call.last_mut() {
                Some((last, reports)) if *last == host => reports.push(report),
                _ => call.push((host.clone(), vec![report])),
            }
        }
    }
    calls.push(call);
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_reports_are_split_into_calls_that_fit_and_keep_their_order() {
        let name = |text: &str| text.parse::<Name>().unwrap();
        let bid = |offer| Report::Bid {
            offer,
            group: name("g"),
            count: 1,
            ports: vec![9000; 64],
            penalty: 0,
        };
        let reports = ["a", "b"].map(|host| (name(host), (0..4000).map(bid).collect::<Vec<_>>()));
        let singly = |reports: Vec<(Name, Vec<Report>)>| -> Vec<(Name, Report)> {
            let of_host = |(host, all): (Name, Vec<_>)| std::iter::repeat(host).zip(all);
            reports.into_iter().flat_map(of_host).collect()
        };
        let calls = in_calls(reports.to_vec());
        assert!(calls.iter().all(|call| wire::encode(call).len() <= REPORT_BYTES_A_CALL));
        assert_eq!(singly(calls.concat()), singly(reports.to_vec()));
    }
}
