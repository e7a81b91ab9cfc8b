//! What agents and servers say to each other.

pub mod feed;
pub mod query;
pub(crate) mod receipt;
pub mod restore_sync;
pub mod session;
pub mod storage;
pub mod subscription;
