//! New key pairs in OpenSSH's formats.

use anyhow::{Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{
    rand::{SystemRandom, generate},
    signature::{Ed25519KeyPair, KeyPair},
};

const KIND: &str = "ssh-ed25519";
const CIPHER_BLOCK_BYTES: usize = 8;
const LINE_CHARS: usize = 70;

pub(crate) struct SshKey {
    pub private: String,
    pub public: String,
}

impl SshKey {
    pub(crate) fn generate() -> Result<Self> {
        let failed = || anyhow!("cannot make an ssh key: the system gives no random numbers");
        let seed: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| failed())?.expose();
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| failed())?;
        let point = pair.public_key().as_ref();
        let public = with_lengths(&[KIND.as_bytes(), point]);

        // Two equal numbers that tell a right passphrase, the key, and an empty comment.
        let secret = with_lengths(&[&[&seed, point].concat(), b""]);
        let mut private = [&[0; 8][..], &public, &secret].concat();
        let padding = private.len().next_multiple_of(CIPHER_BLOCK_BYTES) - private.len();
        private.extend(1..=padding as u8);
        let file = [
            &b"openssh-key-v1\0"[..],
            &with_lengths(&[b"none", b"none", b""]),
            &1u32.to_be_bytes(),
            &with_lengths(&[&public, &private]),
        ];
        let encoded = STANDARD.encode(file.concat());
        let lines = encoded.as_bytes().chunks(LINE_CHARS).map(String::from_utf8_lossy);
        let body = lines.collect::<Vec<_>>().join("\n");
        let label = "OPENSSH PRIVATE KEY";
        Ok(SshKey {
            private: format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"),
            public: format!("{KIND} {}\n", STANDARD.encode(public)),
        })
    }
}

fn with_lengths(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat()).collect()
}
