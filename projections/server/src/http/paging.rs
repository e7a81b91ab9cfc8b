//! `offset` and `limit`, for every list that can grow large.

use axum::{
    Json,
    extract::FromRequestParts,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use orch_api::TOTAL_HEADER;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{Answer, ApiError, invalid};

/// It takes its two parameters out of the query, so it stands before a handler's `Params`.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Paging {
    /// How many entries of each list to skip.
    offset: usize,
    /// The most entries of each list to give.
    limit: Option<usize>,
}

/// As a response, it is a bare list, as Nomad's are, with the total in a header.
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// On all pages.
    pub total: usize,
}

impl Paging {
    /// Refuses a larger limit, and takes this one if none is given.
    pub(crate) fn at_most(self, most: usize) -> Answer<Paging> {
        match self.limit.unwrap_or(most) {
            limit if limit <= most => Ok(Paging { limit: Some(limit), ..self }),
            _ => Err(invalid(format!("limit can be at most {most}"))),
        }
    }

    /// For a list whose length is known, so that nothing beyond the page is looked at.
    pub(crate) fn page_of<E, T>(
        self,
        total: usize,
        all: impl Iterator<Item = E>,
        view: impl Fn(E) -> T,
    ) -> Page<T> {
        let left = total.saturating_sub(self.offset);
        let shown = all.skip(self.offset).take(self.limit.map_or(left, |limit| limit.min(left)));
        Page { items: shown.map(view).collect(), total }
    }

    /// Only the entries on the page are shown to `view`.
    pub(crate) fn page<E, T>(
        self,
        all: impl IntoIterator<Item = E>,
        view: impl Fn(E) -> T,
    ) -> Page<T> {
        let mut page = Page { items: Vec::new(), total: 0 };
        for entry in all {
            if page.total >= self.offset && self.limit.is_none_or(|it| page.items.len() < it) {
                page.items.push(view(entry));
            }
            page.total += 1;
        }
        page
    }
}

impl<T: Serialize> IntoResponse for Page<T> {
    fn into_response(self) -> Response {
        ([(TOTAL_HEADER, self.total.to_string())], Json(self.items)).into_response()
    }
}

impl<S: Sync> FromRequestParts<S> for Paging {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let is_own = |pair: &&str| matches!(pair.split('=').next(), Some("offset" | "limit"));
        let (own, rest): (Vec<_>, Vec<_>) =
            parts.uri.query().unwrap_or_default().split('&').partition(is_own);
        let paging = serde_urlencoded::from_str(&own.join("&")).map_err(|error| {
            invalid(format!("`offset` and `limit` each take one whole number: {error}"))
        })?;
        let uri = format!("{}?{}", parts.uri.path(), rest.join("&")).parse();
        parts.uri = uri.map_err(|_| invalid("the query cannot be read"))?;
        Ok(paging)
    }
}
