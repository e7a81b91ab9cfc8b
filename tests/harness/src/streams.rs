//! Looks at JetStream directly, past orch.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream;
use futures_util::{StreamExt, TryStreamExt, stream};
use orch_log::NatsConfig;
use serde_json::Value;
use tokio::{runtime::Runtime, time::timeout};

/// A request that NATS lost is given up, for the caller to try again.
const ANSWER_TIME: Duration = Duration::from_secs(1);
const READS_IN_FLIGHT: usize = 32;

/// One user's connection to NATS.
pub struct Streams {
    pub client: async_nats::Client,
    pub runtime: Runtime,
}

impl Streams {
    pub fn connect(urls: &str) -> Self {
        Streams::connect_trusting(urls, None)
    }

    pub fn connect_trusting(urls: &str, ca: Option<PathBuf>) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let urls = urls.split(',').map(str::to_owned).collect();
        let config = NatsConfig { urls, ca, ..NatsConfig::default() };
        let client = runtime.block_on(config.connect()).unwrap();
        Streams { client, runtime }
    }

    pub fn ask(&self, subject: String) -> Result<Value> {
        let request = self.client.request(subject.clone(), "".into());
        let reply = self.runtime.block_on(async { timeout(ANSWER_TIME, request).await })??;
        let answer: Value = serde_json::from_slice(&reply.payload)?;
        ensure!(answer["error"].is_null(), "{subject}: {}", answer["error"]);
        Ok(answer)
    }

    pub fn info(&self, stream: &str) -> Result<Value> {
        self.ask(format!("$JS.API.STREAM.INFO.{stream}"))
    }

    /// The node that leads a stream, provided that both other replicas are up to date.
    pub fn leader_of_whole(&self, stream: &str) -> Result<String> {
        let group = &self.info(stream)?["cluster"];
        let replicas = group["replicas"].as_array().into_iter().flatten();
        let is_current =
            |replica: &&Value| replica["current"] == true && replica["offline"] != true;
        ensure!(replicas.filter(is_current).count() == 2, "{stream} has {group}");
        Ok(group["leader"].as_str().context("no leader")?.to_owned())
    }

    /// Every message from the first sequence on, as the stream's leader has it.
    pub fn messages(&self, name: &str) -> Result<Vec<Vec<u8>>> {
        self.runtime.block_on(async {
            let stored = jetstream::new(self.client.clone()).get_stream(name).await?;
            let sequences = stream::iter(1..=stored.cached_info().state.last_sequence);
            let reads = sequences.map(|sequence| stored.get_raw_message(sequence));
            let payloads = reads.buffered(READS_IN_FLIGHT).map_ok(|message| message.payload.into());
            Ok(payloads.try_collect().await?)
        })
    }
}
