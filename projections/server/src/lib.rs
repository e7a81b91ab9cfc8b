//! The process that runs the projections: the leader's loop, agents' sessions and the HTTP API.

mod clock;
mod cluster;
mod cluster_key;
mod history;
mod http;
mod inputs;
mod node;
mod publisher;
mod secrets;
mod server;
mod session;
mod sessions;
mod snapshots;
mod tenure;
mod term;
mod tls;
mod webhooks;
mod why;

pub use cluster_key::{ClusterKey, ClusterKeyError};
pub use http::{
    listener::{ListenConfig, ListenError},
    routes::route_list,
};
pub use secrets::migrate_secrets;
pub use server::{LocalAgents, Server, ServerConfig, ServerError};
pub use tls::OwnCertificate;
