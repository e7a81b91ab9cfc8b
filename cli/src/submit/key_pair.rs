//! New key pairs in OpenSSH's formats.

use anyhow::{Result, anyhow};
use ring::rand::{SystemRandom, generate};
use ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};

pub(crate) struct SshKey {
    pub private: String,
    pub public: String,
}

impl SshKey {
    pub(crate) fn generate() -> Result<Self> {
        let failed = |_| anyhow!("cannot make an ssh key: the system gives no random numbers");
        let seed = generate(&SystemRandom::new()).map_err(failed)?.expose();
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        let private = key.to_openssh(LineEnding::LF)?.to_string();
        Ok(SshKey { private, public: key.public_key().to_openssh()? + "\n" })
    }
}
