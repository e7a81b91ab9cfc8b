//! What the listeners for Nomad's and Consul's clients share: how a token is found, how a refusal
//! is worded, and blocking queries.

pub(crate) mod blocking;
pub(crate) mod filter;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::{HeaderValue, StatusCode, header},
    middleware::{from_fn_with_state, map_request, map_response},
    response::{IntoResponse, Response},
};
use orch_core::{Refusal, RefusalKind};

use super::{
    auth::{self, Gate},
    extract::MAX_BODY_BYTES,
};
use crate::runtime::node::Node;

/// Lets no request reach `routes` without a valid token. What the token may do is theirs to check.
/// `find_token` finds one that is not in `Authorization`.
pub(crate) fn guarded(
    routes: Router<Arc<Node>>,
    node: Arc<Node>,
    find_token: fn(&Request) -> Option<String>,
) -> Router {
    let move_token = move |mut request: Request| async move {
        let token = find_token(&request).filter(|token| !token.is_empty());
        if let Some(Ok(value)) = token.map(|it| HeaderValue::try_from(format!("Bearer {it}"))) {
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
        request
    };
    routes
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(Gate::new(node.clone()), auth::authenticate))
        .layer(map_request(move_token))
        .layer(map_response(as_plain_text))
        .with_state(node)
}

/// These clients print an error's body as it is, and know only 403 as a matter of tokens.
async fn as_plain_text(response: Response) -> Response {
    let Some(Refusal { kind, message }) = response.extensions().get().cloned() else {
        return response;
    };
    let (mut parts, _) = response.into_parts();
    for name in [header::CONTENT_TYPE, header::CONTENT_LENGTH, header::WWW_AUTHENTICATE] {
        parts.headers.remove(name);
    }
    let mut text = message;
    if matches!(kind, RefusalKind::Unauthenticated | RefusalKind::Forbidden) {
        (parts.status, text) = (StatusCode::FORBIDDEN, format!("Permission denied: {text}"));
    }
    (parts, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response()
}
