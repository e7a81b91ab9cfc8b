//! One request, and the ways of answering it.

use std::{str::FromStr, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::FromRequestParts,
    http::{HeaderValue, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use orch_core::{JobKey, Name, Refusal, RefusalKind, State};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use super::{form::field, view::Viewer};
use crate::{
    http::{
        Shared,
        access::Identity,
        auth::IsCurrent,
        compat::{
            blocking::{Blocking, Lookout},
            filter::Filter,
        },
        extract::{Answer, ApiError, invalid},
        off_thread,
    },
    runtime::{node::Node, refusals},
};

pub(super) const INDEX: &str = "x-nomad-index";
/// How often a view that changes with the time is looked at.
const TICK: Duration = Duration::from_millis(250);

pub(super) struct Call {
    pub node: Arc<Node>,
    pub identity: Identity,
    /// What the `*` of its route stands for.
    pub id: String,
    /// The one that it names, or else the token's own or the default. None for all.
    pub namespace: Option<Name>,
    pub query: Vec<(String, String)>,
    pub parts: Parts,
    /// Null if it has none.
    pub body: Value,
}

/// What a view has found.
#[derive(PartialEq)]
pub(super) struct Found {
    pub body: Value,
    /// Where the next page of a list starts.
    next: Option<String>,
}

pub(super) type Seen = Result<Found, Refusal>;

impl From<Value> for Found {
    fn from(body: Value) -> Self {
        Found { body, next: None }
    }
}

pub(super) fn not_found(what: &str) -> Refusal {
    Refusal::new(RefusalKind::NotFound, format!("{what} not found"))
}

pub(super) fn conflict(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Conflict, message)
}

/// For a part of a request that would not be carried out.
pub(super) fn unsupported(what: &str, instead: &str) -> ApiError {
    invalid(format!("orch does not support {what}; {instead}"))
}

pub(super) fn name(text: &str) -> Result<Name, Refusal> {
    Name::new(text).map_err(|why| refusals::invalid(why.to_string()))
}

impl Call {
    pub(super) fn shared(&self) -> Shared {
        axum::extract::State(self.node.clone())
    }

    pub(super) fn viewer(&self) -> Viewer {
        Viewer::new(self.node.clone(), self.identity.clone(), self.namespace.clone())
    }

    pub(super) fn param(&self, name: &str) -> Option<&str> {
        let given = self.query.iter().find(|(key, value)| key == name && !value.is_empty());
        given.map(|(_, value)| value.as_str())
    }

    pub(super) fn flag(&self, name: &str) -> Answer<bool> {
        match self.param(name).map(str::to_lowercase).as_deref() {
            None | Some("false" | "f" | "0") => Ok(false),
            Some("true" | "t" | "1") => Ok(true),
            Some(_) => Err(invalid(format!("`{name}` is true or false"))),
        }
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Answer<Option<T>> {
        let number = self.param(name).map(str::parse).transpose();
        number.map_err(|_| invalid(format!("`{name}` is a whole number")))
    }

    pub(super) fn own_namespace(&self) -> Name {
        self.namespace.clone().unwrap_or(Name::DEFAULT)
    }

    /// For a route that names a job.
    pub(super) fn job(&self) -> Result<JobKey, Refusal> {
        Ok(JobKey { namespace: self.own_namespace(), name: name(&self.id)? })
    }

    pub(super) async fn extract<T>(&mut self) -> Answer<T>
    where
        T: FromRequestParts<(), Rejection = ApiError>,
    {
        T::from_request_parts(&mut self.parts, &()).await
    }

    /// A field of the body. One that is absent or null has its default.
    pub(super) fn given<T: DeserializeOwned + Default>(&self, name: &str) -> Answer<T> {
        let value = Option::deserialize(field(&self.body, name));
        // The reason could quote a secret.
        Ok(value.map_err(|_| invalid(format!("{name} is not of its type")))?.unwrap_or_default())
    }

    fn blocking(&self) -> Answer<Blocking> {
        Blocking::new(self.number("index")?, self.param("wait"))
    }

    /// Once, for a request that is about to act.
    pub(super) async fn look<T: Send + 'static>(
        &self,
        view: impl FnOnce(&Viewer, &State) -> Result<T, Refusal> + Send + 'static,
    ) -> Answer<T> {
        let (viewer, fold) = (self.viewer(), self.node.committed());
        off_thread(move || view(&viewer, &fold.state)).await
    }

    /// As a blocking query, with the index.
    pub(super) fn watch<T: PartialEq + Send + Sync + 'static>(
        &self,
        view: impl Fn(&Viewer, &State) -> T + Send + Sync + 'static,
    ) -> impl Future<Output = Answer<(u64, T)>> + Send + 'static {
        let (viewer, node, blocking) = (self.viewer(), self.node.clone(), self.blocking());
        async move { blocking?.read(&node, move |state| view(&viewer, state)).await }
    }

    pub(super) async fn read(
        self,
        view: impl Fn(&Viewer, &State) -> Seen + Send + Sync + 'static,
    ) -> Answer<Response> {
        let (index, seen) = self.watch(view).await?;
        Ok(self.answer(index, seen))
    }

    /// For a view that can change without an event, and so has an index of its own.
    pub(super) async fn read_timed(
        self,
        view: impl Fn(&Viewer, &State) -> (u64, Seen) + Send + Sync + 'static,
    ) -> Answer<Response> {
        let (viewer, Blocking { known, wait }) = (self.viewer(), self.blocking()?);
        let mut lookout = Lookout::new(&self.node, move |state| view(&viewer, state));
        let (mut now, deadline) = (lookout.now().await?.1, Instant::now() + wait);
        while known >= Some(now.0) && Instant::now() < deadline {
            let later = lookout.changed(&now, deadline.min(Instant::now() + TICK)).await?.1;
            if std::mem::replace(&mut now, later).1 != now.1 {
                break;
            }
        }
        Ok(self.answer(now.0, now.1))
    }

    pub(super) fn answer(&self, index: u64, seen: Seen) -> Response {
        let is_current = self.parts.extensions.get().is_none_or(|IsCurrent(it)| *it);
        let headers = [
            (INDEX, index.to_string()),
            ("x-nomad-lastcontact", "0".into()),
            ("x-nomad-knownleader", is_current.to_string()),
        ];
        match seen {
            Ok(Found { body, next }) => {
                let next = next.and_then(|it| HeaderValue::try_from(it).ok());
                (headers, next.map(|it| [("x-nomad-nexttoken", it)]), Json(body)).into_response()
            }
            Err(refusal) => (headers, ApiError(refusal)).into_response(),
        }
    }

    /// With the index of the state as it is now.
    pub(super) fn done(&self, body: Value) -> Answer<Response> {
        Ok(self.answer(self.node.committed().head.next_seq, Ok(body.into())))
    }

    pub(super) fn listing(&self) -> Answer<Listing> {
        let from = self.param("next_token").map(|token| {
            let key = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|it| it.try_into().ok());
            key.ok_or_else(|| invalid("`next_token` is not one that this server has given"))
        });
        Ok(Listing {
            prefix: self.param("prefix").unwrap_or_default().into(),
            filter: self.param("filter").map(Filter::parse).transpose().map_err(invalid)?,
            per_page: self.number("per_page")?.filter(|it| *it > 0).unwrap_or(usize::MAX),
            from: from.transpose()?,
            is_reversed: self.flag("reverse")?,
        })
    }
}

/// Which items of a list are wanted.
pub(super) struct Listing {
    pub prefix: String,
    filter: Option<Filter>,
    per_page: usize,
    from: Option<String>,
    is_reversed: bool,
}

impl Listing {
    pub(super) fn in_one_page(self) -> Self {
        Listing { per_page: usize::MAX, from: None, ..self }
    }

    /// Each item comes after the key that it is sorted by. The filter sees it `whole`.
    pub(super) fn page_of<T>(
        &self,
        items: impl IntoIterator<Item = (String, T)>,
        whole: impl Fn(&T) -> Value,
        short: impl Fn(&T) -> Value,
    ) -> Seen {
        let order = |one: &String, other: &String| match self.is_reversed {
            true => other.cmp(one),
            false => one.cmp(other),
        };
        let mut items = Vec::from_iter(items);
        items.retain(|(key, _)| self.from.as_ref().is_none_or(|from| order(key, from).is_ge()));
        items.sort_by(|(one, _), (other, _)| order(one, other));
        let (mut page, mut next) = (Vec::new(), None);
        for (key, item) in items {
            let matches = self.filter.as_ref().map(|filter| filter.try_matches(&whole(&item)));
            if matches.transpose().map_err(refusals::invalid)? == Some(false) {
                continue;
            } else if page.len() == self.per_page {
                next = Some(BASE64_URL_SAFE_NO_PAD.encode(key));
                break;
            }
            page.push(short(&item));
        }
        Ok(Found { body: page.into(), next })
    }

    /// Of items that are made already. The prefix is that of the field `id`, and `key` sorts them.
    pub(super) fn page(
        &self,
        items: impl IntoIterator<Item = Value>,
        id: &str,
        key: impl Fn(&Value) -> String,
    ) -> Seen {
        let has_prefix =
            |it: &Value| it[id].as_str().is_some_and(|it| it.starts_with(&self.prefix));
        let items = items.into_iter().filter(has_prefix).map(|it| (key(&it), it));
        self.page_of(items, Value::clone, Value::clone)
    }
}

/// A key for [`Listing::page`] that puts the oldest first.
pub(super) fn by_age(item: &Value) -> String {
    format!("{:020}{}", item["CreateIndex"].as_u64().unwrap_or(0), item["ID"])
}

/// A key for [`Listing::page`].
pub(super) fn by(field: &'static str) -> impl Fn(&Value) -> String {
    move |item| {
        let [namespace, own] = ["Namespace", field].map(|it| item[it].as_str().unwrap_or_default());
        format!("{namespace}\n{own}")
    }
}
