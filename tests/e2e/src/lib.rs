//! What the end-to-end tests share beyond the harness.

pub mod frozen;
