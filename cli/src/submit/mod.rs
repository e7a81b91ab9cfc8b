//! What is done for job files before their jobs are submitted.

pub(crate) mod order;
pub(crate) mod prerequisites;
pub(crate) mod ssh_key;
