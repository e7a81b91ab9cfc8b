//! The cluster key's rotation, subscribers' credentials, and the tokens that the CLI remembers.

mod contexts;
mod rotation;
mod subscribers;
