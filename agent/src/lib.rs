//! The agent: it bids for work on its host, claims what it is given, and keeps it running.
//!
//! The [`reconciler`] makes every decision. [`Agent`] connects it to a server, a journal of claims
//! and real processes.

mod checks;
mod daemon;
#[doc(hidden)]
pub mod drivers;
mod facts;
mod identity;
mod journal;
mod prepare;
#[doc(hidden)]
pub mod process;
#[doc(hidden)]
pub mod reconciler;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use daemon::{Agent, AgentConfig, AgentError, Connector, Session};
pub use drivers::DockerSettings;
pub use facts::host_name;
pub use identity::{forget_unused_name, name_for};
pub use prepare::HostVolume;
pub use process::run_helper_if_asked;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
