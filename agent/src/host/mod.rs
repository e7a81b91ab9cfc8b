//! What the agent finds out about its machine.

mod addresses;
pub(crate) mod cores;
pub(crate) mod disk;
pub(crate) mod fingerprint;
pub(crate) mod gpus;
pub(crate) mod networks;
mod npus;
