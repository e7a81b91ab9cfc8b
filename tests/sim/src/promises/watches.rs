//! Each watch ends one way, and acts once and in order on all that it should.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use orch_core::{Event, Fact, Seq, State, Timestamp, WatchSpec};

use crate::{Checked, ensure};

struct Entry {
    spec: Arc<WatchSpec>,
    deadline: Option<Timestamp>,
    /// Of a watch that waits for one event.
    matched: Option<Seq>,
    has_ended: bool,
    owed: VecDeque<Seq>,
}

#[derive(Default)]
pub(super) struct Ledger {
    watches: BTreeMap<Seq, Entry>,
}

impl Ledger {
    pub(super) fn judge(
        &mut self,
        state: &State,
        (stamped, now): (Timestamp, Timestamp),
        event: &Event,
    ) -> Checked {
        let seq = state.next_seq();
        match &event.fact {
            Fact::WatchAdded(added) => {
                let (spec, owed) = (added.spec.clone(), VecDeque::new());
                let after = |time| spec.within_ms.map(|within| time + within);
                let deadline = added.deadline;
                let is_right = (after(stamped)..=after(now)).contains(&deadline);
                ensure(is_right, || "a watch has the wrong deadline".into())?;
                self.watches
                    .insert(seq, Entry { spec, deadline, matched: None, has_ended: false, owed });
            }
            Fact::WatchDone(done) => {
                let entry = self.end(done.id)?;
                ensure(entry.matched == event.cause, || "done, but not by its first match".into())?;
            }
            Fact::WatchExpired(expired) => {
                let entry = self.end(expired.id)?;
                let is_overdue = entry.deadline.is_some_and(|deadline| deadline <= now);
                ensure(is_overdue && entry.matched.is_none(), || "expired without cause".into())?;
                entry.owed.push_back(seq);
            }
            Fact::ClockSetBack(set_back) => {
                for entry in self.watches.values_mut() {
                    let latest = entry.spec.within_ms.map(|within| stamped + within);
                    if let Some(deadline) = entry.deadline.as_mut().filter(|at| Some(**at) > latest)
                    {
                        deadline.0 = deadline.0.saturating_sub(set_back.from.since(stamped).0);
                    }
                }
            }
            Fact::WatchRemoved(removed) => drop(self.watches.remove(&removed.id)),
            Fact::WatchHandled(handled) => {
                let owed = self.watches.get_mut(&handled.id).and_then(|it| it.owed.pop_front());
                ensure(owed == Some(handled.event), || format!("{owed:?} was next to act on"))?;
            }
            fact => {
                let origin = fact.job().and_then(|key| state.job(key)?.spec().origin.as_ref());
                let is_blind = |id: &Seq| origin.is_some_and(|origin| origin.watches.contains(id));
                let watches = self.watches.iter_mut().filter(|(id, _)| !is_blind(id));
                watches.for_each(|(_, entry)| entry.see(seq, stamped, fact));
            }
        }
        Ok(())
    }

    fn end(&mut self, id: Seq) -> Checked<&mut Entry> {
        let entry = self.watches.get_mut(&id).ok_or("a removed watch ends")?;
        ensure(!std::mem::replace(&mut entry.has_ended, true), || "a watch ends twice".into())?;
        Ok(entry)
    }

    pub(super) fn close(&self, state: &State) -> Checked {
        self.watches.iter().try_for_each(|(id, entry)| {
            ensure(entry.owed.is_empty(), || format!("watch {id} still owes {:?}", entry.owed))?;
            let should_end = entry.matched.is_some() || entry.deadline.is_some();
            let is_gone = state.watches().get(*id).is_none();
            ensure(should_end == entry.has_ended && should_end == is_gone, || {
                format!("watch {id} should have ended: {should_end}")
            })
        })
    }
}

impl Entry {
    fn see(&mut self, seq: Seq, now: Timestamp, fact: &Fact) {
        let filter = &self.spec.filter;
        let is_open = !self.has_ended && self.matched.is_none();
        if is_open
            && self.deadline.is_none_or(|deadline| now <= deadline)
            && filter.kinds.contains(fact.kind())
            && filter.job.iter().all(|job| fact.job().is_some_and(|key| key.name == *job))
        {
            self.owed.push_back(seq);
            self.matched = (!self.spec.every).then_some(seq);
            self.deadline = self.spec.within_ms.map(|within| now + within);
        }
    }
}
