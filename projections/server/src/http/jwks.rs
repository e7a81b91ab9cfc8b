//! The public keys of tasks' identities. Whoever checks one has no token, so this stands before
//! authentication.

use axum::{
    Json,
    extract::Request,
    http::Method,
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::Shared;

const PATH: &str = "/.well-known/jwks.json";

pub(super) async fn serve(node: Shared, request: Request, next: Next) -> Response {
    match request.method() == Method::GET && request.uri().path() == PATH {
        true => Json(node.signer.key_set()).into_response(),
        false => next.run(request).await,
    }
}
