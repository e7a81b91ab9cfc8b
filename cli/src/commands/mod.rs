//! One module for each command: its arguments, its help, and what it does.

pub(crate) mod agent;
pub(crate) mod drain;
pub(crate) mod exec;
pub(crate) mod host;
pub(crate) mod job;
pub(crate) mod keygen;
pub(crate) mod logs;
pub(crate) mod plan;
pub(crate) mod queue;
pub(crate) mod rebalance;
pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod secret;
pub(crate) mod server;
pub(crate) mod service;
pub(crate) mod status;
pub(crate) mod stop;
pub(crate) mod store;
pub(crate) mod tail;
pub(crate) mod token;
pub(crate) mod up;
pub(crate) mod validate;
pub(crate) mod wait;
pub(crate) mod watch;
pub(crate) mod why;
