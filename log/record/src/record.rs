//! Records and their chain.
//!
//! A record is stored as the MessagePack array `[header, events]`, so that the chain can be checked
//! without decoding any event. Its hash is that of exactly those bytes.

use std::fmt;

use bytes::Bytes;
use orch_core::{
    Event, Fact, FormatVersion, Hash, Seq, Timestamp, model::limits::MAX_RECORD_BYTES,
};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::LogError;

const FORMAT: u32 = 1;
const ARRAY_OF_TWO: u8 = 0x92;

/// Where the chain stands: what the next record must continue. The default is the empty log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// How many records there are, and so the number of the next.
    pub records: u64,
    pub next_seq: Seq,
    pub epoch: u64,
    pub time: Timestamp,
    /// Of the last record.
    pub hash: Hash,
}

/// The events that commit together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub number: u64,
    pub epoch: u64,
    pub first_seq: Seq,
    pub time: Timestamp,
    pub parent: Hash,
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    format: u32,
    number: u64,
    epoch: u64,
    first_seq: Seq,
    count: u32,
    time: Timestamp,
    parent: Hash,
}

/// The part of the header that every format keeps.
#[derive(Deserialize)]
struct AnyHeader {
    format: u32,
    first_seq: Seq,
}

/// A record as it is stored and hashed. Clones share the bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredRecord {
    hash: Hash,
    header: Header,
    events_at: usize,
    bytes: Bytes,
}

impl StoredRecord {
    /// The most that a record takes beyond its events' [`Event::stored_bytes`].
    pub const MAX_OVERHEAD_BYTES: usize = 160;

    /// The record that comes `after` a head. Its epoch must not be below the head's, nor its time
    /// unless it sets the clock back.
    pub fn seal(
        after: &Head,
        epoch: u64,
        time: Timestamp,
        events: &[Event],
    ) -> Result<Self, LogError> {
        if events.is_empty() {
            return Err(LogError::Empty);
        }
        let header = Header {
            format: FORMAT,
            number: after.records,
            epoch,
            first_seq: after.next_seq,
            count: events.len().try_into().unwrap_or(u32::MAX),
            time,
            parent: after.hash,
        };
        let bytes = rmp_serde::to_vec_named(&(header, events)).expect("events always encode");
        Self::from_bytes(bytes.into())
    }

    /// Hashes the bytes and reads their header.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, LogError> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(LogError::TooLarge { bytes: bytes.len() });
        }
        let not_a_record = |problem: &str| LogError::NotARecord { problem: problem.into() };
        let Some((&ARRAY_OF_TWO, body)) = bytes.split_first() else {
            return Err(not_a_record("it has no header"));
        };
        let mut rest = body;
        let header = match rmp_serde::from_read::<_, Header>(&mut rest) {
            Ok(header) if header.format == FORMAT => header,
            _ => {
                return Err(match rmp_serde::from_slice(body) {
                    Ok(AnyHeader { format, first_seq }) if format > FORMAT => LogError::Newer {
                        seq: first_seq,
                        problem: format!("its record has format {format}, not {FORMAT}"),
                    },
                    _ => not_a_record("its header cannot be read"),
                });
            }
        };
        let overflows = header.number == u64::MAX
            || header.first_seq.checked_add(header.count.into()).is_none();
        if overflows || !(1..=rest.len()).contains(&(header.count as usize)) {
            return Err(not_a_record("the numbers in its header are out of range"));
        }
        let events_at = bytes.len() - rest.len();
        Ok(StoredRecord { hash: Hash::of(&bytes), header, events_at, bytes })
    }

    /// Records one after another, each after its length in 4 big-endian bytes.
    pub fn framed(records: &[StoredRecord]) -> Vec<u8> {
        let mut frames = Vec::with_capacity(records.iter().map(|it| 4 + it.bytes.len()).sum());
        for record in records {
            frames.extend((record.bytes.len() as u32).to_be_bytes());
            frames.extend_from_slice(&record.bytes);
        }
        frames
    }

    pub fn unframed(mut frames: Bytes) -> Result<Vec<StoredRecord>, LogError> {
        let mut records = Vec::new();
        while !frames.is_empty() {
            let length = frames.first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
            let Some(length) = length.filter(|length| *length <= frames.len() - 4) else {
                return Err(LogError::NotARecord { problem: "it is cut short".into() });
            };
            records.push(Self::from_bytes(frames.split_to(4 + length).slice(4..))?);
        }
        Ok(records)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Where the chain stands after this record.
    pub fn head(&self) -> Head {
        let Header { number, epoch, first_seq, count, time, .. } = self.header;
        let next_seq = first_seq + u64::from(count);
        Head { records: number + 1, next_seq, epoch, time, hash: self.hash }
    }

    /// A head that this record follows, with the record's own epoch and time.
    pub fn start(&self) -> Head {
        let Header { number, epoch, first_seq, time, parent, .. } = self.header;
        Head { records: number, next_seq: first_seq, epoch, time, hash: parent }
    }

    pub fn number(&self) -> u64 {
        self.header.number
    }

    pub fn first_seq(&self) -> Seq {
        self.header.first_seq
    }

    /// Checks that this record continues the chain at `head`.
    pub fn follows(&self, head: &Head) -> Result<(), LogError> {
        let Header { number, epoch, first_seq, time, parent, .. } = self.header;
        let problem = if number != head.records {
            format!("record {number} stands where record {} should", head.records)
        } else if first_seq != head.next_seq {
            format!("record {number} starts at seq {first_seq}")
        } else if parent != head.hash {
            format!(
                "the hash chain breaks at record {number}, so it or the one before has been changed"
            )
        } else if epoch < head.epoch {
            format!("record {number} goes back from epoch {} to {epoch}", head.epoch)
        } else if time < head.time && !self.sets_clock_back() {
            format!("record {number} goes back in time from {} to {time}", head.time)
        } else {
            return Ok(());
        };
        Err(LogError::damaged(head.next_seq, problem))
    }

    fn sets_clock_back(&self) -> bool {
        self.known_events().0.iter().any(|event| matches!(event.fact, Fact::ClockSetBack(_)))
    }

    pub fn decode(&self) -> Result<Record, LogError> {
        let (events, outcome) = self.known_events();
        let Header { number, epoch, first_seq, time, parent, .. } = self.header;
        outcome.map(|()| Record { number, epoch, first_seq, time, parent, events })
    }

    /// The events up to the first that cannot be decoded, and why that one cannot.
    pub fn known_events(&self) -> (Vec<Event>, Result<(), LogError>) {
        use rmp_serde::decode::Error;
        let Header { number, first_seq, count, .. } = self.header;
        let mut events = Vec::with_capacity(count.min(4096) as usize);
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&self.bytes[self.events_at..]);
        let decoded = decoder.deserialize_seq(Collect(&mut events));
        let too_new = events.iter().enumerate().find_map(|(at, event)| match &event.fact {
            Fact::FormatRaised(raised) if raised.version > FormatVersion::NEWEST => {
                Some((at, raised.version))
            }
            _ => None,
        });
        events.truncate(too_new.map_or(events.len(), |(at, _)| at));
        let seq = first_seq.saturating_add(events.len() as u64);
        if let Some((_, version)) = too_new {
            let newest = FormatVersion::NEWEST;
            let problem = format!("it starts format {version}, and this orch understands {newest}");
            return (events, Err(LogError::Newer { seq, problem }));
        }
        let outcome = match decoded {
            Ok(()) if events.len() == count as usize => Ok(()),
            Ok(()) => {
                events.clear();
                Err(LogError::damaged(first_seq, format!("record {number} miscounts its events")))
            }
            Err(Error::Syntax(problem)) if problem.starts_with("unknown ") => {
                let problem = problem.split(", expected").next().unwrap_or(&problem);
                Err(LogError::Newer { seq, problem: problem.escape_debug().to_string() })
            }
            Err(error) => Err(LogError::damaged(seq, error.to_string().escape_debug())),
        };
        (events, outcome)
    }
}

impl fmt::Debug for StoredRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with hash {:?}", self.header, self.hash)
    }
}

/// Keeps the events decoded so far when one fails, which tells its `seq`.
struct Collect<'a>(&'a mut Vec<Event>);

impl<'de> de::Visitor<'de> for Collect<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(event) = list.next_element()? {
            self.0.push(event);
        }
        Ok(())
    }
}
