//! Secrets' ciphertext in the data folder, one file for each, and the cipher.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use orch_core::{Hash, SecretSet, protocol::subscription::Plaintext};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::ClusterKey;

const CONTEXT: &str = "orch secrets, version 1";

pub(super) struct Cipher(ClusterKey);

impl Cipher {
    pub(super) fn new(key: &ClusterKey) -> Self {
        Cipher(key.clone())
    }

    /// `stored_as` is random and never used again, so each key seals once and needs no nonce.
    fn parts(key: &[u8; 32], secret: &SecretSet) -> (LessSafeKey, Nonce, Aad<Vec<u8>>) {
        let key = blake3::keyed_hash(key, &secret.stored_as.0);
        let key = UnboundKey::new(&CHACHA20_POLY1305, key.as_bytes()).expect("it has 32 bytes");
        let bound_to = rmp_serde::to_vec(&(&secret.namespace, &secret.secret, secret.version));
        let bound_to = Aad::from(bound_to.expect("names always encode"));
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN]), bound_to)
    }

    pub(super) fn seal(&self, secret: &SecretSet, value: &Plaintext) -> Bytes {
        let (key, nonce, bound_to) = Self::parts(&self.0.derive(CONTEXT), secret);
        let mut bytes = value.0.to_vec();
        key.seal_in_place_append_tag(nonce, bound_to, &mut bytes).expect("a secret is small");
        bytes.into()
    }

    /// Under any key so far: it may come from a backup, or a rotation may be under way.
    pub(super) fn open(&self, secret: &SecretSet, sealed: &[u8]) -> Option<Plaintext> {
        self.0.derive_each(CONTEXT).find_map(|key| {
            let ((key, nonce, bound_to), mut bytes) = (Self::parts(&key, secret), sealed.to_vec());
            let value = key.open_in_place(nonce, bound_to, &mut bytes).ok()?;
            Some(Plaintext(Bytes::copy_from_slice(value)))
        })
    }
}

#[derive(Clone)]
pub(super) struct Files(PathBuf);

impl Files {
    pub(super) fn of(data_dir: &Path) -> Self {
        Files(data_dir.join(super::FOLDER))
    }

    pub(super) fn path(&self, id: Hash) -> PathBuf {
        self.0.join(id.to_string())
    }

    pub(super) async fn read(&self, id: Hash) -> io::Result<Bytes> {
        tokio::fs::read(self.path(id)).await.map(Bytes::from)
    }

    /// A file that a crash cuts short fails to open, and no committed event names it alone.
    pub(super) async fn write(&self, id: Hash, sealed: Bytes) -> io::Result<()> {
        let files = self.clone();
        tokio::task::spawn_blocking(move || files.write_blocking(id, &sealed)).await?
    }

    /// A crash leaves the old ciphertext or the new.
    pub(super) async fn replace(&self, id: Hash, sealed: Bytes) -> io::Result<()> {
        let files = self.clone();
        let replace = move || {
            let unfinished = files.0.join("unfinished");
            files.write_at(&unfinished, &sealed)?;
            fs::rename(unfinished, files.path(id))?;
            File::open(&files.0)?.sync_all()
        };
        tokio::task::spawn_blocking(replace).await?
    }

    pub(super) fn write_blocking(&self, id: Hash, sealed: &[u8]) -> io::Result<()> {
        self.write_at(&self.path(id), sealed)?;
        self.0.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
    }

    fn write_at(&self, path: &Path, sealed: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let mut file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.write_all(sealed)?;
        file.set_len(sealed.len() as u64)?;
        file.sync_all()
    }

    pub(super) async fn remove(&self, id: Hash) {
        match tokio::fs::remove_file(self.path(id)).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot remove an old secret from {}: {error}", self.0.display());
            }
            _ => {}
        }
    }

    pub(super) async fn list(&self) -> Vec<Hash> {
        let folder = self.0.clone();
        let described = |entry: fs::DirEntry| {
            Some(Hash(blake3::Hash::from_hex(entry.file_name().to_str()?).ok()?.into()))
        };
        let list = move || {
            fs::read_dir(folder).into_iter().flatten().flatten().filter_map(described).collect()
        };
        tokio::task::spawn_blocking(list).await.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use orch_core::Name;

    use super::*;

    #[test]
    fn ciphertext_opens_only_as_the_secret_that_it_was_made_for() {
        let (cipher, other) = (Cipher::new(&ClusterKey::generate()), Name::new("x").unwrap());
        let (namespace, secret) = (Name::DEFAULT, Name::DEFAULT);
        let own = SecretSet { namespace, secret, version: 1, stored_as: Hash([1; 32]) };
        let value = Plaintext("hunter2".into());
        let sealed = cipher.seal(&own, &value);
        assert_eq!(cipher.open(&own, &sealed), Some(value));
        for wrong in [
            SecretSet { namespace: other.clone(), ..own.clone() },
            SecretSet { secret: other, ..own.clone() },
            SecretSet { version: 2, ..own.clone() },
        ] {
            assert_eq!(cipher.open(&wrong, &sealed), None);
        }
        assert_eq!(Cipher::new(&ClusterKey::generate()).open(&own, &sealed), None);
    }
}
