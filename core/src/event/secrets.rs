//! The facts about secrets. They hold no value, and nothing that is derived from one.

use crate::{Hash, Name, model::stored::stored};

stored! {
    /// A secret has a new version. No event holds its value.
    pub struct SecretSet {
        pub namespace: Name,
        pub secret: Name,
        pub version: u32,
        /// The random name of its ciphertext in the store.
        pub stored_as: Hash,
    }

    /// A secret is deleted.
    pub struct SecretDeleted {
        pub namespace: Name,
        pub secret: Name,
    }
}
