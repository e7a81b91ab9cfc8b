//! What the fold counts, and Prometheus's text format.
//!
//! The counts are integers that `apply` keeps in the state, so a snapshot holds them, and every
//! server and every replay agrees on them. They are outside the digest and nothing is decided from
//! them, so a release may count more. Every label here is a word from a fixed list.

mod exposition;
mod histogram;

use std::collections::BTreeMap;

pub use exposition::{CONTENT_TYPE, Exposition, Family};
pub use histogram::Histogram;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Since the log's first event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// By kind.
    pub events: Counts,
    pub invitations: u64,
    /// Hosts that let an offer's deadline pass.
    pub silences: u64,
    /// By kind of obstacle.
    pub declines: Counts,
    /// By reason.
    pub evictions: Counts,
    /// By phase.
    pub finished_jobs: Counts,
    /// By state.
    pub ended_attempts: Counts,
    pub task_restarts: u64,
    /// From an offer to its close.
    pub offer_duration: Histogram,
    /// From when an instance needs a place until it has one.
    pub placement_latency: Histogram,
    /// From an attempt's placement until it first runs.
    pub start_latency: Histogram,
}

/// By word and not by position, so that a snapshot outlives a change to the list of words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts(BTreeMap<SmolStr, u64>);

impl Counts {
    pub fn of(&self, word: &str) -> u64 {
        self.0.get(word).copied().unwrap_or(0)
    }

    pub fn add(&mut self, word: &'static str) {
        *self.0.entry(SmolStr::new_static(word)).or_default() += 1;
    }
}
