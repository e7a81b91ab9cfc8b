//! The artifacts that this host has fetched lately. Any failure here only costs a download.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use orch_core::{Hash, Millis, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    host::{disk::Disk, fingerprint},
    lock,
};

const FOLDER: &str = "artifacts";
const MAX_BYTES: u64 = 10 << 30;
/// It takes at most this part of the room that the disk would have without it.
const PART_OF_ROOM: u64 = 4;
const UNUSED_FOR: Duration = Duration::from_secs(7 * 86_400);
/// How long after its preflight an instance may use what that fetched, without asking the source.
const RESERVED_FOR: Millis = Millis::seconds(1800);
const TRIM_EVERY: Duration = Duration::from_secs(10);

/// Each entry is a file that is never written to, and a note beside it whose time is its last use.
pub(in crate::prepare) struct Cache(Mutex<PathBuf>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Note {
    pub etag: Option<String>,
    pub is_tree: bool,
    /// Of the file, which is not synced.
    hash: String,
    /// When the preflights of these instances fetched it.
    reserved: BTreeMap<String, Timestamp>,
}

impl Note {
    /// Blocks.
    pub(super) fn of(file: &Path, etag: Option<String>, is_tree: bool) -> Option<Note> {
        Some(Note { etag, is_tree, hash: hash_of(file)?, reserved: BTreeMap::new() })
    }

    fn read(entry: &Path) -> Option<Note> {
        serde_json::from_slice(&fs::read(entry.with_extension("json")).ok()?).ok()
    }

    fn write(&self, entry: &Path) -> io::Result<()> {
        fs::write(entry.with_extension("json"), serde_json::to_vec(self)?)
    }
}

fn hash_of(file: &Path) -> Option<String> {
    Some(blake3::Hasher::new().update_reader(File::open(file).ok()?).ok()?.finalize().to_string())
}

impl Cache {
    pub(in crate::prepare) fn open(agent: &Path) -> Arc<Self> {
        let cache = Arc::new(Cache(Mutex::new(agent.join(FOLDER))));
        let weak = Arc::downgrade(&cache);
        tokio::spawn(async move {
            while let Some(cache) = weak.upgrade() {
                let _ = tokio::task::spawn_blocking(move || trim(&lock(&cache.0))).await;
                tokio::time::sleep(TRIM_EVERY).await;
            }
        });
        cache
    }

    /// Puts an entry at `to`, and says whether it was reserved for the `instance`, which it then is
    /// no longer. Blocks.
    pub(super) fn take(
        &self,
        key: Hash,
        to: &Path,
        instance: Option<&str>,
    ) -> Option<(Note, bool)> {
        let _ = fs::remove_file(to);
        let folder = lock(&self.0);
        let entry = folder.join(key.to_string());
        let mut note = Note::read(&entry)?;
        let reserved_at = instance.and_then(|it| note.reserved.remove(it));
        note.write(&entry).and_then(|()| fs::hard_link(&entry, to)).ok()?;
        drop(folder);
        let is_reserved =
            reserved_at.is_some_and(|at| (at..at + RESERVED_FOR).contains(&fingerprint::date()));
        (hash_of(to)? == note.hash).then_some((note, is_reserved))
    }

    /// Blocks.
    pub(super) fn keep(
        &self,
        key: Hash,
        file: &Path,
        mut note: Note,
        for_instance: Option<String>,
    ) {
        let folder = lock(&self.0);
        let (entry, now) = (folder.join(key.to_string()), fingerprint::date());
        note.reserved = Note::read(&entry).map(|it| it.reserved).unwrap_or_default();
        note.reserved.retain(|_, at| now.since(*at) < RESERVED_FOR);
        note.reserved.extend(for_instance.map(|it| (it, now)));
        remove(&entry);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&*folder);
        if let Err(error) =
            made.and_then(|()| fs::hard_link(file, &entry)).and_then(|()| note.write(&entry))
        {
            tracing::debug!("cannot keep an artifact in {}: {error}", folder.display());
        }
        trim(&folder);
    }
}

fn remove(entry: &Path) {
    let _ = fs::remove_file(entry.with_extension("json"));
    let _ = fs::remove_file(entry);
}

/// Those that were used last stay.
fn trim(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let used_at =
        |entry: &Path| entry.with_extension("json").metadata().and_then(|it| it.modified());
    let entries = paths.filter(|path| path.extension().is_none()).map(|entry| {
        let bytes = entry.metadata().map_or(0, |it| it.len());
        (used_at(&entry).unwrap_or(SystemTime::UNIX_EPOCH), bytes, entry)
    });
    let mut entries = Vec::from_iter(entries);
    entries.sort();
    let own: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
    let room =
        Disk::of(folder).map_or(0, |it| (it.free_bytes + own).saturating_sub(it.left_by_agent()));
    let mut left = MAX_BYTES.min(room / PART_OF_ROOM);
    for (used_at, bytes, entry) in entries.into_iter().rev() {
        match left.checked_sub(bytes).filter(|_| used_at.elapsed().unwrap_or_default() < UNUSED_FOR)
        {
            Some(rest) => left = rest,
            None => remove(&entry),
        }
    }
}
