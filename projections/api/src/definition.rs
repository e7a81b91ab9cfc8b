//! A job as a job file.

use orch_core::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefinitionQuery {
    #[serde(default = "super::default_namespace")]
    pub namespace: Name,
    /// One of those in its history, instead of the current one.
    pub version: Option<u32>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<super::Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Definition {
    pub version: u32,
    /// In the native format, without defaults. Null if no such file would mean the same job.
    pub file: Option<String>,
    /// The file lacks values that the caller may not see, so it is not one to submit.
    pub hides_values: bool,
}
