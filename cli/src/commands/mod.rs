//! One module for each command: its arguments, its help, and what it does.

pub(crate) mod logs;
pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod server;
pub(crate) mod status;
pub(crate) mod stop;
pub(crate) mod store;
pub(crate) mod tail;
pub(crate) mod up;
pub(crate) mod validate;
pub(crate) mod wait;
