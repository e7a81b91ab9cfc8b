use std::collections::{BTreeMap, BTreeSet};

use orch_core::Timestamp;

/// At most one deadline for each key.
pub(crate) struct Timers<K> {
    by_key: BTreeMap<K, Timestamp>,
    by_time: BTreeSet<(Timestamp, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Timers { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub(crate) fn set(&mut self, key: K, due: Timestamp) {
        self.cancel(&key);
        self.by_key.insert(key.clone(), due);
        self.by_time.insert((due, key));
    }

    pub(crate) fn cancel(&mut self, key: &K) -> bool {
        self.by_key.remove_entry(key).is_some_and(|(key, due)| self.by_time.remove(&(due, key)))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.by_key.keys()
    }

    pub(crate) fn is_set(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub(crate) fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub(crate) fn first_due(&self, now: Timestamp) -> Option<&K> {
        self.by_time.first().filter(|(due, _)| *due <= now).map(|(_, key)| key)
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<K> {
        self.next().filter(|due| *due <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
