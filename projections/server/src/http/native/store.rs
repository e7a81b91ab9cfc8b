//! What backups and `orch store compact` need of a running server.

use axum::Json;
use orch_api::{BaseQuery, Compacted, SealedSecret, SealedSecrets};
use orch_core::Blob;
use orch_log::RocksLog;
use orch_record::LogError;

use crate::{
    http::{
        Shared,
        extract::{Answer, Params},
        off_thread,
    },
    runtime::refusals::storage,
};

/// Reading is repeated if a secret was replaced meanwhile.
const TRIES: usize = 5;

pub(crate) async fn compact(node: Shared) -> Answer<Json<Compacted>> {
    off_thread(move || node.upkeep.compact(&node.committed()).map(Json).map_err(storage)).await
}

/// Empty if the log is whole from its first event.
pub(crate) async fn base(node: Shared, Params(query): Params<BaseQuery>) -> Answer<Vec<u8>> {
    let path = move |store: &RocksLog| match query.at {
        Some(records) => Ok(Some(store.snapshot_path(records))),
        None => store.base_path(),
    };
    let read = move || match path(&node.store)? {
        Some(path) => std::fs::read(&path)
            .map_err(|error| LogError::Archive { path, problem: error.to_string() }),
        None => Ok(Vec::new()),
    };
    off_thread(move || read().map_err(storage)).await
}

pub(crate) async fn secrets(node: Shared) -> Answer<Json<SealedSecrets>> {
    let mut tries = 1..TRIES;
    loop {
        let fold = node.committed();
        match node.secrets.all_sealed(&fold.state).await {
            Err(_) if tries.next().is_some() => {}
            sealed => {
                let secrets = sealed?
                    .into_iter()
                    .map(|(id, sealed)| SealedSecret { id, sealed: Blob(sealed) });
                let (cluster, events) = (node.key().id(), fold.head.next_seq);
                return Ok(Json(SealedSecrets { cluster, events, secrets: secrets.collect() }));
            }
        }
    }
}
