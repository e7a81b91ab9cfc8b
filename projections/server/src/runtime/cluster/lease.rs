//! The lease that decides who tries to lead: one key in a KV bucket.
//!
//! No two clocks are compared. The holder trusts a renewal for [`TRUSTED_FOR`] from before it was
//! sent. A rival waits for the longer [`TAKEN_AFTER`] from after it first saw that renewal, and its
//! write succeeds only if there has been no other since.

use std::time::Duration;

use async_nats::{
    Client,
    jetstream::{self, message::PublishMessage, stream},
};
use orch_core::{Millis, Name};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::runtime::{
    election::{Tenure, uptime},
    peers::wire::ServerId,
};

const BUCKET_STREAM: &str = "KV_ORCH_LEASE";
const KEY_SUBJECT: &str = "$KV.ORCH_LEASE.leader";

const RENEW_EVERY: Duration = Duration::from_millis(300);
const TRUSTED_FOR: Duration = Duration::from_millis(1800);
const TAKEN_AFTER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(150);
const REQUEST_PATIENCE: Duration = Duration::from_secs(1);
/// After an outage, the holder gets as long again to find its way back, up to this.
const MAX_OUTAGE_ALLOWANCE: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    /// None once it is released.
    holder: Option<ServerId>,
    name: Name,
    /// The next leader declares no host lost for this long, whatever its own timeout.
    host_grace: Millis,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Seen {
    revision: u64,
    entry: Option<Entry>,
}

pub(super) struct Lease {
    jetstream: jetstream::Context,
    replicas: usize,
    /// What this server writes.
    own: Entry,
}

pub(super) struct Held {
    revision: u64,
    /// Earlier leaders' promises to hosts have run out by then.
    promised_until: Instant,
}

impl Held {
    pub(super) fn inherited_grace(&self) -> Millis {
        Millis(self.promised_until.duration_since(Instant::now()).as_millis() as u64)
    }
}

impl Lease {
    pub(super) fn new(
        client: Client,
        replicas: usize,
        id: ServerId,
        name: Name,
        host_timeout: Millis,
    ) -> Self {
        let own = Entry { holder: Some(id), name, host_grace: host_timeout };
        Lease { jetstream: jetstream::new(client), replicas, own }
    }

    /// Returns once the lease is released, or has not been renewed while NATS was there to take it.
    pub(super) async fn vacancy(&self) -> Seen {
        let mut watched: Option<(Seen, Instant)> = None;
        let mut failing_since = None;
        loop {
            let asked = Instant::now();
            match self.read().await {
                None => failing_since = failing_since.or(Some(asked)),
                Some(seen) => {
                    let is_free = |entry: &Entry| entry.holder.is_none() || self.is_own(entry);
                    if seen.entry.as_ref().is_some_and(is_free) {
                        return seen;
                    }
                    let outage = failing_since.take().map(|since| since.elapsed());
                    match &watched {
                        Some((last, due)) if *last == seen && outage.is_none() => {
                            if asked >= *due {
                                return seen;
                            }
                        }
                        _ => {
                            let allowance = outage.unwrap_or_default().min(MAX_OUTAGE_ALLOWANCE);
                            watched = Some((seen, Instant::now() + TAKEN_AFTER + allowance));
                        }
                    }
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    pub(super) async fn take(&self, vacant: Seen, tenure: &Tenure) -> Option<Held> {
        let grace = vacant.entry.map_or(Duration::ZERO, |entry| entry.host_grace.into());
        let mut held = Held { revision: vacant.revision, promised_until: Instant::now() + grace };
        self.renew(&mut held, tenure).await.then_some(held)
    }

    /// Renews the lease until it is known to be lost. An outage only lets the tenure lapse: a
    /// renewal that succeeds after it proves that nobody else has led meanwhile.
    pub(super) async fn keep(&self, held: &mut Held, tenure: &Tenure) {
        loop {
            sleep(RENEW_EVERY).await;
            while !self.renew(held, tenure).await {
                match self.read().await {
                    Some(seen) if !self.adopt(held, &seen) => return,
                    _ => sleep(LOOK_EVERY / 3).await,
                }
            }
        }
    }

    /// The tenure must have ended. If this fails, the lease runs out by itself.
    pub(super) async fn release(&self, mut held: Held) {
        let released = Entry { holder: None, ..self.entry(&held) };
        if self.write(held.revision, &released).await.is_none()
            && self.read().await.is_some_and(|seen| self.adopt(&mut held, &seen))
        {
            self.write(held.revision, &released).await;
        }
    }

    /// A renewal may have been stored without its acknowledgement arriving. False if the lease is
    /// not this server's.
    fn adopt(&self, held: &mut Held, seen: &Seen) -> bool {
        held.revision = seen.revision;
        seen.entry.as_ref().is_some_and(|entry| self.is_own(entry))
    }

    fn is_own(&self, entry: &Entry) -> bool {
        entry.holder == self.own.holder
    }

    fn entry(&self, held: &Held) -> Entry {
        Entry { host_grace: self.own.host_grace.max(held.inherited_grace()), ..self.own.clone() }
    }

    async fn renew(&self, held: &mut Held, tenure: &Tenure) -> bool {
        let sent = uptime();
        let Some(revision) = self.write(held.revision, &self.entry(held)).await else {
            return false;
        };
        held.revision = revision;
        tenure.extend(sent + TRUSTED_FOR);
        true
    }

    /// With one key, the stream's sequence is the key's revision. The check by subject, which KV
    /// clients use, has had bugs that let several writers win.
    async fn write(&self, after: u64, entry: &Entry) -> Option<u64> {
        let json = serde_json::to_vec(entry).expect("an entry always encodes");
        let message = PublishMessage::build().payload(json.into()).expected_last_sequence(after);
        attempt("write", async {
            Ok(self.jetstream.send_publish(KEY_SUBJECT, message).await?.await?.sequence)
        })
        .await
    }

    /// Asks the bucket's leader, and creates the bucket if there is none.
    async fn read(&self) -> Option<Seen> {
        use stream::LastRawMessageErrorKind::{JetStream, NoMessageFound};
        attempt("read", async {
            let bucket = self.jetstream.get_stream_no_info(BUCKET_STREAM).await?;
            let error = match bucket.get_last_raw_message_by_subject(KEY_SUBJECT).await {
                Ok(message) => {
                    let entry = serde_json::from_slice(&message.payload).ok();
                    return Ok(Seen { revision: message.sequence, entry });
                }
                Err(error) => error,
            };
            match error.kind() {
                NoMessageFound => {}
                JetStream(cause) if cause.code() == 404 => {}
                _ => return Err(error.into()),
            }
            let bucket = self.jetstream.get_or_create_stream(self.bucket()).await?;
            match &bucket.cached_info().state {
                state if state.messages == 0 => {
                    Ok(Seen { revision: state.last_sequence, entry: None })
                }
                _ => Err("the bucket has just been written".into()),
            }
        })
        .await
    }

    fn bucket(&self) -> stream::Config {
        stream::Config {
            name: BUCKET_STREAM.into(),
            description: Some("Which orch server tries to lead".into()),
            subjects: vec![KEY_SUBJECT.into()],
            max_messages_per_subject: 1,
            num_replicas: self.replicas,
            ..Default::default()
        }
    }
}

async fn attempt<T>(
    action: &str,
    request: impl Future<Output = Result<T, async_nats::Error>>,
) -> Option<T> {
    let answer = timeout(REQUEST_PATIENCE, request).await.unwrap_or_else(|late| Err(late.into()));
    answer.inspect_err(|error| tracing::debug!("cannot {action} the lease: {error}")).ok()
}
