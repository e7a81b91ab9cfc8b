//! The agent: it bids for work on its host, claims what it is given, and keeps it running.
//!
//! The [`orch_reconciler`] makes every decision. [`Agent`] connects it to a server, a journal of claims
//! and real processes.

mod checks;
mod daemon;
pub mod drivers;
mod error;
mod grpc;
mod host;
mod journal;
mod prepare;
pub mod supervisor;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use daemon::{
    Agent, Connector, Session,
    config::AgentConfig,
    identity::{forget_unused_name, name_for},
};
pub use drivers::DockerSettings;
pub use error::AgentError;
pub use host::{fingerprint::host_name, networks::HostNetwork};
pub use journal::receipts::{has_past, last_receipt};
pub use prepare::HostVolume;

/// Call first thing in `main`. Returns at once unless the agent executed this process as one of its
/// helpers, in which case it never returns.
pub fn run_helper_if_asked() {
    drivers::run_container_shim_if_asked();
    drivers::run_unit_shim_if_asked();
    supervisor::fork_supervisors_if_asked();
    supervisor::try_isolation_if_asked();
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
