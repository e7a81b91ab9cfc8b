//! One module for each command: its arguments, its help, and what it does.

pub(crate) mod agent;
pub(crate) mod host;
pub(crate) mod keygen;
pub(crate) mod logs;
pub(crate) mod migrate;
pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod server;
pub(crate) mod status;
pub(crate) mod stop;
pub(crate) mod store;
pub(crate) mod tail;
pub(crate) mod token;
pub(crate) mod up;
pub(crate) mod validate;
pub(crate) mod wait;
