//! What every [`Log`] promises. A new kind of log adds a [`Place`] and a line at the end.

use orch_core::{Hash, Timestamp, model::limits::MAX_RECORD_BYTES};
use orch_log::{JetStreamLog, RocksLog};
use orch_record::{Head, Log, LogError, MemoryLog, StoredRecord};

use crate::{bulky, chain, jetstream, nats::Nats, record_after};

/// Where a log lasts while it is closed.
trait Place {
    type Log: Log + Clone;
    async fn create() -> Self;
    async fn open(&self) -> Self::Log;
}

impl Place for MemoryLog {
    type Log = MemoryLog;

    async fn create() -> Self {
        MemoryLog::default()
    }

    async fn open(&self) -> MemoryLog {
        self.clone()
    }
}

impl Place for tempfile::TempDir {
    type Log = RocksLog;

    async fn create() -> Self {
        tempfile::tempdir().unwrap()
    }

    async fn open(&self) -> RocksLog {
        RocksLog::open(self.path()).unwrap()
    }
}

struct Stream<const REPLICAS: usize>(Nats);

impl<const REPLICAS: usize> Place for Stream<REPLICAS> {
    type Log = JetStreamLog;

    async fn create() -> Self {
        Stream(Nats::start(REPLICAS))
    }

    async fn open(&self) -> JetStreamLog {
        let log = jetstream::open(&self.0).await;
        assert_eq!(log.replicas(), REPLICAS);
        log
    }
}

async fn filled<P: Place>(place: &P, records: &[StoredRecord]) -> P::Log {
    let log = place.open().await;
    for record in records {
        log.append(record).await.unwrap();
    }
    log
}

async fn assert_holds(log: &impl Log, records: &[StoredRecord]) {
    let head = records.last().map(StoredRecord::head).unwrap_or_default();
    assert_eq!(log.head().await, Ok(head));
    assert_eq!(log.read(0, usize::MAX).await.unwrap(), records);
}

async fn a_new_log_is_empty(place: impl Place) {
    assert_holds(&place.open().await, &[]).await;
}

async fn a_reopened_log_goes_on(place: impl Place) {
    let records = chain(6);
    drop(filled(&place, &records[..3]).await);
    assert_holds(&place.open().await, &records[..3]).await;
    assert_holds(&filled(&place, &records[3..]).await, &records).await;
}

async fn a_record_that_does_not_follow_is_a_conflict(place: impl Place) {
    let records = chain(4);
    let log = filled(&place, &records[..2]).await;
    let head = records[1].head();
    let strangers = [
        record_after(&Head::default(), 1),
        record_after(&records[0].head(), 1),
        records[3].clone(),
        record_after(&Head { hash: Hash::of(b"other"), ..head }, 1),
        record_after(&Head { next_seq: head.next_seq + 1, ..head }, 1),
        StoredRecord::seal(&head, 0, head.time, &[bulky(1)]).unwrap(),
        StoredRecord::seal(&head, 1, Timestamp(0), &[bulky(1)]).unwrap(),
    ];
    for stranger in strangers {
        let conflict = LogError::Conflict { number: stranger.number(), records: 2 };
        assert_eq!(log.append(&stranger).await, Err(conflict));
    }
    assert_holds(&log, &records[..2]).await;
}

async fn one_of_many_rivals_wins(place: impl Place) {
    let log = place.open().await;
    let mut rivals = tokio::task::JoinSet::new();
    for events in 1..=8 {
        let (log, record) = (log.clone(), record_after(&Head::default(), events));
        rivals.spawn(async move { log.append(&record).await.map(|()| record) });
    }
    let winners: Vec<_> = rivals.join_all().await.into_iter().flatten().collect();
    assert_eq!(winners.len(), 1);
    assert_holds(&log, &winners).await;
}

async fn a_lost_acknowledgement_is_settled_by_appending_again(place: impl Place) {
    let records = chain(3);
    let log = filled(&place, &records).await;
    assert_eq!(log.append(&records[2]).await, Ok(()));
    drop(log);
    assert_holds(&filled(&place, &records).await, &records).await;
}

async fn the_largest_record_fits_and_a_larger_one_is_refused(place: impl Place) {
    let seal = |bytes| StoredRecord::seal(&Head::default(), 1, Timestamp(1), &[bulky(bytes)]);
    let room = MAX_RECORD_BYTES - (seal(100_000).unwrap().bytes().len() - 100_000);
    assert_eq!(seal(room + 1), Err(LogError::TooLarge { bytes: MAX_RECORD_BYTES + 1 }));
    let largest = [seal(room).unwrap()];
    drop(filled(&place, &largest).await);
    assert_holds(&place.open().await, &largest).await;
}

async fn pages_are_consecutive_bounded_and_never_empty_before_the_head(place: impl Place) {
    let records = chain(10);
    let log = filled(&place, &records).await;
    let three: usize = records[2..5].iter().map(|record| record.bytes().len()).sum();
    assert_eq!(log.read(2, three).await.unwrap(), records[2..5]);
    assert_eq!(log.read(4, 0).await.unwrap(), records[4..5]);
    assert_eq!(log.read(8, usize::MAX).await.unwrap(), records[8..]);
    for past_the_end in [10, 11, u64::MAX] {
        assert_eq!(log.read(past_the_end, usize::MAX).await, Ok(vec![]));
    }
}

macro_rules! contract {
    ($name:ident: $place:ty) => {
        contract! { $name: $place;
            a_new_log_is_empty
            a_reopened_log_goes_on
            a_record_that_does_not_follow_is_a_conflict
            one_of_many_rivals_wins
            a_lost_acknowledgement_is_settled_by_appending_again
            the_largest_record_fits_and_a_larger_one_is_refused
            pages_are_consecutive_bounded_and_never_empty_before_the_head
        }
    };
    ($name:ident: $place:ty; $($case:ident)+) => {
        mod $name {$(
            #[tokio::test]
            async fn $case() {
                super::$case(<$place as super::Place>::create().await).await;
            }
        )+}
    };
}

contract!(memory: orch_record::MemoryLog);
contract!(rocks: tempfile::TempDir);
contract!(jetstream_on_one_server: super::Stream<1>);
contract!(jetstream_on_a_cluster: super::Stream<3>);
