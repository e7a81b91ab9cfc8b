//! What stays of a job that has left the live state.

use std::{collections::BTreeMap, sync::Arc};

use rangemap::RangeSet;

use crate::{
    Hash, JobKey, JobPhase, Name, Seq, Timestamp, is_default, model::stored::stored, spec::JobKind,
};

stored! {
    /// How a job ended: enough to decide its next submission, and the jobs that depend on it.
    pub struct JobRecord {
        pub version: u32,
        pub spec_hash: Hash,
        pub kind: JobKind,
        pub phase: JobPhase,
        pub phase_seq: Seq,
        pub phase_time: Timestamp,
        /// The first placement of its last run.
        #[serde(default, skip_serializing_if = "is_default")]
        pub begun_seq: Option<Seq>,
        /// Of what its tasks do. None unless it is a batch job whose spec was known.
        #[serde(default, skip_serializing_if = "is_default")]
        pub work_hash: Option<Hash>,
        /// How many instances had to succeed, if not all.
        #[serde(default, skip_serializing_if = "is_default")]
        pub enough: Option<u32>,
        /// One for each group, in the order of their names.
        pub groups: Vec<GroupRecord>,
    }

    pub struct GroupRecord {
        pub count: u32,
        pub succeeded: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        pub failed: u32,
        /// The instances that succeeded, as far as they are known. Some may be beyond the count.
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Vec<[u32; 2]>")]
        pub indexes: RangeSet<u32>,
    }

    /// The instances that succeeded before their job retired, and so have no attempt.
    pub struct RetiredResults {
        /// The first placement of the run that they belong to.
        pub begun_seq: Seq,
        /// Ranges of indexes, each without its end.
        #[schemars(with = "BTreeMap<Name, Vec<[u32; 2]>>")]
        pub groups: BTreeMap<Name, RangeSet<u32>>,
    }

    /// A retired job gets its record, or has a new version that leaves nothing to run.
    pub struct JobRemembered {
        pub job: JobKey,
        pub record: Arc<JobRecord>,
    }

    /// The records of retired jobs that finished before this `seq` leave the state.
    pub struct JobsForgotten {
        pub before: Seq,
    }
}

impl GroupRecord {
    /// How many of the first `count` instances are known to have succeeded.
    pub fn succeeded_of(&self, count: u32) -> u32 {
        how_many_below(&self.indexes, count)
    }
}

pub(crate) fn how_many_below(indexes: &RangeSet<u32>, count: u32) -> u32 {
    indexes.iter().map(|range| range.end.min(count).saturating_sub(range.start)).sum()
}
