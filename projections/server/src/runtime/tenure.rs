//! Shares the election's [`Tenure`] with the parts of a server that act only on the leader.

use orch_replica::Tenure;
use tokio::sync::watch;

use super::clock::uptime;

pub(crate) struct SharedTenure {
    tenure: watch::Sender<Tenure>,
    /// True from the commit of a term's election to the term's end.
    pub elected: watch::Sender<bool>,
}

impl SharedTenure {
    pub(crate) fn new(has_rivals: bool) -> Self {
        let tenure = if has_rivals { Tenure::default() } else { Tenure::WITHOUT_RIVALS };
        SharedTenure { tenure: watch::Sender::new(tenure), elected: watch::Sender::new(false) }
    }

    pub(crate) fn get(&self) -> Tenure {
        *self.tenure.borrow()
    }

    pub(crate) fn set(&self, tenure: Tenure) {
        if self.get() != tenure {
            self.tenure.send_replace(tenure);
        }
    }

    pub(crate) fn holds(&self) -> bool {
        self.get().holds_at(uptime()).is_some()
    }

    /// Whether the committed state here is known to be the newest.
    pub(crate) fn leads(&self) -> bool {
        *self.elected.borrow() && self.holds()
    }
}
