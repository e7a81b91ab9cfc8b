use orch_core::{Millis, Name, state::SetBacks};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The servers' clocks as they are now, also in an answer about the past.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Clocks {
    /// The server that answers, and then each other that it hears.
    pub servers: Vec<ServerClock>,
    /// How far the last event is dated in the future.
    pub log_ahead_ms: Millis,
    /// The `seq` and time of each `clock_set_back`. No earlier event is dated later.
    #[schemars(with = "Vec<Vec<serde_json::Value>>")]
    pub set_backs: SetBacks,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServerClock {
    pub server: Name,
    /// How far it is ahead of the cluster's time. Below zero if it is behind.
    pub skew_ms: i64,
    /// It is so far off that its server does not lead.
    pub is_outvoted: bool,
}
