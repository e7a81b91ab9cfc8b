//! What is counted of the log's events, and Prometheus's text format.

mod counters;
mod exposition;
mod histogram;

pub use counters::{Counters, Counts, wanted_since};
pub use exposition::{CONTENT_TYPE, Exposition, Family};
pub use histogram::Histogram;
