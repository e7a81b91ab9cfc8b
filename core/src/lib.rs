//! orch's model: what users ask for ([`spec`], [`Command`]), what happened ([`Event`]), and what
//! that adds up to ([`State`]). Nothing here does I/O, reads a clock or draws a random number.

mod command;
mod event;
pub mod gotemplate;
pub mod metrics;
pub mod model;
pub mod protocol;
pub mod spec;
pub mod state;

pub use command::{
    Command, InventoryCommand, JobOrder, NewToken, Outcome, Premise, Refusal, RefusalKind, Report,
    Request,
};
pub use event::*;
pub use model::{
    amounts::Amounts,
    blob::Blob,
    cluster_member::{ClusterMember, MAX_CLUSTER_MEMBERS},
    format::FormatVersion,
    gap::{Boundary, Gap},
    ids::{Actor, AttemptId, Generation, Hash, JobKey, Seq},
    load_report::LoadReport,
    name::{Name, NameError},
    namespace::{About, GrantChange, NamespaceGrants, user_id_of},
    queue::QueueSpec,
    resource_vector::{Dimension, Load},
    resources::{Resources, format_bytes, format_cores},
    status::*,
    time::{Millis, Timestamp},
    watch::*,
};
pub use protocol::receipt::Receipt;
pub use state::{State, apply::ApplyError};

/// Stored types leave out fields that hold their default, so that adding a field changes neither
/// the bytes nor the hash of anything that does not use it.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
