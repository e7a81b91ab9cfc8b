//! The projections that only answer questions.

pub mod agent_feed;
pub(crate) mod explain;
pub mod log_loss;
pub(crate) mod metrics;
pub mod renewals;
