//! What is done for job files before their jobs are submitted.

pub(crate) mod key_pair;
pub(crate) mod order;
pub(crate) mod prerequisites;
