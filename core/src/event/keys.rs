//! The fact that the cluster key was replaced.

use crate::{Blob, Hash, model::stored::stored};

stored! {
    /// The cluster has a new key. No earlier key opens anything in this event.
    pub struct KeyRotated {
        /// The ID that the cluster's first key gave it.
        pub cluster: Hash,
        /// How many keys came before the new one.
        pub number: u32,
        /// Tells the new key from any other, and is no secret.
        pub fingerprint: Hash,
        /// The earlier keys, encrypted under the new one.
        pub former: Blob,
        pub envelopes: Vec<KeyEnvelope>,
    }

    /// The new key, encrypted for one server.
    pub struct KeyEnvelope {
        /// The server's X25519 public key.
        pub to: Hash,
        pub sealed: Blob,
    }
}
