//! Tells a JetStream that is full from one that is away.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use orch_record::LogError;

use crate::unpoisoned;

/// A refused write is tried again sooner than this, so after it there is room.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
/// NATS's words for the limits of a server, an account and a stream, and for a full disk. Its codes
/// also stand for other failures.
const SIGNS: [&str; 6] = [
    "insufficient resources",
    "insufficient storage resources",
    "resource limits exceeded",
    "maximum bytes exceeded",
    "maximum messages exceeded",
    "no space left",
];
/// A node whose disk is full answers reads, and says nothing to writes.
const SILENT_WRITES: u32 = 2;

/// Whether JetStream has lately refused a write for lack of room. Clones share that.
#[derive(Clone, Debug, Default)]
pub struct Room(Arc<Mutex<Seen>>);

#[derive(Debug, Default)]
struct Seen {
    lack: Option<(Instant, String)>,
    silent_writes: u32,
}

pub(super) fn is_lacking(refusal: &str) -> bool {
    SIGNS.iter().any(|sign| refusal.contains(sign))
}

pub(super) fn explain(refusal: &str) -> String {
    let sign = SIGNS.iter().find(|sign| refusal.contains(**sign)).unwrap_or(&refusal);
    format!(
        "JetStream is full ({sign}). Writes wait, and running tasks are left alone. Free its disk, \
         or raise its limit; `orch store compact` on the servers lets the leader trim the log"
    )
}

impl Room {
    /// Takes any refusal of JetStream's, and passes over those that are not about room.
    pub fn note(&self, refusal: &str) {
        if is_lacking(refusal) {
            unpoisoned(self.0.lock()).lack = Some((Instant::now(), explain(refusal)));
        }
    }

    pub(crate) fn note_write<T>(&self, written: &Result<T, LogError>, answers_reads: bool) {
        let mut seen = unpoisoned(self.0.lock());
        match written {
            Ok(_) => *seen = Seen::default(),
            Err(error) if answers_reads && error.to_string().contains("timed out") => {
                seen.silent_writes += 1;
                if seen.silent_writes >= SILENT_WRITES {
                    let lack = "JetStream answers reads and takes no writes, as when its disk is \
                                full. Writes wait, and running tasks are left alone. Free its \
                                disk, and restart that NATS node";
                    seen.lack = Some((Instant::now(), lack.into()));
                }
            }
            Err(_) => {}
        }
    }

    /// What to tell the user, while there is no room.
    pub fn lack(&self) -> Option<String> {
        let lack = unpoisoned(self.0.lock()).lack.clone();
        lack.filter(|(when, _)| when.elapsed() < REMEMBERED_FOR).map(|(_, lack)| lack)
    }
}
