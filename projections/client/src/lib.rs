//! The orch API: its wire types, and an HTTP client for it.

pub mod api;
mod client;
mod error;
mod streams;
mod transport;

pub use client::Client;
pub use error::ClientError;
pub use streams::{Lines, Records};
