//! Where a subscriber starts.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use orch_api::{SnapshotQuery, StateSnapshot};

use crate::http::{
    Shared,
    access::Identity,
    extract::{Answer, Params},
    off_thread,
};

pub(crate) async fn take(
    node: Shared,
    identity: Identity,
    Params(SnapshotQuery { namespace, at }): Params<SnapshotQuery>,
) -> Answer<Response> {
    off_thread(move || {
        let snapshot = StateSnapshot::of(&node.fold_at(at)?.state, identity.sight(namespace));
        Ok(Json(snapshot).into_response())
    })
    .await
}
