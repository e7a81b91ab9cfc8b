//! A log that goes back to an older copy while its servers are down.

use std::collections::BTreeMap;

use orch_core::{
    Fact, Receipt, Report, Seq, State,
    protocol::restore_sync::{Question, Recollection},
};
use orch_projections::views::log_loss::{RecordEnd, Records};
use orch_record::Fold;

use super::store::Store;
use crate::{
    World,
    messages::{ClientInput, Happening, ServerInput},
};

impl World {
    pub(crate) fn roll_back_to(&mut self, records: usize) {
        let time = &mut self.time;
        time.count("rollback");
        time.note(|| format!("! the log goes back to {records} records"));
        (0..self.servers.all.len()).for_each(|id| self.servers.crash(id, time));
        time.cancel(|happening| match happening {
            Happening::Server(_, input) => !matches!(input, ServerInput::Start),
            other => matches!(other, Happening::Client(ClientInput::Reply(..))),
        });
        self.servers.store.roll_back_to(records);
        self.courier = Default::default();
        self.clients.forget_from(self.servers.store.state().next_seq());
    }
}

/// The part of the log that one server has.
pub(crate) struct Prefix<'a> {
    pub store: &'a Store,
    pub fold: &'a Fold,
}

impl Prefix<'_> {
    pub(crate) fn receipt(&self) -> Option<Receipt> {
        let (records, generation) = (self.count(), self.state().generation());
        let RecordEnd { time, hash, .. } = self.end_after(records)?;
        Some(Receipt { generation, records, time, hash, mac: 0 })
    }
}

impl Records for Prefix<'_> {
    fn state(&self) -> &State {
        &self.fold.state
    }

    fn count(&self) -> u64 {
        self.fold.head.records
    }

    fn end_after(&self, records: u64) -> Option<RecordEnd> {
        self.store.end_of(records.checked_sub(1)? as usize)
    }

    fn first_seq(&self) -> Seq {
        0
    }

    fn fact_at(&self, seq: Seq) -> Option<Fact> {
        Some(self.store.events().get(seq as usize)?.fact.clone())
    }
}

/// What an agent keeps on disk for a log that forgets.
#[derive(Default)]
pub(crate) struct Memory {
    pub receipt: Option<Receipt>,
    pub ended: Vec<Recollection>,
    pub volumes: Vec<Report>,
}

impl Memory {
    /// Oldest attempts first.
    pub(crate) fn answer(
        &self,
        question: &Question,
        claimed: Vec<Recollection>,
    ) -> Vec<Recollection> {
        let mut told = BTreeMap::new();
        for Recollection { spec, attempts } in self.ended.iter().cloned().chain(claimed) {
            for attempt in attempts.into_iter().filter(|it| question.is_about(it.0.attempt)) {
                let id = attempt.0.attempt;
                told.insert(id, Recollection { spec: spec.clone(), attempts: vec![attempt] });
            }
        }
        told.into_values().collect()
    }
}
