//! What a restore leaves in the state.

use std::sync::Arc;

use imbl::OrdSet;

use crate::{
    Generation, Name, State,
    state::{Rewind, apply::Applied},
};

impl State {
    pub(crate) fn enter_generation(&mut self, generation: Generation) {
        let former = std::mem::replace(&mut self.generation, generation);
        if self.next_seq > 0 && former != generation {
            let mut ends = self.rewind().map(|rewind| rewind.ends.clone()).unwrap_or_default();
            ends.insert(former, self.next_seq);
            let (seq, time, hosts) = (self.next_seq, self.time, self.hosts.len() as u32);
            self.rewind =
                Some(Arc::new(Rewind { seq, time, hosts, ends, recalled: OrdSet::new() }));
        }
    }

    pub(crate) fn host_recalled(&mut self, host: &Name) -> Applied {
        let rewind = self.rewind.as_mut().ok_or("the log has not been restored")?;
        Arc::make_mut(rewind).recalled.insert(host.clone());
        Ok(())
    }

    pub(crate) fn forget_adopted_that_have_left(&mut self) {
        let kept = self.adopted.iter().filter(|(_, seq)| self.attempts.contains_key(*seq));
        self.adopted = kept.map(|(id, seq)| (*id, *seq)).collect();
    }
}
