//! Watches. A webhook's whole URL goes to the server, and never comes back.

use std::collections::BTreeMap;

use orch_core::{
    EventFilter, Millis, Name, Seq, Timestamp, WatchAction,
    state::{Watch, WatchStage},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWatch {
    pub name: Name,
    #[serde(default)]
    pub filter: EventFilter,
    #[serde(default)]
    pub every: bool,
    pub on_match: Option<Handler>,
    pub within_ms: Option<Millis>,
    pub on_expiry: Option<Handler>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Handler {
    /// In a list, only the scheme, host and port.
    Webhook { url: String },
    Dispatch {
        job: Name,
        #[serde(default)]
        meta: BTreeMap<String, String>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WatchesQuery {
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WatchSummary {
    pub id: Seq,
    pub namespace: Name,
    pub name: Name,
    /// `open`, or `done` or `expired` while its last action is under way.
    pub state: String,
    pub filter: EventFilter,
    pub every: bool,
    pub on_match: Option<Handler>,
    pub deadline: Option<Timestamp>,
    pub on_expiry: Option<Handler>,
    /// Events that it has yet to act on.
    pub waiting: usize,
    /// Why its last action failed.
    pub failure: Option<String>,
}

impl WatchSummary {
    pub fn of(watch: &Watch) -> Self {
        let handler = |action: &WatchAction| match action {
            WatchAction::Webhook { shown, .. } => Handler::Webhook { url: shown.clone() },
            WatchAction::Dispatch { job, input } => {
                Handler::Dispatch { job: job.clone(), meta: input.meta.clone() }
            }
        };
        let state = match watch.stage {
            WatchStage::Open => "open",
            WatchStage::Matched(_) | WatchStage::Done => "done",
            WatchStage::Expired(_) => "expired",
        };
        WatchSummary {
            id: watch.id,
            namespace: watch.key.namespace.clone(),
            name: watch.key.name.clone(),
            state: state.into(),
            filter: watch.spec.filter.clone(),
            every: watch.spec.every,
            on_match: watch.spec.on_match.as_ref().map(handler),
            deadline: watch.deadline,
            on_expiry: watch.spec.on_expiry.as_ref().map(handler),
            waiting: watch.outbox.len(),
            failure: watch.failure.clone(),
        }
    }
}
