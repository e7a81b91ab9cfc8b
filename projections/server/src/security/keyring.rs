//! A running server's cluster key, which follows the rotations in the log.
//!
//! The event holds the new key for this server, so a crash before the file is saved loses nothing.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use orch_core::{Hash, KeyRotated, State};
use tokio::sync::watch;

use super::{
    cluster_key::{ClusterKey, ClusterKeyError},
    handover::{self, ExchangeKey},
};

/// In the data folder.
const EXCHANGE_FILE: &str = "exchange.key";
/// Servers learn of a rotation a moment apart. For this long, they still hear the key before it.
const GRACE: Duration = Duration::from_secs(2);

/// Clones share the key.
#[derive(Clone)]
pub(crate) struct Keyring(Arc<Shared>);

struct Shared {
    current: watch::Sender<ClusterKey>,
    data_dir: PathBuf,
    /// Without it, the key is the data folder's own.
    key_file: Option<PathBuf>,
    exchange: Mutex<Option<ExchangeKey>>,
    rotated_at: Mutex<Option<Instant>>,
    /// The number of the last key that is on disk, and where it is.
    saved: watch::Sender<Option<(u32, PathBuf)>>,
}

impl Keyring {
    pub(crate) fn new(key: ClusterKey, data_dir: &Path, key_file: Option<&Path>) -> Self {
        Keyring(Arc::new(Shared {
            current: watch::Sender::new(key),
            data_dir: data_dir.into(),
            key_file: key_file.map(Path::to_owned),
            exchange: Mutex::default(),
            rotated_at: Mutex::default(),
            saved: watch::Sender::default(),
        }))
    }

    pub(crate) fn current(&self) -> ClusterKey {
        self.0.current.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<ClusterKey> {
        self.0.current.subscribe()
    }

    /// The public half. The secret one is on disk before anyone hears of it.
    pub(crate) fn exchange_key(&self) -> io::Result<Hash> {
        self.exchange(true).map(|key| key.public())
    }

    /// The data folder alone is not enough for it, in case the cluster key is kept apart from that.
    fn exchange(&self, may_create: bool) -> io::Result<ExchangeKey> {
        let mut known = self.0.exchange.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(key) = *known {
            return Ok(key);
        }
        let path = self.0.data_dir.join(EXCHANGE_FILE);
        let seed = match ClusterKey::read(&path) {
            Ok(seed) => seed,
            Err(ClusterKeyError::Io { cause, .. }) if cause.kind() != io::ErrorKind::NotFound => {
                return Err(cause);
            }
            Err(_) if may_create => {
                let seed = ClusterKey::generate();
                seed.save_as(&path, "")?;
                seed
            }
            Err(error) => return Err(io::Error::other(error)),
        };
        let context = "orch exchange key, version 1";
        let key =
            blake3::keyed_hash(&seed.derive(context), &self.current().derive_from_first(context));
        Ok(*known.insert(ExchangeKey(key.into())))
    }

    /// The event that would replace the key, for the servers with these exchange keys.
    pub(crate) fn rotation(&self, recipients: impl Iterator<Item = Hash>) -> KeyRotated {
        handover::rotate(&self.current(), recipients)
    }

    /// Fails if the state has a key that this server was not given.
    pub(crate) fn follow(&self, state: &State) -> Result<(), ClusterKeyError> {
        match state.access().last_rotation() {
            Some(rotated) if !self.take(rotated) => {
                Err(ClusterKeyError::Replaced(self.given_file()))
            }
            _ => Ok(()),
        }
    }

    /// False if this server still lacks that key.
    pub(crate) fn take(&self, rotated: &KeyRotated) -> bool {
        if self.current().lacks(rotated)
            && let Some(new) = self.exchange(false).ok().and_then(|own| own.open(rotated))
        {
            self.0.current.send_if_modified(|current| {
                let is_news = new.includes(current) && new != *current;
                if is_news {
                    tracing::info!("the cluster key has been replaced by number {}", new.number());
                    *self.0.rotated_at.lock().unwrap_or_else(PoisonError::into_inner) =
                        Some(Instant::now());
                    *current = new;
                }
                is_news
            });
        }
        !self.current().lacks(rotated)
    }

    /// Whether other servers may still be using the key before this one.
    pub(crate) fn is_in_grace(&self) -> bool {
        let rotated_at = *self.0.rotated_at.lock().unwrap_or_else(PoisonError::into_inner);
        rotated_at.is_some_and(|at| at.elapsed() < GRACE)
    }

    pub(crate) fn saved(&self) -> Option<(u32, PathBuf)> {
        self.0.saved.borrow().clone()
    }

    fn given_file(&self) -> PathBuf {
        self.0.key_file.clone().unwrap_or_else(|| ClusterKey::path_in(&self.0.data_dir))
    }

    /// Into the file that the server was given if it may, and else into its data folder. Blocks.
    pub(crate) fn save(&self) -> io::Result<()> {
        let (key, own) = (self.current(), ClusterKey::path_in(&self.0.data_dir));
        let writer = format!("-{:.8}", Hash::of(own.as_os_str().as_encoded_bytes()));
        // A file that holds anything but an earlier key is left alone.
        let update = |path: &Path| match ClusterKey::read(path).map_err(io::Error::other)? {
            found if found.includes(&key) => Ok(()),
            found if key.includes(&found) => key.save_as(&fs::canonicalize(path)?, &writer),
            _ => Err(io::Error::other(format!("{} holds another cluster's key", path.display()))),
        };
        let given = self.given_file();
        let path = match update(&given) {
            Ok(()) => {
                let _ = update(&own);
                given
            }
            Err(_) if !own.exists() => key.save(&self.0.data_dir).map(|()| own)?,
            Err(_) => update(&own).map(|()| own)?,
        };
        self.0.saved.send_replace(Some((key.number(), std::path::absolute(path)?)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_file_that_cannot_be_replaced_is_continued_in_the_data_folder() {
        let (data, keys) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        // No file can have the longer name of the unfinished copy, whoever runs this.
        let (first, given) = (ClusterKey::generate(), keys.path().join("k".repeat(250)));
        fs::write(&given, format!("\u{feff}{first}\r\n")).unwrap();
        let ring = Keyring::new(first.clone(), data.path(), Some(&given));
        let rotated = ring.rotation([ring.exchange_key().unwrap()].into_iter());
        assert!(ring.take(&rotated));
        ring.save().unwrap();

        assert_eq!(ring.saved(), Some((1, ClusterKey::path_in(data.path()))));
        assert_eq!(ClusterKey::read(&given).unwrap(), first);
        assert_eq!(ClusterKey::read_latest(&given, data.path()).unwrap(), ring.current());
    }
}
