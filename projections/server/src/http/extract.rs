//! Reads requests, so that every kind of bad one gets the same kind of answer.

use std::time::Duration;

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use orch_api::{Accepted, ErrorBody, IDEMPOTENCY_HEADER};
use orch_core::{Command, Name, Premise, Refusal, RefusalKind, format_bytes};
use serde::de::DeserializeOwned;

use super::access::Identity;
use crate::runtime::{node::Node, refusals};

/// Room for the largest spec, which is larger as JSON than it is stored.
pub(crate) const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const MAX_KEY_BYTES: usize = 256;

pub(crate) struct ApiError(pub Refusal);

pub(crate) type Answer<T> = Result<T, ApiError>;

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
        // A stranger keeps no connection.
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some(challenge);
        // For the listeners that word errors in their own way.
        let refusal = Extension(self.0.clone());
        (status, challenge, refusal, Json(ErrorBody { error: self.0 })).into_response()
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> ApiError {
    refusals::invalid(message).into()
}

/// The query string.
pub(crate) struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Query::try_from_uri(&parts.uri)
            .map(|query| Params(query.0))
            .map_err(|error| invalid(error.body_text()))
    }
}

/// The `{name}` in a route.
pub(crate) struct Named(pub Name);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let path = Path::<String>::from_request_parts(parts, state)
            .await
            .map_err(|error| invalid(error.body_text()))?;
        // A browser resolves `.` and `..` however they are encoded, so it puts a space first.
        let name = path.strip_prefix(' ').filter(|dots| matches!(*dots, "." | ".."));
        Name::new(name.unwrap_or(&path.0)).map(Named).map_err(|error| invalid(error.to_string()))
    }
}

/// A JSON body, whatever its content type claims.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        parse_body(&whole_body(request, state).await?).map(Body)
    }
}

pub(crate) async fn whole_body<S: Send + Sync>(request: Request, state: &S) -> Answer<Bytes> {
    let read = tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state)).await;
    read.map_err(|_| invalid("the request's body came too slowly"))?.map_err(|error| {
        match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => invalid(format!(
                "a request can have at most {}",
                format_bytes(MAX_BODY_BYTES as u64)
            )),
            _ => invalid(error.body_text()),
        }
    })
}

pub(crate) fn parse_body<T: DeserializeOwned>(bytes: &[u8]) -> Answer<T> {
    serde_json::from_slice(bytes).map_err(|error| invalid(format!("bad request body: {error}")))
}

/// A JSON body that may be much larger than others.
pub(crate) async fn large_body<T: DeserializeOwned + Send + 'static>(
    request: Request,
    max_bytes: usize,
) -> Answer<T> {
    let bad = |why: String| invalid(format!("bad request body: {why}"));
    let bytes = axum::body::to_bytes(request.into_body(), max_bytes).await;
    let most = format_bytes(max_bytes as u64);
    let bytes = bytes.map_err(|why| bad(format!("{why}; it can have at most {most}")))?;
    let parsed = super::off_thread(move || Ok(serde_json::from_slice(&bytes))).await?;
    parsed.map_err(|why| bad(why.to_string()))
}

impl<S: Sync> FromRequestParts<S> for Identity {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let anonymous = || Refusal::new(RefusalKind::Unauthenticated, "the request names nobody");
        Ok(parts.extensions.get().cloned().ok_or_else(anonymous)?)
    }
}

/// Who asks, with their idempotency key and what they act on.
#[derive(Clone)]
pub(crate) struct Caller {
    pub identity: Identity,
    pub key: Option<String>,
    pub premise: Premise,
}

impl Caller {
    /// Refuses a command that the caller may not give.
    pub(crate) fn request(&self, command: Command) -> Result<orch_core::Request, Refusal> {
        let command = self.identity.permit(command)?;
        let (actor, key) = (self.identity.actor(), self.key.clone());
        Ok(orch_core::Request { actor, key, command, premise: self.premise })
    }

    /// For a command that is about no job.
    pub(crate) async fn give(&self, node: &Node, command: Command) -> Answer<Json<Accepted>> {
        let outcome = node.command(self.request(command)?).await?;
        Ok(Json(Accepted { seq: outcome.seq, job: None }))
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let identity = Identity::from_request_parts(parts, state).await?;
        let key = parts.headers.get(IDEMPOTENCY_HEADER).map(|key| match key.to_str() {
            Ok(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(key.to_owned()),
            _ => {
                Err(invalid(format!("an idempotency key is 1 to {MAX_KEY_BYTES} ASCII characters")))
            }
        });
        let premise = parts.extensions.get().copied().unwrap_or_default();
        Ok(Caller { identity, key: key.transpose()?, premise })
    }
}
