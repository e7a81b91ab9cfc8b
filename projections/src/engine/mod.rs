//! Runs the controllers, and turns what they and users decide into records.

pub(crate) mod context;
pub(crate) mod leader;
pub(crate) mod projection;
pub(crate) mod registry;
pub(crate) mod runner;
pub(crate) mod settings;
pub(crate) mod timers;
