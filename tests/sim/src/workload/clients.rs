//! Users: each sends a command with an idempotency key, and repeats it until it has an answer.

use std::collections::BTreeMap;

use orch_core::{Actor, Command, Outcome, Refusal, RefusalKind, Request, Seq};

use crate::{
    Checked, ensure,
    messages::{Ask, ClientInput, Happening, ServerInput},
    server::store::Store,
    timeline::Timeline,
};

const RETRY_AFTER_MS: u64 = 1000;

pub(crate) struct Clients {
    servers: usize,
    /// Each with all the answers that it got.
    calls: Vec<(Request, Vec<Result<Outcome, Refusal>>)>,
}

impl Clients {
    pub(crate) fn new(servers: usize) -> Clients {
        Clients { servers, calls: Vec::new() }
    }

    pub(crate) fn send(&mut self, command: Command, time: &mut Timeline) {
        let id = self.calls.len();
        let request =
            Request { key: Some(id.to_string()), ..Request::new(Actor::user("sim"), command) };
        self.calls.push((request, Vec::new()));
        self.handle(ClientInput::Retry(id), time);
    }

    pub(crate) fn handle(&mut self, input: ClientInput, time: &mut Timeline) {
        match input {
            ClientInput::Reply(id, result) => self.calls[id].1.push(result),
            ClientInput::Retry(id) if self.calls[id].1.is_empty() => {
                let ask = Ask::Request(id, self.calls[id].0.clone());
                let copy = |server| Happening::Server(server, ServerInput::Ask(ask.clone()));
                let [first, second] = [(); 2].map(|()| time.rng.usize(..self.servers));
                time.soon(copy(first));
                if time.mishap("duplicated command", 60) {
                    time.within(3000, copy(second));
                }
                time.after(RETRY_AFTER_MS, Happening::Client(ClientInput::Retry(id)));
            }
            ClientInput::Retry(_answered) => {}
        }
    }

    /// What was acknowledged from here on is lost with the log's end.
    pub(crate) fn forget_from(&mut self, lost: Seq) {
        for outcome in self.calls.iter_mut().flat_map(|(_, answers)| answers).flatten() {
            outcome.seq.take_if(|seq| *seq >= lost);
        }
    }

    pub(crate) fn all_answered(&self) -> bool {
        self.calls.iter().all(|(_, answers)| !answers.is_empty())
    }

    /// Every acknowledged command is in the log where it was said to be, and none is there twice.
    pub(crate) fn check_acknowledged(&self, store: &Store) -> Checked {
        let mut logged = BTreeMap::new();
        for (seq, event) in (0..).zip(store.events()) {
            if let Some(first) = event.request.and_then(|stamp| logged.insert(stamp.key, seq)) {
                return Err(format!("one command took effect twice, as events {first} and {seq}"));
            }
        }
        for (id, (request, answers)) in self.calls.iter().enumerate() {
            let logged = request.stamp().and_then(|stamp| logged.get(&stamp.key));
            for answer in answers {
                match answer {
                    Ok(Outcome { seq: Some(seq) }) => ensure(logged == Some(seq), || {
                        format!(
                            "command {id} was acknowledged as event {seq}, which is not its own"
                        )
                    })?,
                    // Whether a count or an earlier version will do depends on the job.
                    Err(_) if matches!(request.command, Command::OrderJob { .. }) => {}
                    // Its queue may have been lost since it was sent.
                    Err(_) if store.rollbacks > 0 => {}
                    Err(refusal) if refusal.kind == RefusalKind::Invalid => {
                        return Err(format!("command {id} was taken to be invalid: {refusal}"));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
