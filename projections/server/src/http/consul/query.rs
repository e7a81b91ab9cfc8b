//! What Consul's queries have in common. As there, an unknown parameter is passed over.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, Path},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use orch_core::{
    Name, State,
    state::{Host, services::host_listing},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    http::{
        access::Identity,
        auth::{IsCurrent, out_of_touch},
        compat::{blocking::Blocking, filter::Filter},
        extract::{Answer, ApiError, Params, invalid},
    },
    integrations::catalog::{Entry, Selection},
    runtime::node::Node,
};

pub(super) type Viewed<T = Value> = Result<T, Unanswerable>;

#[derive(PartialEq)]
pub(super) enum Unanswerable {
    NoDatacenter,
    BadFilter(String),
}

impl IntoResponse for Unanswerable {
    fn into_response(self) -> Response {
        match self {
            Self::BadFilter(why) => invalid(why).into_response(),
            Self::NoDatacenter => {
                (StatusCode::INTERNAL_SERVER_ERROR, "No path to datacenter").into_response()
            }
        }
    }
}

pub(super) struct Query {
    /// What follows the route in the path.
    pub name: String,
    /// With no service, and no tags.
    pub selection: Selection,
    pub identity: Identity,
    pub is_current: bool,
    parameters: Vec<(String, String)>,
    filter: Option<Filter>,
    blocking: Blocking,
}

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let name = Option::<Path<String>>::from_request_parts(parts, state).await;
        let mut query = Query {
            name: name.map_err(|why| invalid(why.body_text()))?.map(|it| it.0).unwrap_or_default(),
            selection: Selection::default(),
            identity: Identity::from_request_parts(parts, state).await?,
            is_current: parts.extensions.get().is_none_or(|it: &IsCurrent| it.0),
            parameters: Params::from_request_parts(parts, state).await?.0,
            filter: None,
            blocking: Blocking::from_request_parts(parts, state).await?,
        };
        let in_header = parts.headers.get("x-consul-namespace").and_then(|it| it.to_str().ok());
        query.selection.namespace = query.namespace(query.text("ns").or(in_header))?;
        query.selection.datacenter = query.text("dc").map(str::to_owned);
        query.filter = query.text("filter").map(Filter::parse).transpose().map_err(invalid)?;
        for name in ["partition", "peer", "sameness-group"] {
            if query.text(name).is_some_and(|it| (name, it) != ("partition", "default")) {
                return Err(invalid(format!("orch does not support `{name}`")));
            }
        }
        if query.has("consistent") && !query.is_current {
            return Err(out_of_touch().into());
        }
        Ok(query)
    }
}

impl Query {
    pub(super) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.parameters.iter().filter(move |(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// None if it is empty, too.
    pub(super) fn text<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).next().filter(|it| !it.is_empty())
    }

    fn namespace(&self, named: Option<&str>) -> Answer<Option<Name>> {
        let named = named.filter(|it| !["", "*"].contains(it)).map(Name::new).transpose();
        match (named.map_err(|why| invalid(why.to_string()))?, self.identity.namespace()) {
            (Some(named), Some(own)) if named != *own => {
                Err(self.identity.may_not(&format!("reach the namespace {named}")).into())
            }
            (named, own) => Ok(named.or(own.cloned())),
        }
    }

    /// Narrows it to the service in the path, and to the tags that it names.
    pub(super) fn of_service(mut self) -> Self {
        self.selection.service = Some(self.name.clone());
        self.selection.tags = self.all("tag").filter(|it| !it.is_empty()).map(Into::into).collect();
        self
    }

    pub(super) fn hosts<'a>(&self, state: &'a State) -> Viewed<Vec<&'a Host>> {
        let is_wanted = self.selection.hosts(state).ok_or(Unanswerable::NoDatacenter)?;
        let hosts = state.listed_hosts().map(AsRef::as_ref);
        Ok(hosts.filter(|host| is_wanted(host) && self.has_meta(host)).collect())
    }

    pub(super) fn entries<'a>(&self, state: &'a State) -> Viewed<Vec<Entry<'a>>> {
        let mut entries = self.selection.entries(state).ok_or(Unanswerable::NoDatacenter)?;
        entries.retain(|it| self.has_meta(it.host));
        Ok(entries)
    }

    fn has_meta(&self, host: &Host) -> bool {
        self.all("node-meta").all(|pair| {
            let (key, value) = pair.split_once(':').unwrap_or((pair, ""));
            host_listing(host).labels.get(key).is_some_and(|own| own == value)
        })
    }

    pub(super) fn passes(&self, item: impl FnOnce() -> Value) -> Viewed<bool> {
        let passes = self.filter.as_ref().map_or(Ok(true), |filter| filter.try_matches(&item()));
        passes.map_err(Unanswerable::BadFilter)
    }

    /// Those that pass its filter.
    pub(super) fn list(&self, items: impl IntoIterator<Item = Value>) -> Viewed<Vec<Value>> {
        let kept = items.into_iter().map(|it| Ok(self.passes(|| it.clone())?.then_some(it)));
        kept.filter_map(Result::transpose).collect()
    }

    /// Waits if the query asks for that, and gives the view with the headers of an answer.
    pub(super) async fn read<T: PartialEq + Send + 'static>(
        self: &Arc<Self>,
        node: &Node,
        view: impl Fn(&Query, &State) -> Viewed<T> + Send + Sync + 'static,
    ) -> Result<([(&'static str, String); 3], T), Box<Response>> {
        let query = self.clone();
        let read = self.blocking.read(node, move |state| view(&query, state)).await;
        let (index, view) = read.map_err(IntoResponse::into_response)?;
        let headers = [
            ("x-consul-index", index.max(1).to_string()),
            ("x-consul-knownleader", self.is_current.to_string()),
            ("x-consul-lastcontact", "0".into()),
        ];
        Ok((headers, view.map_err(IntoResponse::into_response)?))
    }

    pub(super) async fn answer<T: PartialEq + Serialize + Send + 'static>(
        self,
        node: &Node,
        view: impl Fn(&Query, &State) -> Viewed<T> + Send + Sync + 'static,
    ) -> Response {
        match Arc::new(self).read(node, view).await {
            Ok((headers, view)) => (headers, Json(view)).into_response(),
            Err(refusal) => *refusal,
        }
    }
}
