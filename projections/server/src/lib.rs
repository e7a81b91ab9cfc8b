//! The process that runs the projections: the leader's loop, agents' sessions and the HTTP API.

mod error;
mod http;
mod integrations;
mod membership;
mod nats;
mod runtime;
mod security;
mod store;
mod tables;
mod web;

pub use error::ServerError;
pub use http::{
    consul::consul_route_list,
    listener::{ListenConfig, ListenError},
    native::dry_run::supposition,
    nomad::routes::nomad_route_list,
    routes::{openapi_document, route_list},
};
pub use integrations::{
    dns::{DnsConfig, Domain},
    load::Prometheus,
};
pub use membership::{
    joining::{Join, JoinError},
    recovery::recover_folder,
    seat::SeatError,
};
pub use runtime::{
    server::{LocalAgents, Server, ServerConfig},
    supervisor::{AgentsWay, Supervisor},
};
pub use security::{
    cluster_key::{ClusterKey, ClusterKeyError},
    tls::OwnCertificate,
    workload_identity::VaultConfig,
};
pub use store::{
    Checked, Folder, FolderError, Migrated, Repair, Restore, Restored, StoreError, compact_folder,
    migrate, repair, sealed_secrets,
};
pub use web::loopback::LoopbackPage;
