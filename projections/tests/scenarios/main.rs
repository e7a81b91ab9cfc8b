//! Short stories told to the real leader, each with the events that must come of it.

mod cluster;
mod constraints;
mod gangs;
mod hosts;
mod inventory;
mod jobs;
mod metrics;
mod neighbours;
mod offers;
mod operator;
mod phases;
mod policies;
mod preemption;
mod properties;
mod queues;
mod rebalance;
mod reference;
mod refusals;
mod rollouts;
mod schedules;
mod scoring;
mod storms;
mod transcript;
mod upgrades;
mod waking;
mod watches;
