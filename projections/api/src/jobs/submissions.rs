//! Jobs that are submitted together.

use orch_core::{JobKey, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SubmitJob;

/// Of the request that checks them.
pub const MAX_SUBMISSIONS_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submissions {
    pub jobs: Vec<SubmitJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SubmissionOrder {
    /// In the order in which to submit them.
    pub jobs: Vec<SubmissionTurn>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SubmissionTurn {
    #[serde(flatten)]
    pub job: JobKey,
    /// In the request, from 0.
    pub position: usize,
    /// To submit it with.
    pub after: Vec<Name>,
    /// It would run anew because this job does, or has since it began.
    pub stale_for: Option<Name>,
}
