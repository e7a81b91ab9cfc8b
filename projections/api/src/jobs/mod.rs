//! Jobs: how they are submitted and changed, and how they stand.

mod definition;
mod detail;
mod job_file;
mod lifecycle;
mod retired;
mod runs;
mod scaling;
mod scheduling;
mod submissions;
mod tasks;

pub use definition::*;
pub use detail::*;
pub use job_file::*;
pub use lifecycle::*;
pub use runs::*;
pub use scaling::*;
pub use scheduling::*;
pub use submissions::*;
pub use tasks::*;
