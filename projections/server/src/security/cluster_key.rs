//! The one secret that a cluster's servers share. Every other key of theirs is derived from it.
//!
//! A rotation adds a key, and the earlier ones are kept, only to read what was written under them.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use orch_core::{Hash, KeyRotated, State};

use crate::security::random;

const PREFIX: &str = "orchkey_";
/// The earlier keys travel in one event.
pub(crate) const MAX_KEYS: usize = 4096;
/// How many earlier keys a token, a host or a server can be behind, and still follow.
pub(crate) const MAX_KEYS_BEHIND: usize = 32;
/// Enough for the keys and blank lines around them, and an end to a file such as `/dev/zero`.
const MAX_FILE_BYTES: u64 = MAX_KEYS as u64 * 80;

/// Every key that the cluster has had, oldest first. The last is in use.
#[derive(Clone, PartialEq, Eq)]
pub struct ClusterKey(Arc<[[u8; 32]]>);

#[derive(Debug, thiserror::Error)]
pub enum ClusterKeyError {
    #[error("cannot {action} the cluster key {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} does not hold a cluster key; `orch keygen` prints one", .0.display())]
    Malformed(PathBuf),
    #[error(
        "the cluster key {} has been replaced by `orch cluster rotate-key`. Give the new one, \
         which is the same file on any server that took part",
        .0.display()
    )]
    Replaced(PathBuf),
}

impl ClusterKey {
    pub(crate) const FILE: &str = "cluster.key";

    pub fn generate() -> Self {
        ClusterKey([random::bytes()].into())
    }

    pub fn read(path: &Path) -> Result<Self, ClusterKeyError> {
        let mut text = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut text))
            .map_err(|cause| ClusterKeyError::Io { action: "read", path: path.into(), cause })?;
        String::from_utf8_lossy(&text).parse().map_err(|_| ClusterKeyError::Malformed(path.into()))
    }

    /// A server that may not write to the file that it is given keeps later keys in its data folder.
    pub fn read_latest(path: &Path, data_dir: &Path) -> Result<Self, ClusterKeyError> {
        let given = Self::read(path)?;
        let own = Self::read(&Self::path_in(data_dir)).ok();
        Ok(own.filter(|own| own.includes(&given)).unwrap_or(given))
    }

    /// Where a one-machine server keeps its key.
    pub fn path_in(data_dir: &Path) -> PathBuf {
        data_dir.join(Self::FILE)
    }

    /// The key in a data folder, made on first use. The caller holds the folder's lock.
    pub(crate) fn load_or_create(data_dir: &Path) -> Result<Self, ClusterKeyError> {
        let path = Self::path_in(data_dir);
        if path.symlink_metadata().is_ok() {
            return Self::read(&path);
        }
        let key = Self::generate();
        key.save(data_dir).map_err(|cause| ClusterKeyError::Io { action: "save", path, cause })?;
        Ok(key)
    }

    pub(crate) fn save(&self, data_dir: &Path) -> io::Result<()> {
        self.save_as(&Self::path_in(data_dir), "")
    }

    /// A crash leaves the whole key or the file as it was. Servers that share a file give different
    /// names as `writer`.
    pub(crate) fn save_as(&self, path: &Path, writer: &str) -> io::Result<()> {
        let unfinished = path.with_added_extension(format!("new{writer}"));
        let _ = fs::remove_file(&unfinished);
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
        writeln!(file, "{self}")
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&unfinished, path))
            .inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    }

    /// A key for one purpose, which tells nothing of the others. A context never changes.
    pub(crate) fn derive(&self, context: &str) -> [u8; 32] {
        blake3::derive_key(context, self.newest())
    }

    /// The same under each key, newest first.
    pub(crate) fn derive_each(&self, context: &'static str) -> impl Iterator<Item = [u8; 32]> {
        self.0.iter().rev().map(move |key| blake3::derive_key(context, key))
    }

    /// The same under the first key, for what must never change and need not be secret.
    pub(crate) fn derive_from_first(&self, context: &str) -> [u8; 32] {
        blake3::derive_key(context, &self.0[0])
    }

    /// Tells one cluster from another, and is no secret. A rotation leaves it as it is.
    pub fn id(&self) -> Hash {
        Hash(self.derive_from_first("orch cluster id, version 1"))
    }

    /// How many rotations there have been.
    pub(crate) fn number(&self) -> u32 {
        self.0.len() as u32 - 1
    }

    /// As it was before each of the last rotations, newest first.
    pub(crate) fn recent(&self) -> impl Iterator<Item = ClusterKey> {
        (1..self.0.len()).rev().take(MAX_KEYS_BEHIND).map(|end| ClusterKey(self.0[..end].into()))
    }

    /// Whether it is `other`, or came from it by rotations.
    pub fn includes(&self, other: &ClusterKey) -> bool {
        self.0.starts_with(&other.0)
    }

    /// A key of another cluster, as after `orch store reset key`, is not concerned.
    pub(crate) fn lacks(&self, rotated: &KeyRotated) -> bool {
        let own = self.0.get(rotated.number as usize).map(fingerprint);
        own != Some(rotated.fingerprint) && rotated.cluster == self.id()
    }

    /// `path` is where it was read.
    pub fn check_is_current(&self, state: &State, path: &Path) -> Result<(), ClusterKeyError> {
        match state.access().last_rotation().is_some_and(|rotated| self.lacks(rotated)) {
            true => Err(ClusterKeyError::Replaced(path.into())),
            false => Ok(()),
        }
    }

    pub(super) fn of_keys(former: &[[u8; 32]], newest: [u8; 32]) -> Self {
        ClusterKey(former.iter().copied().chain([newest]).collect())
    }

    pub(super) fn keys(&self) -> &[[u8; 32]] {
        &self.0
    }

    fn newest(&self) -> &[u8; 32] {
        self.0.last().expect("there is always a key")
    }
}

pub(super) fn fingerprint(key: &[u8; 32]) -> Hash {
    Hash(blake3::derive_key("orch key fingerprint, version 1", key))
}

impl FromStr for ClusterKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key =
            |line: &str| Some(blake3::Hash::from_hex(line.strip_prefix(PREFIX)?).ok()?.into());
        let lines = text.trim_start_matches('\u{feff}').split_ascii_whitespace();
        let keys: Option<Arc<[[u8; 32]]>> = lines.map(key).collect();
        keys.filter(|keys| !keys.is_empty()).map(ClusterKey).ok_or("it is not a cluster key")
    }
}

/// The secret itself, as it stands in a key file: one line for each key.
impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|key| format!("{PREFIX}{}", Hash(*key))).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClusterKey(id {:?})", self.id())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_folder_keeps_its_key_and_only_its_owner_reads_it() {
        let dir = tempfile::tempdir().unwrap();
        let key = ClusterKey::load_or_create(dir.path()).unwrap();
        assert_eq!(ClusterKey::load_or_create(dir.path()).unwrap(), key);
        let mode = dir.path().join(ClusterKey::FILE).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
        assert_ne!(key.id(), ClusterKey::generate().id());
    }

    #[test]
    fn a_damaged_key_is_reported_and_never_replaced() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(ClusterKey::FILE), "orchkey_12").unwrap();
        let error = ClusterKey::load_or_create(dir.path()).unwrap_err();
        assert!(error.to_string().contains("does not hold a cluster key"));
        assert_eq!(fs::read(dir.path().join(ClusterKey::FILE)).unwrap(), b"orchkey_12");
    }
}
