//! A log that goes back to an older copy while its servers are down, and the start of a session, in
//! which that is found out.

use std::collections::BTreeMap;

use orch_core::{
    Command, Fact, Generation, Receipt, Report, Seq, State,
    protocol::{
        feed::Cursor,
        restore_sync::{Question, Recollection},
        session::Hello,
    },
};
use orch_projections::views::log_loss::{Loss, RecordEnd, Records};

use super::store::Store;
use crate::{
    World,
    messages::{ClientInput, Happening, ServerInput},
    timeline::Timeline,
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
    pub records: usize,
    pub state: &'a State,
}

impl Prefix<'_> {
    pub(crate) fn receipt(&self) -> Option<Receipt> {
        let (records, generation) = (self.count(), self.state.generation());
        let RecordEnd { time, hash, .. } = self.end_after(records)?;
        Some(Receipt { generation, records, time, hash, mac: 0 })
    }
}

impl Records for Prefix<'_> {
    fn state(&self) -> &State {
        self.state
    }

    fn count(&self) -> u64 {
        self.records as u64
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

/// A session from its hello to its first update.
pub(crate) struct Greeting {
    hello: Hello,
    /// Once the host has joined.
    loss: Option<Option<Loss>>,
    asked_in: Option<Generation>,
}

pub(crate) enum Step {
    /// The next one follows the leader's reply.
    Decide(Command),
    Ask(Question),
    Attach(Option<Cursor>),
    HangUp,
}

impl Greeting {
    pub(crate) fn new(hello: &Hello) -> Self {
        Greeting { hello: hello.clone(), loss: None, asked_in: None }
    }

    pub(crate) fn next(&mut self, copy: &Prefix, time: &mut Timeline) -> Step {
        let (state, host) = (copy.state, &self.hello.host);
        let now = time.now().max(state.time());
        if self.loss.is_none() {
            let loss = Loss::find(copy, &self.hello, None).filter(|it| it.is_believed(state));
            self.loss = Some(loss);
            if loss.is_some_and(|it| it.needs_new_generation(state, host, now)) {
                time.count("loss found");
                let generation = Generation(time.rng.u32(..));
                return Step::Decide(Command::BeginGeneration {
                    after: state.generation(),
                    generation,
                });
            }
        }
        if *self.asked_in.get_or_insert(state.generation()) != state.generation() {
            return Step::HangUp;
        }
        match state.question_for(host, now) {
            Some(question) => Step::Ask(question.lost_from(self.lost_from())),
            None => Step::Attach(self.hello.cursor.filter(|_| self.lost_from().is_none())),
        }
    }

    fn lost_from(&self) -> Option<Seq> {
        self.loss.flatten().map(|loss| loss.from)
    }

    /// For the host's whole answer.
    pub(crate) fn commands(&self, page: Vec<Recollection>, volumes: &[Report]) -> Vec<Command> {
        let (host, lost_from) = (&self.hello.host, self.lost_from());
        let volumes =
            volumes.iter().map(|it| Command::Report { host: host.clone(), report: it.clone() });
        let pages =
            [page, vec![]].map(|page| Command::Recall { host: host.clone(), page, lost_from });
        volumes.chain(pages).collect()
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
