//! History as those who fold it meet it, gaps included.

use bytes::Bytes;
use orch_core::{Boundary, Gap};

use crate::{Fold, Head, LogError, StoredRecord};

/// After a gap come the records that lead up to the next snapshot, and then that snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Record(StoredRecord),
    Gap(Gap),
    /// The bytes of its file.
    Snapshot(Bytes),
}

impl Head {
    pub(crate) fn boundary(&self) -> Boundary {
        Boundary { record: self.records, seq: self.next_seq, time: self.time }
    }

    /// Enough for the first record after a gap to be checked.
    pub(crate) fn after(gap: &Gap) -> Head {
        Head { hash: gap.parent, ..Head::near(gap.next) }
    }

    /// Without its hash and epoch.
    pub(crate) fn near(Boundary { record, seq, time }: Boundary) -> Head {
        Head { records: record, next_seq: seq, time, ..Head::default() }
    }
}

impl Fold {
    /// False from a gap until the snapshot after it.
    pub fn has_state(&self) -> bool {
        self.state.next_seq() == self.head.next_seq
    }

    /// Checks that the piece continues the chain, and applies what can be applied.
    pub fn take(&mut self, piece: &Piece) -> Result<(), LogError> {
        let misplaced = |problem| Err(LogError::damaged(self.head.next_seq, problem));
        match piece {
            Piece::Record(record) if self.has_state() => drop(self.push(record)?),
            Piece::Record(record) => {
                record.follows(&self.head)?;
                self.head = record.head();
            }
            Piece::Gap(gap) if gap.is_lost_end() => {}
            Piece::Gap(gap) if gap.first.record == self.head.records => {
                self.head = Head::after(gap)
            }
            Piece::Gap(_) => return misplaced("the gap that is recorded begins elsewhere".into()),
            Piece::Snapshot(bytes) => match Fold::from_snapshot(bytes) {
                Ok(fold) if fold.head.hash == self.head.hash => *self = fold,
                Ok(_) => return misplaced("the snapshot after a gap is of another log".into()),
                Err(why) => return misplaced(format!("the snapshot after a gap: {why}")),
            },
        }
        Ok(())
    }
}
