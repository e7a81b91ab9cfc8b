//! What is done for job files before their jobs are submitted: find their [`turns`], then
//! [`store`] what they declare, and then submit each job in its turn.

mod destination;
mod key_pair;
mod order;
mod prerequisites;

pub use destination::Destination;
pub use order::{own_order, turns};
pub use prerequisites::{describe, store};

use crate::ClientError;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The files cannot be submitted to any server.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {0}")]
    Request(String, #[source] ClientError),
    #[error("{0}")]
    KeyPair(String),
}

fn failed_to(action: impl Into<String>) -> impl FnOnce(ClientError) -> FileError {
    |cause| FileError::Request(action.into(), cause)
}
