//! orch's model: what users ask for ([`spec`], [`Command`]), what happened ([`Event`]), and what
//! that adds up to ([`State`]). Nothing here does I/O, reads a clock or draws a random number.

mod apply;
pub mod ask;
pub mod bisect;
mod blob;
mod command;
mod digest;
mod event;
mod format;
mod gap;
mod grant;
mod ids;
pub mod inputs;
pub mod invariants;
pub mod inventory;
pub mod limits;
pub mod link;
mod load;
pub mod metrics;
mod name;
mod namespace;
pub mod pattern;
pub mod peers;
mod queue;
pub mod recall;
mod receipt;
mod resources;
mod schema;
mod service_instance;
pub mod services;
pub mod slice;
pub mod spec;
pub mod state;
mod status;
mod stored;
pub mod template;
mod time;
pub mod volume;
mod watch;
mod words;

pub use apply::ApplyError;
pub use blob::Blob;
pub use command::{
    Command, InventoryCommand, JobOrder, NewToken, Outcome, Refusal, RefusalKind, Report, Request,
};
pub use event::*;
pub use format::FormatVersion;
pub use gap::{Boundary, Gap};
pub use ids::{Actor, AttemptId, Generation, Hash, JobKey, Seq};
pub use load::{Dimension, Load};
pub use name::{Name, NameError};
pub use namespace::{GrantChange, NamespaceGrants, user_id_of};
pub use queue::QueueSpec;
pub use receipt::Receipt;
pub use resources::{Resources, format_bytes, format_cores};
pub use state::State;
pub use status::*;
pub use time::{Millis, Timestamp};
pub use watch::*;

/// Stored types leave out fields that hold their default, so that adding a field changes neither
/// the bytes nor the hash of anything that does not use it.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
