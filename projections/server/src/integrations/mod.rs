//! What a server does with systems outside orch, where its user has named them.

pub(crate) mod catalog;
pub(crate) mod dns;
pub(crate) mod inventory;
pub(crate) mod load;
pub(crate) mod nats_api;
pub(crate) mod publisher;
pub(crate) mod webhooks;
