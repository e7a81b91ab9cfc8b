//! The store of secrets' ciphertext.
//!
//! A value is stored before the event that names it commits, so whoever has folded that event can
//! read it. Each server keeps a copy of all that its state names, and removes the rest.

mod bucket;
mod files;

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, UNIX_EPOCH},
};

use bucket::Bucket;
use bytes::Bytes;
use files::{Cipher, Files};
use orch_core::{Hash, Refusal, RefusalKind, SecretSet, State, inputs::Plaintext};
use orch_log::Fold;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{ClusterKey, refusals::unavailable};

/// In the data folder.
pub(crate) const FOLDER: &str = "secrets";
/// Ciphertext that no event names may belong to one that is yet to commit, for this long.
const UNNAMED_GRACE: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const PURGE_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct SecretStore {
    cipher: Cipher,
    files: Files,
    /// In a cluster, once NATS has been reached.
    bucket: OnceLock<Bucket>,
    is_shared: bool,
}

impl SecretStore {
    pub(crate) fn new(data_dir: &Path, key: &ClusterKey, is_shared: bool) -> Self {
        let (cipher, files) = (Cipher::new(key), Files::of(data_dir));
        SecretStore { cipher, files, bucket: OnceLock::new(), is_shared }
    }

    pub(crate) fn share_through(&self, client: async_nats::Client, replicas: usize) {
        let _ = self.bucket.set(Bucket::new(client, replicas));
    }

    fn bucket(&self) -> Result<Option<&Bucket>, Refusal> {
        match self.bucket.get() {
            None if self.is_shared => Err(unavailable("this server is waiting for NATS")),
            bucket => Ok(bucket),
        }
    }

    pub(crate) async fn put(&self, secret: &SecretSet, value: &Plaintext) -> Result<(), Refusal> {
        let sealed = self.cipher.seal(secret, value);
        if let Some(bucket) = self.bucket()? {
            bucket.put(secret.stored_as, sealed.clone()).await.map_err(from_nats)?;
        }
        self.files.write(secret.stored_as, sealed).await.map_err(|error| {
            Refusal::new(RefusalKind::Storage, format!("cannot store the secret: {error}"))
        })
    }

    pub(crate) async fn get(&self, secret: &SecretSet) -> Result<Plaintext, Refusal> {
        let own = self.files.read(secret.stored_as).await.ok();
        if let Some(value) = own.and_then(|sealed| self.cipher.open(secret, &sealed)) {
            return Ok(value);
        }
        let damaged = || {
            let message = "its stored value is missing or damaged; set it again";
            Refusal::new(RefusalKind::Storage, message)
        };
        let bucket = self.bucket()?.ok_or_else(damaged)?;
        let (sealed, _) = bucket.get(secret.stored_as).await.map_err(from_nats)?;
        let value = self.cipher.open(secret, &sealed).ok_or_else(damaged)?;
        if let Err(error) = self.files.write(secret.stored_as, sealed).await {
            tracing::warn!("cannot keep a copy of secret {}: {error}", secret.secret);
        }
        Ok(value)
    }

    /// The ciphertext of all of a state's secrets, each seen to open.
    pub(crate) async fn all_sealed(&self, state: &State) -> Result<Vec<(Hash, Bytes)>, Refusal> {
        let mut all = Vec::new();
        for secret in state.secrets().map(|secret| &secret.current) {
            let value = self.get(secret).await.map_err(|why| unreadable(secret, why))?;
            all.push((secret.stored_as, self.cipher.seal(secret, &value)));
        }
        Ok(all)
    }

    /// False if NATS may still have it.
    pub(crate) async fn remove(&self, id: Hash) -> bool {
        self.files.remove(id).await;
        match self.bucket() {
            Ok(Some(bucket)) => {
                matches!(timeout(PURGE_PATIENCE, bucket.purge(id)).await, Ok(Ok(())))
            }
            other => other.is_ok(),
        }
    }

    /// Removes what no event has named, and gives the bucket what it lacks.
    async fn sweep(&self, named: &BTreeSet<Hash>, leads: bool) -> Result<(), async_nats::Error> {
        let files = self.files.list().await;
        for (id, _) in files.iter().filter(|(id, age)| !named.contains(id) && *age > UNNAMED_GRACE)
        {
            self.files.remove(*id).await;
        }
        let Some(bucket) = self.bucket.get().filter(|_| leads) else { return Ok(()) };
        let shared = BTreeSet::from_iter(bucket.list().await?);
        for id in shared.difference(named) {
            let put_at = UNIX_EPOCH + Duration::from_secs(bucket.get(*id).await?.1.unsigned_abs());
            if put_at.elapsed().is_ok_and(|age| age > UNNAMED_GRACE) {
                bucket.purge(*id).await?;
            }
        }
        for id in named.difference(&shared) {
            if let Ok(sealed) = self.files.read(*id).await {
                bucket.put(*id, sealed).await?;
            }
        }
        Ok(())
    }
}

fn from_nats(error: async_nats::Error) -> Refusal {
    unavailable(format!("the store of secrets in NATS cannot be used: {error}"))
}

fn named_by(state: &State) -> BTreeSet<Hash> {
    state.secrets().map(|secret| secret.current.stored_as).collect()
}

/// Keeps this server's copy in step with its state, for ever.
pub(crate) async fn keep(
    store: &SecretStore,
    mut commits: watch::Receiver<Arc<Fold>>,
    leads: impl Fn() -> bool,
) {
    let (mut known, mut copied) = (BTreeSet::new(), BTreeSet::new());
    let mut next_sweep = tokio::time::Instant::now() + RETRY_AFTER;
    loop {
        let state = commits.borrow_and_update().state.clone();
        let named = named_by(&state);
        known.extend(&named);
        copied.retain(|id| named.contains(id));
        for old in known.difference(&named).copied().collect::<Vec<_>>() {
            if store.remove(old).await {
                known.remove(&old);
            }
        }
        for secret in state.secrets().map(|secret| &secret.current) {
            if !copied.contains(&secret.stored_as)
                && (!store.is_shared || store.get(secret).await.is_ok())
            {
                copied.insert(secret.stored_as);
            }
        }
        if tokio::time::Instant::now() >= next_sweep {
            next_sweep += UNNAMED_GRACE / 2;
            if let Err(error) = store.sweep(&named, leads()).await {
                tracing::debug!("cannot tidy the store of secrets: {error}");
            }
        }
        let is_behind = known.len() > named.len() || copied.len() < named.len();
        tokio::select! {
            _ = commits.wait_for(|fold| !fold.state.has_same_secrets(&state)) => {}
            () = sleep(RETRY_AFTER), if is_behind => {}
            () = tokio::time::sleep_until(next_sweep) => {}
        }
    }
}

fn unreadable(secret: &SecretSet, why: impl std::fmt::Display) -> Refusal {
    let (namespace, name) = (&secret.namespace, &secret.secret);
    Refusal::new(RefusalKind::Storage, format!("cannot read secret {name} in {namespace}: {why}"))
}

/// The ciphertext of a state's secrets, from a stopped server's folder.
pub fn sealed_secrets(data_dir: &Path, state: &State) -> Result<Vec<(Hash, Bytes)>, Refusal> {
    let read = |secret: &SecretSet| {
        let sealed = std::fs::read(Files::of(data_dir).path(secret.stored_as));
        Ok((secret.stored_as, sealed.map_err(|why| unreadable(secret, why))?.into()))
    };
    state.secrets().map(|secret| read(&secret.current)).collect()
}

pub(crate) fn write_sealed(data_dir: &Path, secrets: &[(Hash, Bytes)]) -> std::io::Result<()> {
    secrets.iter().try_for_each(|(id, sealed)| Files::of(data_dir).write_blocking(*id, sealed))
}

/// Puts the secrets of a stopped server's folder into NATS.
pub(crate) async fn migrate_secrets(
    data_dir: &Path,
    client: async_nats::Client,
    replicas: usize,
) -> Result<(), Refusal> {
    let (files, bucket) = (Files::of(data_dir), Bucket::new(client, replicas));
    for (id, _) in files.list().await {
        let sealed = files.read(id).await.map_err(|error| {
            Refusal::new(RefusalKind::Storage, format!("cannot read a stored secret: {error}"))
        })?;
        bucket.put(id, sealed).await.map_err(from_nats)?;
    }
    Ok(())
}
