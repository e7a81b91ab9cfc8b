//! An HTTP client for the orch API.

mod address;
mod client;
mod endpoint;
mod error;
pub mod files;
pub mod frames;
pub mod joining;
mod streams;
pub mod tls;
mod token;
mod transport;

pub use address::Address;
pub use client::keys::HANDOVER_PATH;
pub use client::{
    Client,
    raw::RawReply,
    tasks::{ExecReader, ExecWriter},
};
pub use error::ClientError;
pub use streams::{Lines, Records};
pub use token::{MalformedToken, Token, nats_user};
