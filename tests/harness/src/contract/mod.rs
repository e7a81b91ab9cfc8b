//! Holds orch to what it promises subscribers.

mod read_model;
mod schema;

pub use read_model::read_model_disagreements;
pub(crate) use schema::misfits_under;
pub use schema::{misfits, misfits_in};
