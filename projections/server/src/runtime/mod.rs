//! What runs while a server does: the leader's loop, the other servers and agents' sessions.

pub(crate) mod clock;
pub(crate) mod clock_skew;
pub(crate) mod cluster;
pub(crate) mod driver;
pub(crate) mod fair_queue;
pub(crate) mod gauges;
pub(crate) mod node;
pub(crate) mod peers;
pub(crate) mod prevalidation;
pub(crate) mod refusals;
pub(crate) mod server;
pub(crate) mod session;
pub(crate) mod sessions;
pub(crate) mod standalone;
mod storage;
pub(crate) mod subscriptions;
pub(crate) mod supervisor;
pub(crate) mod tenure;
pub(crate) mod views;
pub(crate) mod witnesses;
