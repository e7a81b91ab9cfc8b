//! Steady submissions over TLS, and a ledger of what the servers answered.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use orch_api::SubmitJob;
use orch_client::{Client, ClientError};
use orch_core::Seq;
use orch_harness::{Member, Witness, wait_until};
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
    time::sleep,
};

/// Between one client's submissions.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Ledger {
    /// Each job, with the `seq` that its acknowledgement named.
    pub(crate) acknowledged: Vec<(String, Option<Seq>)>,
    /// The client gave up, so the job may or may not be in the log.
    pub(crate) unconfirmed: usize,
    /// Failures that no fault excuses.
    pub(crate) refused: Vec<String>,
}

pub(crate) struct Load {
    shared: Arc<Shared>,
    token: String,
    clients: Vec<JoinHandle<()>>,
    runtime: Runtime,
}

struct Shared {
    witness: Witness,
    next_job: AtomicU64,
    is_over: AtomicBool,
    ledger: Mutex<Ledger>,
}

impl Load {
    /// A client for each list of URLs. One that `learns` also turns to the servers that it hears of.
    pub(crate) fn start(
        lists: &[String],
        token: &str,
        witness: &Witness,
        learns: bool,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            witness: witness.clone(),
            next_job: AtomicU64::new(0),
            is_over: AtomicBool::new(false),
            ledger: Mutex::default(),
        });
        let token = token.to_owned();
        let mut load = Load { shared, token, clients: Vec::new(), runtime: runtime()? };
        for urls in lists {
            let (shared, client) = (load.shared.clone(), load.client(urls));
            let client = if learns { client.learning_servers(None) } else { client };
            load.clients.push(load.runtime.spawn(async move {
                while !shared.is_over.load(Ordering::Relaxed) {
                    shared.submit(&client).await;
                    sleep(PAUSE).await;
                }
            }));
        }
        Ok(load)
    }

    /// Returns once this server has acknowledged a job that is submitted from now on.
    pub(crate) fn write_through(&self, server: &Member) {
        let (shared, client) = (self.shared.clone(), self.client(&server.url()));
        let write = self.runtime.spawn(async move {
            while !shared.submit(&client).await {
                sleep(PAUSE / 10).await;
            }
        });
        wait_until(&format!("a write through {}", server.name), || write.is_finished());
    }

    pub(crate) fn finish(self) -> Ledger {
        self.shared.is_over.store(true, Ordering::Relaxed);
        wait_until("the last submissions", || self.clients.iter().all(JoinHandle::is_finished));
        std::mem::take(&mut self.shared.ledger.lock().unwrap())
    }

    fn client(&self, urls: &str) -> Client {
        let servers: Vec<_> = urls.split(',').map(|url| url.parse().unwrap()).collect();
        Client::remote(&servers, &self.token.parse().unwrap())
    }
}

impl Shared {
    /// Whether it was acknowledged. The client repeats it under one idempotency key.
    async fn submit(&self, client: &Client) -> bool {
        let name = format!("batch-{}", self.next_job.fetch_add(1, Ordering::Relaxed));
        let file = self.witness.batch(&name);
        let spec =
            orch_jobfile::read("batch.yaml", file.as_bytes()).expect("it is valid").remove(0);
        // With `again`, a repeat that is taken for a new command runs the job twice.
        let answer = client.submit(&SubmitJob::new(spec, true)).await;
        let mut ledger = self.ledger.lock().unwrap();
        match &answer {
            Ok(accepted) => ledger.acknowledged.push((name, accepted.seq)),
            Err(ClientError::Unconfirmed(_)) => ledger.unconfirmed += 1,
            Err(error) if error.refusal().is_none() || error.is_transient() => {}
            Err(error) => ledger.refused.push(format!("{name}: {error}")),
        }
        answer.is_ok()
    }
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}
