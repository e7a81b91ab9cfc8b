//! The new cluster key, for a server that was away during a rotation and so cannot get into NATS.
//! It has no key that still counts, so this stands before authentication. Only that server can open
//! the answer, and a stranger does not know what to ask for.

use axum::{
    Json,
    extract::Request,
    http::Method,
    middleware::Next,
    response::{IntoResponse, Response},
};
use orch_client::HANDOVER_PATH;
use orch_core::KeyRotated;

use super::Shared;

pub(super) async fn serve(node: Shared, request: Request, next: Next) -> Response {
    let asked = request.uri().path().strip_prefix(HANDOVER_PATH);
    let found = asked.filter(|_| request.method() == Method::GET).and_then(|to| {
        let fold = node.committed();
        let rotated = fold.state.access().last_rotation()?;
        let own = rotated.envelopes.iter().find(|envelope| envelope.to.to_string() == to)?;
        Some(KeyRotated { envelopes: vec![own.clone()], ..KeyRotated::clone(rotated) })
    });
    match found {
        Some(rotated) => Json(rotated).into_response(),
        None => next.run(request).await,
    }
}
