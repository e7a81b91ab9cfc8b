//! Encrypts what is to lie in the log, under a key that is derived from the cluster key.

use orch_core::Blob;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::ClusterKey;

pub(crate) struct Sealer {
    key: ClusterKey,
    of_texts: &'static str,
    of_nonces: &'static str,
}

fn cipher(key: [u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).expect("the key has 32 bytes"))
}

impl Sealer {
    /// The two texts tell this use of the cluster key from any other, and never change.
    pub(crate) fn new(key: &ClusterKey, of_texts: &'static str, of_nonces: &'static str) -> Self {
        Sealer { key: key.clone(), of_texts, of_nonces }
    }

    /// It opens only with the same `context`. The nonce is a keyed hash of both, so that a repeated
    /// request is the same command.
    pub(crate) fn seal(&self, text: &[u8], context: &[u8]) -> Blob {
        let mut hasher = blake3::Hasher::new_keyed(&self.key.derive(self.of_nonces));
        if !context.is_empty() {
            hasher.update(blake3::hash(context).as_bytes());
        }
        let hash = hasher.update(text).finalize();
        let nonce = *hash.as_bytes().first_chunk::<NONCE_LEN>().expect("a hash is longer");
        let (once, mut sealed) = (Nonce::assume_unique_for_key(nonce), text.to_vec());
        cipher(self.key.derive(self.of_texts))
            .seal_in_place_append_tag(once, Aad::from(context), &mut sealed)
            .expect("it is far below the cipher's limit");
        Blob([&nonce[..], &sealed].concat().into())
    }

    /// The log does not change, so it may have been sealed under any earlier key.
    pub(crate) fn open(&self, sealed: &Blob, context: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.0.split_first_chunk::<NONCE_LEN>()?;
        self.key.derive_each(self.of_texts).find_map(|key| {
            let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
            Some(cipher(key).open_in_place(nonce, Aad::from(context), &mut text).ok()?.to_vec())
        })
    }
}
