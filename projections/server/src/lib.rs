//! The process that runs the projections: the leader's loop, agents' sessions and the HTTP API.

mod alone;
mod clock;
mod cluster;
mod cluster_key;
mod dns;
mod error;
mod fair_queue;
mod gathering;
mod gauges;
mod history;
mod http;
mod inputs;
mod inventory;
mod node;
mod past;
mod peers;
mod publisher;
mod random;
mod recall;
mod records;
mod refusals;
mod screening;
mod secrets;
mod server;
mod session;
mod sessions;
mod skew;
mod store;
mod tenure;
mod term;
mod tls;
mod webhooks;
mod why;
mod witnesses;

pub use cluster_key::{ClusterKey, ClusterKeyError};
pub use dns::{DnsConfig, Domain};
pub use error::ServerError;
pub use http::{
    listener::{ListenConfig, ListenError},
    page::loopback::LoopbackPage,
    routes::route_list,
};
pub use server::{LocalAgents, Server, ServerConfig};
pub use store::{
    Checked, Folder, FolderError, Migrated, Repair, Restore, Restored, StoreError, compact_folder,
    migrate, repair, sealed_secrets,
};
pub use tls::OwnCertificate;
