//! New key pairs in OpenSSH's formats.

use ring::rand::{SystemRandom, generate};
use ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};

pub(super) struct SshKey {
    pub private: String,
    pub public: String,
}

impl SshKey {
    pub(super) fn generate() -> Result<Self, Box<dyn std::error::Error>> {
        let failed = |_| "the system gives no random numbers";
        let seed = generate(&SystemRandom::new()).map_err(failed)?.expose();
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        let private = key.to_openssh(LineEnding::LF)?.to_string();
        Ok(SshKey { private, public: key.public_key().to_openssh()? + "\n" })
    }
}
