//! Copies a stopped server's log into JetStream. What is archived stays out of the stream, and the
//! other servers get it from this one.

use std::path::Path;

use orch_core::{Name, Seq};
use orch_log::{JetStreamLog, NatsConfig, RocksLog};
use orch_record::{Log, LogError};

use super::{StoreError, election_after, turning_record};
use crate::{ClusterKey, security::secrets};

const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, serde::Serialize)]
pub struct Migrated {
    /// In the folder.
    pub records: u64,
    pub events: u64,
    /// How many of the records the stream lacked.
    pub copied: u64,
    /// Whether the folder's archives have records that the stream lacks.
    pub archives_left_out: bool,
    pub replicas: usize,
    /// Those whose values neither the folder nor NATS has, as `NAMESPACE/NAME`.
    pub missing_secrets: Vec<String>,
}

/// It can be interrupted and run again. `progress` is told the records done and their total.
pub async fn migrate(
    data_dir: &Path,
    nats: &NatsConfig,
    key: &ClusterKey,
    mut progress: impl FnMut(u64, u64),
) -> Result<Migrated, StoreError> {
    let store = RocksLog::open_existing(data_dir)?;
    let state = store.fold_to(Seq::MAX)?.state;
    let client = nats.connect().await?;
    let stream = JetStreamLog::open(client.clone(), key.id()).await?;
    let last = store.last();
    if let Err(LogError::Gap(gap)) = store.read_blocking(last.records.saturating_sub(1), 0)
        && !store.is_copy()
    {
        // A stream tells where the log stands by its last record, so it needs one.
        let name = Name::new("migrate").expect("it is plain");
        let generation = store.fold_after(&gap)?.state.generation();
        let turning = turning_record(&store, name.clone());
        store
            .append_blocking(&turning.unwrap_or_else(|| election_after(&last, name, generation)))?;
    }
    let (mut shared, end) = (stream.head().await?, store.last());
    if shared.records > end.records {
        let same_place = stream.read(end.records.saturating_sub(1), 0).await?;
        shared = same_place.first().map(|record| record.head()).unwrap_or_default();
    } else if shared.records == 0 {
        let first = store.archived().records.min(end.records.saturating_sub(1));
        shared = store.read(first, 0).await?.first().map(|it| it.start()).unwrap_or_default();
        stream.begin_after(shared).await?;
    }
    // Equal records have equal histories before them.
    let own = match store.read(shared.records, 0).await?.first() {
        Some(next) => next.start(),
        None => end,
    };
    if (own.records, own.hash) != (shared.records, shared.hash) {
        return Err(StoreError::OtherHistory);
    }
    let missing_secrets =
        secrets::migrate_secrets(data_dir, (key, &state), client, stream.replicas()).await?;
    let mut next = shared.records;
    while next < end.records {
        for record in store.read(next, PAGE_BYTES).await? {
            match stream.append(&record).await {
                Err(LogError::Conflict { number, .. }) => {
                    return Err(StoreError::Overtaken(number));
                }
                other => other?,
            }
            next += 1;
            progress(next, end.records);
        }
    }
    if stream.head().await? == end
        && let Some(record) = turning_record(&store, Name::new("restore").expect("it is plain"))
    {
        stream.append(&record).await?;
    }
    let archives_left_out = match stream.read(store.oldest()?.records, 0).await {
        Err(LogError::Missing { .. }) => true,
        read => read.map(|_| false)?,
    };
    // Until now the stream held only a beginning of this log, which could go on alone.
    store.mark_as_copy()?;
    let (copied, replicas) = (next - shared.records, stream.replicas());
    Ok(Migrated {
        records: end.records,
        events: end.next_seq,
        copied,
        archives_left_out,
        replicas,
        missing_secrets,
    })
}
