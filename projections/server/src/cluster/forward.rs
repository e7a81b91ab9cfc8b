//! A follower's side: passes on to the leader what arrives here, and routes reads of output.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use orch_core::{
    Name, Outcome, Refusal, Report, Request, ask,
    link::{OutputChunk, OutputRead},
};
use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};

use super::{
    Cluster,
    peers::{PULSE_EVERY, Peer},
    wire::{self, Answer, Call},
};
use crate::{
    node::{Inbox, LeaseReply, Message, Node, Reply, unavailable},
    sessions::{OUTPUT_PATIENCE, not_connected},
};

/// Commands, and apart from them hellos, that are on their way to the leader. More wait.
pub(super) const MAX_FORWARDED: usize = 1024;
/// Agents' messages that are taken for one round of calls.
const MESSAGES_A_BATCH: usize = 1024;
/// Reports in one call. With a batch's heartbeats, it stays well under NATS's 1 MiB.
const REPORT_BYTES_A_CALL: usize = 256 * 1024;
const BATCH_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(25);
/// A read waits this long to learn the leader's position, and then this long to reach it.
const POSITION_PATIENCE: Duration = Duration::from_secs(1);
const READ_PATIENCE: Duration = Duration::from_secs(2);
const FIND_PATIENCE: Duration = Duration::from_secs(1);

pub(super) async fn forward(
    node: &Arc<Node>,
    cluster: &Arc<Cluster>,
    inbox: &mut Inbox,
) -> Infallible {
    tokio::select! {
        never = forward_queue(node, cluster, &mut inbox.users, &cluster.command_slots) => never,
        never = forward_queue(node, cluster, &mut inbox.agents, &cluster.hello_slots) => never,
    }
}

async fn forward_queue(
    node: &Arc<Node>,
    cluster: &Arc<Cluster>,
    queue: &mut mpsc::Receiver<Message>,
    slots: &Arc<Semaphore>,
) -> Infallible {
    let mut messages = Vec::new();
    loop {
        // The node holds a sender, so the queue never closes.
        queue.recv_many(&mut messages, MESSAGES_A_BATCH).await;
        let (mut heartbeats, mut reports) = (Vec::new(), Vec::new());
        for message in messages.drain(..) {
            let (request, opened, reply) = match message {
                Message::Command(request, reply) => (request, None, reply),
                Message::Hello(request, opened, reply) => (request, Some(opened), reply),
                Message::Heartbeat(host, reply) => {
                    heartbeats.extend((!reply.is_closed()).then_some((host, reply)));
                    continue;
                }
                Message::Reports(host, made) => {
                    reports.push((host, made));
                    continue;
                }
            };
            let slot = slots.clone().acquire_owned().await;
            let forwarded = forward_one(node.clone(), cluster.clone(), request, opened, reply);
            tokio::spawn(async move { (forwarded.await, slot).0 });
        }
        if !heartbeats.is_empty() || !reports.is_empty() {
            // What is lost here is repeated: heartbeats by their sessions, reports by their agents.
            let _ = timeout(BATCH_PATIENCE, cluster.forward_batch(heartbeats, reports)).await;
        }
    }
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
        result = cluster.have_decided(&node, request, opened) => result,
    };
    let _ = reply.send(result);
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

fn unexpected(answer: Answer) -> Refusal {
    match answer {
        Answer::Refused(refusal) => refusal,
        _ => unavailable("another server's answer does not fit the question"),
    }
}

impl Cluster {
    /// None if another leader came before the answer, so that nobody knows what became of the call.
    async fn call_leader(&self, call: impl Fn(&Peer) -> Call) -> Result<Option<Answer>, Refusal> {
        loop {
            if let Some(fault) = self.fault.borrow().clone() {
                return Err(fault);
            }
            let leader = self.peers.next_leader(None).await;
            let call = call(&leader);
            let answer = tokio::select! {
                biased;
                answer = self.peers.call(&leader, &call) => answer?,
                _ = self.peers.next_leader(Some(&leader)) => return Ok(None),
            };
            match answer {
                Answer::NotLeading => sleep(RETRY_AFTER).await,
                answer => return Ok(Some(answer)),
            }
        }
    }

    async fn have_decided(
        &self,
        node: &Node,
        request: Request,
        opened: Option<Instant>,
    ) -> Result<Outcome, Refusal> {
        let call = |leader: &Peer| match opened {
            Some(at) => Call::Hello { request: request.clone(), opened: leader.tick_at(at) },
            None => Call::Command(request.clone()),
        };
        loop {
            match self.call_leader(call).await? {
                Some(Answer::Decided { result, records }) => {
                    self.reach(node, records).await;
                    return result;
                }
                Some(other) => return Err(unexpected(other)),
                None if request.key.is_some() => {}
                None => return Err(unavailable("the leader changed before it answered")),
            }
        }
    }

    async fn forward_batch(
        &self,
        mut heartbeats: Vec<(Name, LeaseReply)>,
        reports: Vec<(Name, Vec<Report>)>,
    ) {
        for reports in in_calls(reports) {
            let (hosts, replies): (Vec<_>, Vec<_>) = heartbeats.drain(..).unzip();
            let call =
                |_: &Peer| Call::Agents { heartbeats: hosts.clone(), reports: reports.clone() };
            let leases = match self.call_leader(call).await {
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

    /// Waits until the copy holds this many records.
    async fn reach(&self, node: &Node, records: u64) {
        let mut commits = node.commits();
        let mut reached = std::pin::pin!(async {
            drop(commits.wait_for(|fold| fold.head.records >= records).await);
        });
        while timeout(RETRY_AFTER * 4, &mut reached).await.is_err() {
            self.is_lagging.notify_one();
        }
    }

    pub(crate) async fn catch_up_for_read(&self, node: &Node) -> bool {
        if node.tenure.leads() || self.fault.borrow().is_some() {
            return node.tenure.leads();
        }
        match timeout(POSITION_PATIENCE, self.leaders_position()).await {
            Ok(Some(records)) => timeout(READ_PATIENCE, self.reach(node, records)).await.is_ok(),
            _ => false,
        }
    }

    /// Readers share a question that was asked after they came, so a flood of them sends few.
    async fn leaders_position(&self) -> Option<u64> {
        let came = Instant::now();
        let mut last = self.position.lock().await;
        if let Some((_, records)) = last.filter(|(asked, _)| *asked > came) {
            return Some(records);
        }
        let asked = Instant::now();
        match self.peers.call(&self.peers.leader()?, &Call::Position).await {
            Ok(Answer::Position { records }) => Some(last.insert((asked, records)).1),
            _ => None,
        }
    }

    pub(crate) async fn read_output(
        &self,
        host: &Name,
        read: OutputRead,
    ) -> Result<OutputChunk, Refusal> {
        let wait = read.wait.into();
        match self.call_through(host, wait, Call::ReadOutput { host: host.clone(), read }).await? {
            Answer::Output(chunk) => Ok(chunk),
            other => Err(unexpected(other)),
        }
    }

    pub(crate) async fn ask_host(
        &self,
        host: &Name,
        question: ask::Question,
    ) -> Result<ask::Reply, Refusal> {
        let call = Call::AskHost { host: host.clone(), question };
        match self.call_through(host, ask::LONGEST_WAIT.into(), call).await? {
            Answer::Reply(reply) => Ok(reply),
            other => Err(unexpected(other)),
        }
    }

    /// Calls the server that has the host's session. The host may take `wait` to answer.
    async fn call_through(
        &self,
        host: &Name,
        wait: Duration,
        call: Call,
    ) -> Result<Answer, Refusal> {
        let found = timeout(FIND_PATIENCE, self.peers.find(host)).await;
        let server = found.ok().flatten().ok_or_else(|| not_connected(host))?;
        let patience = wait + OUTPUT_PATIENCE;
        let gone = async {
            while self.peers.get(server.id).is_some() {
                sleep(PULSE_EVERY).await;
            }
        };
        tokio::select! {
            answer = self.peers.call(&server, &call) => answer,
            _ = timeout(patience, gone) => Err(not_connected(host)),
        }
    }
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
