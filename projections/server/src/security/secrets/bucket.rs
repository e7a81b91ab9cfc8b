//! Secrets' ciphertext in a KV bucket, through which a cluster's servers share it. Keys are purged
//! from the bucket's stream, which leaves neither the value nor a marker.

use std::time::Duration;

use async_nats::{
    Client, Error,
    jetstream::{self, stream},
};
use bytes::Bytes;
use futures_util::TryStreamExt;
use orch_core::Hash;

const STREAM: &str = "KV_ORCH_SECRETS";
const PREFIX: &str = "$KV.ORCH_SECRETS.";
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Bucket {
    jetstream: jetstream::Context,
    replicas: usize,
}

impl Bucket {
    pub(super) fn new(client: Client, replicas: usize) -> Self {
        let mut jetstream = jetstream::new(client);
        jetstream.set_timeout(PATIENCE);
        Bucket { jetstream, replicas }
    }

    pub(super) async fn stream(&self) -> Result<stream::Stream, Error> {
        let config = stream::Config {
            name: STREAM.into(),
            description: Some("orch's secrets, encrypted".into()),
            subjects: vec![format!("{PREFIX}>")],
            max_messages_per_subject: 1,
            allow_rollup: true,
            num_replicas: self.replicas,
            ..Default::default()
        };
        Ok(self.jetstream.get_or_create_stream(config).await?)
    }

    pub(super) async fn put(&self, id: Hash, sealed: Bytes) -> Result<(), Error> {
        self.stream().await?;
        self.jetstream.publish(format!("{PREFIX}{id}"), sealed).await?.await?;
        Ok(())
    }

    pub(super) async fn get(&self, id: Hash) -> Result<Bytes, Error> {
        let stream = self.jetstream.get_stream_no_info(STREAM).await?;
        let message = stream.get_last_raw_message_by_subject(&format!("{PREFIX}{id}")).await?;
        Ok(message.payload)
    }

    pub(super) async fn purge(&self, id: Hash) -> Result<(), Error> {
        let stream = self.jetstream.get_stream_no_info(STREAM).await?;
        stream.purge().filter(format!("{PREFIX}{id}")).await?;
        Ok(())
    }

    pub(super) async fn list(&self) -> Result<Vec<Hash>, Error> {
        let subjects = self.stream().await?.info_with_subjects(format!("{PREFIX}>")).await?;
        let subjects: Vec<(String, usize)> = subjects.try_collect().await?;
        let id = |subject: &str| blake3::Hash::from_hex(subject.strip_prefix(PREFIX)?).ok();
        Ok(subjects.iter().filter_map(|(subject, _)| Some(Hash(id(subject)?.into()))).collect())
    }
}
