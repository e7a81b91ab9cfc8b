//! What the tests and benchmarks share.

pub mod frozen;
pub mod harness;
pub mod sim;
