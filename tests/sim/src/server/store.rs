//! The log, as stored bytes, and the committed state that a follower would fold from it.

use std::{ops::Range, sync::Arc};

use orch_core::{
    ClockSetBack, Event, Fact, Millis, Seq, State, Timestamp,
    metrics::Counters,
    state::{Snapshot, invariants},
};
use orch_projections::{
    Batch,
    clock::{Ahead, Doubt},
    views::log_loss::RecordEnd,
};
use orch_record::{Fold, Head, StoredRecord};
use serde::de::IgnoredAny;

use crate::{Checked, ensure, timeline::Timeline};

#[derive(Default)]
pub(crate) struct Store {
    records: Vec<StoredRecord>,
    /// Each record's part of `events`.
    spans: Vec<Range<usize>>,
    pub(crate) rollbacks: u64,
    events: Vec<Event>,
    /// When each event's record was sealed, on its leader's clock.
    appended: Vec<Timestamp>,
    state: State,
    counters: Arc<Counters>,
    /// With the number of records that it covers.
    snapshot: Option<(usize, Vec<u8>)>,
    /// Each record with the state that its leader had, if they are to be kept.
    pub(crate) batches: Option<Vec<Batch>>,
}

impl Store {
    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn events(&self) -> &[Event] {
        &self.events
    }

    /// An event was decided between its record's time and this one.
    pub(crate) fn appended_at(&self, seq: Seq) -> Timestamp {
        self.appended[seq as usize]
    }

    pub(crate) fn records(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn head(&self) -> Head {
        self.records.last().map(StoredRecord::head).unwrap_or_default()
    }

    pub(crate) fn record(&self, number: usize) -> Option<(Head, &[Event])> {
        Some((self.records.get(number)?.head(), &self.events[self.spans[number].clone()]))
    }

    /// What a leader whose clock shows `wall` makes of this log's time.
    pub(crate) fn set_back(&self, wall: Timestamp) -> Option<ClockSetBack> {
        let doubt = Doubt { from: self.state.time(), wall, lasted: Millis(0), installed: wall };
        doubt.arises(&self.state).then_some(())?;
        let seq = |number: usize| self.spans[number].start;
        let date = |number| {
            self.state.set_backs().date(seq(number) as Seq, self.records[number].head().time)
        };
        let first = (0..self.records()).find(|number| date(*number) > wall)?;
        // The log of a run that begins with a wrong clock has jumped from the start of time.
        let before = Some(first.checked_sub(1).map(date).unwrap_or_default());
        let begins_term = matches!(self.events[seq(first)].fact, Fact::LeaderElected(_));
        let (seq, time) = (seq(first) as Seq, date(first));
        doubt.resolve(&Ahead { seq, time, before, begins_term, terms: Vec::new() })
    }

    pub(crate) fn end_of(&self, record: usize) -> Option<RecordEnd> {
        let Head { next_seq, time, hash, .. } = self.records.get(record)?.head();
        Some(RecordEnd { next_seq, time, hash: u64::from_be_bytes(*hash.0.first_chunk()?) })
    }

    pub(crate) fn roll_back_to(&mut self, records: usize) {
        let events = self.spans.get(records).map_or(self.events.len(), |span| span.start);
        self.records.truncate(records);
        self.spans.truncate(records);
        self.events.truncate(events);
        self.appended.truncate(events);
        self.snapshot.take_if(|(covered, _)| *covered > records);
        Fold { state: self.state, counters: self.counters, .. } =
            self.recover().expect("it has been folded before");
        self.rollbacks += 1;
    }

    /// False if the record does not follow the head, as in every real log.
    pub(crate) fn append(
        &mut self,
        record: StoredRecord,
        batch: &Batch,
        sealed: Timestamp,
        time: &mut Timeline,
    ) -> Checked<bool> {
        if let Err(error) = record.follows(&self.head()) {
            ensure(record.number() != self.head().records, || error.to_string())?;
            time.count("fenced append");
            return Ok(false);
        }
        let elects = matches!(batch.events[0].fact, Fact::LeaderElected(_));
        // A leader that finds a loss begins a new epoch anywhere in a record.
        let epochs = batch.events.iter().filter(|it| matches!(it.fact, Fact::LeaderElected(_)));
        let rightful = batch.state.epoch() == self.state.epoch() + epochs.count() as u64
            && (elects || batch.state.leader() == self.state.leader());
        ensure(rightful, || format!("a deposed leader wrote event {}", self.events.len()))?;
        self.spans.push(self.events.len()..self.events.len() + batch.events.len());
        self.records.push(record);
        for event in &batch.events {
            time.count(event.fact.kind());
            match &event.fact {
                Fact::JobSubmitted(it) if it.retired_results.is_some() => {
                    time.count("retired results")
                }
                Fact::JobScheduled(it) if it.address.is_some() => time.count("overlay address"),
                Fact::JobStateUpdated(updated) => time.count(updated.status.state.as_str()),
                Fact::JobEvicted(evicted) => time.count(evicted.reason.as_str()),
                Fact::JobRolloutChanged(it) if it.rollout.reverts.is_some() => time.count("revert"),
                Fact::JobRolloutChanged(changed) => time.count(changed.rollout.state.as_str()),
                Fact::JobPhaseChanged(changed) => time.count(changed.phase.as_str()),
                _ => {}
            }
            time.note(|| format!("#{} {}", self.events.len(), describe(event)));
            self.events.push(event.clone());
            self.appended.push(sealed);
        }
        self.state = batch.state.clone();
        Arc::make_mut(&mut self.counters).add(&batch.counted);
        self.batches.iter_mut().for_each(|batches| batches.push(batch.clone()));
        // Each record is as likely as any other to have the last snapshot.
        if time.rng.usize(..self.records.len()) == 0 {
            let bytes = rmp_serde::to_vec_named(&Snapshot::of(&self.state, &self.counters))
                .map_err(text)?;
            self.snapshot = Some((self.records.len(), bytes));
        }
        Ok(true)
    }

    /// The state as a restarted server finds it.
    pub(crate) fn recover(&self) -> Checked<Fold> {
        let mut start = Fold::default();
        if let Some((covered, bytes)) = &self.snapshot {
            (start.state, start.counters) =
                Snapshot::open(rmp_serde::from_slice(bytes).map_err(text)?);
            start.head = self.records[covered - 1].head();
        }
        self.fold(start, |_, _, _| Ok(()))
    }

    fn fold(
        &self,
        mut fold: Fold,
        mut judge: impl FnMut(&State, Timestamp, &Event) -> Checked,
    ) -> Checked<Fold> {
        for record in &self.records[fold.head.records as usize..] {
            // The real reader would refuse the format to which these runs raise the log.
            let (IgnoredAny, events): (_, Vec<Event>) =
                rmp_serde::from_slice(record.bytes()).map_err(text)?;
            for event in events {
                judge(&fold.state, record.head().time, &event)?;
                fold.apply(record.head().time, &event).map_err(text)?;
            }
            fold.head = record.head();
        }
        Ok(fold)
    }

    pub(crate) fn into_records(self) -> Vec<StoredRecord> {
        self.records
    }

    /// Shows each event with the state before it. Both this replay from 0 and a snapshot plus its
    /// suffix must give the live state.
    pub(crate) fn replay(
        &self,
        judge: impl FnMut(&State, Timestamp, &Event) -> Checked,
    ) -> Checked {
        let replayed = self.fold(Fold::default(), judge)?;
        for (how, Fold { state, counters, .. }) in
            [("replay from 0", replayed), ("snapshot plus suffix", self.recover()?)]
        {
            let same = (&state, &counters) == (&self.state, &self.counters)
                && state.digest() == self.state.digest();
            ensure(same, || format!("{how} differs from the live state"))?;
        }
        Ok(())
    }
}

pub(crate) fn check_invariants(state: &State) -> Checked {
    let broken = invariants::check(state);
    ensure(broken.is_empty(), || {
        format!("before event {}: {}", state.next_seq(), broken.join("; "))
    })
}

fn describe(event: &Event) -> String {
    serde_json::to_string(&event.fact).unwrap_or_else(text)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
