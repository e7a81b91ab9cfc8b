//! Which instances offer a service.
//!
//! Nothing is registered: an instance is listed for as long as it is healthy, so the event that
//! evicts it also takes it off the list.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    JobKey, Name, State,
    model::service_instance::{HostListing, InstanceDetails, ServiceInstance},
    spec::{DATACENTER, GroupSpec, JobKind, Service, network_attribute, variables},
    state::{Attempt, Host, Job, Provider},
};

/// The attribute under which an agent says where its tasks are reached.
pub const ADDRESS_ATTRIBUTE: &str = "host.address";

/// One healthy instance of a service, with its variables replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub attempt: Arc<Attempt>,
    pub address: String,
    /// On the host. 0 if the service names none.
    pub port: u16,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
}

impl Listing {
    /// As a template sees it.
    pub fn described(self, state: &State, is_unhealthy: bool) -> ServiceInstance {
        let Listing { attempt, address, port, tags, meta, .. } = self;
        let host = state.host(&attempt.host).map(|it| host_listing(it)).unwrap_or_default();
        let details =
            InstanceDetails { job: attempt.job.name.to_string(), meta, is_unhealthy, host };
        ServiceInstance {
            attempt: attempt.id,
            host: attempt.host.clone(),
            address,
            port,
            tags,
            details,
        }
    }
}

pub fn host_listing(host: &Host) -> HostListing {
    let labels = host.info.labels.iter().chain(&host.marks.labels);
    HostListing {
        name: host.name.to_string(),
        address: address_of(host).into(),
        datacenter: host.attribute(DATACENTER).unwrap_or_default().into(),
        labels: labels.map(|(key, value)| (key.to_string(), value.clone())).collect(),
    }
}

/// A service's instances from when they are placed until they are told to stop, healthy or not.
/// Peers that need each other to become healthy find each other here.
pub fn registered(state: &State, namespace: &Name, service: &Name) -> Vec<Listing> {
    instances_where(state, namespace, service, Attempt::is_staying)
}

/// The healthy instances of a service, by job, group and index.
pub fn instances(state: &State, namespace: &Name, service: &Name) -> Vec<Listing> {
    instances_where(state, namespace, service, Attempt::is_healthy)
}

pub fn instances_where(
    state: &State,
    namespace: &Name,
    service: &Name,
    is_listed: impl Fn(&Attempt) -> bool,
) -> Vec<Listing> {
    let jobs = providers(state, namespace, service);
    jobs.flat_map(|job| listings(state, job, service, &is_listed)).collect()
}

/// The jobs that declare a service.
pub fn providers<'a>(
    state: &'a State,
    namespace: &Name,
    service: &Name,
) -> impl Iterator<Item = &'a Arc<Job>> {
    let from = Provider(namespace.clone(), service.clone(), Name::MIN);
    let providers = state.providers.range(from..);
    let providers = providers.take_while(move |it| (&it.0, &it.1) == (namespace, service));
    providers.filter_map(|it| state.job(&JobKey { namespace: it.0.clone(), name: it.2.clone() }))
}

/// The namespace and name of each service that a job declares, in one namespace or in all.
pub fn declared<'a>(state: &'a State, namespace: Option<&Name>) -> BTreeSet<(&'a Name, &'a Name)> {
    let from = Provider(namespace.cloned().unwrap_or(Name::MIN), Name::MIN, Name::MIN);
    let providers = state.providers.range(from..);
    let providers = providers.take_while(|it| namespace.is_none_or(|only| it.0 == *only));
    providers.map(|it| (&it.0, &it.1)).collect()
}

/// A namespace's services that have a healthy instance, each with its instances' tags.
pub fn names(state: &State, namespace: &Name) -> Vec<(Name, Vec<String>)> {
    names_where(state, namespace, Attempt::is_healthy)
}

pub fn names_where(
    state: &State,
    namespace: &Name,
    is_listed: fn(&Attempt) -> bool,
) -> Vec<(Name, Vec<String>)> {
    let listed = declared(state, Some(namespace)).into_iter().filter_map(|(_, name)| {
        let instances = instances_where(state, namespace, name, is_listed);
        (!instances.is_empty()).then(|| (name.clone(), tags_of(&instances)))
    });
    listed.collect()
}

/// Sorted, and each once.
pub fn tags_of(instances: &[Listing]) -> Vec<String> {
    let tags: BTreeSet<&String> = instances.iter().flat_map(|it| &it.tags).collect();
    tags.into_iter().cloned().collect()
}

fn listings(
    state: &State,
    job: &Job,
    name: &Name,
    is_listed: &dyn Fn(&Attempt) -> bool,
) -> Vec<Listing> {
    let mut offered = BTreeMap::new();
    let mut listings = Vec::new();
    let is_hidden =
        |it: &Attempt| canary_group(job, it).is_some_and(|it| it.life.update.hides_canaries);
    for attempt in state.attempts_of_job(job).filter(|it| is_listed(it) && !is_hidden(it)) {
        let Some(host) = state.host(&attempt.host) else { continue };
        let services = offered
            .entry((attempt.version, &attempt.group))
            .or_insert_with(|| offered_by(job, attempt, name));
        listings.extend(services.iter().map(|service| listing(job, attempt, host, service)));
    }
    listings
}

/// Its group, if the attempt is a canary.
fn canary_group<'a>(job: &'a Job, attempt: &Attempt) -> Option<&'a GroupSpec> {
    let group = job.spec().groups.get(&attempt.group)?;
    let is_canary = match job.spec().kind {
        JobKind::Service => (group.count..job.count_of(&attempt.group)).contains(&attempt.index),
        _ => job.is_canary_in_place(attempt) && !job.is_outdated(attempt),
    };
    is_canary.then_some(group)
}

/// An attempt runs on through versions that change only its services, and takes on the newest.
fn offered_by<'a>(job: &'a Job, attempt: &Attempt, name: &Name) -> Vec<&'a Service> {
    let group = &attempt.group;
    let own = job.version(attempt.version).and_then(|version| version.spec.groups.get(group));
    let mut groups = job.versions.iter().rev().filter_map(|version| version.spec.groups.get(group));
    let newest = own.and_then(|own| groups.find(|other| other.runs_like(own)));
    let services = newest.into_iter().flat_map(|group| &group.services);
    services.filter(|it| it.name_in(job.spec(), group).is_ok_and(|it| it == *name)).collect()
}

/// Where the host's tasks are reached.
pub(crate) fn address_of(host: &Host) -> &str {
    host.attribute(ADDRESS_ATTRIBUTE).unwrap_or(&host.name)
}

/// What `${name}` stands for in an attempt, as far as a server knows.
pub(crate) fn variable(job: &Job, attempt: &Attempt, host: &Host, name: &str) -> Option<String> {
    match name.split_once('.')? {
        ("port", label) => attempt.ports.get(label).map(u16::to_string),
        ("attr", name) => Some(host.attribute(name).unwrap_or_default().to_owned()),
        ("label", _) => Some(host.attribute(name).unwrap_or_default().to_owned()),
        ("host", "name") => Some(host.name.to_string()),
        ("host" | "instance", "address") => Some(address_of(host).to_owned()),
        ("host", rest) => attempt.ports.get(rest.strip_prefix("port.")?).map(u16::to_string),
        ("instance", "index") => Some(attempt.index.to_string()),
        ("instance", "number") => Some((attempt.index + 1).to_string()),
        ("attempt", "id") => Some(attempt.id.to_string()),
        ("attempt", "uuid") => Some(attempt.id.uuid()),
        ("attempt", "short_uuid") => Some(attempt.id.short_uuid()),
        _ => job.spec().group_variable(&attempt.group, name),
    }
}

fn listing(job: &Job, attempt: &Arc<Attempt>, host: &Host, service: &Service) -> Listing {
    let value_of = |name: &str| variable(job, attempt, host, name);
    let expand = |text: &String| variables::expand(text, value_of);
    let is_canary = canary_group(job, attempt).is_some();
    let Service { tags, canary_tags, meta, canary_meta, port, .. } = service;
    let tags = if is_canary && !canary_tags.is_empty() { canary_tags } else { tags };
    let meta = if is_canary && !canary_meta.is_empty() { canary_meta } else { meta };
    let on_its_network = || {
        let group = job.version(attempt.version)?.spec.groups.get(&attempt.group)?;
        host.attribute(&network_attribute(group.named_network_of(port.as_ref()?)?))
    };
    let address = service.address.as_ref().map(expand).filter(|it| !it.is_empty());
    let number = |port: &Name| attempt.ports.get(port).copied().or_else(|| port.parse().ok());
    Listing {
        attempt: attempt.clone(),
        address: address.unwrap_or_else(|| on_its_network().unwrap_or(address_of(host)).to_owned()),
        port: port.as_ref().and_then(number).unwrap_or(0),
        tags: tags.iter().map(expand).collect(),
        meta: meta.iter().map(|(key, value)| (key.clone(), expand(value))).collect(),
    }
}
