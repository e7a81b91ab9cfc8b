//! Following the log as it grows.
//!
//! NATS announces each stored message at most once. That is only a hint to read from the stream's
//! leader, and a look at the tail every second makes up for lost ones. With no consumer, there is
//! nothing in NATS to lose in a failover, or to leave behind.

use std::time::Duration;

use async_nats::{Subscriber, header::NATS_SEQUENCE};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use orch_record::{LogError, StoredRecord};
use tokio::time::{Instant, timeout_at};

use super::{COMMITTED_SUBJECT, JetStreamLog, Position, reading::Page};
use crate::nats::until_available;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const PAGE_BYTES: usize = 1 << 20;

struct Follower {
    log: JetStreamLog,
    hints: Option<Subscriber>,
    /// The number of the next record.
    next: u64,
    /// None until the stream has been looked at.
    position: Option<Position>,
    /// The last stream sequence that is said to exist.
    announced: u64,
}

impl JetStreamLog {
    /// The records from this number on, for ever, waiting out any outage. It ends after an error:
    /// [`LogError::Behind`] if the stream has fewer records than that, or than it had, and another
    /// if a record is missing or does not continue the one before.
    pub fn follow(
        &self,
        from: u64,
    ) -> impl Stream<Item = Result<StoredRecord, LogError>> + Send + 'static + use<> {
        let follower =
            Follower { log: self.clone(), hints: None, next: from, position: None, announced: 0 };
        let pages = stream::try_unfold(follower, |mut follower| async {
            let records = follower.next_page().await?;
            Ok::<_, LogError>(Some((stream::iter(records).map(Ok), follower)))
        });
        pages.try_flatten()
    }
}

impl Follower {
    /// It may have no records.
    async fn next_page(&mut self) -> Result<Vec<StoredRecord>, LogError> {
        if self.hints.is_none() {
            let hints = self.log.stream.client().subscribe(COMMITTED_SUBJECT).await;
            self.hints = Some(hints.map_err(LogError::nats)?);
        }
        let page = match self.announced_page().await {
            Some(page) => page,
            None => {
                let (page, last_sequence) = until_available(|| self.look()).await?;
                self.announced = last_sequence;
                page
            }
        };
        (self.next, self.position) = (page.end.head.records, Some(page.end));
        Ok(page.records)
    }

    /// None if nothing is announced for a while, or if it is not there as announced.
    async fn announced_page(&mut self) -> Option<Page> {
        let (position, hints) = (self.position?, self.hints.as_mut()?);
        let deadline = Instant::now() + LOOK_INTERVAL;
        loop {
            let hint = match hints.next().now_or_never() {
                Some(hint) => hint?,
                None if self.announced > position.sequence => break,
                None => timeout_at(deadline, hints.next()).await.ok()??,
            };
            let sequence = hint.headers?.get(NATS_SEQUENCE)?.as_str().parse().ok()?;
            self.announced = self.announced.max(sequence);
            if self.announced <= position.sequence && Instant::now() > deadline {
                return None;
            }
        }
        self.log.page_after(position, self.announced, PAGE_BYTES).await.ok()
    }

    /// Finds the next record by its number, since a restored stream has other sequences.
    async fn look(&self) -> Result<(Page, u64), LogError> {
        let tail = self.log.tail().await?;
        let records = tail.end.head.records;
        if records < self.next {
            return Err(LogError::Behind { records, expected: self.next });
        }
        let page = self.log.page(self.next, &tail, PAGE_BYTES).await?;
        match (self.position, page.records.first()) {
            (Some(position), Some(first)) => first.follows(&position.head)?,
            (Some(position), None) if position.head != page.end.head => {
                let problem = "the stream now holds another history";
                return Err(LogError::damaged(position.head.next_seq, problem));
            }
            _ => {}
        }
        Ok((page, tail.end.sequence))
    }
}
