//! The servers and the hosts, and what they keep.

mod clocks;
mod hosts;
mod inventory;
mod servers;
mod store;
mod volumes;

pub use clocks::*;
pub use hosts::*;
pub use inventory::*;
pub use servers::*;
pub use store::*;
pub use volumes::*;
