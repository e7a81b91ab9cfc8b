//! Holds the log against those who have seen it before: agents, other servers and the data folder.
//!
//! A log that has lost its end is handled as a restored one. A server that has lost all of it does
//! not begin another, unless someone has begun to use the new one.

use std::sync::Arc;

use orch_core::{
    Actor, Command, Fact, Generation, Receipt, Refusal, Request, Seq, State, Timestamp,
    protocol::session::Hello,
};
use orch_log::RocksLog;
use orch_projections::views::log_loss::{Loss, RecordEnd, Records, lost_from};
use orch_record::{Fold, Head};
use tokio::sync::watch;

use crate::{
    runtime::{
        node::{Message, Node},
        refusals::stopping,
    },
    security::keyring::Keyring,
    store::{fact_at, random_generation},
};

/// Makes and checks receipts.
#[derive(Clone)]
pub(crate) struct Notary(Keyring);

impl Notary {
    pub(crate) fn receipt(&self, Fold { head, state, .. }: &Fold) -> Receipt {
        let (generation, hash) = (state.generation(), start_of(&head.hash.0));
        let receipt = Receipt { generation, records: head.records, time: head.time, hash, mac: 0 };
        Receipt { mac: self.mac(&receipt), ..receipt }
    }

    pub(crate) fn has_made(&self, receipt: &Receipt) -> bool {
        self.mac(receipt) == receipt.mac
    }

    fn mac(&self, it: &Receipt) -> u64 {
        let fields = [it.generation.0.into(), it.records, it.time.0, it.hash].map(u64::to_be_bytes);
        let key = self.0.current().derive("orch receipts, version 1");
        start_of(blake3::keyed_hash(&key, fields.as_flattened()).as_bytes())
    }
}

fn start_of(hash: &[u8; 32]) -> u64 {
    u64::from_be_bytes(*hash.first_chunk().expect("a hash is longer"))
}

pub(crate) struct Witnesses {
    pub notary: Notary,
    /// How many events the log had when this server started.
    started_with: Seq,
    /// The oldest past that has been shown under this key.
    oldest: watch::Sender<Option<Shown>>,
}

#[derive(Clone)]
struct Shown {
    who: String,
    /// A generation of that history, and a time in it. Without them, it speaks only against an
    /// empty log.
    seen: Option<(Generation, Timestamp)>,
}

impl Witnesses {
    pub(crate) fn new(keys: &Keyring, head: &Head) -> Self {
        let (notary, started_with) = (Notary(keys.clone()), head.next_seq);
        Witnesses { notary, started_with, oldest: Default::default() }
    }

    pub(crate) fn show_past(
        &self,
        who: impl FnOnce() -> String,
        seen: Option<(Generation, Timestamp)>,
    ) {
        let time = |seen: Option<(_, Timestamp)>| seen.map_or(u64::MAX, |(_, time)| time.0);
        if self.oldest.borrow().as_ref().is_none_or(|oldest| time(seen) < time(oldest.seen)) {
            self.oldest.send_replace(Some(Shown { who: who(), seen }));
        }
    }
}

/// Who shows a past, if the log has no `records`, or is a later beginning that nobody has used.
pub(crate) fn against_a_new_history(node: &Node, records: u64) -> Option<String> {
    let Shown { who, seen } = node.witnesses.oldest.borrow().clone()?;
    let state = &node.committed().state;
    let is_unused = state.next_seq() > 0
        && state.rewind().is_none()
        && state.jobs().len() + state.hosts().len() + state.secrets().len() == 0
        && state.access().total_credentials() == 0;
    let began_after = |(generation, time)| {
        generation != state.generation() && node.store.head_at(1).is_ok_and(|it| it.time > time)
    };
    (records == 0 || (is_unused && seen.is_some_and(began_after))).then_some(who)
}

/// For a server without others, which writes its first record before it can hear anyone.
pub(crate) async fn until_against_a_new_history(node: &Node) -> String {
    let mut shown = node.witnesses.oldest.subscribe();
    loop {
        match against_a_new_history(node, node.committed().head.records) {
            Some(who) => return who,
            None => drop(shown.changed().await),
        }
    }
}

/// A host that the log does not know may have joined in the part that was lost.
pub(crate) async fn hear_stranger(node: &Node, receipt: Receipt, is_current: bool) {
    let fold = node.committed();
    if !node.witnesses.notary.has_made(&receipt) {
        return;
    }
    if fold.head.records == 0 || !fold.state.has_had_generation(receipt.generation) {
        let seen = Some((receipt.generation, receipt.time));
        node.witnesses.show_past(|| "an agent has seen it".into(), seen);
    } else if is_current && receipt.generation == fold.state.generation() {
        let store = node.store.clone();
        let lost =
            tokio::task::spawn_blocking(move || lost_from(&Committed(store, fold), &receipt));
        if let Ok(Some(_)) = lost.await {
            let _ = begin_generation(node, receipt.generation, "an agent").await;
        }
    }
}

pub(crate) async fn begin_generation(
    node: &Node,
    after: Generation,
    witness: &str,
) -> Result<(), Refusal> {
    let command = Command::BeginGeneration { after, generation: random_generation() };
    let request = Request::new(Actor::LEADER, command);
    if node.ask_for_agent(|reply| Message::Command(request, reply)).await?.seq.is_some() {
        tracing::warn!(
            "the log has gone back: {witness} has seen events that it lacks. It goes on as after a \
             restore, so revoke and stop again what you had since (see docs/guides/data-folder.md)"
        );
    }
    Ok(())
}

pub(crate) async fn examine(node: &Node, hello: Hello) -> Result<Option<Loss>, Refusal> {
    // A copy may have been behind when its server started.
    let started_with = node.cluster.is_none().then_some(node.witnesses.started_with);
    let log = Committed(node.store.clone(), node.committed());
    let found = tokio::task::spawn_blocking(move || Loss::find(&log, &hello, started_with));
    found.await.map_err(|_| stopping())
}

/// It reads the disk.
struct Committed(RocksLog, Arc<Fold>);

impl Records for Committed {
    fn state(&self) -> &State {
        &self.1.state
    }

    fn count(&self) -> u64 {
        self.1.head.records
    }

    fn end_after(&self, records: u64) -> Option<RecordEnd> {
        let Head { next_seq, time, hash, .. } = self.0.head_at(records).ok()?;
        Some(RecordEnd { next_seq, time, hash: start_of(&hash.0) })
    }

    fn first_seq(&self) -> Seq {
        self.0.oldest().unwrap_or(self.1.head).next_seq
    }

    fn fact_at(&self, seq: Seq) -> Option<Fact> {
        fact_at(&self.0, seq)
    }
}
