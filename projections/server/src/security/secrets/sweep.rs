//! Removes ciphertext that the state does not name, but only on proof that it is done with.
//!
//! The log may have gone back, or be the wrong one, and the value may be the only copy. So it goes
//! only if this log once named it, or if this very process stored it for an event that never came.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use orch_core::{Fact, Hash};
use orch_log::RocksLog;
use orch_record::{Fold, LogError};

use super::{SecretStore, named_by};

/// The event for a value that was stored may yet commit, for this long.
pub(super) const COMMIT_GRACE: Duration = Duration::from_secs(600);
const READ_BYTES: usize = 1 << 20;

pub(super) struct Sweeper {
    log: RocksLog,
    /// Those that the log's first records do not name, and how many records that is.
    unexplained: (BTreeSet<Hash>, u64),
}

impl Sweeper {
    pub(super) fn new(log: RocksLog) -> Self {
        Sweeper { log, unexplained: Default::default() }
    }

    /// A leader also sweeps the bucket, and gives it what it lacks.
    pub(super) async fn sweep(
        &mut self,
        store: &SecretStore,
        fold: &Fold,
        leads: bool,
    ) -> Result<(), async_nats::Error> {
        let (named, bucket) = (named_by(&fold.state), store.bucket.get().filter(|_| leads));
        let shared = match bucket {
            Some(bucket) => BTreeSet::from_iter(bucket.list().await?),
            None => BTreeSet::new(),
        };
        let mut strays = BTreeSet::from_iter(store.files.list().await);
        strays.extend(&shared);
        strays.retain(|id| !named.contains(id));

        let mut done_with = BTreeSet::new();
        store.stored_here().retain(|id, at| {
            let is_overdue = leads && Instant::now().duration_since(*at) > COMMIT_GRACE;
            done_with.extend((is_overdue && strays.contains(id)).then_some(*id));
            strays.remove(id);
            !is_overdue && !named.contains(id)
        });
        done_with.extend(self.once_named(strays, fold.head.records).await?);
        for id in done_with {
            store.remove(id).await;
        }

        let Some(bucket) = bucket else { return Ok(()) };
        for secret in fold.state.secrets().filter(|it| !shared.contains(&it.current.stored_as)) {
            if let Ok(sealed) = store.files.read(secret.current.stored_as).await
                && let Some(value) = store.cipher().open(&secret.current, &sealed)
            {
                let sealed = store.cipher().seal(&secret.current, &value);
                bucket.put(secret.current.stored_as, sealed).await?;
            }
        }
        Ok(())
    }

    /// There are none to look for, except after a crash or a log that went back.
    async fn once_named(
        &mut self,
        mut strays: BTreeSet<Hash>,
        end: u64,
    ) -> Result<Vec<Hash>, async_nats::Error> {
        let (known, searched) = &self.unexplained;
        let mut next = if strays.is_subset(known) { *searched } else { 0 };
        let mut found = Vec::new();
        while !strays.is_empty() && next < end {
            let log = self.log.clone();
            let page = tokio::task::spawn_blocking(move || named_in_page(&log, next, end));
            let (named, after) = page.await??;
            found.extend(named.into_iter().filter(|id| strays.remove(id)));
            next = after;
        }
        if !strays.is_subset(known) {
            tracing::warn!(
                "keeping {} stored values of secrets that this log never named; they may belong to \
                 a newer log (see docs/guides/secrets.md)",
                strays.len()
            );
        }
        self.unexplained = (strays, end);
        Ok(found)
    }
}

/// With the number of the next record to read. What cannot be read proves nothing.
fn named_in_page(log: &RocksLog, from: u64, end: u64) -> Result<(Vec<Hash>, u64), LogError> {
    const KIND: &[u8] = b"secret_set";
    let from = from.max(log.oldest()?.records);
    let mut page = log.read_blocking(from, READ_BYTES).unwrap_or_default();
    page.truncate(end.saturating_sub(from) as usize);
    let mut named = Vec::new();
    for record in page.iter().filter(|it| it.bytes().windows(KIND.len()).any(|it| it == KIND)) {
        named.extend(record.decode()?.events.into_iter().filter_map(|event| match event.fact {
            Fact::SecretSet(set) => Some(set.stored_as),
            _ => None,
        }));
    }
    Ok((named, from + page.len().max(1) as u64))
}
