//! Reads single events by their `seq`, to follow causes back through the log.

use std::{collections::BTreeMap, ops::ControlFlow};

use orch_core::{AttemptId, Event, Fact, JobEvicted, Refusal, RefusalKind, Seq, Timestamp};
use orch_log::RocksLog;
use orch_record::Record;

use crate::runtime::refusals::storage;

/// Decoded records that are kept at once.
const KEPT_RECORDS: usize = 16;
const PAGE_BYTES: usize = 32 * 1024;
/// How many of an attempt's last updates are passed in search of its eviction.
const MAX_UPDATES: usize = 128;

pub(super) struct Trail<'a> {
    store: &'a RocksLog,
    /// By their first event's `seq`.
    records: BTreeMap<Seq, Record>,
}

impl<'a> Trail<'a> {
    pub(super) fn new(store: &'a RocksLog) -> Self {
        Trail { store, records: BTreeMap::new() }
    }

    pub(super) fn event(&mut self, seq: Seq) -> Result<&Event, Refusal> {
        Ok(self.timed_event(seq)?.1)
    }

    /// The attempt's `job_scheduled`, unless a restore or retention has taken it from the log.
    pub(super) fn placement_of(&mut self, id: AttemptId) -> Result<Option<Seq>, Refusal> {
        if id.seq >= self.store.last().next_seq {
            return Ok(None);
        }
        match self.event(id.seq).map(|event| &event.fact) {
            Ok(Fact::JobScheduled(scheduled)) if scheduled.attempt == id => Ok(Some(id.seq)),
            Err(refusal) if refusal.kind != RefusalKind::NotFound => Err(refusal),
            _ => Ok(None),
        }
    }

    pub(super) fn timed_event(&mut self, seq: Seq) -> Result<(Timestamp, &Event), Refusal> {
        if self.kept(seq).is_none() {
            if self.records.len() >= KEPT_RECORDS {
                self.records.clear();
            }
            let number = self.store.record_at_seq(seq).map_err(storage)?;
            for stored in self.store.read_blocking(number, 1).map_err(storage)? {
                self.records.insert(stored.first_seq(), stored.decode().map_err(storage)?);
            }
        }
        self.kept(seq).ok_or_else(|| unexpected(seq, "in the log"))
    }

    fn kept(&self, seq: Seq) -> Option<(Timestamp, &Event)> {
        let (first, record) = self.records.range(..=seq).next_back()?;
        Some((self.store.date(seq, record.time), record.events.get((seq - first) as usize)?))
    }

    /// Shows the events of the records from one `seq` to another. False if `budget_bytes` ran out
    /// first, or `see` has had enough.
    pub(super) fn between(
        &self,
        from: Seq,
        to: Seq,
        budget_bytes: &mut usize,
        mut see: impl FnMut(Seq, Timestamp, Event) -> ControlFlow<()>,
    ) -> Result<bool, Refusal> {
        let [first, last] = [from, to].map(|seq| self.store.record_at_seq(seq).map_err(storage));
        let (mut next, last) = (first?, last?);
        while next <= last {
            let page = self.store.read_blocking(next, PAGE_BYTES).map_err(storage)?;
            if *budget_bytes == 0 || page.is_empty() {
                return Ok(false);
            }
            for stored in page.iter().take_while(|stored| stored.number() <= last) {
                *budget_bytes = budget_bytes.saturating_sub(stored.bytes().len());
                let Record { first_seq, time, events, .. } = stored.decode().map_err(storage)?;
                let mut events = (first_seq..).zip(events);
                if events
                    .try_for_each(|(seq, it)| see(seq, self.store.date(seq, time), it))
                    .is_break()
                {
                    return Ok(false);
                }
                next += 1;
            }
        }
        Ok(true)
    }

    /// The eviction of the attempt whose last event this is, with its cause.
    pub(super) fn eviction_before(
        &mut self,
        last: Seq,
    ) -> Result<Option<(JobEvicted, Option<Seq>)>, Refusal> {
        let mut seq = last;
        for _ in 0..MAX_UPDATES {
            let event = self.event(seq)?;
            match (&event.fact, event.cause) {
                (Fact::JobEvicted(evicted), cause) => return Ok(Some((evicted.clone(), cause))),
                (Fact::JobStateUpdated(_), Some(cause)) => seq = cause,
                _ => break,
            }
        }
        Ok(None)
    }
}

pub(super) fn unexpected(seq: Seq, wanted: &str) -> Refusal {
    Refusal::new(RefusalKind::Storage, format!("event {seq} is not {wanted}"))
}
