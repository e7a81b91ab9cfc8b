//! Tells from a host's hello whether the log has lost events that the host has seen, and from where.

use orch_core::{
    AttemptId, Fact, FormatVersion, Generation, Name, Receipt, Seq, State, Timestamp,
    model::bisect::first_where, protocol::session::Hello,
};

/// Of one hello. Each takes a read of the log.
const MAX_ATTEMPTS_LOOKED_UP: usize = 256;

/// Where a log stood after one of its records.
#[derive(Clone, Copy)]
pub struct RecordEnd {
    pub next_seq: Seq,
    pub time: Timestamp,
    /// As in a [`Receipt`].
    pub hash: u64,
}

/// A committed log. What it cannot read is given the benefit of the doubt.
pub trait Records {
    fn state(&self) -> &State;
    fn count(&self) -> u64;
    fn end_after(&self, records: u64) -> Option<RecordEnd>;
    /// That of the oldest event that is kept.
    fn first_seq(&self) -> Seq;
    fn fact_at(&self, seq: Seq) -> Option<Fact>;
}

/// What a host has seen of a history that the log lacks.
#[derive(Clone, Copy)]
pub struct Loss {
    /// The log and that history may differ from here on.
    pub from: Seq,
    generation: Generation,
    /// The time in the receipt that proves it. Without one it is only the host's word.
    proof: Option<Timestamp>,
}

impl Loss {
    /// The hello's receipt, if it has one, must be genuine. `started_with` is how many events the log
    /// had when its only server started: if it went back, it did so before then.
    pub fn find(log: &impl Records, hello: &Hello, started_with: Option<Seq>) -> Option<Loss> {
        let state = log.state();
        let mut unknown: Vec<_> = hello.attempts.iter().map(|(id, _)| *id).collect();
        unknown.retain(|id| state.attempt(*id).is_none_or(|known| known.host != hello.host));
        unknown.sort();
        unknown.truncate(MAX_ATTEMPTS_LOOKED_UP);
        let unplaced = unknown.into_iter().find(|id| !was_placed(log, *id, &hello.host));

        if let Some(receipt) = hello.receipt
            && let Some(from) = lost_from(log, &receipt)
        {
            // An attempt that an earlier loss left behind tells nothing of this one.
            let unplaced = unplaced.filter(|id| id.generation == receipt.generation);
            let from = unplaced.map_or(from, |id| id.seq.min(from));
            return Some(Loss { from, generation: receipt.generation, proof: Some(receipt.time) });
        }
        let ahead = hello.cursor.filter(|it| {
            !state.has_had_generation(it.generation)
                || (it.generation == state.generation() && it.next_seq > state.next_seq())
        });
        let ahead = ahead.map(|cursor| (cursor.generation, cursor.next_seq));
        let (generation, seq) = unplaced.map(|id| (id.generation, id.seq)).or(ahead)?;
        let from = started_with.unwrap_or(state.next_seq());
        let from = if generation == state.generation() { from.min(seq) } else { from };
        let is_all_lost = !state.has_had_generation(generation)
            && state.hosts().all(|host| host.name == hello.host)
            && state.attempts().len() == 0;
        Some(Loss { from: if is_all_lost { 0 } else { from }, generation, proof: None })
    }

    /// A new generation has the leader take in hosts' specs, so no host may bring one about at will.
    /// Agents of the first format have no receipts, and are taken at their word.
    pub fn is_believed(&self, state: &State) -> bool {
        self.proof.is_some() || state.format() == FormatVersion::FIRST
    }

    /// False if the log has turned since, and the host has been asked about it or will be.
    pub fn needs_new_generation(&self, state: &State, host: &Name, now: Timestamp) -> bool {
        let was_heard = state.has_recalled(host)
            && self.proof.zip(state.rewind()).is_none_or(|(time, rewind)| time <= rewind.time());
        self.generation == state.generation() || !(was_heard || state.would_recall(host, now))
    }
}

fn was_placed(log: &impl Records, id: AttemptId, host: &Name) -> bool {
    let state = log.state();
    let places =
        |fact| matches!(fact, Fact::JobScheduled(it) if it.attempt == id && it.host == *host);
    state.has_adopted(id)
        || (state.has_had_generation(id.generation)
            && id.seq < state.next_seq()
            && log.fact_at(id.seq).is_none_or(places))
}

/// None if the log has the receipt's record. Otherwise the two histories part before the first
/// record that is younger than the receipt, as the log went back after that was given.
pub fn lost_from(log: &impl Records, receipt: &Receipt) -> Option<Seq> {
    if receipt.records <= log.count()
        && log.end_after(receipt.records).is_none_or(|end| end.hash == receipt.hash)
    {
        return None;
    }
    let is_younger = |count| log.end_after(count).is_some_and(|end| end.time > receipt.time);
    // From the end, since a clock that was wrong long ago can make early records look young.
    let mut shared = log.count().min(receipt.records.saturating_sub(1));
    let (mut younger, mut stride) = (shared + 1, 1);
    while shared > 0 && is_younger(shared) {
        (younger, shared, stride) = (shared, shared.saturating_sub(stride), stride * 2);
    }
    let shared = first_where(shared + 1, younger, is_younger) - 1;
    Some(log.end_after(shared).map_or_else(|| log.first_seq(), |end| end.next_seq))
}
