//! What differs between two states. They share all that has not changed, so this costs only as much
//! as has.

use std::sync::Arc;

use imbl::{OrdMap, ordmap::DiffItem};

use super::{Attempt, Host, Job, State};

/// One side is none for what has come or gone.
pub struct Change<'a, T> {
    pub old: Option<&'a T>,
    pub new: Option<&'a T>,
}

fn changes<'a, K: Ord, T: Eq>(
    old: &'a OrdMap<K, Arc<T>>,
    new: &'a OrdMap<K, Arc<T>>,
) -> impl Iterator<Item = Change<'a, T>> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(_, new) => Change { old: None, new: Some(&**new) },
        DiffItem::Update { old, new } => Change { old: Some(&**old.1), new: Some(&**new.1) },
        DiffItem::Remove(_, old) => Change { old: Some(&**old), new: None },
    })
}

impl<'a, T> Change<'a, T> {
    /// For what the two have in common, such as a name.
    pub fn either(&self) -> &'a T {
        self.new.or(self.old).expect("a change has a side")
    }
}

impl State {
    pub fn jobs_changed_since<'a>(
        &'a self,
        old: &'a State,
    ) -> impl Iterator<Item = Change<'a, Job>> {
        changes(&old.jobs, &self.jobs)
    }

    pub fn hosts_changed_since<'a>(
        &'a self,
        old: &'a State,
    ) -> impl Iterator<Item = Change<'a, Host>> {
        changes(&old.hosts, &self.hosts)
    }

    pub fn attempts_changed_since<'a>(
        &'a self,
        old: &'a State,
    ) -> impl Iterator<Item = Change<'a, Attempt>> {
        changes(&old.attempts, &self.attempts)
    }
}
