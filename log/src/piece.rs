//! History as those who fold it meet it, gaps included.

use bytes::Bytes;
use orch_core::Gap;
use orch_record::{Fold, Head, LogError, StoredRecord};

use crate::decode_snapshot;

/// After a gap come the records that lead up to the next snapshot, and then that snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Record(StoredRecord),
    Gap(Gap),
    /// The bytes of its file.
    Snapshot(Bytes),
}

impl Piece {
    /// Checks that the piece continues the chain, and applies what can be applied.
    pub fn fold_into(&self, fold: &mut Fold) -> Result<(), LogError> {
        let misplaced = |problem| Err(LogError::damaged(fold.head.next_seq, problem));
        match self {
            Piece::Record(record) if fold.has_state() => drop(fold.push(record)?),
            Piece::Record(record) => {
                record.follows(&fold.head)?;
                fold.head = record.head();
            }
            Piece::Gap(gap) if gap.is_lost_end() => {}
            Piece::Gap(gap) if gap.first.record == fold.head.records => {
                fold.head = Head::after(gap)
            }
            Piece::Gap(_) => return misplaced("the gap that is recorded begins elsewhere".into()),
            Piece::Snapshot(bytes) => match decode_snapshot(bytes) {
                Ok(next) if next.head.hash == fold.head.hash => *fold = next,
                Ok(_) => return misplaced("the snapshot after a gap is of another log".into()),
                Err(why) => return misplaced(format!("the snapshot after a gap: {why}")),
            },
        }
        Ok(())
    }
}
