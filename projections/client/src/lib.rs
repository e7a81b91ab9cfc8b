//! The orch API: its wire types, and an HTTP client for it.

mod address;
pub mod api;
mod client;
mod endpoint;
mod error;
pub mod frames;
mod streams;
pub mod tls;
mod token;
mod transport;

pub use address::Address;
pub use client::{
    Client,
    raw::RawReply,
    tasks::{ExecReader, ExecWriter},
};
pub use error::ClientError;
pub use streams::{Lines, Records};
pub use token::{MalformedToken, Pin, Token};
