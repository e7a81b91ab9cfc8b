//! The facts about time itself.

use crate::{Name, Seq, Timestamp, is_default, model::stored::stored};

stored! {
    /// The log's time was ahead of the clock, and goes back to the time of this event's record.
    /// What was dated later moves back with it, so a wait keeps the time that it had left.
    pub struct ClockSetBack {
        /// What the log's time would have been.
        pub from: Timestamp,
        /// The first event that is dated later than this one.
        pub since: Seq,
        /// The time from which the log had jumped ahead. None if it shows no jump.
        #[serde(default, skip_serializing_if = "is_default")]
        pub jumped_at: Option<Timestamp>,
        /// Schedules wait until the clock has passed their last tick again.
        #[serde(default, skip_serializing_if = "is_default")]
        pub keeps_ticks: bool,
    }

    /// A leader has seen the token's time run out, so no clock can bring it back.
    pub struct TokenExpired {
        pub token: Name,
    }
}
