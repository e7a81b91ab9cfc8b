//! The next record, while it is being decided.

use orch_core::{
    Actor, Command, Event, Fact, FormatVersion, Name, Outcome, Refusal, Request, RequestStamp, Seq,
    State, Timestamp,
    metrics::Counters,
    model::limits::{MAX_DECISION_BYTES, MAX_RECORD_BYTES},
};

use crate::{
    Settings, Start,
    clock::Leap,
    commands::{
        self,
        admission_limits::{AdmissionLimits, Growth},
    },
};

/// A record takes no further command or step once it is this large.
const FULL_BYTES: usize = 256 * 1024;
// One more decision must fit after that, and the record's header.
const _: () = assert!(FULL_BYTES + MAX_DECISION_BYTES + 1024 <= MAX_RECORD_BYTES);

/// The events of one record, and the state once they are committed.
#[derive(Clone, Debug)]
pub struct Batch {
    pub time: Timestamp,
    pub events: Vec<Event>,
    pub state: State,
    /// Of these events alone.
    pub counted: Counters,
}

/// The committed state plus every pending event. Each event is applied as it is emitted, so the
/// rest of a decision sees it.
pub struct Context {
    state: State,
    /// Without the pending events.
    sealed: State,
    events: Vec<Event>,
    counted: Counters,
    bytes: usize,
    /// Never goes back.
    now: Timestamp,
    leap: Leap,
    stamp: Option<RequestStamp>,
    /// The cause that the sender of the command in hand has named.
    prompt: Option<Seq>,
    /// Only a leader's context admits jobs, so no other pays for counting them.
    admission: Option<AdmissionLimits>,
}

impl Context {
    pub(crate) fn new(state: State, now: Timestamp) -> Self {
        let now = now.max(state.time());
        Context::at(state, now)
    }

    /// If `now` is before the state's time, the first record must set the clock back.
    pub(crate) fn at(state: State, now: Timestamp) -> Self {
        let leap = Leap::between(state.time(), now);
        Context {
            now,
            leap,
            sealed: state.clone(),
            state,
            events: Vec::new(),
            counted: Counters::default(),
            bytes: 0,
            stamp: None,
            prompt: None,
            admission: None,
        }
    }

    /// Without its pending events, which must be none.
    pub(super) fn fork(&self) -> Self {
        let admission = self.admission.clone();
        Context { leap: self.leap, admission, ..Context::at(self.state.clone(), self.now) }
    }

    pub(crate) fn start<'a>(&'a self, settings: &'a Settings) -> Start<'a> {
        Start { state: &self.state, settings, now: self.now, leap: self.leap }
    }

    /// Decides a command at once, as if this actor had sent it.
    pub fn command(&mut self, actor: Actor, command: Command) -> Result<Outcome, Refusal> {
        commands::decide(self, &Request::new(actor, command))
    }

    /// Keeps only this many pending events. A failed event may have half changed the state, so
    /// that is folded again.
    pub(super) fn discard_from(&mut self, kept: usize) {
        let time = self.state.time();
        self.events.truncate(kept);
        (self.state, self.stamp, self.prompt) = (self.sealed.clone(), None, None);
        self.counted = Counters::default();
        for event in &self.events {
            self.counted.observe(&self.state, time, &event.fact);
            self.state.apply(time, event).expect("it has been applied before");
        }
        self.bytes = self.events.iter().map(Event::stored_bytes).sum();
        self.admission = self.admission.as_ref().map(|it| it.recounted(&self.state));
    }

    pub(crate) fn limit_jobs(&mut self, max_jobs: usize, max_bytes: u64) {
        self.admission = Some(AdmissionLimits::new(&self.state, max_jobs, max_bytes));
    }

    /// Why the state has no room for this, if it has none.
    pub(crate) fn shortage(&self, namespace: &Name, growth: Growth) -> Option<String> {
        self.admission.as_ref()?.shortage(namespace, growth)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The time that the next event gets. A record has one: that of its first event.
    pub(crate) fn record_time(&self) -> Timestamp {
        if self.events.is_empty() { self.now } else { self.state.time() }
    }

    pub(crate) fn leap(&self) -> Leap {
        self.leap
    }

    pub(crate) fn advance_to(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
    }

    /// Work that can be split stops here, and goes on in the next record.
    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// For work that cannot be split and has no bound of its own.
    pub(crate) fn is_nearly_at_limit(&self) -> bool {
        self.bytes >= MAX_DECISION_BYTES
    }

    /// Marks the next event as the answer to a request, and gives those without a cause this one.
    pub(crate) fn set_request(&mut self, stamp: Option<RequestStamp>, cause: Option<Seq>) {
        (self.stamp, self.prompt) = (stamp, cause);
    }

    pub(crate) fn emit(&mut self, actor: &Actor, cause: Option<Seq>, fact: impl Into<Fact>) -> Seq {
        let seq = self.state.next_seq();
        let time = self.record_time();
        let mut event = Event {
            cause: cause.or(self.prompt),
            prompted: cause.is_none() && self.prompt.is_some(),
            request: self.stamp.take(),
            ..Event::new(actor.clone(), fact)
        };
        assert_readable(&event.fact, event.fact.since(), self.state.format());
        self.counted.observe(&self.state, time, &event.fact);
        // No replay could get past it. The leader catches this, and discards the whole decision.
        if let Err(error) = self.state.apply(time, &event) {
            panic!("the leader decided an impossible event: {error}: {event:?}");
        }
        if self.state.format() >= FormatVersion::SECOND {
            event.leaves = self.state.left_by(&event.fact);
        }
        if let Some(admission) = &mut self.admission {
            admission.notice(&self.state, seq, &event.fact);
        }
        self.bytes += event.stored_bytes();
        self.events.push(event);
        seq
    }

    pub(crate) fn seal(&mut self) -> Option<Batch> {
        self.bytes = 0;
        let events = std::mem::take(&mut self.events);
        if events.is_empty() {
            return None;
        }
        self.sealed = self.state.clone();
        let counted = std::mem::take(&mut self.counted);
        Some(Batch { time: self.state.time(), events, state: self.state.clone(), counted })
    }
}

/// An event that some server cannot read would stop that server for good.
fn assert_readable(fact: &Fact, since: FormatVersion, logged: FormatVersion) {
    let kind = fact.kind();
    assert!(since <= logged, "{kind} needs format {since}, and the log is at format {logged}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "requests_forgotten needs format 2, and the log is at format 1"]
    fn a_kind_above_the_logged_version_is_not_written() {
        let fact = orch_core::RequestsForgotten { before: 0 }.into();
        assert_readable(&fact, FormatVersion(2), FormatVersion(2));
        assert_readable(&fact, FormatVersion(2), FormatVersion(1));
    }
}
