//! Everything that orch decides, as plain functions of the state and the time.
//!
//! [`Leader`] turns commands into events, and runs the controllers that act on what it finds.
//! Controllers keep only hints in memory: what is dirty, what is due, indexes. A new leader marks
//! everything dirty, so it loses nothing.

pub mod clock;
mod credentials;
mod decide;
mod demand;
mod dependencies;
mod draft;
mod drains;
pub mod inventory;
mod leader;
mod lifecycle;
mod liveness;
pub mod log_loss;
mod metrics;
mod moves;
mod occupancy;
mod preview;
mod rebalance;
mod recovery;
mod rehearsal;
mod retention;
mod rollouts;
mod rules;
mod scheduler;
mod schedules;
mod settings;
pub mod slices;
mod survey;
mod timers;
mod upgrades;
mod versions;
mod watches;

pub use decide::{CarriedOver, Withdrawals};
pub use draft::Batch;
pub use leader::Leader;
pub use metrics::write_metrics;
pub use preview::{Consequences, FieldChange, Preview, Supposition};
pub use rebalance::{Move, Rebalance};
pub use rehearsal::{Turn, rehearse};
pub use scheduler::{QueueShare, Wait};
pub use settings::Settings;
pub use survey::Survey;

/// Cuts a message for an event, since it can quote users' rules at any length.
fn bounded(mut message: String) -> String {
    const MAX_BYTES: usize = 2048;
    message.truncate(message.floor_char_boundary(MAX_BYTES));
    message
}
