//! The other servers: who is there, who leads, and how to call them.
//!
//! Every server sends all a pulse twice a second, outside the log. It hears its own too, so a call
//! that was waiting when this server took the lead finds it like any other leader.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use async_nats::{Client, connection::State};
use bytes::Bytes;
use orch_core::{FormatVersion, Name, Refusal, RefusalKind, format_bytes};
use tokio::sync::{oneshot, watch};

use super::wire::{self, Answer, Call, Content, Envelope, Pulse, ServerId, Tick};
use crate::{ClusterKey, runtime::refusals::unavailable, security::keyring::Keyring};

pub(crate) const PULSE_EVERY: Duration = Duration::from_millis(500);
/// A server that has been silent for this long is forgotten.
const GONE_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Peers {
    pub id: ServerId,
    keys: Keyring,
    started: Instant,
    client: OnceLock<Client>,
    known: watch::Sender<BTreeMap<ServerId, Peer>>,
    /// Of the servers that have gone, the one whose copy was longest.
    furthest_gone: watch::Sender<Option<Pulse>>,
    has_heard_a_leader: AtomicBool,
    next_number: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Bytes>>>,
}

#[derive(Clone)]
pub(crate) struct Peer {
    pub id: ServerId,
    pub pulse: Pulse,
    heard: Instant,
}

impl Peer {
    /// What its clock showed at that moment, or less: the pulse took time to arrive.
    pub(super) fn tick_at(&self, moment: Instant) -> Tick {
        self.pulse.tick + ticks_between(self.heard, moment)
    }

    pub(crate) fn clock(&self) -> Option<orch_core::Timestamp> {
        Some(self.pulse.clock? + orch_core::Millis(self.heard.elapsed().as_millis() as u64))
    }

    fn is_there(&self) -> bool {
        self.heard.elapsed() < GONE_AFTER
    }
}

/// What a message turns out to be.
pub(crate) enum Opened {
    Current(Envelope),
    /// Its sender has missed a rotation, and is believed in nothing.
    Former(Envelope, ClusterKey),
}

fn mac_key(key: &ClusterKey) -> [u8; 32] {
    key.derive("orch messages between servers")
}

fn ticks_between(from: Instant, to: Instant) -> Tick {
    to.duration_since(from).as_micros() as Tick - from.duration_since(to).as_micros() as Tick
}

fn leader_among(known: &BTreeMap<ServerId, Peer>) -> Option<&Peer> {
    let leaders = known.values().filter(|peer| peer.is_there() && peer.pulse.leads.is_some());
    leaders.max_by_key(|peer| peer.pulse.leads)
}

/// Forgets a call however it ends.
struct Waiting<'a>(&'a Peers, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting().remove(&self.1);
    }
}

impl Peers {
    pub(crate) fn new(keys: &Keyring) -> Self {
        use std::hash::BuildHasher;
        Peers {
            id: ServerId(std::hash::RandomState::new().hash_one(std::process::id())),
            keys: keys.clone(),
            started: Instant::now(),
            client: OnceLock::new(),
            known: watch::Sender::default(),
            furthest_gone: watch::Sender::default(),
            has_heard_a_leader: AtomicBool::new(false),
            next_number: AtomicU64::new(0),
            waiting: Mutex::default(),
        }
    }

    pub(crate) fn use_client(&self, client: Client) {
        let _ = self.client.set(client);
    }

    pub(crate) fn client(&self) -> Option<&Client> {
        self.client.get()
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<Bytes>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn tick(&self) -> Tick {
        ticks_between(self.started, Instant::now())
    }

    /// The moment of one of this server's ticks, or its start if that is later.
    pub(crate) fn moment_of(&self, tick: Tick) -> Instant {
        self.started + Duration::from_micros(tick.clamp(0, self.tick()) as u64)
    }

    /// True if the sender is new here.
    pub(crate) fn note(&self, id: ServerId, pulse: Pulse) -> bool {
        let mut is_new = false;
        self.has_heard_a_leader.fetch_or(pulse.leads.is_some(), Ordering::Relaxed);
        self.known.send_modify(|known| {
            for (_, gone) in known.extract_if(.., |_, peer| !peer.is_there()) {
                self.furthest_gone.send_modify(|furthest| {
                    furthest.take_if(|furthest| furthest.records < gone.pulse.records);
                    furthest.get_or_insert(gone.pulse);
                });
            }
            is_new = !known.contains_key(&id);
            if known.get(&id).is_none_or(|peer| peer.pulse.tick < pulse.tick) {
                known.insert(id, Peer { id, pulse, heard: Instant::now() });
            }
        });
        is_new
    }

    /// Since this server started.
    pub(crate) fn has_heard_a_leader(&self) -> bool {
        self.has_heard_a_leader.load(Ordering::Relaxed)
    }

    pub(crate) fn get(&self, id: ServerId) -> Option<Peer> {
        self.known.borrow().get(&id).filter(|peer| peer.is_there()).cloned()
    }

    /// This server too.
    pub(crate) fn all(&self) -> Vec<Peer> {
        self.known.borrow().values().filter(|peer| peer.is_there()).cloned().collect()
    }

    /// Of all servers ever heard, the one whose copy is longest. One that has gone still counts: it
    /// may have been stopped to refill the stream.
    pub(crate) fn furthest(&self) -> Option<Pulse> {
        let (known, gone) = (self.known.borrow(), self.furthest_gone.borrow());
        let pulses = known.values().map(|peer| &peer.pulse).chain(&*gone);
        pulses.max_by_key(|pulse| pulse.records).cloned()
    }

    /// The oldest format among the servers of this name.
    pub(crate) fn understood_by(&self, name: &Name) -> Option<FormatVersion> {
        let known = self.known.borrow();
        let namesakes = known.values().filter(|peer| peer.is_there() && peer.pulse.name == *name);
        namesakes.map(|peer| peer.pulse.understands).min()
    }

    pub(super) fn leader(&self) -> Option<Peer> {
        leader_among(&self.known.borrow()).cloned()
    }

    /// Waits for a leader other than `former`.
    pub(crate) async fn next_leader(&self, former: Option<&Peer>) -> Peer {
        let mut known = self.known.subscribe();
        let former = former.map(|peer| (peer.id, peer.pulse.leads));
        loop {
            match self.leader() {
                Some(peer) if Some((peer.id, peer.pulse.leads)) != former => return peer,
                _ => drop(known.changed().await),
            }
        }
    }

    /// How large an encoded call may be.
    fn max_call_bytes(&self) -> usize {
        self.client.get().map_or(0, Client::max_payload).saturating_sub(wire::OVERHEAD_BYTES)
    }

    /// Nothing is queued while NATS is away, to turn up long after.
    pub(crate) async fn send(&self, to: Option<ServerId>, content: Content) -> Result<(), Refusal> {
        self.send_under(&self.keys.current(), to, content).await
    }

    pub(crate) async fn send_under(
        &self,
        key: &ClusterKey,
        to: Option<ServerId>,
        content: Content,
    ) -> Result<(), Refusal> {
        let client = self.client.get().filter(|nats| nats.connection_state() == State::Connected);
        let client = client.ok_or_else(|| unavailable("this server cannot reach NATS"))?;
        let sealed = Envelope { from: self.id, to, content }.seal(&mac_key(key));
        let sent = client.publish(wire::subject(to), sealed).await;
        sent.map_err(|error| unavailable(format!("cannot send through NATS: {error}")))
    }

    pub(crate) fn open(&self, sealed: &[u8]) -> Result<Opened, String> {
        let open = |key: &ClusterKey| match Envelope::open(sealed, &mac_key(key))? {
            envelope if envelope.to.is_none_or(|to| to == self.id) => Ok(envelope),
            _ => Err("it is meant for another server".to_owned()),
        };
        let key = self.keys.current();
        open(&key).map(Opened::Current).or_else(|problem| {
            let found = key.recent().find_map(|former| Some((open(&former).ok()?, former)));
            let (envelope, former) = found.ok_or(problem)?;
            Ok(match former.number() + 1 == key.number() && self.keys.is_in_grace() {
                true => Opened::Current(envelope),
                false => Opened::Former(envelope, former),
            })
        })
    }

    /// Sends the call once, and waits for as long as the caller does. An error means that it was
    /// not sent, or that the answer makes no sense.
    pub(crate) async fn call(&self, peer: &Peer, call: &Call) -> Result<Answer, Refusal> {
        let (call, limit) = (wire::encode(call), self.max_call_bytes());
        if call.len() > limit {
            let [size, limit] = [call.len(), limit].map(|bytes| format_bytes(bytes as u64));
            let message = format!("the request takes {size}, and a server can pass on {limit}");
            return Err(Refusal::new(RefusalKind::Invalid, message));
        }
        let sent = peer.tick_at(Instant::now());
        self.ask(Some(peer.id), |number| Content::Call { number, sent, call }).await
    }

    /// Waits for a server to say that it has the host's session.
    pub(super) async fn find(&self, host: &Name) -> Option<Peer> {
        match self.ask(None, |number| Content::Find { number, host: host.clone() }).await {
            Ok(Answer::Found(id)) => self.get(id),
            _ => None,
        }
    }

    async fn ask(
        &self,
        to: Option<ServerId>,
        content: impl FnOnce(u64) -> Content,
    ) -> Result<Answer, Refusal> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let (reply, replied) = oneshot::channel();
        self.waiting().insert(number, reply);
        let _waiting = Waiting(self, number);
        self.send(to, content(number)).await?;
        rmp_serde::from_slice(&replied.await.unwrap_or_default())
            .map_err(|error| unavailable(format!("cannot read another server's answer: {error}")))
    }

    pub(crate) async fn answer(&self, to: ServerId, number: u64, answer: &Answer) {
        // The caller gives up by itself.
        let _ = self.send(Some(to), Content::Answer { number, answer: wire::encode(answer) }).await;
    }

    pub(crate) fn take_answer(&self, number: u64, answer: Bytes) {
        if let Some(caller) = self.waiting().remove(&number) {
            let _ = caller.send(answer);
        }
    }
}
