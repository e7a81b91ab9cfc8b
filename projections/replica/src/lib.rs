//! What one server among others decides: whether it may lead ([`Election`]), what it appends and
//! answers while it does ([`Term`]), and what its agents hear ([`Feeds`]).
//!
//! Each takes inputs and the time, and says what is to be done. The server does that with tokio,
//! NATS and RocksDB, and the simulator with a fake clock and faults.

pub mod election;
mod feeds;
mod group_commit;
mod leadership;
mod tenure;

pub use election::Election;
pub use feeds::{Delivery, Feeds};
pub use leadership::{Beginning, Effect, Message, Now, Term, in_doubt};
use orch_core::{Refusal, RefusalKind};
pub use tenure::Tenure;

fn unavailable(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Unavailable, message)
}
