//! A job as a job file.

use std::sync::Arc;

use orch_core::{Hash, Name, spec::JobSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefinitionQuery {
    #[serde(default = "crate::default_namespace")]
    pub namespace: Name,
    /// One of those in its history, instead of the current one.
    pub version: Option<u32>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<crate::Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Definition {
    pub version: u32,
    pub spec_hash: Hash,
    /// As `POST /v1/jobs` takes it.
    pub spec: Arc<JobSpec>,
    /// In the native format, without defaults. Null if no such file would mean the same job.
    pub file: Option<String>,
    /// The spec and the file lack values that the caller may not see, so they are not to be submitted.
    pub hides_values: bool,
}
