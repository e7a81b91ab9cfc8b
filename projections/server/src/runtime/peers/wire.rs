//! What servers say to each other: a MAC, then an [`Envelope`] in MessagePack.
//!
//! NATS lets a sender name any reply subject, the log's included, so reply subjects are never used.
//! An answer goes to the subject of the server that the MAC vouches for.

use bytes::Bytes;
use orch_core::{
    FormatVersion, Millis, Name, Outcome, Refusal, Report, Request,
    protocol::{
        query::{Question, Reply},
        session::{OutputChunk, OutputRead},
    },
};
use serde::{Deserialize, Serialize};

const MAC_BYTES: usize = blake3::OUT_LEN;
/// More than a MAC and an envelope add to a call.
pub(super) const OVERHEAD_BYTES: usize = 512;

/// Random, and new at every start: names need not be unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ServerId(pub u64);

/// Microseconds since one server started, on its own clock.
pub(crate) type Tick = i64;

/// Of one server, or of all.
pub(crate) fn subject(to: Option<ServerId>) -> String {
    to.map_or("orch.servers.all".into(), |id| format!("orch.servers.{:016x}", id.0))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub from: ServerId,
    pub to: Option<ServerId>,
    pub content: Content,
}

/// Calls and answers are encoded apart, so that one from a newer server can be refused by number.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Content {
    Pulse(Pulse),
    /// The last rotation, for a server that has missed it, under the key that it still has.
    Handover(orch_core::KeyRotated),
    /// `sent` is on the clock of the server that is called, which drops a late or replayed call.
    Call {
        number: u64,
        sent: Tick,
        call: Bytes,
    },
    /// Only a server that has this host's session answers.
    Find {
        number: u64,
        host: Name,
    },
    Answer {
        number: u64,
        answer: Bytes,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub name: Name,
    pub understands: FormatVersion,
    /// Its release.
    #[serde(default)]
    pub version: Option<String>,
    pub tick: Tick,
    /// Its epoch, while it leads.
    pub leads: Option<u64>,
    /// How many records of the log its copy holds.
    pub records: u64,
    /// How many of those it has archived, and does not need from the stream.
    pub archived: u64,
    /// What its machine's clock shows.
    #[serde(default)]
    pub clock: Option<orch_core::Timestamp>,
    /// It could not lead.
    #[serde(default)]
    pub has_problem: bool,
    /// Its copy's first generation and last time, whatever history that is.
    #[serde(default)]
    pub history: Option<(orch_core::Generation, orch_core::Timestamp)>,
    #[serde(default)]
    pub paused: Vec<orch_api::PausedController>,
    #[serde(default)]
    pub exchange_key: Option<orch_core::Hash>,
    /// The number of the cluster key that it has saved, and encrypted its secrets with.
    #[serde(default)]
    pub key: u32,
    /// What JetStream has just refused it for lack of room.
    #[serde(default)]
    pub lacks_room: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    Command(Request),
    /// `opened` is on the leader's clock, and no later than the session's real start.
    Hello {
        request: Request,
        opened: Tick,
    },
    Agents {
        heartbeats: Vec<Name>,
        reports: Vec<(Name, Vec<Report>)>,
    },
    Position,
    Records {
        from: u64,
    },
    /// A part of the snapshot that the server's oldest record follows, or of the one after the gap
    /// that has the record `past`.
    Base {
        offset: u64,
        #[serde(default)]
        past: u64,
    },
    ReadOutput {
        host: Name,
        read: OutputRead,
    },
    AskHost {
        host: Name,
        question: Question,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    /// The caller shows the result once its copy holds this many records.
    Decided {
        result: Result<Outcome, Refusal>,
        records: u64,
    },
    /// For each heartbeat in turn.
    Leases(Vec<Result<Option<Millis>, Refusal>>),
    Position {
        records: u64,
    },
    Bytes(Bytes),
    /// Those records are past the server's retention.
    Gone,
    Found(ServerId),
    Output(OutputChunk),
    Reply(Reply),
    /// Nothing was done, so the call can be made again.
    NotLeading,
    Refused(Refusal),
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    rmp_serde::to_vec_named(value).expect("servers' messages always encode").into()
}

impl Envelope {
    pub(super) fn seal(&self, key: &[u8; 32]) -> Bytes {
        let body = encode(self);
        [blake3::keyed_hash(key, &body).as_bytes(), &body[..]].concat().into()
    }

    pub(super) fn open(sealed: &[u8], key: &[u8; 32]) -> Result<Self, String> {
        match sealed.split_first_chunk::<MAC_BYTES>() {
            // Comparing a `Hash` takes constant time.
            Some((mac, body)) if blake3::keyed_hash(key, body) == *mac => {
                rmp_serde::from_slice(body).map_err(|error| error.to_string())
            }
            _ => Err("it was not made with this cluster's key".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_envelope_with_the_same_key_opens() {
        let content = Content::Call { number: u64::MAX, sent: Tick::MIN, call: Bytes::new() };
        let (from, to) = (ServerId(u64::MAX), Some(ServerId(u64::MAX)));
        let sealed = Envelope { from, to, content }.seal(&[1; 32]);
        assert!(sealed.len() + 8 < OVERHEAD_BYTES);
        assert_eq!(Envelope::open(&sealed, &[1; 32]).unwrap().from, from);
        assert!(Envelope::open(&sealed, &[2; 32]).is_err());
        for at in 0..sealed.len() {
            let mut changed = sealed.to_vec();
            changed[at] ^= 1;
            assert!(Envelope::open(&changed, &[1; 32]).is_err());
            assert!(Envelope::open(&sealed[..at], &[1; 32]).is_err());
        }
    }
}
