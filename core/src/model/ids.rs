use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smol_str::{SmolStr, format_smolstr};

use crate::Name;

/// An event's position in the log, from 0 and without gaps. An offer is known by the `seq` of its
/// `job_offered`.
pub type Seq = u64;

/// Tells one log from another with the same positions. Drawn at random when a log starts.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Generation(pub u32);

/// One placement of an instance: the `seq` of its `job_scheduled`, and that log's generation.
/// Its text form, such as `3fa1c2d0-17`, is safe in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub seq: Seq,
    pub generation: Generation,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{}", self.generation.0, self.seq)
    }
}

impl FromStr for AttemptId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (generation, seq) = text.split_once('-')?;
            let generation = Generation(u32::from_str_radix(generation, 16).ok()?);
            Some(AttemptId { seq: seq.parse().ok()?, generation })
        };
        parse().ok_or_else(|| format!("{text:?} is not an attempt ID such as 3fa1c2d0-17"))
    }
}

impl Serialize for AttemptId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            (self.generation, self.seq).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for AttemptId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            let (generation, seq) = Deserialize::deserialize(deserializer)?;
            Ok(AttemptId { seq, generation })
        }
    }
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct JobKey {
    pub namespace: Name,
    pub name: Name,
}

impl JobKey {
    /// For a message about the other job, whose readers may be held to its namespace.
    pub fn as_told_to(&self, other: &JobKey) -> String {
        match self.namespace == other.namespace {
            true => self.to_string(),
            false => "a job of another namespace".into(),
        }
    }

    /// Another job of its namespace.
    pub fn sibling(&self, name: &Name) -> JobKey {
        JobKey { namespace: self.namespace.clone(), name: name.clone() }
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace == Name::DEFAULT {
            write!(f, "{}", self.name)
        } else {
            write!(f, "{} (namespace {})", self.name, self.namespace)
        }
    }
}

/// Who caused an event: `user:root`, `token:ci`, `host:a`, or a part of orch such as `orch:scheduler`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor(SmolStr);

impl Actor {
    pub const LEADER: Actor = Actor(SmolStr::new_inline("orch:leader"));
    pub const SCHEDULER: Actor = Actor(SmolStr::new_inline("orch:scheduler"));
    pub const LIFECYCLE: Actor = Actor(SmolStr::new_inline("orch:lifecycle"));
    pub const LIVENESS: Actor = Actor(SmolStr::new_inline("orch:liveness"));
    pub const SCHEDULES: Actor = Actor(SmolStr::new_inline("orch:schedules"));
    pub const INVENTORY: Actor = Actor(SmolStr::new_inline("orch:inventory"));
    pub const RESTORE: Actor = Actor(SmolStr::new_inline("orch:restore"));
    pub const AUTOSCALER: Actor = Actor(SmolStr::new_inline("orch:autoscaler"));
    pub const WATCHES: Actor = Actor(SmolStr::new_inline("orch:watches"));

    pub fn user(name: &str) -> Self {
        Actor(format_smolstr!("user:{name}"))
    }

    pub fn token(name: &Name) -> Self {
        Actor(format_smolstr!("token:{name}"))
    }

    pub fn host(name: &Name) -> Self {
        Actor(format_smolstr!("host:{name}"))
    }

    /// A user or a token, and not a host or a part of orch.
    pub fn is_client(&self) -> bool {
        self.0.starts_with("user:") || self.0.starts_with("token:")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A BLAKE3 hash: bytes in the log, hexadecimal in JSON.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Hash(blake3::hash(bytes).into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_str(HashVisitor)
        } else {
            deserializer.deserialize_bytes(HashVisitor)
        }
    }
}

struct HashVisitor;

impl de::Visitor<'_> for HashVisitor {
    type Value = Hash;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a 32-byte hash")
    }

    fn visit_str<E: de::Error>(self, hex: &str) -> Result<Hash, E> {
        blake3::Hash::from_hex(hex).map(|hash| Hash(hash.into())).map_err(E::custom)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Hash, E> {
        bytes.try_into().map(Hash).map_err(|_| E::invalid_length(bytes.len(), &self))
    }
}
