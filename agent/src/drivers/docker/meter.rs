//! Takes a container's measures. The engine keeps its times, but removes its cgroup a moment after
//! its end, and with it the count of what it has used.

use std::{
    cell::{Cell, OnceCell},
    future::pending,
    time::Duration,
};

use orch_core::Timestamp;
use orch_reconciler::run::{Measures, RunEnd};
use serde_json::Value;
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::{sleep, timeout},
};

use super::shim::{Orders, process_in};
use crate::{drivers::measures, host::fingerprint, supervisor::MemoryCgroup};

/// Until its first process is known, whose exit can then be waited for.
const SAMPLE_AT_START_EVERY: Duration = Duration::from_millis(4);
/// In case the last sample comes too late.
const SAMPLE_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Meter {
    measures: Cell<Measures>,
    cgroup: OnceCell<MemoryCgroup>,
    pid: Cell<Option<u32>>,
}

impl Meter {
    /// Takes samples until `run` is over.
    pub(super) async fn during<T>(&self, container: &str, run: impl Future<Output = T>) -> T {
        tokio::select! { biased; () = self.sample_on(container) => unreachable!(), end = run => end }
    }

    async fn sample_on(&self, container: &str) {
        let pid = loop {
            let found = self.pid.get().and_then(|pid| MemoryCgroup::of_process(pid, container));
            let found = found.or_else(|| MemoryCgroup::of_container(container));
            let _ = found.map(|found| self.cgroup.set(found));
            self.sample();
            match self.pid.get() {
                Some(pid) => break pid,
                None => sleep(SAMPLE_AT_START_EVERY).await,
            }
        };
        // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
        let register = |it| unsafe { AsyncFd::register_with_interest(it, Interest::READABLE) }.ok();
        if let Some(first) = process_in(container, pid).and_then(register) {
            while timeout(SAMPLE_EVERY, first.readable()).await.is_err() {
                self.sample();
            }
            self.sample();
        }
        pending().await
    }

    fn sample(&self) {
        let mut measures = self.measures.get();
        self.cgroup.get().into_iter().for_each(|cgroup| cgroup.sample(&mut measures));
        self.measures.set(measures);
    }

    /// `state` is what the engine says of the container.
    pub(super) fn observe(&self, state: &Value) {
        // A time that has yet to come is given as the year 1.
        let time = |name: &str| state[name].as_str()?.parse().ok().filter(|it| *it > Timestamp(0));
        self.measures.update(|known| Measures {
            started_at: time("StartedAt").or(known.started_at),
            ended_at: time("FinishedAt").or(known.ended_at),
            ..known
        });
        self.pid.update(|known| known.or(state["Pid"].as_u64().map(|pid| pid as u32)));
    }

    /// At its start, and again with its end.
    pub(super) fn note(&self, orders: &Orders, end: Option<&RunEnd>) {
        let mut known = self.measures.get();
        // The engine notes a start so late that a brief run seems to end before it.
        let ended_at = known.ended_at.or_else(|| Some(fingerprint::date())).max(known.started_at);
        known.ended_at = end.and(ended_at);
        known.exit_code = end.and_then(RunEnd::exit_code);
        measures::write(&orders.notes, orders.run, known);
    }
}
