//! Services, on the routes and in the shapes of Nomad's API.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::Body,
    extract::FromRequestParts,
    http::{header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::stream;
use orch_api::{ALL_NAMESPACES, NamespaceServices, Registration, ServiceSummary, ServicesQuery};
use orch_core::{
    Name, State,
    state::services::{self, Listing},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    http::{
        Shared,
        auth::IsCurrent,
        compat::blocking::{Blocking, Lookout},
        extract::{Answer, ApiError, Named, Params, invalid},
        openapi::{Input, Inputs},
        paging::Paging,
    },
    runtime::node::Node,
};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
const DATACENTER_LABEL: &str = "datacenter";

/// Which instances a caller wants to hear of.
struct Scope {
    /// None for all.
    namespace: Option<Name>,
    /// None for all.
    services: Option<Vec<Name>>,
    tag: Option<String>,
}

impl Scope {
    fn new(query: &ServicesQuery, services: Option<Vec<Name>>) -> Answer<Arc<Scope>> {
        let namespace = query.namespace.clone().unwrap_or(Name::DEFAULT);
        let filter = query.filter.as_deref().filter(|filter| !filter.is_empty());
        let tag = filter.map(|filter| {
            let quoted = filter.strip_prefix("Tags contains ");
            let tag = quoted.and_then(|quoted| serde_json::from_str(quoted).ok());
            tag.ok_or_else(|| invalid(r#"the only filter is `Tags contains "TAG"`"#))
        });
        let namespace = (namespace.as_str() != ALL_NAMESPACES).then_some(namespace);
        Ok(Arc::new(Scope { namespace, services, tag: tag.transpose()? }))
    }

    /// Each service that has healthy instances, after its namespace.
    fn listed<'a>(&self, state: &'a State) -> Vec<(&'a Name, &'a Name, Vec<Listing>)> {
        let declared = services::declared(state, self.namespace.as_ref()).into_iter();
        let wanted = |name| self.services.as_ref().is_none_or(|only| only.contains(name));
        let listed = declared.filter(|(_, name)| wanted(*name)).map(|(namespace, name)| {
            let mut instances = services::instances(state, namespace, name);
            instances.retain(|it| self.tag.as_ref().is_none_or(|tag| it.tags.contains(tag)));
            (namespace, name, instances)
        });
        listed.filter(|(.., instances)| !instances.is_empty()).collect()
    }

    fn summaries(&self, state: &State) -> Vec<NamespaceServices> {
        let mut grouped = BTreeMap::<Name, Vec<_>>::new();
        for (namespace, name, instances) in self.listed(state) {
            grouped.entry(namespace.clone()).or_default().push(ServiceSummary {
                service_name: name.clone(),
                tags: services::tags_of(&instances),
                instances: instances.len(),
            });
        }
        let grouped = grouped.into_iter();
        grouped.map(|(namespace, services)| NamespaceServices { namespace, services }).collect()
    }

    fn registrations(&self, state: &State) -> Vec<Registration> {
        let listed = self.listed(state).into_iter();
        let all = listed.flat_map(|(_, name, all)| all.into_iter().map(move |it| (name, it)));
        all.map(|(name, listing)| registration(state, name, listing)).collect()
    }
}

pub(super) fn registration(state: &State, service: &Name, listing: Listing) -> Registration {
    let Listing { attempt, address, port, tags, meta } = listing;
    let datacenter = state.host(&attempt.host).and_then(|host| host.attribute(DATACENTER_LABEL));
    Registration {
        id: format!("{}-{service}-{port}", attempt.id),
        service_name: service.clone(),
        namespace: attempt.job.namespace.clone(),
        host: attempt.host.clone(),
        datacenter: datacenter.unwrap_or_default().to_owned(),
        job: attempt.job.name.clone(),
        attempt: attempt.id,
        tags,
        address,
        port,
        create_index: attempt.id.seq,
        modify_index: attempt.updated_seq,
        group: attempt.group.clone(),
        index: attempt.index,
        meta,
    }
}

async fn answer<T: PartialEq + Send + 'static, Shown: IntoResponse>(
    node: &Node,
    (query, is_current): (&ServicesQuery, bool),
    view: impl Fn(&State) -> T + Send + Sync + 'static,
    show: impl FnOnce(T) -> Shown,
) -> Answer<Response> {
    let (index, view) = Blocking::new(query.index, query.wait.as_deref())?.read(node, view).await?;
    let headers = [
        ("x-nomad-index", index.to_string()),
        ("x-nomad-lastcontact", "0".into()),
        ("x-nomad-knownleader", is_current.to_string()),
    ];
    Ok((headers, show(view)).into_response())
}

pub(crate) async fn list(
    node: Shared,
    Extension(IsCurrent(is_current)): Extension<IsCurrent>,
    Params(query): Params<ServicesQuery>,
) -> Answer<Response> {
    let scope = Scope::new(&query, None)?;
    answer(&node, (&query, is_current), move |state| scope.summaries(state), Json).await
}

/// A service that nobody offers has no instances, and is no error.
pub(crate) async fn instances(
    node: Shared,
    paging: Paging,
    Extension(IsCurrent(is_current)): Extension<IsCurrent>,
    Named(name): Named,
    Params(query): Params<ServicesQuery>,
) -> Answer<Response> {
    let scope = Scope::new(&query, Some(vec![name]))?;
    let view = move |state: &State| scope.registrations(state);
    answer(&node, (&query, is_current), view, |all| paging.page(all, |it| it)).await
}

/// A query in which `topic` may be repeated.
pub(crate) struct Topics(Arc<Scope>);

impl<S: Sync> FromRequestParts<S> for Topics {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        scope_of_events(Params::from_request_parts(parts, state).await?.0).map(Topics)
    }
}

impl Input for Topics {
    fn describe(inputs: &mut Inputs) {
        inputs.query::<ServicesQuery>();
        inputs.repeated("topic", "`Service`, or `Service:NAME`.");
    }
}

/// Starts with every instance that is listed, whatever `index` says, so that none is missed.
pub(crate) async fn events(node: Shared, Topics(scope): Topics) -> Answer<Response> {
    let mut lookout = Lookout::new(&node, move |state| scope.registrations(state));
    let first = lookout.now().await?;
    let lines = stream::unfold(
        (lookout, Vec::new(), Some(first)),
        |(mut lookout, known, first)| async move {
            let (index, now) = match first {
                Some(first) => first,
                None => lookout.changed(&known, Instant::now() + HEARTBEAT_EVERY).await.ok()?,
            };
            let line = match changes(index, &known, &now) {
                events if events.is_empty() => json!({}),
                events => json!({"Index": index, "Events": events}),
            };
            Some((Ok::<_, Infallible>(format!("{line}\n")), (lookout, now, None)))
        },
    );
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(lines)).into_response())
}

fn scope_of_events(mut pairs: Vec<(String, String)>) -> Answer<Arc<Scope>> {
    let usage =
        || invalid("give `topic=Service`, or `topic=Service:NAME`; /v1/events has the rest");
    let mut keys = Vec::new();
    for (_, topic) in pairs.extract_if(.., |(name, _)| name == "topic") {
        match topic.split_once(':').unwrap_or((&topic, "*")) {
            ("Service", key) => keys.push(Name::new(key).map_err(|_| usage())?),
            _ => return Err(usage()),
        }
    }
    if keys.is_empty() {
        return Err(usage());
    }
    let rest = serde_urlencoded::to_string(pairs).expect("pairs of text always encode");
    let query = serde_urlencoded::from_str(&rest).map_err(|error| invalid(error.to_string()))?;
    Scope::new(&query, keys.iter().all(|key| key.as_str() != "*").then_some(keys))
}

fn changes(index: u64, before: &[Registration], after: &[Registration]) -> Vec<Value> {
    let event = |kind: &str, it: &Registration| {
        json!({
            "Topic": "Service",
            "Type": kind,
            "Key": it.id,
            "Namespace": it.namespace,
            "FilterKeys": [it.job, it.service_name],
            "Index": index,
            "Payload": {"Service": it},
        })
    };
    let mut gone: BTreeMap<_, _> = before.iter().map(|it| (&it.id, it)).collect();
    let new = after.iter().filter(|it| gone.remove(&it.id) != Some(*it));
    let mut events: Vec<_> = new.map(|it| event("ServiceRegistration", it)).collect();
    events.extend(gone.into_values().map(|it| event("ServiceDeregistration", it)));
    events
}
