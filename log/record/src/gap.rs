//! Heads and folds on either side of a gap in the history.

use orch_core::{Boundary, Gap};

use crate::{Fold, Head};

impl Head {
    pub fn boundary(&self) -> Boundary {
        Boundary { record: self.records, seq: self.next_seq, time: self.time }
    }

    /// Enough for the first record after a gap to be checked.
    pub fn after(gap: &Gap) -> Head {
        Head { hash: gap.parent, ..Head::near(gap.next) }
    }

    /// Without its hash and epoch.
    pub fn near(Boundary { record, seq, time }: Boundary) -> Head {
        Head { records: record, next_seq: seq, time, ..Head::default() }
    }
}

impl Fold {
    /// False from a gap until the snapshot after it.
    pub fn has_state(&self) -> bool {
        self.state.next_seq() == self.head.next_seq
    }
}
