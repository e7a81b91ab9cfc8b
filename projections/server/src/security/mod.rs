//! Keys, certificates and secrets.

pub(crate) mod cluster_key;
mod handover;
pub(crate) mod keyring;
pub(crate) mod random;
pub(crate) mod rotation;
pub(crate) mod sealing;
pub(crate) mod secrets;
pub(crate) mod tls;
pub(crate) mod workload_identity;
