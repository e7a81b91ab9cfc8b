//! Short stories told to the real leader, each with the events that must come of it.

mod cluster;
mod hosts;
mod jobs;
mod offers;
mod transcript;
mod upgrades;
