//! Events are matched against watches in the fold itself. So no event commits unjudged, whoever
//! leads next, and a match and an expiry are ordered like any two events.

use std::sync::Arc;

use imbl::OrdSet;

use crate::{
    Fact, InstanceState, Match, Name, Seq, State, Timestamp, WatchAction, WatchAdded, WatchHandled,
    state::{
        Listening, Subject, Watch, WatchStage, Watches,
        apply::{Applied, require},
    },
};

impl State {
    /// Shows watches a fact that is about to be applied.
    pub(crate) fn show_to_watches(&mut self, fact: &Fact) {
        self.track_launch(fact);
        if self.watches.listening.is_empty() || Fact::is_kind_of_watch(fact.kind()) {
            return;
        }
        let (template, watches) = self.lineage(fact);
        let mut ids = self.watches.listeners(fact, template);
        ids.retain(|id| {
            let watch = &self.watches.by_id[id];
            watch.deadline.is_none_or(|deadline| self.time <= deadline)
                && !watches.contains(id)
                && watch.spec.filter.matches(fact, template)
        });
        let matched = Match {
            seq: self.next_seq,
            job: fact.job().map(|job| job.name.clone()),
            host: fact.host().cloned(),
            watches: watches.to_vec(),
        };
        for id in ids {
            let mut watch = Watch::clone(&self.watches.by_id[&id]);
            watch.take(matched.clone(), self.time);
            self.watches.put(watch);
        }
    }

    /// The template of the fact's job, and the watches whose dispatches led to the fact.
    fn lineage<'a>(&'a self, fact: &'a Fact) -> (Option<&'a Name>, &'a [Seq]) {
        let known = || fact.job().and_then(|key| self.job(key)).map(|job| job.spec());
        let spec = match fact {
            Fact::JobRunRequested(run) => return (None, &run.watches),
            Fact::JobRunDropped(dropped) => {
                let run =
                    self.runs.of(&dropped.job).and_then(|it| it.waiting.get(&dropped.request));
                return (None, run.map_or(&[], |run| &run.watches));
            }
            Fact::JobSubmitted(submitted) => submitted.spec.as_ref().or_else(known),
            _ => known(),
        };
        match spec.and_then(|spec| spec.origin.as_ref()) {
            Some(origin) => (Some(&origin.template), &origin.watches),
            None => (None, &[]),
        }
    }

    fn track_launch(&mut self, fact: &Fact) {
        let (attempt, is_awaited) = match fact {
            Fact::JobScheduled(_) => (self.next_seq, true),
            Fact::JobEvicted(evicted) => (self.placed_at(evicted.attempt), false),
            Fact::JobStateUpdated(updated) => {
                let (seq, state) = (self.placed_at(updated.attempt), updated.status.state);
                let is_awaited = matches!(state, InstanceState::Pending | InstanceState::Starting);
                // The count starts anew after a prestart task, and when a lost host is back.
                let counts_anew = |old: &Arc<crate::state::Attempt>| match old.is_live() {
                    true => self.watches.launches.contains_key(&seq) && self.is_excused(old),
                    false => old.eviction.is_none(),
                };
                if is_awaited && !self.attempts.get(&seq).is_some_and(counts_anew) {
                    return;
                }
                (seq, is_awaited)
            }
            _ => return,
        };
        if is_awaited {
            self.watches.launches.insert(attempt, self.time);
        } else {
            self.watches.launches.remove(&attempt);
        }
    }
}

impl Watch {
    fn take(&mut self, matched: Match, time: Timestamp) {
        if self.spec.every {
            self.deadline = self.spec.within_ms.map(|within| time + within);
        } else {
            (self.stage, self.deadline) = (WatchStage::Matched(matched.seq), None);
        }
        if self.outbox.len() >= self.backlog as usize {
            self.missed += 1;
        } else if self.spec.on_match.is_some() {
            self.outbox.insert(matched.seq, matched);
        }
    }

    fn listenings(&self) -> impl Iterator<Item = Listening> {
        let filter = &self.spec.filter;
        let any = filter.kinds.is_empty().then_some(None);
        let kinds = filter.kinds.iter().cloned().map(Some).chain(any);
        kinds.map(|kind| Listening(Subject::of(filter), kind, self.id))
    }
}

impl Watches {
    pub(crate) fn added(&mut self, fact: &WatchAdded, id: Seq, time: Timestamp) -> Applied {
        require(self.ids.insert(fact.watch.clone(), id).is_none(), "the name is in use")?;
        let mut watch = Watch {
            id,
            key: fact.watch.clone(),
            spec: fact.spec.clone(),
            stage: WatchStage::Open,
            deadline: fact.deadline,
            outbox: Default::default(),
            backlog: fact.backlog,
            missed: 0,
            failure: None,
        };
        self.listening.extend(watch.listenings());
        if let Some(earlier) = &fact.already {
            watch.take(earlier.clone(), time);
        }
        self.put(watch);
        Ok(())
    }

    pub(crate) fn done(&mut self, id: Seq) -> Applied {
        let watch = self.copy(id)?;
        require(matches!(watch.stage, WatchStage::Matched(_)), "it has no match, or has ended")?;
        self.put(Watch { stage: WatchStage::Done, ..watch });
        Ok(())
    }

    pub(crate) fn expired(&mut self, id: Seq, seq: Seq) -> Applied {
        let mut watch = self.copy(id)?;
        require(watch.stage == WatchStage::Open, "it has a match, or has ended")?;
        if watch.spec.on_expiry.is_some() {
            let filter = &watch.spec.filter;
            let (job, host) = (filter.job.clone(), filter.host.clone());
            watch.outbox.insert(seq, Match { seq, job, host, watches: Vec::new() });
        }
        self.put(Watch { stage: WatchStage::Expired(seq), deadline: None, ..watch });
        Ok(())
    }

    pub(crate) fn removed(&mut self, id: Seq) -> Applied {
        let watch = self.copy(id)?;
        self.put(Watch { stage: WatchStage::Done, outbox: Default::default(), ..watch });
        Ok(())
    }

    pub(crate) fn handled(&mut self, fact: &WatchHandled) -> Applied {
        let mut watch = self.copy(fact.id)?;
        require(watch.outbox.remove(&fact.event).is_some(), "the event is not in its outbox")?;
        let missed = watch.missed.saturating_sub(fact.missed);
        self.put(Watch { missed, failure: fact.failure.clone(), ..watch });
        Ok(())
    }

    fn copy(&self, id: Seq) -> Applied<Watch> {
        Ok(Watch::clone(self.get(id).ok_or("there is no such watch")?))
    }

    /// Stores a changed watch, or drops one that has nothing left to do, and keeps the indexes.
    fn put(&mut self, watch: Watch) {
        let (id, action) = (watch.id, watch.next_action().map(|(_, action)| action));
        let is_matched = matches!(watch.stage, WatchStage::Matched(_));
        let dispatches = matches!(action, Some(WatchAction::Dispatch { .. }));
        include(&mut self.for_leader, id, is_matched || dispatches);
        include(&mut self.for_delivery, id, action.is_some() && !dispatches);
        if watch.stage != WatchStage::Open {
            watch.listenings().for_each(|entry| drop(self.listening.remove(&entry)));
        }
        if watch.stage == WatchStage::Open || is_matched || action.is_some() {
            self.by_id.insert(id, Arc::new(watch));
        } else {
            self.by_id.remove(&id);
            self.ids.remove(&watch.key);
        }
    }

    /// The open watches that listen to the fact's kind, and to its job, host or namespace.
    fn listeners(&self, fact: &Fact, template: Option<&Name>) -> Vec<Seq> {
        let mut subjects = vec![Subject::Anything];
        subjects.extend(fact.host().cloned().map(Subject::Host));
        if let Some(job) = fact.job() {
            let names = [&job.name].into_iter().chain(template);
            subjects.extend(names.map(|name| Subject::Job(job.namespace.clone(), name.clone())));
            subjects.push(Subject::Namespace(job.namespace.clone()));
        }
        let kinds = [None, Some(Name::new(fact.kind()).expect("a kind is a name"))];
        let mut ids = Vec::new();
        for (subject, kind) in
            subjects.iter().flat_map(|it| kinds.iter().map(move |kind| (it, kind)))
        {
            let at = |id| Listening(subject.clone(), kind.clone(), id);
            ids.extend(self.listening.range(at(0)..at(Seq::MAX)).map(|entry| entry.2));
        }
        ids
    }
}

fn include(set: &mut OrdSet<Seq>, id: Seq, is_member: bool) {
    if is_member {
        set.insert(id);
    } else {
        set.remove(&id);
    }
}
