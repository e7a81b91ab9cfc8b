//! The facts of templates and their runs. In each, `job` is the template.

use crate::{JobKey, Name, Seq, Timestamp, is_default, model::stored::stored, spec::RunInput};

stored! {
    /// A run waits for its turn, which comes with the `job_submitted` of its child.
    pub struct JobRunRequested {
        pub job: JobKey,
        /// The child's name.
        pub run: Name,
        /// None for a dispatch.
        #[serde(default, skip_serializing_if = "is_default")]
        pub tick: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub input: RunInput,
        /// See [`crate::spec::Origin::watches`].
        #[serde(default, skip_serializing_if = "is_default")]
        pub watches: Vec<Seq>,
    }

    /// A waiting run is given up.
    pub struct JobRunDropped {
        pub job: JobKey,
        pub run: Name,
        pub request: Seq,
        pub message: String,
    }

    /// The ticks from `first` to `last` get no run.
    pub struct JobTicksSkipped {
        pub job: JobKey,
        pub first: Timestamp,
        pub last: Timestamp,
        pub message: String,
    }
}
