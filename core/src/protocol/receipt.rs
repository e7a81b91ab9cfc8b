//! An agent's proof of how far it has seen the log.
//!
//! A log that went back can grow past that place again, so a position alone tells nothing. A receipt
//! also names the record, and only a server can make one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Generation, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub generation: Generation,
    /// How many records the log had.
    pub records: u64,
    /// The last record's time, and the start of its hash.
    pub time: Timestamp,
    pub hash: u64,
    /// Of the other fields, under the cluster key.
    pub mac: u64,
}

/// Always of one length, and safe in a URL.
impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Receipt { generation, records, time, hash, mac } = self;
        write!(f, "{:08x}-{records:016x}-{:016x}-{hash:016x}-{mac:016x}", generation.0, time.0)
    }
}

impl FromStr for Receipt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        let mut next = || parts.next().flatten().ok_or("it is not a receipt");
        Ok(Receipt {
            generation: Generation(next()? as u32),
            records: next()?,
            time: Timestamp(next()?),
            hash: next()?,
            mac: next()?,
        })
    }
}
