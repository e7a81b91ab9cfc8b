//! The projections that act. Each keeps only hints in memory, and rebuilds them from the state.

pub(crate) mod autoscaler;
pub(crate) mod credentials;
pub(crate) mod cron;
pub(crate) mod drains;
pub(crate) mod evictions;
pub(crate) mod format_upgrade;
pub(crate) mod gc;
pub(crate) mod lifecycle;
pub(crate) mod liveness;
pub mod membership;
pub(crate) mod replacements;
pub(crate) mod restore_barrier;
pub(crate) mod rollouts;
pub(crate) mod token_expiry;
pub(crate) mod volumes;
pub(crate) mod watches;
