//! The one secret that a cluster's servers share. Every other key of theirs is derived from it.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use orch_core::Hash;

use crate::security::random;

const PREFIX: &str = "orchkey_";
/// Enough for a key and the blank lines around it, and an end to a file such as `/dev/zero`.
const MAX_FILE_BYTES: u64 = 1024;

#[derive(Clone, PartialEq, Eq)]
pub struct ClusterKey([u8; 32]);

#[derive(Debug, thiserror::Error)]
pub enum ClusterKeyError {
    #[error("cannot {action} the cluster key {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} does not hold a cluster key; `orch keygen` prints one", .0.display())]
    Malformed(PathBuf),
}

impl ClusterKey {
    pub(crate) const FILE: &str = "cluster.key";

    pub fn generate() -> Self {
        ClusterKey(random::bytes())
    }

    pub fn read(path: &Path) -> Result<Self, ClusterKeyError> {
        let mut text = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut text))
            .map_err(|cause| ClusterKeyError::Io { action: "read", path: path.into(), cause })?;
        let hex = text.trim_ascii().strip_prefix(PREFIX.as_bytes());
        hex.and_then(|hex| blake3::Hash::from_hex(hex).ok())
            .map(|key| ClusterKey(key.into()))
            .ok_or_else(|| ClusterKeyError::Malformed(path.into()))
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

    /// A crash leaves the whole key or none.
    pub(crate) fn save(&self, data_dir: &Path) -> io::Result<()> {
        let unfinished = data_dir.join(format!("{}.new", Self::FILE));
        let _ = fs::remove_file(&unfinished);
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
        writeln!(file, "{self}")?;
        file.sync_all()?;
        fs::rename(unfinished, Self::path_in(data_dir))?;
        File::open(data_dir)?.sync_all()
    }

    /// A key for one purpose, which tells nothing of the others. A context never changes.
    pub(crate) fn derive(&self, context: &str) -> [u8; 32] {
        blake3::derive_key(context, &self.0)
    }

    /// Tells one cluster from another, and is no secret.
    pub fn id(&self) -> Hash {
        Hash(self.derive("orch cluster id, version 1"))
    }
}

/// The secret itself, as it stands in a key file.
impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", Hash(self.0))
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
