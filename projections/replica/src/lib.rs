//! What one server among others decides. A [`Replica`] holds the [`election`] and leads while it
//! may. A [`Greeting`] begins an agent's session, and [`Feeds`] says what each agent then hears.
//!
//! Each takes inputs and the time, and says what is to be done. The server does that with tokio,
//! NATS and RocksDB, and the simulator with a fake clock and faults.

mod effect;
pub mod election;
mod feeds;
pub mod greeting;
mod group_commit;
mod leadership;
mod replica;
mod tenure;

pub use effect::{Effect, Fitness, Input, Message, Ticket};
pub use feeds::{Delivery, Feeds};
pub use greeting::Greeting;
pub use leadership::Term;
use orch_core::{Refusal, RefusalKind};
pub use replica::{LocalCopy, Replica};
pub use tenure::Tenure;

fn unavailable(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Unavailable, message)
}
