//! What a container's exit code does not tell: that the kernel has killed one of its processes for
//! want of memory, or that someone other than its shim has told it to stop.

use std::{
    cell::{Cell, OnceCell},
    future::pending,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use hyper::Method;
use orch_reconciler::run::RunEnd;
use serde_json::{Value, json};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    RETRY_AFTER,
    engine::{Reply, with_query},
    shim::{Orders, process_in},
};
use crate::{
    drivers::systemd::is_host_stopping,
    supervisor::{MemoryCgroup, kills_on_host},
};

/// Under cgroup v1 the engine hears nothing when the whole host runs out of memory.
const COUNT_EVERY: Duration = Duration::from_secs(2);
/// v1 tells the engine before it kills, and also when the victim is elsewhere.
const KILL_FOLLOWS_WITHIN: Duration = Duration::from_millis(250);
const COUNT_AT_START_EVERY: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Mishaps {
    /// The first process, once it runs.
    pid: Cell<u32>,
    has_started: Notify,
    cgroup: OnceCell<MemoryCgroup>,
    /// `None` leaves it to the engine's last word.
    lost_a_process: Cell<Option<bool>>,
    /// A kill in its first moments, before the engine listens for any.
    lost_one_at_start: Cell<bool>,
    was_signalled: Cell<bool>,
    /// The shim has begun its own stop.
    pub is_stopping: Cell<bool>,
    /// What stands for the exit code of a shell that the shim ended.
    pub shell_code: Cell<Option<i32>>,
}

impl Mishaps {
    /// Counts kills while the engine starts the container, which may be gone a moment later.
    pub(super) async fn during_start<T>(&self, id: &str, start: impl Future<Output = T>) -> T {
        // The host's count when the container's own was last seen to be zero.
        let mut cleared_at = None;
        let mut look = || {
            let on_host = kills_on_host();
            let _ = MemoryCgroup::of_container(id).map(|found| self.cgroup.set(found));
            match self.cgroup.get().map(MemoryCgroup::kills) {
                None => {}
                Some(Some(0)) => cleared_at = on_host,
                Some(Some(_)) => self.lost_one_at_start.set(true),
                // It has gone unseen while the kernel killed something, so its success is unproved.
                Some(None) => self.lost_one_at_start.update(|it| it || cleared_at != on_host),
            }
        };
        let mut start = std::pin::pin!(start);
        loop {
            let started = timeout(COUNT_AT_START_EVERY, &mut start).await;
            look();
            if let Ok(reply) = started {
                return reply;
            }
        }
    }

    pub(super) fn started(&self, container: &str, pid: u32) {
        let _ = MemoryCgroup::of_process(pid, container).map(|found| self.cgroup.set(found));
        self.pid.set(pid);
        self.has_started.notify_one();
    }

    /// Returns once the container has lost a process.
    pub(super) async fn watch(&self, orders: &Orders) {
        let listen = async {
            while !matches!(self.follow_events(orders, None).await, Ok(true)) {
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::select! { () = listen => {}, _ = self.count_kills(&orders.container) => {} }
        self.lost_a_process.set(Some(true));
    }

    /// Past events come first. Without `until`, says whether it ended over a kill for memory.
    async fn follow_events(&self, orders: &Orders, until: Option<&str>) -> Reply<bool> {
        let filters = json!({"container": [orders.container], "event": ["oom", "kill", "stop"]});
        let filters = filters.to_string();
        let query = [("since", "1"), ("until", until.unwrap_or_default()), ("filters", &filters)];
        let path = with_query("/events", &query);
        let mut events = orders.engine.lines(Method::GET, &path, &[], Bytes::new()).await?;
        let stops = [libc::SIGTERM, orders.stop_signal.number().unwrap_or(libc::SIGTERM)]
            .map(|it| it.to_string());
        while let Some(event) = events.next().await? {
            if event["Action"] == "stop" {
                self.was_signalled.set(true);
            } else if event["Action"] == "kill" {
                let signal = &event["Actor"]["Attributes"]["signal"];
                self.was_signalled.update(|was| was || stops.iter().any(|stop| signal == stop));
            } else if until.is_some() {
                self.lost_a_process.update(|known| known.or(Some(true)));
            } else {
                self.lost_a_process.set(Some(true));
                sleep(KILL_FOLLOWS_WITHIN).await;
                if self.cgroup.get().and_then(MemoryCgroup::kills) != Some(0) {
                    return Ok(true);
                }
                self.lost_a_process.set(Some(false));
            }
        }
        Ok(false)
    }

    /// Also counts the moment that the first process exits, before the engine removes the cgroup.
    async fn count_kills(&self, container: &str) {
        self.has_started.notified().await;
        let (Some(cgroup), Some(first)) =
            (self.cgroup.get(), process_in(container, self.pid.get()))
        else {
            return pending().await;
        };
        // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
        let Ok(first) = (unsafe { AsyncFd::register_with_interest(first, Interest::READABLE) })
        else {
            return pending().await;
        };
        loop {
            let has_exited = timeout(COUNT_EVERY, first.readable()).await.is_ok();
            if cgroup.kills() > Some(0) {
                return;
            }
            if has_exited {
                return pending().await;
            }
        }
    }

    /// The end of a container of which the engine has said `end`.
    pub(super) async fn explain(&self, orders: &Orders, end: RunEnd) -> RunEnd {
        let RunEnd::Exited { code } = end else { return end };
        if code == 0 {
            // The last events may still be on their way.
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            let now = format!("{}.{:09}", now.as_secs(), now.subsec_nanos());
            let _ = timeout(PATIENCE, self.follow_events(orders, Some(&now))).await;
        }
        let path = format!("/containers/{}/json", orders.container);
        let details = timeout(PATIENCE, orders.engine.get(&path)).await;
        let details = details.ok().and_then(Result::ok).unwrap_or(Value::Null);
        let said = details["State"]["OOMKilled"] == true;
        if self.lost_one_at_start.get() || self.lost_a_process.get().unwrap_or(said) {
            return out_of_memory(&details);
        }
        if self.is_stopping.get() {
            return RunEnd::Exited { code: self.shell_code.get().unwrap_or(code) };
        }
        if is_host_stopping() {
            return RunEnd::HostRestarted;
        }
        if code != 0 || !self.was_signalled.get() {
            return end;
        }
        eprintln!("orch: the container was stopped from outside, so its exit code 0 is no success");
        RunEnd::Exited { code: 128 + libc::SIGTERM }
    }
}

/// The cgroup is gone by now, so the limit stands for the peak.
pub(super) fn out_of_memory(details: &Value) -> RunEnd {
    let limit = details["HostConfig"]["Memory"].as_u64().unwrap_or(0);
    RunEnd::OutOfMemory { limit, peak: limit }
}
