//! The agent: it bids for work on its host, claims what it is given, and keeps it running.
//!
//! The [`reconciler`] makes every decision. [`Agent`] connects it to a server, a journal of claims
//! and real processes.

mod checks;
mod config;
mod daemon;
mod disk;
pub mod drivers;
mod error;
mod facts;
mod gpus;
mod identity;
mod journal;
mod prepare;
pub mod process;
mod receipts;
pub mod reconciler;
mod turns;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use config::AgentConfig;
pub use daemon::{Agent, Connector, Session};
pub use drivers::DockerSettings;
pub use error::AgentError;
pub use facts::host_name;
pub use identity::{forget_unused_name, name_for};
pub use prepare::HostVolume;
pub use receipts::{has_past, last_receipt};

/// Call first thing in `main`. Returns at once unless the agent executed this process as one of its
/// helpers, in which case it never returns.
pub fn run_helper_if_asked() {
    drivers::keep_container_if_asked();
    drivers::keep_unit_if_asked();
    process::fork_supervisors_if_asked();
    process::try_isolation_if_asked();
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
