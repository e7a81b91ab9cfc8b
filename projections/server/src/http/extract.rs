//! Reads requests, so that every kind of bad one gets the same kind of answer.

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use orch_client::api::{ErrorBody, IDEMPOTENCY_HEADER};
use orch_core::{Actor, Command, Name, Refusal, RefusalKind, format_bytes};
use serde::de::DeserializeOwned;

/// Room for the largest spec, which is larger as JSON than it is stored.
pub(super) const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_KEY_BYTES: usize = 256;

pub(super) struct ApiError(pub Refusal);

pub(super) type Answer<T> = Result<T, ApiError>;

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        ApiError(refusal)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.0.kind {
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Conflict => StatusCode::CONFLICT,
            RefusalKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            RefusalKind::Forbidden => StatusCode::FORBIDDEN,
            RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            RefusalKind::Storage => StatusCode::INSUFFICIENT_STORAGE,
        };
        (status, Json(ErrorBody { error: self.0 })).into_response()
    }
}

pub(super) fn invalid(message: impl Into<String>) -> ApiError {
    Refusal::new(RefusalKind::Invalid, message).into()
}

/// The query string.
pub(super) struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Query::try_from_uri(&parts.uri)
            .map(|query| Params(query.0))
            .map_err(|error| invalid(error.body_text()))
    }
}

/// The `{name}` in a route.
pub(super) struct Named(pub Name);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let path = Path::<String>::from_request_parts(parts, state)
            .await
            .map_err(|error| invalid(error.body_text()))?;
        Name::new(&path.0).map(Named).map_err(|error| invalid(error.to_string()))
    }
}

/// A JSON body, whatever its content type claims.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|error| match error.status() {
                StatusCode::PAYLOAD_TOO_LARGE => invalid(format!(
                    "a request can have at most {}",
                    format_bytes(MAX_BODY_BYTES as u64)
                )),
                _ => invalid(error.body_text()),
            })?;
        serde_json::from_slice(&bytes)
            .map(Body)
            .map_err(|error| invalid(format!("bad request body: {error}")))
    }
}

/// Who asks, and their idempotency key.
pub(super) struct Caller {
    actor: Actor,
    key: Option<String>,
}

impl Caller {
    pub(super) fn request(&self, command: Command) -> orch_core::Request {
        orch_core::Request { actor: self.actor.clone(), key: self.key.clone(), command }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let anonymous = || Refusal::new(RefusalKind::Unauthenticated, "the request names nobody");
        let actor = parts.extensions.remove::<Actor>().ok_or_else(anonymous)?;
        let key = parts.headers.get(IDEMPOTENCY_HEADER).map(|key| match key.to_str() {
            Ok(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(key.to_owned()),
            _ => {
                Err(invalid(format!("an idempotency key is 1 to {MAX_KEY_BYTES} ASCII characters")))
            }
        });
        Ok(Caller { actor, key: key.transpose()? })
    }
}
