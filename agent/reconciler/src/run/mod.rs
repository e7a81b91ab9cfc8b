//! What the reconciler and the drivers tell each other of a run.

mod events;
mod launch;
pub mod output_limits;
mod traces;

pub use events::*;
pub use launch::*;
pub use traces::*;
