//! The log as data: other moments, its schema, SQL and usage.

mod as_of;
mod event_schema;
mod snapshot;
mod sql;
mod usage;
mod watches;

pub use as_of::*;
pub use event_schema::*;
pub use snapshot::*;
pub use sql::*;
pub use usage::*;
pub use watches::*;
