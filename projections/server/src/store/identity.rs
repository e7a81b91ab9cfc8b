//! A file beside the log that tells which key and which history the data folder belongs to, how far
//! that has gone, and what it has revoked.
//!
//! It is only a witness. One that is missing or damaged says nothing, and is written again.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use orch_core::{Actor, Command, Event, Fact, Generation, Hash, Request, State, state::Holder};
use orch_record::{Fold, Head};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{ClusterKey, runtime::node::Node};

pub(crate) const FILE: &str = "identity";
/// The oldest make room.
const MAX_REVOKED: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    /// The key's public ID.
    pub cluster: Hash,
    /// Whether the key is the folder's own file, and not one given with `--cluster-key`.
    pub has_key: bool,
    /// The log's first generation.
    pub origin: Generation,
    /// Where the log stood at the last start, stop or revocation.
    pub generation: Generation,
    pub head: Head,
    /// The hashes of revoked tokens and hosts' credentials, oldest first.
    pub revoked: Vec<Hash>,
}

impl Identity {
    /// It keeps the revocations of the one that `data_dir` has.
    pub(super) fn of(data_dir: &Path, key: &ClusterKey, Fold { head, state, .. }: &Fold) -> Self {
        Identity {
            cluster: key.id(),
            has_key: ClusterKey::read(&ClusterKey::path_in(data_dir)).is_ok_and(|own| own == *key),
            origin: state.origin(),
            generation: state.generation(),
            head: *head,
            revoked: revoked_in(data_dir),
        }
    }

    pub(super) fn read(data_dir: &Path) -> Option<Self> {
        let text = fs::read_to_string(data_dir.join(FILE)).ok()?;
        let (json, checksum) = text.trim_end().split_once('\n')?;
        let is_whole = Hash::of(json.as_bytes()).to_string() == checksum;
        serde_json::from_str(json).ok().filter(|_| is_whole)
    }

    pub(super) fn save(&self, data_dir: &Path) -> io::Result<()> {
        if Self::read(data_dir).as_ref() == Some(self) {
            return Ok(());
        }
        let (json, unfinished) = (serde_json::to_string(self)?, data_dir.join("identity.new"));
        let mut file = File::create(&unfinished)?;
        writeln!(file, "{json}\n{}", Hash::of(json.as_bytes()))?;
        file.sync_all()?;
        fs::rename(unfinished, data_dir.join(FILE))?;
        File::open(data_dir)?.sync_all()
    }
}

pub(crate) fn revoked_in(data_dir: &Path) -> Vec<Hash> {
    Identity::read(data_dir).map(|identity| identity.revoked).unwrap_or_default()
}

/// Keeps a running server's file up to date.
pub(crate) struct IdentityFile {
    data_dir: PathBuf,
    revoked: Mutex<Vec<Hash>>,
    saving: Mutex<()>,
}

impl IdentityFile {
    pub(crate) fn of(data_dir: &Path) -> Self {
        let revoked = Mutex::new(revoked_in(data_dir));
        IdentityFile { data_dir: data_dir.into(), revoked, saving: Mutex::default() }
    }

    pub(crate) fn notice(&self, before: &State, events: &[Event]) {
        let access = before.access();
        let hashes = events.iter().filter_map(|event| match &event.fact {
            Fact::TokenRevoked(it) => Some(access.token(&it.token)?.secret_hash),
            Fact::HostRevoked(it) => Some(access.credential(&it.host)?.secret_hash),
            _ => None,
        });
        for hash in hashes {
            let mut revoked = lock(&self.revoked);
            revoked.retain(|known| *known != hash);
            if revoked.len() >= MAX_REVOKED {
                revoked.remove(0);
            }
            revoked.push(hash);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes the file. A folder that is given `--nats` by mistake stays what it was.
pub(crate) async fn note(node: &Arc<Node>) {
    let node = node.clone();
    let save = move || {
        let IdentityFile { data_dir, revoked, saving } = &node.identity;
        let _one_at_a_time = lock(saving);
        let (fold, revoked) = (node.committed(), lock(revoked).clone());
        let identity = Identity { revoked, ..Identity::of(data_dir, &node.key(), &fold) };
        if fold.head.records > 0
            && (node.cluster.is_none() || node.store.is_copy())
            && let Err(error) = identity.save(data_dir)
        {
            tracing::warn!("cannot write {}: {error}", data_dir.join(FILE).display());
        }
    };
    let _ = tokio::task::spawn_blocking(save).await;
}

/// A log that was restored on another server, or by an older release, may lack revocations that
/// this folder knows. No secret is ever given out twice.
async fn revoke_again(node: &Node) {
    let first_revived = || {
        let fold = node.committed();
        lock(&node.identity.revoked).iter().find_map(|hash| {
            Some(match fold.state.access().holder(hash)? {
                Holder::Token(it) => Command::RevokeToken { token: it.name.clone() },
                Holder::Host(host) => Command::RevokeHost { host: host.clone() },
            })
        })
    };
    while first_revived().is_some() {
        // On a copy that is behind, the name could by now be another's.
        if node.catch_up_for_read().await
            && let Some(command) = first_revived()
            && node.command(Request::new(Actor::RESTORE, command)).await.is_ok()
        {
            tracing::warn!("the log had lost a revocation, which is made again");
        } else {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

/// Notes each revocation and each new generation, and at `stop` the log's end.
pub(crate) async fn keep(node: Arc<Node>, stop: CancellationToken) {
    let landmark = |fold: &Fold| (fold.state.generation(), fold.state.access().revocations());
    let mut commits = node.commits();
    if node.cluster.is_some() {
        stop.run_until_cancelled(node.until_caught_up()).await;
    }
    loop {
        let (noted, is_last) = (landmark(&node.committed()), stop.is_cancelled());
        note(&node).await;
        if is_last {
            return;
        }
        stop.run_until_cancelled(revoke_again(&node)).await;
        let changed = async { drop(commits.wait_for(|fold| landmark(fold) != noted).await) };
        stop.run_until_cancelled(changed).await;
    }
}
