//! Drives the built `orch` binary as a user would, and leaves nothing behind.
//!
//! A [`Sandbox`] owns a temporary folder and whatever runs in it. A [`Cli`] runs commands on one
//! data folder there, and a [`Daemon`] keeps one of them running. A [`Machine`] is all three, for
//! `orch up`. Every failure is a panic, after which the sandbox prints its daemons' logs.

mod cli;
mod daemon;
mod leftovers;
mod process;
mod sandbox;
mod wait;

pub use cli::Cli;
pub use daemon::{Daemon, Machine};
pub use process::{Output, Process, is_running, kill, parent_of};
pub use sandbox::{Sandbox, files_under};
pub use wait::{wait_for, wait_until};
