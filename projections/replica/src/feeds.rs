//! What each agent is to hear of one server's copy of the log, and whose session has to end.

use std::collections::{BTreeMap, VecDeque};

use orch_core::{
    Event, Fact, Generation, HostState, Name, Refusal, Seq, State,
    protocol::feed::{Cursor, FeedUpdate},
};
use orch_projections::views::agent_feed;

use crate::unavailable;

/// An agent that is further behind than this gets its whole slice instead of what it missed.
const RESUMABLE_EVENTS: u64 = 4096;

pub struct Feeds {
    state: State,
    /// The last records' updates, each after its first `seq`.
    recent: VecDeque<(Seq, BTreeMap<Name, FeedUpdate>)>,
}

/// What one record means for the sessions that have had their first update.
pub struct Delivery {
    /// In a new generation, each host has to tell its past before it hears more.
    pub ends_all: bool,
    /// A session opens after its own join. Another is a late hello, which its agent corrects.
    pub ends: Vec<Name>,
    /// For the sessions that go on.
    pub updates: BTreeMap<Name, FeedUpdate>,
}

impl Feeds {
    pub fn new(state: State) -> Self {
        Feeds { state, recent: VecDeque::new() }
    }

    /// At least as new as every update that has been given out.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The host must have told its past in `generation`, if it had to.
    pub fn first_update(
        &self,
        host: &Name,
        generation: Generation,
        cursor: Option<Cursor>,
    ) -> Result<FeedUpdate, Refusal> {
        if self.state.host(host).is_none_or(|host| host.state == HostState::Lost) {
            return Err(unavailable(format!("host {host} has to join again")));
        }
        if self.state.generation() != generation {
            return Err(unavailable("the log has just begun a new generation"));
        }
        let missed = cursor.and_then(|cursor| self.missed(host, cursor));
        Ok(missed.unwrap_or_else(|| agent_feed::whole(&self.state, host)))
    }

    /// Takes the next record. `after` is the state that includes it.
    pub fn advance(&mut self, events: &[Event], after: &State) -> Delivery {
        let before = std::mem::replace(&mut self.state, after.clone());
        let updates = agent_feed::route(&before, events, after);
        self.recent.push_back((before.next_seq(), updates.clone()));
        while self
            .recent
            .pop_front_if(|(first, _)| after.next_seq() - *first > RESUMABLE_EVENTS)
            .is_some()
        {}
        let facts = events.iter().map(|event| &event.fact);
        let ending = facts.filter(|it| matches!(it, Fact::HostLost(_) | Fact::HostJoined(_)));
        let ends = ending.filter_map(Fact::host).cloned().collect();
        Delivery { ends_all: after.generation() != before.generation(), ends, updates }
    }

    /// All that the host missed, as one update, so that its agent acts on the end result alone.
    fn missed(&self, host: &Name, cursor: Cursor) -> Option<FeedUpdate> {
        let oldest = self.recent.front().map_or(self.state.next_seq(), |(first, _)| *first);
        let is_resumable = cursor.generation == self.state.generation()
            && (oldest..=self.state.next_seq()).contains(&cursor.next_seq)
            // Attempts that came back with a lost host are in no update but a whole one.
            && self.state.host(host)?.state_seq < cursor.next_seq;
        let mut merged = is_resumable.then(|| agent_feed::unchanged(&self.state))?;
        let missed = self.recent.iter().filter(|(first, _)| *first >= cursor.next_seq);
        for update in missed.filter_map(|(_, updates)| updates.get(host)) {
            merged.specs.extend(update.specs.clone());
            merged.events.extend(update.events.iter().cloned());
        }
        Some(merged)
    }
}
