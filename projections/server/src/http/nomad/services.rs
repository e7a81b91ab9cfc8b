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
use orch_record::Fold;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    http::{
        Shared,
        auth::IsCurrent,
        extract::{Answer, ApiError, Named, Params, invalid},
        off_thread,
        openapi::{Input, Inputs},
        paging::Paging,
    },
    runtime::{node::Node, refusals::stopping},
};

/// Commits that come closer together than this are looked at together.
const LOOK_EVERY: Duration = Duration::from_millis(50);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const MAX_WAIT: Duration = Duration::from_secs(600);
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

fn registration(state: &State, service: &Name, listing: Listing) -> Registration {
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

/// One view of the state, again and again.
struct Lookout<T> {
    commits: watch::Receiver<Arc<Fold>>,
    scope: Arc<Scope>,
    view: fn(&Scope, &State) -> T,
}

impl<T: PartialEq + Send + 'static> Lookout<T> {
    fn new(node: &Node, scope: Arc<Scope>, view: fn(&Scope, &State) -> T) -> Self {
        Lookout { commits: node.commits(), scope, view }
    }

    /// With its index, which is the number of events.
    async fn now(&mut self) -> Answer<(u64, T)> {
        let fold = self.commits.borrow_and_update().clone();
        let (scope, view) = (self.scope.clone(), self.view);
        off_thread(move || Ok((fold.head.next_seq, view(&scope, &fold.state)))).await
    }

    /// Once it differs from `known`, or at the deadline.
    async fn changed(&mut self, known: &T, deadline: Instant) -> Answer<(u64, T)> {
        loop {
            let Ok(commit) = timeout_at(deadline, self.commits.changed()).await else {
                return self.now().await;
            };
            commit.map_err(|_| stopping())?;
            sleep(LOOK_EVERY).await;
            let seen = self.now().await?;
            if seen.1 != *known || Instant::now() >= deadline {
                return Ok(seen);
            }
        }
    }

    async fn answer<Shown: IntoResponse>(
        mut self,
        query: &ServicesQuery,
        is_current: bool,
        show: impl FnOnce(T) -> Shown,
    ) -> Answer<Response> {
        let wait = query.wait.as_deref().map_or(Ok(DEFAULT_WAIT), wait)?.min(MAX_WAIT);
        let (mut index, mut view) = self.now().await?;
        if query.index.is_some_and(|known| known >= index) {
            (index, view) = self.changed(&view, Instant::now() + wait).await?;
        }
        let headers = [
            ("x-nomad-index", index.to_string()),
            ("x-nomad-lastcontact", "0".into()),
            ("x-nomad-knownleader", is_current.to_string()),
        ];
        Ok((headers, show(view)).into_response())
    }
}

fn wait(text: &str) -> Answer<Duration> {
    let millis = [("ms", 1), ("s", 1000), ("m", 60_000)].into_iter().find_map(|(unit, millis)| {
        Some(text.strip_suffix(unit)?.parse::<u64>().ok()?.saturating_mul(millis))
    });
    millis.map(Duration::from_millis).ok_or_else(|| invalid("write `wait` as 500ms, 30s or 5m"))
}

pub(crate) async fn list(
    node: Shared,
    Extension(IsCurrent(is_current)): Extension<IsCurrent>,
    Params(query): Params<ServicesQuery>,
) -> Answer<Response> {
    let lookout = Lookout::new(&node, Scope::new(&query, None)?, Scope::summaries);
    lookout.answer(&query, is_current, Json).await
}

/// A service that nobody offers has no instances, and is no error.
pub(crate) async fn instances(
    node: Shared,
    paging: Paging,
    Extension(IsCurrent(is_current)): Extension<IsCurrent>,
    Named(name): Named,
    Params(query): Params<ServicesQuery>,
) -> Answer<Response> {
    let lookout = Lookout::new(&node, Scope::new(&query, Some(vec![name]))?, Scope::registrations);
    lookout.answer(&query, is_current, |all| paging.page(all, |it| it)).await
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
    let mut lookout = Lookout::new(&node, scope, Scope::registrations);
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
