//! What the tests and benchmarks share.

pub mod harness;
pub mod sim;
