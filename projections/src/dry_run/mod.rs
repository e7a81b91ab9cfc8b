//! What the real controllers would decide, found on a fork of the state.

mod fork;
pub(crate) mod host_model;
pub(crate) mod plan;
pub(crate) mod rebalance;
pub(crate) mod simulate;
pub(crate) mod spec_diff;
pub(crate) mod submissions;
pub(crate) mod what_if;
