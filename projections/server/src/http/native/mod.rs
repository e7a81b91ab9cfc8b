//! The handlers of orch's own routes.

pub(crate) mod agents;
pub(crate) mod as_of;
pub(crate) mod attempts;
pub(crate) mod definition;
pub(crate) mod dry_run;
pub(crate) mod exec;
pub(crate) mod hosts;
pub(crate) mod inventory;
pub(crate) mod jobs;
pub(crate) mod lifecycle;
pub(crate) mod lookup;
pub(crate) mod metrics;
pub(crate) mod named_volumes;
pub(crate) mod namespaces;
pub(crate) mod overview;
pub(crate) mod scheduling;
pub(crate) mod secrets;
pub(crate) mod status;
pub(crate) mod store;
pub(crate) mod streams;
pub(crate) mod submissions;
pub(crate) mod tasks;
pub(crate) mod tokens;
pub(crate) mod volumes;
pub(crate) mod watches;
pub(crate) mod why;
