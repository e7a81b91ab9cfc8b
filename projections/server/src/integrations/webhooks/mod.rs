//! Calls webhooks for the committed state's outboxes, while this server leads.
//!
//! An entry leaves its outbox only with a logged outcome, so a new leader goes on where the old one
//! stopped: at least once, and in order for each watch. Only a running server gets here, so a replay
//! delivers nothing, and the leader's loop never waits for any of it.

mod post;
mod url;

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{Actor, Blob, Command, Millis, Request, Seq, WatchAction};
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use self::post::{Call, Failure};
pub(crate) use self::{
    post::Post,
    url::{seal, seal_url, unseal_url},
};
use crate::runtime::node::Node;

const MAX_CALLS_AT_ONCE: usize = 64;
/// With these delays, a webhook gets about a quarter of an hour.
const MAX_TRIES: u32 = 13;
const FIRST_DELAY: Millis = Millis(250);
const MAX_DELAY: Millis = Millis::seconds(300);
/// Before an outcome is offered to the leader again, or the tenure is looked at again.
const PAUSE: Millis = Millis::seconds(1);

/// Runs until it is dropped.
pub(crate) async fn deliver(node: Arc<Node>) {
    let (mut commits, mut elected) = (node.commits(), node.tenure.elected.subscribe());
    let slots = Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE));
    // By watch and event. Whatever has left its outbox is aborted.
    let mut under_way: BTreeMap<(Seq, Seq), AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        let (leads, committed) =
            (*elected.borrow_and_update(), commits.borrow_and_update().clone());
        let mut earlier = std::mem::take(&mut under_way);
        for watch in committed.state.watches().for_delivery().filter(|_| leads) {
            let Some((matched, WatchAction::Webhook { sealed, .. })) = watch.next_action() else {
                continue;
            };
            let task = earlier.remove(&(watch.id, matched.seq)).unwrap_or_else(|| {
                let (node, slots) = (node.clone(), slots.clone());
                let delivery = Delivery { node, slots, watch: watch.id, event: matched.seq };
                AbortOnDropHandle::new(tokio::spawn(delivery.run(sealed.clone())))
            });
            under_way.insert((watch.id, matched.seq), task);
        }
        drop((earlier, committed));
        tokio::select! {
            _ = commits.changed() => {}
            _ = elected.changed() => {}
        }
    }
}

struct Delivery {
    node: Arc<Node>,
    slots: Arc<Semaphore>,
    watch: Seq,
    event: Seq,
}

impl Delivery {
    async fn run(self, sealed: Blob) {
        let failure = self.call_until_settled(&sealed).await.err();
        let command = Command::ReportDelivery { watch: self.watch, event: self.event, failure };
        let request = Request::new(Actor::WATCHES, command);
        while self.node.command(request.clone()).await.is_err() {
            sleep(PAUSE.into()).await;
        }
    }

    async fn call_until_settled(&self, sealed: &Blob) -> Result<(), String> {
        let mut tries = 0;
        loop {
            while !self.node.tenure.leads() {
                sleep(PAUSE.into()).await;
            }
            tries += 1;
            let why = match self.try_once(sealed).await {
                Ok(()) => return Ok(()),
                Err(Failure::Lasting(why)) => return Err(why),
                Err(Failure::Passing(why)) => why,
            };
            if tries == MAX_TRIES {
                return Err(format!("given up after {tries} tries: {why}"));
            }
            tracing::warn!(
                "the webhook of watch {} failed on event {}: {why}",
                self.watch,
                self.event
            );
            sleep(FIRST_DELAY.doubled(tries - 1, MAX_DELAY).into()).await;
        }
    }

    async fn try_once(&self, sealed: &Blob) -> Result<(), Failure> {
        let _slot = self.slots.acquire().await;
        let url = unseal_url(&self.node.key(), sealed).map_err(Failure::Lasting)?;
        let (node, seq) = (self.node.clone(), self.event);
        let read = tokio::task::spawn_blocking(move || event_json(&node, seq)).await;
        let event =
            read.unwrap_or_else(|error| Err(error.to_string())).map_err(Failure::Passing)?;
        let generation = self.node.committed().state.generation().0;
        let delivery = format!("{generation:08x}-{}-{seq}", self.watch);
        Call { url, delivery, seq, event: event.into() }.post().await
    }
}

fn event_json(node: &Node, seq: Seq) -> Result<String, String> {
    let read = || -> Result<_, orch_record::LogError> {
        let records = node.store.read_blocking(node.store.record_at_seq(seq)?, 0)?;
        records.first().map(|record| record.decode()).transpose()
    };
    let record = read().map_err(|error| format!("cannot read event {seq}: {error}"))?;
    let json = record.and_then(|record| {
        let event = record.events.get(seq.checked_sub(record.first_seq)? as usize)?;
        Some(event.to_json(seq, node.store.date(seq, record.time)).to_string())
    });
    json.ok_or_else(|| format!("this server's log has no event {seq}"))
}
