//! The process that runs the projections: the leader's loop, agents' sessions and the HTTP API.

mod clock;
mod history;
mod http;
mod node;
mod server;
mod session;
mod sessions;
mod snapshots;
mod term;

pub use server::{LocalAgents, Server, ServerConfig, ServerError};
