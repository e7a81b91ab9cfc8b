//! An agent's session from its hello to its first update.
//!
//! The host joins, and its past is compared with the log. After a restore or a loss it tells what it
//! runs and has run, a page at a time. Only then does it get its slice, from which nothing that it
//! runs is missing.

use std::collections::{BTreeSet, VecDeque};

use orch_core::{
    Actor, Command, FormatVersion, Generation, Refusal, RefusalKind, Request, State, Timestamp,
    protocol::{
        feed::Cursor,
        restore_sync::{Question, Recollection},
        session::Hello,
    },
};
use orch_projections::views::log_loss::Loss;

use crate::unavailable;

/// More than all that an agent remembers takes.
const MAX_HELD_BYTES: usize = 128 << 20;

pub struct Greeting {
    hello: Hello,
    /// The agent is in the server's process.
    is_own: bool,
    had_receipt: bool,
    stage: Stage,
    loss: Option<Loss>,
    /// Pages for a new history, until the last has come.
    held: Vec<Vec<Recollection>>,
    held_bytes: usize,
    to_decide: VecDeque<Vec<Recollection>>,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    Vetted,
    Joined,
    Examined,
    /// In this generation, once it is known.
    Recalling(Option<Generation>),
}

/// The next one follows once this is done.
pub enum Step {
    /// Compare the hello with the log, and hand the result to [`Greeting::examined`].
    Examine(Hello),
    /// As a [`Message::Hello`](crate::Message::Hello).
    Join(Request),
    /// Have a new generation begun after this one, since the log has gone back.
    BeginGeneration(Generation),
    /// Hand the agent's answer to [`Greeting::recalled`].
    Ask(Question),
    Decide(Request),
    /// For [`Feeds::first_update`](crate::Feeds::first_update).
    Attach(Generation, Option<Cursor>),
}

impl Greeting {
    /// `is_proved` if this cluster has made the hello's receipt.
    pub fn new(hello: Hello, is_own: bool, is_proved: bool) -> Self {
        Greeting {
            had_receipt: hello.receipt.is_some(),
            hello: Hello { receipt: hello.receipt.filter(|_| is_proved), ..hello },
            is_own,
            stage: Stage::New,
            loss: None,
            held: Vec::new(),
            held_bytes: 0,
            to_decide: VecDeque::new(),
        }
    }

    fn request(&self, command: Command) -> Request {
        Request::new(Actor::host(&self.hello.host), command)
    }

    /// `state` is the server's copy, which includes all that the steps so far have decided.
    pub fn next(&mut self, state: &State, now: Timestamp) -> Result<Step, Refusal> {
        let Hello { host, info, attempts, receipt, .. } = &self.hello;
        let has_gone_back =
            |loss: Option<Loss>| loss.is_some_and(|it| it.needs_new_generation(state, host, now));
        match self.stage {
            Stage::New => {
                self.stage = Stage::Vetted;
                let runs_any = attempts.iter().any(|(_, status)| !status.state.has_ended());
                let is_stranger = !self.is_own && receipt.is_none() && runs_any;
                match is_stranger && state.format() > FormatVersion::FIRST {
                    true => Ok(Step::Examine(self.hello.clone())),
                    false => self.next(state, now),
                }
            }
            // Its slice would lack the tasks, and its agent would stop them.
            Stage::Vetted if has_gone_back(self.loss) => Err(Refusal::new(
                RefusalKind::Conflict,
                format!(
                    "host {host} runs tasks from a history that this log does not have, and they \
                     are left alone. Restore that history's backup; or, to stop them and join this \
                     one, start the agent once with --stop-unknown-tasks"
                ),
            )),
            Stage::Vetted => {
                self.stage = Stage::Joined;
                let (host, info, attempts) = (host.clone(), info.clone(), attempts.clone());
                Ok(Step::Join(self.request(Command::JoinHost { host, info, attempts })))
            }
            // Only now is the copy as new as any that the host has heard from.
            Stage::Joined => {
                self.stage = Stage::Examined;
                Ok(Step::Examine(self.hello.clone()))
            }
            Stage::Examined => {
                self.loss.take_if(|loss| !self.is_own && !loss.is_believed(state));
                self.stage = Stage::Recalling(None);
                match has_gone_back(self.loss) {
                    true => Ok(Step::BeginGeneration(state.generation())),
                    false => self.next(state, now),
                }
            }
            Stage::Recalling(generation) => {
                self.recall(generation.unwrap_or(state.generation()), state, now)
            }
        }
    }

    fn recall(
        &mut self,
        generation: Generation,
        state: &State,
        now: Timestamp,
    ) -> Result<Step, Refusal> {
        self.stage = Stage::Recalling(Some(generation));
        let (host, lost_from) = (self.hello.host.clone(), self.loss.map(|loss| loss.from));
        if let Some(page) = self.to_decide.pop_front() {
            return Ok(Step::Decide(self.request(Command::Recall { host, page, lost_from })));
        }
        if state.generation() != generation {
            return Err(unavailable("the log has just begun a new generation"));
        }
        // Without a receipt, the position may be one in a history that is lost.
        let cursor = self.hello.cursor.filter(|_| self.had_receipt && self.loss.is_none());
        let question = state.question_for(&host, now);
        Ok(question
            .map_or(Step::Attach(generation, cursor), |it| Step::Ask(it.lost_from(lost_from))))
    }

    pub fn examined(&mut self, loss: Option<Loss>) {
        self.loss = loss;
    }

    /// An empty page is the last.
    pub fn recalled(&mut self, page: Vec<Recollection>) -> Result<(), Refusal> {
        if self.loss.is_some_and(|loss| loss.from == 0) && !page.is_empty() {
            self.held_bytes += page.iter().map(Recollection::stored_bytes).sum::<usize>();
            self.held.push(page);
        } else {
            self.to_decide.extend(of_running_jobs(std::mem::take(&mut self.held)).chain([page]));
        }
        match self.held_bytes > MAX_HELD_BYTES {
            true => Err(unavailable(format!("host {} tells of too long a past", self.hello.host))),
            false => Ok(()),
        }
    }
}

/// A new history takes in only the jobs that still run. Others would come back half done, however
/// long ago they were stopped, and the rest of them would run.
fn of_running_jobs(mut pages: Vec<Vec<Recollection>>) -> impl Iterator<Item = Vec<Recollection>> {
    let runs = |it: &&Recollection| it.attempts.iter().any(|(_, status)| !status.state.has_ended());
    let running: BTreeSet<_> =
        pages.iter().flatten().filter(runs).map(|it| it.spec.key()).collect();
    pages.iter_mut().for_each(|page| page.retain(|it| running.contains(&it.spec.key())));
    pages.into_iter().filter(|page| !page.is_empty())
}
