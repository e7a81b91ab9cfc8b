//! Drives the built `orch` binary as a user would, and leaves nothing behind.
//!
//! A [`Sandbox`] owns a temporary folder and whatever runs in it. A [`Cli`] runs commands on one
//! data folder there, and a [`Daemon`] keeps one of them running. A [`Machine`] is all three, for
//! `orch up`. Every failure is a panic, after which the sandbox prints its daemons' logs.

mod browser;
mod cli;
mod clock;
mod cluster;
pub mod contract;
mod curl;
mod daemon;
mod docker;
mod joined;
mod leftovers;
pub mod nats;
mod needs;
mod process;
mod relay;
mod remote;
mod sandbox;
mod stalled;
mod streams;
mod systemd;
mod wait;
mod witness;

pub use browser::Browser;
pub use cli::{Cli, binary};
pub use clock::Clocks;
pub use cluster::{Cluster, Loopback, Member, Site, leader_among};
pub use curl::{Reply, curl, raw_http};
pub use daemon::{Daemon, Machine};
pub use docker::docker;
pub use joined::JoinedCluster;
pub use needs::{ops, skip, skip_even_in_ci};
pub use process::{Output, Process, all_pids, is_running, kill, parent_of};
pub use relay::Relay;
pub use remote::{ListeningServer, unused_address};
pub use sandbox::{Sandbox, files_ending_in, files_under};
pub use stalled::Stalled;
pub use streams::Streams;
pub use systemd::{SystemdMachine, has_docker, printed_by};
pub use wait::{interrupt_on_signals, is_interrupted, wait_for, wait_until};
pub use witness::{Start, Witness};
