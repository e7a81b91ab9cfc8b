//! The projections that only answer questions.

pub mod agent_feed;
pub(crate) mod explain;
pub(crate) mod job_index;
pub(crate) mod job_metrics;
pub mod log_loss;
pub(crate) mod metrics;
pub mod renewals;

/// What is worked out from a state for its readers. It goes on to any other state at a cost that
/// grows only with what differs, so no request pays for every job.
pub trait View: Default {
    fn advance(&mut self, state: &orch_core::State);
}
