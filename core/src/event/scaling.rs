//! The facts of autoscaling.

use crate::{
    JobKey, Name, is_default,
    model::{stored::stored, string_enum::worded_enum},
};

stored! {
    /// Why the autoscaler has submitted the version that is this event's cause.
    pub struct JobScaled {
        pub job: JobKey,
        pub group: Name,
        pub from: u32,
        pub to: u32,
        pub message: String,
        /// How many steps down in a row have had to be undone. Each doubles the wait for the next.
        #[serde(default, skip_serializing_if = "is_default")]
        pub undone: u32,
    }

    /// The group's count cannot follow its load, or can again.
    pub struct JobScalingHeld {
        pub job: JobKey,
        pub group: Name,
        /// None when that is over.
        pub reason: Option<ScalingHold>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub message: String,
    }
}

worded_enum! {
    pub enum ScalingHold {
        /// A metric has no value.
        Unmeasured = "unmeasured",
        /// Instances that it has asked for have no place, or are not healthy.
        Unready = "unready",
        /// The new count was refused.
        Refused = "refused",
    }
}
