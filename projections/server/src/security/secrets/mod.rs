//! The store of secrets' ciphertext.
//!
//! A value is stored before the event that names it commits, so whoever has folded that event can
//! read it. Each server keeps a copy of all that its state names, and removes what its log has
//! replaced or deleted.

mod bucket;
mod files;
mod sweep;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use bucket::Bucket;
use bytes::Bytes;
use files::{Cipher, Files};
use orch_core::{Hash, Refusal, RefusalKind, SecretSet, State, protocol::subscription::Plaintext};
use orch_log::RocksLog;
use orch_record::Fold;
use sweep::{COMMIT_GRACE, Sweeper};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{ClusterKey, runtime::refusals::unavailable, security::keyring::Keyring};

/// In the data folder.
pub(crate) const FOLDER: &str = "secrets";
const RETRY_AFTER: Duration = Duration::from_secs(1);
const PURGE_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct SecretStore {
    keys: Keyring,
    /// The number of the key under which all of them were last seen to be stored.
    sealed_under: AtomicU32,
    files: Files,
    /// In a cluster, once NATS has been reached.
    bucket: OnceLock<Bucket>,
    is_shared: bool,
    /// What this process has stored, and when, until an event is seen to name it.
    stored_here: Mutex<BTreeMap<Hash, Instant>>,
}

impl SecretStore {
    pub(crate) fn new(data_dir: &Path, keys: &Keyring, is_shared: bool) -> Self {
        SecretStore {
            keys: keys.clone(),
            sealed_under: AtomicU32::new(0),
            files: Files::of(data_dir),
            bucket: OnceLock::new(),
            is_shared,
            stored_here: Mutex::default(),
        }
    }

    pub(crate) fn share_through(&self, client: async_nats::Client, replicas: usize) {
        let _ = self.bucket.set(Bucket::new(client, replicas));
    }

    fn cipher(&self) -> Cipher {
        Cipher::new(&self.keys.current())
    }

    pub(crate) fn sealed_under(&self) -> u32 {
        self.sealed_under.load(Ordering::Relaxed)
    }

    fn stored_here(&self) -> MutexGuard<'_, BTreeMap<Hash, Instant>> {
        self.stored_here.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bucket(&self) -> Result<Option<&Bucket>, Refusal> {
        match self.bucket.get() {
            None if self.is_shared => Err(unavailable("this server is waiting for NATS")),
            bucket => Ok(bucket),
        }
    }

    pub(crate) async fn put(&self, secret: &SecretSet, value: &Plaintext) -> Result<(), Refusal> {
        let sealed = self.cipher().seal(secret, value);
        self.stored_here().insert(secret.stored_as, Instant::now());
        if let Some(bucket) = self.bucket()? {
            bucket.put(secret.stored_as, sealed.clone()).await.map_err(from_nats)?;
        }
        self.files.write(secret.stored_as, sealed).await.map_err(|error| {
            Refusal::new(RefusalKind::Storage, format!("cannot store the secret: {error}"))
        })
    }

    pub(crate) async fn get(&self, secret: &SecretSet) -> Result<Plaintext, Refusal> {
        let own = self.files.read(secret.stored_as).await.ok();
        if let Some(value) = own.and_then(|sealed| self.cipher().open(secret, &sealed)) {
            return Ok(value);
        }
        let damaged = || {
            let message = "its stored value is missing or damaged; set it again";
            Refusal::new(RefusalKind::Storage, message)
        };
        let bucket = self.bucket()?.ok_or_else(damaged)?;
        let sealed = bucket.get(secret.stored_as).await.map_err(from_nats)?;
        let value = self.cipher().open(secret, &sealed).ok_or_else(damaged)?;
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
            all.push((secret.stored_as, self.cipher().seal(secret, &value)));
        }
        Ok(all)
    }

    /// Replaces ciphertext of an earlier key, here and in NATS. Its name and version stay, so no
    /// task notices, and every server makes the same bytes. False if it is to be tried again.
    async fn seal_again(&self, secret: &SecretSet) -> bool {
        let id = secret.stored_as;
        let sealed = match self.get(secret).await {
            Ok(value) => self.cipher().seal(secret, &value),
            Err(refusal) => return refusal.kind == RefusalKind::Storage && !self.is_shared,
        };
        let is_here = self.files.read(id).await.is_ok_and(|own| own == sealed)
            || self.files.replace(id, sealed.clone()).await.is_ok();
        is_here
            && match self.bucket() {
                Ok(Some(bucket)) => {
                    bucket.get(id).await.is_ok_and(|shared| shared == sealed)
                        || bucket.put(id, sealed).await.is_ok()
                }
                other => other.is_ok(),
            }
    }

    /// False if NATS may still have it.
    pub(crate) async fn remove(&self, id: Hash) -> bool {
        self.stored_here().remove(&id);
        self.files.remove(id).await;
        match self.bucket() {
            Ok(Some(bucket)) => {
                matches!(timeout(PURGE_PATIENCE, bucket.purge(id)).await, Ok(Ok(())))
            }
            other => other.is_ok(),
        }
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
    log: RocksLog,
    commits: watch::Receiver<Arc<Fold>>,
    leads: impl Fn() -> bool,
) {
    let sweeping = async {
        let mut sweeper = Sweeper::new(log);
        sleep(RETRY_AFTER).await;
        loop {
            let fold = commits.borrow().clone();
            if let Err(error) = sweeper.sweep(store, &fold, leads()).await {
                tracing::debug!("cannot tidy the store of secrets: {error}");
            }
            drop(fold);
            sleep(COMMIT_GRACE / 2).await;
        }
    };
    tokio::join!(follow(store, commits.clone()), sweeping);
}

async fn follow(store: &SecretStore, mut commits: watch::Receiver<Arc<Fold>>) {
    let (mut known, mut copied) = (BTreeSet::new(), BTreeSet::new());
    let (mut keys, mut number) = (store.keys.subscribe(), 0);
    loop {
        let state = commits.borrow_and_update().state.clone();
        if std::mem::replace(&mut number, keys.borrow_and_update().number()) != number {
            copied.clear();
        }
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
                && match number {
                    0 => !store.is_shared || store.get(secret).await.is_ok(),
                    _ => store.seal_again(secret).await,
                }
            {
                copied.insert(secret.stored_as);
            }
        }
        let is_behind = known.len() > named.len() || copied.len() < named.len();
        if !is_behind {
            store.sealed_under.store(number, Ordering::Relaxed);
        }
        tokio::select! {
            _ = keys.changed() => {}
            _ = commits.wait_for(|fold| !fold.state.has_same_secrets(&state)) => {}
            () = sleep(RETRY_AFTER), if is_behind => {}
        }
    }
}

fn unreadable(secret: &SecretSet, why: impl std::fmt::Display) -> Refusal {
    let (namespace, name) = (&secret.namespace, &secret.secret);
    Refusal::new(RefusalKind::Storage, format!("cannot read secret {name} in {namespace}: {why}"))
}

/// The ciphertext of a state's secrets, from a stopped server's folder. With a key, each is seen to open.
pub fn sealed_secrets(
    data_dir: &Path,
    key: Option<&ClusterKey>,
    state: &State,
) -> Result<Vec<(Hash, Bytes)>, Refusal> {
    state.secrets().map(|secret| read_sealed(data_dir, key, &secret.current)).collect()
}

fn read_sealed(
    data_dir: &Path,
    key: Option<&ClusterKey>,
    secret: &SecretSet,
) -> Result<(Hash, Bytes), Refusal> {
    let path = Files::of(data_dir).path(secret.stored_as);
    let failed =
        |why: &dyn std::fmt::Display| unreadable(secret, format!("{}: {why}", path.display()));
    let sealed = std::fs::read(&path).map_err(|why| failed(&why))?;
    if key.is_some_and(|key| Cipher::new(key).open(secret, &sealed).is_none()) {
        return Err(failed(&"it is damaged, or was made under another key"));
    }
    Ok((secret.stored_as, sealed.into()))
}

/// The state's secrets of which the folder has no ciphertext, as `NAMESPACE/NAME`.
pub(crate) fn missing(data_dir: &Path, state: &State) -> Vec<String> {
    let lacking = state.secrets().filter(|it| read_sealed(data_dir, None, &it.current).is_err());
    lacking.map(|it| format!("{}/{}", it.current.namespace, it.current.secret)).collect()
}

/// Whether the folder has ciphertext of the state's secrets, and none of it opens.
pub(crate) fn are_under_another_key(data_dir: &Path, key: &ClusterKey, state: &State) -> bool {
    let has_any = |key| state.secrets().any(|it| read_sealed(data_dir, key, &it.current).is_ok());
    has_any(None) && !has_any(Some(key))
}

pub(crate) fn write_sealed(data_dir: &Path, secrets: &[(Hash, Bytes)]) -> std::io::Result<()> {
    secrets.iter().try_for_each(|(id, sealed)| Files::of(data_dir).write_blocking(*id, sealed))
}

/// Puts the secrets of a stopped server's folder into NATS. A damaged file must not take the place
/// of a sound value there, nor keep the log from being brought back.
pub(crate) async fn migrate_secrets(
    data_dir: &Path,
    (key, state): (&ClusterKey, &State),
    client: async_nats::Client,
    replicas: usize,
) -> Result<Vec<String>, Refusal> {
    let (bucket, mut missing) = (Bucket::new(client, replicas), Vec::new());
    bucket.stream().await.map_err(from_nats)?;
    for secret in state.secrets().map(|secret| &secret.current) {
        match read_sealed(data_dir, Some(key), secret) {
            Ok((id, sealed)) => bucket.put(id, sealed).await.map_err(from_nats)?,
            Err(_) if bucket.get(secret.stored_as).await.is_ok() => {}
            Err(_) => missing.push(format!("{}/{}", secret.namespace, secret.secret)),
        }
    }
    Ok(missing)
}
