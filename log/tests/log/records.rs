use orch_core::{Hash, Timestamp};
use orch_record::{Fold, Head, LogError, Record, StoredRecord};
use proptest::prelude::*;

use crate::{chain, elected, fold, offset_of, record_after, seeded};

/// The record with the last `old` in it replaced.
fn altered(record: &StoredRecord, old: &[u8], new: &[u8]) -> Result<StoredRecord, LogError> {
    let mut bytes = record.bytes().to_vec();
    let at = bytes.windows(old.len()).rposition(|window| window == old).unwrap();
    bytes.splice(at..at + old.len(), new.iter().copied());
    StoredRecord::from_bytes(bytes.into())
}

#[test]
fn a_record_decodes_to_what_was_sealed() {
    let records = chain(2);
    let expected = Record {
        number: 1,
        epoch: 1,
        first_seq: 3,
        time: Timestamp(20),
        parent: Hash::of(records[0].bytes()),
        events: (3..6).map(elected).collect(),
    };
    assert_eq!(records[1].decode(), Ok(expected));
    assert_eq!(StoredRecord::seal(&Head::default(), 1, Timestamp(1), &[]), Err(LogError::Empty));
}

#[test]
fn the_header_keeps_its_stored_form() {
    let header = b"\x92\x87\xa6format\x01\xa6number\x00\xa5epoch\x01\xa9first_seq\x00\xa5count\x03\
                   \xa4time\x0a\xa6parent\xc4\x20";
    let stored = [&header[..], &[0; 32], b"\x93"].concat();
    assert_eq!(offset_of(&stored, chain(1)[0].bytes()), 0, "another header needs another format");
}

#[test]
fn the_stated_overhead_covers_the_largest_header() {
    let large = u64::MAX / 2;
    let head = Head { records: large, next_seq: large, ..Head::default() };
    let event = elected(0);
    let record = StoredRecord::seal(&head, large, Timestamp(large), &vec![event.clone(); 300]);
    let overhead = record.unwrap().bytes().len() - 300 * event.stored_bytes();
    assert!(overhead <= StoredRecord::MAX_OVERHEAD_BYTES, "{overhead}");
}

#[test]
fn what_a_newer_orch_wrote_stops_the_fold_at_its_seq() {
    let records = chain(2);
    for (old, new) in [("leader_elected", "leader_deposed"), ("generation", "generosity")] {
        let record = altered(&records[1], old.as_bytes(), new.as_bytes()).unwrap();
        let mut folded = fold(&records[..1]);
        let message = folded.push(&record).unwrap_err().to_string();
        assert!(message.contains("seq 5 was written by a newer orch"), "{message}");
        assert!(message.contains(new), "{message}");
        assert_eq!(folded, fold(&records[..1]));
        assert_eq!(folded.push_until(&record, 4), Ok(()), "the events before it can be had");
    }
    let next_format = altered(&records[1], b"format\x01", b"format\x02");
    assert!(matches!(next_format, Err(LogError::Newer { seq: 3, .. })));
}

#[test]
fn a_fold_stops_where_the_format_rises_past_its_own() {
    let version = orch_core::FormatVersion(orch_core::FormatVersion::NEWEST.0 + 1);
    let events = [elected(0), crate::event(orch_core::FormatRaised { version })];
    let record = StoredRecord::seal(&Head::default(), 1, Timestamp(1), &events).unwrap();
    assert!(matches!(Fold::default().push(&record), Err(LogError::Newer { seq: 1, .. })));
}

#[test]
fn a_fold_refuses_a_gap() {
    let records = chain(3);
    let skipped = fold(&records[..1]).push(&records[2]);
    assert!(matches!(skipped, Err(LogError::Damaged { seq: 3, .. })));
}

#[test]
fn a_fold_can_stop_inside_a_record() {
    let records = chain(3);
    for (last, events) in [(0, 3), (3, 4), (4, 5), (5, 6), (u64::MAX, 6)] {
        let mut folded = fold(&records[..1]);
        folded.push_until(&records[1], last).unwrap();
        assert_eq!((folded.state.epoch(), folded.head.next_seq), (events, events));
        assert_eq!(folded.push(&records[2]).is_ok(), events == 6);
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_changed_record_never_passes_for_the_original(at: prop::sample::Index, flip in 1u8..) {
        let original = record_after(&Head::default(), 2);
        let mut bytes = original.bytes().to_vec();
        *at.get_mut(&mut bytes) ^= flip;
        let mut folded = Fold::default();
        let pushed = StoredRecord::from_bytes(bytes.into()).and_then(|r| folded.push(&r));
        prop_assert!(pushed.is_err() || folded.push(&record_after(&original.head(), 1)).is_err());
    }
}
