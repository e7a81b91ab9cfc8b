//! The leader's lease, as one key in a KV bucket.

use async_nats::{
    Client,
    jetstream::{self, message::PublishMessage, stream},
};
use orch_log::Room;
use orch_replica::election::{Answer, CALL_PATIENCE, Entry, Lease, Request};
use tokio::time::timeout;

const BUCKET_STREAM: &str = "KV_ORCH_LEASE";
const KEY_SUBJECT: &str = "$KV.ORCH_LEASE.leader";

pub(super) struct LeaseKey {
    jetstream: jetstream::Context,
    replicas: usize,
    room: Room,
}

impl LeaseKey {
    pub(super) fn new(client: Client, replicas: usize, room: Room) -> Self {
        LeaseKey { jetstream: jetstream::new(client), replicas, room }
    }

    pub(super) async fn call(&self, request: Request) -> Answer {
        let answer = match request {
            Request::Read => self.read().await.map(Answer::Read),
            Request::Write { after, entry } => self.write(after, &entry).await.map(Answer::Written),
        };
        answer.unwrap_or(Answer::Failed)
    }

    /// With one key, the stream's sequence is the key's revision. The check by subject, which KV
    /// clients use, has had bugs that let several writers win.
    async fn write(&self, after: u64, entry: &Entry) -> Option<u64> {
        let json = serde_json::to_vec(entry).expect("an entry always encodes");
        let message = PublishMessage::build().payload(json.into()).expected_last_sequence(after);
        attempt("write", async {
            let stored = self.jetstream.send_publish(KEY_SUBJECT, message).await?.await;
            Ok(stored.inspect_err(|error| self.room.note(&error.to_string()))?.sequence)
        })
        .await
    }

    /// Asks the bucket's leader, and creates the bucket if there is none.
    async fn read(&self) -> Option<Lease> {
        use stream::LastRawMessageErrorKind::{JetStream, NoMessageFound};
        attempt("read", async {
            let bucket = self.jetstream.get_stream_no_info(BUCKET_STREAM).await?;
            let error = match bucket.get_last_raw_message_by_subject(KEY_SUBJECT).await {
                Ok(message) => {
                    let entry = serde_json::from_slice(&message.payload).ok();
                    return Ok(Lease { revision: message.sequence, entry });
                }
                Err(error) => error,
            };
            match error.kind() {
                NoMessageFound => {}
                JetStream(cause) if cause.code() == 404 => {}
                _ => return Err(error.into()),
            }
            let bucket = self.jetstream.get_or_create_stream(self.bucket()).await;
            let bucket = bucket.inspect_err(|error| self.room.note(&error.to_string()))?;
            match &bucket.cached_info().state {
                state if state.messages == 0 => {
                    Ok(Lease { revision: state.last_sequence, entry: None })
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
    let answer = timeout(CALL_PATIENCE, request).await.unwrap_or_else(|late| Err(late.into()));
    answer.inspect_err(|error| tracing::debug!("cannot {action} the lease: {error}")).ok()
}
