//! Everything that orch decides, as plain functions of the state and the time.
//!
//! [`Leader`] turns commands into events, and runs each [`Controller`] of the [`Registry`].
//! Controllers keep only hints in memory: what is dirty, what is due, indexes. A new leader marks
//! everything dirty, so it loses nothing.

pub mod clock;
mod commands;
pub mod controllers;
mod dry_run;
mod engine;
mod scheduler;
pub mod views;

pub use commands::{CarriedOver, Withdrawals, check_premise};
pub use dry_run::{
    host_model::HostModel,
    plan::{Consequences, FieldChange, Preview, Supposition},
    rebalance::{Move, Rebalance},
    simulate::{Figures, Measured, Past, Scenario, Simulation, Timeline, TracedRun, Workload},
    submissions::{Turn, rehearse},
};
pub use engine::{
    context::{Batch, Context},
    leader::Leader,
    projection::{Controller, Observed, Projection, Signal, Start},
    registry::Registry,
    runner::Paused,
    settings::Settings,
};
pub use scheduler::{
    QueueShare, Wait,
    demand::Demand,
    policy::{Placement, Policy},
};
pub use views::renewals;
pub use views::{
    View,
    explain::Explainer,
    job_index::{JobCounts, JobIndex},
    job_metrics::write_job_metrics,
    metrics::{write_cluster_metrics, write_metrics, write_queue_metrics},
};

/// Cuts a message for an event, since it can quote users' rules at any length.
fn bounded(mut message: String) -> String {
    const MAX_BYTES: usize = 2048;
    message.truncate(message.floor_char_boundary(MAX_BYTES));
    message
}
