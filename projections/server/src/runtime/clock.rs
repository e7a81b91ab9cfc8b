//! This process's clock, and what the log and the other servers say of it.

use std::{
    sync::{
        LazyLock, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime},
};

use orch_core::{ClockSetBack, Millis, State, Timestamp};
use orch_log::RocksLog;
use orch_projections::clock::{Ahead, Doubt, MAX_TERMS, Reading, believed, unproven};
use orch_record::{Fold, LogError};
use rustix::time::{ClockId, clock_gettime};

/// While the other servers outvote this machine's clock: their time, less the uptime. Otherwise 0.
static BORROWED: AtomicI64 = AtomicI64::new(0);

static INSTALLED: LazyLock<Timestamp> = LazyLock::new(|| {
    let modified = std::fs::metadata("/proc/self/exe").and_then(|program| program.modified());
    modified.map(timestamp).unwrap_or_default()
});

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
}

/// Unlike `Instant`, it counts the time for which the machine was suspended.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Never later than the moment really was.
pub(crate) fn uptime_at(moment: std::time::Instant) -> Duration {
    uptime().saturating_sub(moment.elapsed())
}

/// What this machine's clock shows, right or wrong.
pub(crate) fn own() -> Timestamp {
    timestamp(SystemTime::now())
}

/// Goes by the cluster's time from here on, or by this machine's again.
pub(crate) fn borrow(time: Option<Timestamp>) {
    let at_boot = time.map_or(0, |time| time.0 as i64 - uptime().as_millis() as i64);
    BORROWED.store(at_boot, Ordering::Relaxed);
}

pub(crate) fn read() -> Reading {
    let uptime = uptime();
    let wall = match BORROWED.load(Ordering::Relaxed) {
        0 => own(),
        at_boot => Timestamp((uptime.as_millis() as u64).saturating_add_signed(at_boot)),
    };
    Reading { wall, uptime }
}

/// For what no event's time has to follow.
pub(crate) fn now() -> Timestamp {
    read().wall
}

/// For comparing with the times in a state.
pub(crate) fn now_in(state: &State) -> Timestamp {
    now().max(state.time())
}

/// The fact that brings the log's time, `from`, back to `wall`, if that is called for. It reads the
/// disk only while the two are far apart, as they have been for `lasted`.
pub(crate) fn set_back(
    store: &RocksLog,
    fold: &Fold,
    (from, wall): (Timestamp, Timestamp),
    lasted: Duration,
) -> Option<ClockSetBack> {
    let doubt =
        Doubt { from, wall, lasted: Millis(lasted.as_millis() as u64), installed: *INSTALLED };
    if !doubt.arises(&fold.state) {
        return None;
    }
    let find = || {
        let number = store.record_at_time(wall + Millis(1))?;
        Ok::<_, LogError>((store.head_at(number)?, store.head_at(number + 1)?))
    };
    let terms = store.terms(fold.head).take(MAX_TERMS).collect();
    doubt.resolve(&match find() {
        Ok((before, first)) => Ahead {
            seq: before.next_seq,
            time: store.date_of(&first),
            before: (before.records > 0).then(|| store.date_of(&before)),
            begins_term: first.epoch > before.epoch,
            terms,
        },
        // It is before all that is kept, so nothing bears the clock out.
        Err(_) => Ahead { seq: 1, time: wall, before: None, begins_term: false, terms },
    })
}

/// The time by which history ages. It leaves out what may be a wrong clock's jump.
#[derive(Default)]
pub(crate) struct Ageing {
    /// The log's time, and the uptime at which it was first seen.
    seen: Mutex<(Timestamp, Duration)>,
}

impl Ageing {
    pub(crate) fn now(&self, store: &RocksLog, fold: &Fold) -> Timestamp {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.0 != fold.head.time {
            *seen = (fold.head.time, uptime());
        }
        // The log does not show a jump until a leader has written at that time.
        let reached = seen.0 + Millis((uptime() - seen.1).as_millis() as u64);
        let now = believed(reached, now());
        Timestamp(now.0.saturating_sub(unproven(now, store.terms(fold.head).take(MAX_TERMS)).0))
    }
}
