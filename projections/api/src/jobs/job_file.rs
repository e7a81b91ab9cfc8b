//! Submitting a job file as it is written.

use orch_core::{Name, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JobSummary;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SubmitQuery {
    /// For a file's jobs, in place of their own.
    pub namespace: Option<Name>,
    /// Run a job again even if this very spec has completed.
    pub again: bool,
    /// The file's name, for messages. A fleet unit is named after it.
    pub file: Option<String>,
    /// `NAME=VALUE`, for a variable of a Nomad file. It can be repeated.
    pub var: Vec<String>,
    /// Leave out what orch has no counterpart for, instead of refusing the file.
    pub skip_unsupported: bool,
}

/// The reply to a submission, once it is in the log.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    /// The first event about its jobs; null if there was nothing to change.
    pub seq: Option<Seq>,
    /// The first job, unless that is purged by now.
    pub job: Option<JobSummary>,
    /// All of a file's jobs, in the order of their submission.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobSummary>,
    /// What a file has that has no effect, or was left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
