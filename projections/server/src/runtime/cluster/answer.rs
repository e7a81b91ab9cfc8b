//! Listens to the other servers, answers their calls, and sends this server's pulse.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::Subscriber;
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream::Select};
use orch_core::{Name, Outcome, Refusal, Report};
use tokio::{
    sync::{Semaphore, oneshot},
    time::{MissedTickBehavior, interval, timeout},
};

use super::{archives, mend};
use crate::runtime::{
    clock::uptime_at,
    node::{LEADER_PATIENCE, Message, Node},
    peers::{
        Cluster, Opened, PULSE_EVERY,
        wire::{Answer, Call, Content, Envelope, Pulse, ServerId, Tick},
    },
    refusals::unavailable,
};

/// Calls of each sort that are being answered. More are refused.
const MAX_OPEN_CALLS: usize = 8192;
/// Messages under an unknown key that are kept, since this server may be about to learn it.
const MAX_UNOPENED_BYTES: usize = 4 << 20;
const WARN_EVERY: Duration = Duration::from_secs(60);

struct Listener {
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    /// Apart, so that users cannot crowd out heartbeats.
    user_slots: Arc<Semaphore>,
    agent_slots: Arc<Semaphore>,
    /// The server through which each host was last heard, and when.
    routes: HashMap<Name, (ServerId, Instant)>,
    unopened: VecDeque<(Instant, Bytes, String)>,
    unopened_bytes: usize,
    warned: Option<Instant>,
}

pub(super) async fn listen(
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    mut messages: Select<Subscriber, Subscriber>,
) -> Infallible {
    let slots = || Arc::new(Semaphore::new(MAX_OPEN_CALLS));
    let mut elected = node.tenure.elected.subscribe();
    let mut keys = node.keys.subscribe();
    let (user_slots, agent_slots, routes) = (slots(), slots(), HashMap::new());
    let mut listener = Listener {
        node,
        cluster,
        user_slots,
        agent_slots,
        routes,
        unopened: VecDeque::new(),
        unopened_bytes: 0,
        warned: None,
    };
    let mut pulses = interval(PULSE_EVERY);
    pulses.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = pulses.tick() => {
                listener.pulse().await;
                crate::runtime::clock_skew::compare(&listener.node);
                listener.spare_hosts_of_silent_servers();
                listener.give_up_on_unopened();
            }
            _ = elected.changed() => listener.pulse().await,
            _ = keys.changed() => {
                listener.unopened_bytes = 0;
                for (_, sealed, _) in std::mem::take(&mut listener.unopened) {
                    listener.hear(sealed).await;
                }
            }
            Some(message) = messages.next() => listener.hear(message.payload).await,
        }
    }
}

impl Listener {
    async fn pulse(&self) {
        let (fold, peers) = (self.node.committed(), &self.cluster.peers);
        let (head, is_copy) = (fold.head, *self.node.has_caught_up.borrow());
        // Another history, however long, says nothing of what the stream should hold.
        let records = if *self.cluster.shares_history.borrow() { head.records } else { 0 };
        let pulse = Pulse {
            name: self.node.name.clone(),
            understands: self.node.settings.understands,
            version: Some(env!("CARGO_PKG_VERSION").into()),
            tick: peers.tick(),
            leads: self.node.tenure.leads().then_some(head.epoch),
            records,
            archived: mend::not_needed(&self.node, &self.cluster).min(records),
            clock: Some(crate::runtime::clock::own()),
            has_problem: self.node.problem.borrow().is_some(),
            history: (head.records > 0 && is_copy).then(|| (fold.state.origin(), head.time)),
            paused: if self.node.tenure.leads() { self.node.paused() } else { Vec::new() },
            exchange_key: self.node.keys.exchange_key().ok(),
            key: crate::security::rotation::settled(&self.node),
            lacks_room: self.cluster.room.lack(),
        };
        let _ = peers.send(None, Content::Pulse(pulse)).await;
    }

    async fn hear(&mut self, sealed: Bytes) {
        match self.cluster.peers.open(&sealed) {
            Ok(Opened::Current(envelope)) => self.take(envelope).await,
            // It may be unable to read the event: the stream is trimmed, and it is not answered.
            Ok(Opened::Former(Envelope { from, content: Content::Pulse(_), .. }, key)) => {
                if let Some(rotated) = self.node.committed().state.access().last_rotation() {
                    let handover = Content::Handover(orch_core::KeyRotated::clone(rotated));
                    let _ = self.cluster.peers.send_under(&key, Some(from), handover).await;
                }
            }
            Ok(Opened::Former(..)) => self.warn("it was made with a key that has been replaced"),
            Err(problem) if self.unopened_bytes < MAX_UNOPENED_BYTES => {
                self.unopened_bytes += sealed.len() + problem.len();
                self.unopened.push_back((Instant::now(), sealed, problem));
            }
            Err(problem) => self.warn(&problem),
        }
    }

    fn give_up_on_unopened(&mut self) {
        while let Some((_, sealed, problem)) =
            self.unopened.pop_front_if(|(came, ..)| came.elapsed() > LEADER_PATIENCE / 2)
        {
            self.unopened_bytes -= sealed.len() + problem.len();
            self.warn(&problem);
        }
    }

    fn warn(&mut self, problem: &str) {
        if self.warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY) {
            tracing::warn!("ignored a message under orch.servers in NATS: {problem}");
            self.warned = Some(Instant::now());
        }
    }

    /// It is not a host's fault that its server fell silent, so its timeout starts again, once.
    fn spare_hosts_of_silent_servers(&mut self) {
        let (node, peers) = (&self.node, &self.cluster.peers);
        let lease = Duration::from(node.settings.host_lease());
        self.routes.retain(|host, (server, heard)| {
            let is_there = peers.get(*server).is_some();
            if !is_there && node.tenure.leads() {
                node.try_tell_for_agent(Message::Heartbeat(host.clone(), oneshot::channel().0));
            }
            is_there && heard.elapsed() < lease
        });
    }

    async fn take(&mut self, Envelope { from, content, .. }: Envelope) {
        let cluster = self.cluster.clone();
        let peers = &cluster.peers;
        match content {
            Content::Pulse(pulse) => {
                if pulse.history.is_some() {
                    let who = || format!("server {} has a copy of it", pulse.name);
                    self.node.witnesses.show_past(who, pulse.history);
                }
                if peers.note(from, pulse) {
                    self.pulse().await;
                }
            }
            Content::Handover(rotated) => {
                if !self.node.keys.take(&rotated) {
                    self.warn("the cluster key has been replaced; copy it from another server");
                }
            }
            Content::Answer { number, answer } => peers.take_answer(number, answer),
            Content::Find { number, host } => {
                if self.node.hears(&host) {
                    peers.answer(from, number, &Answer::Found(peers.id)).await;
                }
            }
            Content::Call { number, sent, call } => {
                if let Err(refusal) = self.start_answer(from, number, sent, &call) {
                    peers.answer(from, number, &Answer::Refused(refusal)).await;
                }
            }
        }
    }

    fn start_answer(
        &mut self,
        from: ServerId,
        number: u64,
        sent: Tick,
        call: &[u8],
    ) -> Result<(), Refusal> {
        let (node, cluster) = (self.node.clone(), self.cluster.clone());
        if cluster.peers.tick().saturating_sub(sent) > LEADER_PATIENCE.as_micros() as Tick {
            return Err(unavailable("the request took too long to reach the other server"));
        }
        let call: Call = rmp_serde::from_slice(call).map_err(|error| {
            let name = &node.name;
            unavailable(format!("server {name} cannot read this request ({error}); upgrade it"))
        })?;
        let slots = match &call {
            Call::Agents { heartbeats, .. } => {
                let route = (from, Instant::now());
                self.routes.extend(heartbeats.iter().map(|host| (host.clone(), route)));
                &self.agent_slots
            }
            Call::Hello { .. } => &self.agent_slots,
            _ => &self.user_slots,
        };
        let slot = slots.clone().try_acquire_owned().map_err(|_| {
            unavailable(format!("server {} is busy with other requests; try again", node.name))
        })?;
        self.cluster.answering.spawn(async move {
            let answer = answer(&node, &cluster, call).await;
            cluster.peers.answer(from, number, &answer).await;
            drop(slot);
        });
        Ok(())
    }
}

async fn answer(node: &Node, cluster: &Cluster, call: Call) -> Answer {
    let records = || node.committed().head.records;
    let decided = |result: Result<Outcome, Refusal>| Answer::Decided { result, records: records() };
    match call {
        Call::ReadOutput { host, read } => node
            .sessions
            .read_output(&host, read)
            .await
            .map_or_else(Answer::Refused, Answer::Output),
        Call::AskHost { host, question } => {
            node.sessions.ask(&host, question).await.map_or_else(Answer::Refused, Answer::Reply)
        }
        Call::Records { from } => archives::give_records(node.store.clone(), from).await,
        Call::Base { offset, past } => archives::give_base(node.store.clone(), offset, past).await,
        _ if !node.tenure.leads() => Answer::NotLeading,
        Call::Position => Answer::Position { records: records() },
        Call::Command(request) => decided(node.command(request).await),
        Call::Hello { request, opened } => {
            let opened = cluster.peers.moment_of(opened);
            decided(
                node.ask_for_agent(|reply| Message::Hello(request, uptime_at(opened), reply)).await,
            )
        }
        Call::Agents { heartbeats, reports } => {
            let taken = timeout(LEADER_PATIENCE, take_batch(node, heartbeats, reports)).await;
            taken.unwrap_or_else(|_| Answer::Refused(unavailable("the leader is busy")))
        }
    }
}

async fn take_batch(node: &Node, hosts: Vec<Name>, reports: Vec<(Name, Vec<Report>)>) -> Answer {
    let heartbeat = |host| node.ask_for_agent(|reply| Message::Heartbeat(host, reply));
    let tell = async {
        for (host, reports) in reports {
            let _ = node.tell_for_agent(Message::Reports(host, reports)).await;
        }
    };
    Answer::Leases(tokio::join!(join_all(hosts.into_iter().map(heartbeat)), tell).0)
}
