//! The metrics that belong to one server's process, and not to the log. They start afresh with it.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use orch_core::{Seq, metrics::Histogram};

#[derive(Default)]
pub(crate) struct Gauges(Mutex<Measured>);

#[derive(Clone, Default)]
pub(crate) struct Measured {
    pub appends: Histogram,
    pub failed_appends: u64,
    /// The next event to publish, while this server is the one to do it.
    pub unpublished: Option<Seq>,
}

impl Gauges {
    fn lock(&self) -> MutexGuard<'_, Measured> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn measured(&self) -> Measured {
        self.lock().clone()
    }

    pub(crate) fn appended(&self, took: Duration) {
        self.lock().appends.observe(took);
    }

    pub(crate) fn append_failed(&self) {
        self.lock().failed_appends += 1;
    }

    pub(crate) fn publishing_from(&self, seq: Option<Seq>) {
        self.lock().unpublished = seq;
    }
}
